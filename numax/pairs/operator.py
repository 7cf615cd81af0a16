"""The map from a factor to the distance ratios of some pairs, its adjoint, and the bounds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from numax.backend.cpu import CPU
from numax.backend.protocol import Backend, Laplacian, PowerSum, get_float_dtype, get_padded_width
from numax.core.arrays import (
    Array,
    Floats,
    Indices,
    Mask,
    compute_squared_norms,
    is_tensor,
    iter_row_blocks,
    take_rows,
    to_device_of,
    to_host,
)
from numax.data.metric import EUCLIDEAN, Metric

# Replaces the band's width where the bounds are equalities, or the lower bounds are vacuous.
MIN_WIDTH = 5e-3
# The penalty that a narrower band needs would stall a solver.
FINEST_WIDTH = 1e-5
# Float32 ratios are too coarse for the powers of a distortion below this.
FLOAT64_BELOW = 1e-3
# Sampling weights are rounded to this many levels. Integer prefix sums are reproducible on a GPU.
WEIGHT_LEVELS = 2**30
_PER_PAIR_FIELDS = "pairs", "distances", "lower", "upper", "widths"


class Measurement(NamedTuple):
    """Ratios ``q``, and the gradient of ``c . q / 2`` with respect to the factor for any ``c``."""

    ratios: Floats
    pull_back: Callable[[Floats], Floats]


@dataclass(frozen=True)
class PairOperator:
    """``lower <= |W' v|^2 <= upper`` for unit secants ``v``, stored as pairs of points.

    The fields and the ratios are on ``backend``. Arguments may be there or on the host, and a
    gradient is returned on the device of its factor.

    Attributes
    ----------
    points : array of shape (n_points, n_dims)
        Their dtype sets the solver's precision.
    pairs : array of shape (n_pairs, 2)
        Indices into ``points``.
    distances : array of shape (n_pairs,)
        The pairs' exact squared distances.
    lower, upper : array of shape (n_pairs,)
        Infinite on an unconstrained side.
    widths : array of shape (n_pairs,)
        The derivative of each bound with respect to ``delta``, in magnitude.
    metric : Metric
        It normalises the images before they are compared.
    offset : array of shape (n_points, padded n_components), optional
        The images' constant term, from :meth:`freeze_trailing`.
    backend : Backend
    """

    points: Floats
    pairs: Indices
    distances: Floats
    lower: Floats
    upper: Floats
    widths: Floats
    metric: Metric = EUCLIDEAN
    offset: Floats | None = None
    backend: Backend = CPU

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def n_dims(self) -> int:
        """The dimension of the secants."""
        return self.points.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The solver's precision."""
        return get_float_dtype(self.points)

    def measure(self, factor: Floats) -> Measurement:
        """Apply a factor (n_dims, n_components): one matrix product and one pass over the pairs."""
        images = self.backend.multiply(self.points, factor)
        if self.offset is not None:
            images += self.offset
        ratios, pull_back = self._measure_images(images)
        return Measurement(ratios, lambda c: self._to_factor(pull_back(c), factor))

    def measure_prefixes(
        self, factor: Floats, parts: list[tuple[int, slice]]
    ) -> tuple[list[Floats], Callable[[list[Floats]], Floats]]:
        """Do :meth:`measure` for each ``(n_components, pairs)``. The last has all components."""
        images, measurements = self.backend.multiply(self.points, factor), []
        for size, pairs in parts[:-1]:
            prefix = self.backend.allocate(
                (len(images), get_padded_width(size, self.dtype)), self.dtype
            )
            prefix[:, :size] = images[:, :size]
            measurements.append(self.take(pairs)._measure_images(prefix))
        full = self.take(parts[-1][1])._measure_images(images)

        def pull_back(coefficients: list[Floats]) -> Floats:
            gradient = full.pull_back(coefficients[-1])
            for measurement, own in zip(measurements, coefficients, strict=False):
                term = measurement.pull_back(own)
                gradient[:, : term.shape[1]] += term
            return self._to_factor(gradient, factor)

        return [each.ratios for each in (*measurements, full)], pull_back

    def apply_adjoint(self, coefficients: Floats, block: Floats) -> Floats:
        """Return ``sum(c v v') @ block`` without forming the sum."""
        images = self.backend.multiply(self.points, block)
        return self._to_factor(self._apply_laplacian(images, coefficients), block)

    def compute_outer_sum(self, coefficients: Floats) -> Floats:
        """Return ``sum(c v v')``, of shape (n_dims, n_dims)."""
        backend, total = self.backend, np.zeros((self.n_dims, self.n_dims), self.dtype)
        coefficients = backend.to_device(coefficients)
        for sign in (1, -1):  # With one sign at a time, each product is symmetric: half the work.
            selected = backend.xp.where(sign * coefficients > 0)[0]
            for block in iter_row_blocks(len(selected), self.n_dims, backend.block_elements):
                rows = self.get_secants(selected[block])
                rows *= self._cast(abs(coefficients[selected[block], None]) ** 0.5)
                total += sign * to_host(rows.T @ rows)
        return total

    def estimate_gauss_newton_diagonal(
        self, factor: Floats, weights: Floats | Mask, n_draws: int = 1500
    ) -> Floats:
        """Estimate a weighted sum of the ratios' squared gradients, by systematic sampling."""
        backend, xp, total = self.backend, self.backend.xp, np.zeros(factor.shape, self.dtype)
        weights = backend.to_device(weights, np.float64)
        if not (largest := float(weights.max())) > 0:
            return total
        cumulative = backend.to_device(weights * (WEIGHT_LEVELS / largest), np.int64).cumsum(0)
        spacing = int(cumulative[-1]) / n_draws
        draws = backend.to_device((np.arange(n_draws) + 0.5) * spacing, np.int64)
        index, counts = xp.unique(xp.searchsorted(cumulative, draws), return_counts=True)
        gains, columns = (
            self._cast(counts) * (spacing * largest / WEIGHT_LEVELS),
            self._cast(factor),
        )
        if self.metric.unit_outputs:  # An approximation: all images have the mean squared norm.
            columns = columns / compute_squared_norms(backend.multiply(self.points, factor)).mean()
        for block in iter_row_blocks(len(index), self.n_dims, backend.block_elements):
            secants = self.get_secants(index[block])
            images = secants @ (2 * columns)
            secants *= secants
            total += to_host(secants.T @ (images * images * gains[block, None]))
        return total

    def get_secants(self, index: Indices | Mask | slice = slice(None)) -> Floats:
        """Return the unit secants of the pairs ``index``, one in each row."""
        secants = self._subtract_points(index)
        secants *= self._cast(self.distances[index] ** -0.5)[:, None]
        return secants

    def compute_excess(self, ratios: Floats) -> Floats:
        """Return how much ``delta`` must grow to admit each ratio; negative inside the bounds."""
        return self.backend.xp.maximum(self.lower - ratios, ratios - self.upper) / self.widths

    def compute_power_sum(self, ratios: Floats, power: int) -> PowerSum:
        """Return the ``power``-norm of the positive excesses. ``power`` is a power of two."""
        return self.backend.compute_power_sum(ratios, self.lower, self.upper, self.widths, power)

    def compute_band_width(self) -> float:
        """Return :func:`compute_band_width` for the narrowest interval that is no equality."""
        half_widths = self.backend.xp.minimum(1 - self.lower, self.upper - 1)
        positive = half_widths[half_widths > 0]
        return compute_band_width(float(positive.min()) if len(positive) else 0.0)

    def take(self, index: slice) -> Self:
        """Select some of the pairs, over the same points."""
        if index.indices(len(self)) == (0, len(self), 1):
            return self
        if index not in self._parts:  # A part keeps its adjacency lists between calls.
            fields = {name: getattr(self, name)[index] for name in _PER_PAIR_FIELDS}
            self._parts[index] = replace(self, **fields)
        return self._parts[index]

    def join(self, other: Self) -> Self:
        """Append the points and pairs of ``other``, which may be on another back end."""
        other = replace(
            other, points=self._cast(other.points), pairs=other.pairs + len(self.points)
        )
        xp, to_device = self.backend.xp, self.backend.to_device
        fields: dict[str, Any] = {
            name: xp.concatenate([getattr(self, name), to_device(getattr(other, name))])
            for name in ("points", *_PER_PAIR_FIELDS)
        }
        return replace(self, **fields)

    def to_host(self) -> Self:
        """Return the operator on the CPU back end, for solvers that use NumPy throughout."""
        names = "points", "offset", *_PER_PAIR_FIELDS
        fields: dict[str, Any] = {name: to_host(getattr(self, name)) for name in names}
        return replace(self, **fields, backend=CPU)

    def freeze_trailing(self, factor: Floats, n_dims: int) -> Self:
        """Return the operator on the first ``n_dims`` rows of ``factor``, with the rest fixed."""
        offset = self.backend.multiply(self.points[:, n_dims:], factor[n_dims:])
        return replace(self, points=self.points[:, :n_dims], offset=offset)

    def compact(self) -> Self:
        """Store the pairs' differences in place of their points, if there are fewer of them."""
        backend, n_pairs = self.backend, len(self)
        if self.metric.unit_outputs or n_pairs >= len(self.points):
            return self
        rows = backend.allocate((n_pairs + 1, self.n_dims), self.dtype)  # The last is the origin.
        for block in iter_row_blocks(n_pairs, self.n_dims, backend.block_elements // 8):
            rows[block] = self._subtract_points(block)
        pairs = np.column_stack([np.arange(n_pairs), np.full(n_pairs, n_pairs)])
        return replace(self, points=rows, pairs=backend.to_device(pairs))

    @cached_property
    def _parts(self) -> dict[slice, Self]:
        return {}

    @cached_property
    def _laplacian(self) -> Laplacian:
        return self.backend.build_laplacian(self.pairs, self.distances, len(self.points))

    def _apply_laplacian(self, rows: Array, coefficients: Floats) -> Array:
        return self._laplacian(rows, self.backend.to_device(coefficients, np.float64))

    def _measure_images(self, images: Array) -> Measurement:
        """Return the ratios, with a pull-back that ends at the images."""
        outputs, pull_back = self.metric.normalize_outputs(images)
        ratios = self.backend.compute_ratios(outputs, self.pairs, self.distances)
        return Measurement(ratios, lambda c: pull_back(self._apply_laplacian(outputs, c)))

    def _to_factor(self, image_gradient: Array, factor: Floats) -> Floats:
        padded = self.backend.multiply_transposed(self.points, image_gradient)
        gradient = to_device_of(factor, padded[:, : factor.shape[1]])
        return gradient if is_tensor(gradient) else np.ascontiguousarray(gradient)

    def _subtract_points(self, index: Indices | Mask | slice) -> Floats:
        heads, tails = take_rows(self.pairs, index).T
        differences = self.points[heads]
        differences -= self.points[tails]
        return differences

    def _cast(self, values: Array) -> Array:
        return self.backend.to_device(values, self.dtype)


def compute_band_width(delta: float) -> float:
    """Return the scale of a significant change in a ratio: ``delta``, or the lower bound."""
    # A fit that overshoots to a vacuous lower bound needs some width, or it recovers very slowly.
    width = min(delta, max(abs(1 - delta), MIN_WIDTH))
    return max(width, FINEST_WIDTH) if delta > 0 else MIN_WIDTH
