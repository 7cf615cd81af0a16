"""Every pair of points."""

from dataclasses import dataclass
from math import comb
from typing import Self

import numpy as np

from numax.core.arrays import Indices, Mask
from numax.core.bounds import PairBounds
from numax.data.basis import PrincipalBasis
from numax.data.certificate import Scope
from numax.pairs.pair_set import PairSet
from numax.scan.accumulator import ScanAccumulator
from numax.scan.all_pairs import scan_all_pairs
from numax.scan.evaluator import ExactEvaluator, estimate_measurement_cost
from numax.scan.runner import ProgressCallback, ScanRunner

# Each stage has this many times the points of the last, so nine times the pairs: all the earlier
# scans together cost an eighth of a full one.
STAGE_GROWTH = 3
# A scan of fewer points takes less time than one round of a solver.
MIN_STAGE_SIZE = 400
# Preparing a scan and collecting its pairs cost about this many exact measurements for each point,
# and at most those of this fraction of the pairs.
MEASUREMENTS_PER_POINT, MEASURED_FRACTION = 400, 0.1


@dataclass(frozen=True)
class AllPairs(PairSet):
    """All pairs of points, which ``runner`` scans."""

    @classmethod
    def from_basis(
        cls, basis: PrincipalBasis, bounds: PairBounds, rng: np.random.Generator, runner: ScanRunner
    ) -> Self:
        """Draw the stages at random, so that the order of the input does not matter."""
        order = rng.permutation(len(basis.points))
        sizes = [len(order)]
        while sizes[0] >= STAGE_GROWTH * MIN_STAGE_SIZE:
            sizes.insert(0, sizes[0] // STAGE_GROWTH)
        scope: Scope = "all pairs" if bounds.labels is None else "class-aware pairs"
        return cls(basis, bounds, [np.sort(order[:size]) for size in sizes], scope, runner)

    def record(  # noqa: D102
        self,
        evaluator: ExactEvaluator,
        index: Indices,
        accumulator: ScanAccumulator,
        progress: ProgressCallback | None,
    ) -> int:
        return scan_all_pairs(
            evaluator, index, self.basis, accumulator, runner=self.runner, progress=progress
        )

    def estimate_scan_cost(self, n_points: int, rank: int) -> float:  # noqa: D102
        n_pairs = comb(n_points, 2)
        n_measurements = min(n_points * MEASUREMENTS_PER_POINT, MEASURED_FRACTION * n_pairs)
        depth = rank + min(2 * rank, self.basis.n_dims)
        return n_pairs * depth + n_measurements * estimate_measurement_cost(self.points)

    def contains(self, pairs: Indices) -> Mask:  # noqa: D102
        return pairs[:, 1] < len(self.points)
