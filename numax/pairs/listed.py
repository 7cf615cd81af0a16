"""Explicitly listed pairs of points, or secant vectors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from numax.core.arrays import Floats, Indices, Mask, iter_row_blocks
from numax.core.bounds import PairBounds
from numax.core.pair_list import PairList, encode_pairs
from numax.data.basis import PrincipalBasis, compute_principal_basis
from numax.data.metric import COSINE
from numax.data.points import Points
from numax.pairs.pair_set import PairSet
from numax.scan.accumulator import ScanAccumulator
from numax.scan.evaluator import ExactEvaluator, estimate_measurement_cost
from numax.scan.runner import ProgressCallback, ScanRunner

# Temporary array elements for each pair that is being measured.
WORKSPACE_PER_PAIR = 16


@dataclass(frozen=True)
class ListedPairs(PairSet):
    """Distinct, ordered ``pairs``. A scan takes time proportional to their number."""

    pairs: Indices

    @classmethod
    def from_pairs(
        cls, basis: PrincipalBasis, bounds: PairBounds, pairs: Indices, runner: ScanRunner
    ) -> Self:
        """Return the set of ``pairs`` among the points of ``basis``, with a single stage."""
        return cls(basis, bounds, [np.arange(len(basis.points))], "listed pairs", runner, pairs)

    @classmethod
    def from_secants(cls, secants: Floats) -> Self:
        """Pair each normalised vector with the origin, which is appended as the last point."""
        rows = np.zeros((len(secants) + 1, secants.shape[1]))
        nonzero = np.flatnonzero(secants.any(axis=1))
        if not len(nonzero):
            raise ValueError("All secants are zero, so there is no length to keep.")
        rows[nonzero] = Points(secants[nonzero], COSINE).get_rows(slice(None))
        pairs = np.column_stack([np.arange(len(secants)), np.full(len(secants), len(secants))])
        basis = compute_principal_basis(Points(rows, centre=False))
        return replace(cls.from_pairs(basis, PairBounds(), pairs, ScanRunner()), scope="secants")

    def record(  # noqa: D102
        self,
        evaluator: ExactEvaluator,
        index: Indices,
        accumulator: ScanAccumulator,
        progress: ProgressCallback | None,
    ) -> int:
        for block in iter_row_blocks(len(self.pairs), WORKSPACE_PER_PAIR):
            evaluator.record_pairs(self.pairs[block], accumulator)
            if progress:
                progress(block.stop, len(self.pairs))
        return len(self.pairs)

    def estimate_scan_cost(self, n_points: int, rank: int) -> float:  # noqa: D102
        return len(self.pairs) * estimate_measurement_cost(self.points)

    def contains(self, pairs: Indices) -> Mask:  # noqa: D102
        keys, found = encode_pairs(pairs), np.zeros(len(pairs), bool)
        for block in iter_row_blocks(len(self.pairs), WORKSPACE_PER_PAIR):
            found |= np.isin(keys, encode_pairs(self.pairs[block]))
        return found

    def sample_pairs(self, count: int, rng: np.random.Generator, stage: int = -1) -> PairList:  # noqa: D102
        return self.points.build_pair_list(
            self.pairs[np.unique(rng.integers(len(self.pairs), size=count))]
        )
