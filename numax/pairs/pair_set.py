"""An immutable set of pairs with their bounds. The pairs are enumerated only by scans."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from numax.backend.cpu import CPU
from numax.core.arrays import Floats, Indices, Mask, find_nonzero, is_tensor, to_device_of, to_host
from numax.core.bounds import PairBounds
from numax.core.limits import get_memory_budget
from numax.core.memory import allocate
from numax.core.pair_list import PairList, order_pairs
from numax.core.tensor_matrix import TensorMatrix
from numax.data.basis import PrincipalBasis
from numax.data.certificate import Certificate, Scope
from numax.data.linear_map import LinearMap
from numax.data.points import Points
from numax.pairs.operator import PairOperator
from numax.scan.accumulator import ScanAccumulator
from numax.scan.evaluator import ExactEvaluator
from numax.scan.runner import ProgressCallback, ScanRunner

# Bytes of `max_memory` for each pair that a scan returns. Several lists are held and sorted.
BUDGET_PER_PAIR = 1000
# The maximum number of pairs that a scan returns for each point. Large sets get fewer.
MAX_PAIRS_PER_POINT = 30


@dataclass(frozen=True)
class ScanResult:
    """A map exactly as it would be returned, its certificate, and its worst pairs.

    ``has_close_pair`` is whether some pair is too close for float32 arithmetic. ``pair_list`` is
    on the device that screened it.
    """

    linear_map: LinearMap
    certificate: Certificate
    pair_list: PairList
    has_close_pair: bool = False


@dataclass(frozen=True)
class PairSet(ABC):
    """Pairs among the points of ``basis``.

    Attributes
    ----------
    stages : list of ndarray
        Nested sets of sorted sample indices, the last being all. Small ones are cheap to scan, and
        bring a fit close before the first full scan.
    runner : ScanRunner
        Runs every scan of these points.
    """

    basis: PrincipalBasis
    bounds: PairBounds
    stages: list[Indices]
    scope: Scope
    runner: ScanRunner

    @property
    def points(self) -> Points:
        """The points of ``basis``."""
        return self.basis.points

    @abstractmethod
    def record(
        self,
        evaluator: ExactEvaluator,
        index: Indices,
        accumulator: ScanAccumulator,
        progress: ProgressCallback | None,
    ) -> int:
        """Scan the pairs among the points ``index`` into ``accumulator``, and count them."""

    @abstractmethod
    def estimate_scan_cost(self, n_points: int, rank: int) -> float:
        """Estimate the multiplications in a scan of a stage."""

    @abstractmethod
    def contains(self, pairs: Indices) -> Mask:
        """Return which of the ordered ``pairs`` belong to the set."""

    def scan(
        self,
        linear_map: LinearMap,
        *,
        scale: float = 1.0,
        prefix: int | None = None,
        stage: int = -1,
        floor: float = np.inf,
        capacity: int = 0,
        progress: ProgressCallback | None = None,
    ) -> ScanResult:
        """Scan a map's outputs, or the first ``prefix`` of them, and collect the worst pairs.

        The result has up to ``capacity`` pairs with a distortion above ``floor``, and the extremes.
        """
        points, index, accumulator = (
            self.points,
            self.stages[stage],
            ScanAccumulator(floor, capacity),
        )
        evaluator = self.build_evaluator(linear_map, scale, prefix, stage)
        n_scanned = self.record(evaluator, index, accumulator, progress)
        certificate = evaluator.build_certificate(accumulator, n_scanned, self.scope)
        if len(index) == len(points) and certificate.require_pairs().lower_pair is None:
            raise ValueError(
                "All pairs with a lower bound are duplicates at "
                f"min_distance={certificate.min_distance:.3g}, so the zero matrix is feasible."
            )
        pair_list = evaluator.build_pair_list(accumulator)
        return ScanResult(linear_map, certificate, pair_list, accumulator.has_close_pair)

    def build_evaluator(
        self, linear_map: LinearMap, scale: float, prefix: int | None = None, stage: int = -1
    ) -> ExactEvaluator:
        """Embed a stage's points, and prepare to measure their pairs."""
        points, index = self.points, self.stages[stage]
        # The scan of all points is a certificate, so its images are computed as `transform` does.
        is_on_device = points.tensor is not None and len(index) < len(points)
        is_on_device &= points.backend.can_cache(8 * len(points) * len(linear_map.components))
        source = TensorMatrix(points.tensor) if is_on_device else points.source
        images = linear_map.compute_images(source, index)
        if prefix is not None:
            leading = allocate((len(images), prefix), np.float64)
            leading[:] = images[:, :prefix]
            images = points.metric.normalize_outputs(leading)[0]
        return ExactEvaluator(points, Points(images, backend=points.backend), self.bounds, scale)

    def sample_pairs(self, count: int, rng: np.random.Generator, stage: int = -1) -> PairList:
        """Draw ``count`` pairs of a stage's points, and return those that are not duplicates."""
        return self.points.build_pair_list(order_pairs(rng.choice(self.stages[stage], (count, 2))))

    def to_device(self, pair_list: PairList) -> PairList:
        """Move a list to the basis's back end. Its ratios and its operators are then there too."""
        return PairList(*map(self.basis.backend.to_device, pair_list))

    def build_operator(
        self, pair_list: PairList, delta: float, *, exact: bool = False, n_axes: int | None = None
    ) -> PairOperator:
        """Gather the leading ``n_axes`` coordinates (None: all) of a list's points, on its device.

        They are float32, unless ``exact`` is set or a pair is close. If the device has no room for
        them, the operator is on the host, which multiplies them as fast as it could upload them.
        """
        backend = self.basis.backend if is_tensor(pair_list.pairs) else CPU
        is_used = backend.allocate((len(self.points),), bool)
        is_used[pair_list.pairs] = True
        index = to_host(find_nonzero(is_used))
        dtype = np.float64 if exact or self.points.has_close_pair(*pair_list) else np.float32
        # The factor 2 allows for their images and those images' gradient.
        n_bytes = 2 * np.dtype(dtype).itemsize * len(index) * (n_axes or self.basis.n_dims)
        if not backend.can_cache(n_bytes):
            return self.build_operator(pair_list.to_host(), delta, exact=exact, n_axes=n_axes)
        pairs, distances = pair_list
        return PairOperator(
            self.basis.get_coordinates(index, dtype, n_axes, backend),
            (is_used.cumsum(0) - 1)[pairs],
            distances,
            *self.bounds.compute_bounds(pairs, delta),
            self.bounds.get_pair_widths(pairs),
            self.points.metric,
            backend=backend,
        ).compact()

    def compute_ratios(
        self, pair_list: PairList, factor: Floats, stage: int, exact: bool
    ) -> Floats:
        """Return the ratios of pairs within ``stage`` under ``factor``, on the list's device."""
        factor = factor.astype(np.float64 if exact else np.float32)
        images = self.basis.project(self.stages[stage], factor)
        outputs = self.points.metric.normalize_outputs(images)[0]
        backend = self.basis.backend if is_tensor(outputs) else CPU
        ratios = backend.compute_ratios(outputs, *map(backend.to_device, pair_list))
        return to_device_of(pair_list.pairs, ratios)


def compute_pair_capacity(n_points: int, n_held: int = 0) -> int:
    """Return how many pairs a scan may return. Each costs a few exact measurements, and memory."""
    affordable = min(get_memory_budget().limit / BUDGET_PER_PAIR, 2_500_000)
    return int(
        max(
            min(MAX_PAIRS_PER_POINT * n_points, 150_000 + 4 * n_points, affordable),
            4 * n_held,
            10_000,
        )
    )
