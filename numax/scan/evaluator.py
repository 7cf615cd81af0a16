"""The exact measurement of given pairs. Every figure in a certificate comes from here."""

from dataclasses import dataclass

import numpy as np

from numax.core.arrays import Floats, Indices, is_sparse, to_host
from numax.core.bounds import PairBounds
from numax.core.pair_list import PairList
from numax.data.certificate import Certificate, Scope
from numax.data.points import Points
from numax.scan.accumulator import NO_PAIR, ScanAccumulator

# The cost of measuring a pair, in screened coordinates: fixed, and per stored number of a row.
BASE_COST, DENSE_ELEMENT_COST, SPARSE_ELEMENT_COST = 2500, 10, 300


def estimate_measurement_cost(points: Points) -> float:
    """Return the cost of measuring one pair, in multiplications of a matrix product."""
    element_cost = SPARSE_ELEMENT_COST if is_sparse(points.data) else DENSE_ELEMENT_COST
    return BASE_COST + element_cost * points.row_size


@dataclass(frozen=True)
class ExactEvaluator:
    """Compares ``images`` with ``points``, pair by pair, by subtraction in float64.

    Attributes
    ----------
    multiplicities : ndarray of shape (n_samples,), optional
        How many equal samples each one represents, when duplicates are counted.
    """

    points: Points
    images: Points
    bounds: PairBounds
    scale: float = 1.0
    multiplicities: Indices | None = None

    @property
    def unit(self) -> float:
        """The ratio of a pair whose two squared distances are equal in working units."""
        return (self.points.unit / self.images.unit) ** 2 / self.scale

    def measure_pairs(self, pairs: Indices) -> tuple[PairList, Floats]:
        """Return the pairs that are not duplicates, and their ratios."""
        pair_list = self.points.build_pair_list(pairs)
        return pair_list, self.images.compute_distances(
            pair_list.pairs
        ) / pair_list.distances * self.unit

    def record_pairs(self, pairs: Indices, accumulator: ScanAccumulator) -> None:
        """Measure ``pairs``, on any device, into ``accumulator``."""
        points = self.points
        pair_list = PairList(pairs, points.compute_distances(pairs))
        if (pair_list.distances <= points.close_limit).any():
            is_duplicate, weights = points.is_duplicate(*pair_list), self.multiplicities
            if len(skipped := to_host(pairs[is_duplicate])):
                counts = np.ones_like(skipped) if weights is None else weights[skipped]
                accumulator.n_skipped += int(counts[:, 0] @ counts[:, 1])
                pair_list = pair_list.take(~is_duplicate)
            accumulator.has_close_pair |= points.has_close_pair(*pair_list)
        ratios = self.images.compute_distances(pair_list.pairs) / pair_list.distances * self.unit
        sides = self.bounds.compute_one_sided_ratios(pair_list.pairs, ratios)
        accumulator.add_pairs(pair_list, *sides)

    def build_pair_list(self, accumulator: ScanAccumulator) -> PairList:
        """Return the pairs that a finished scan collected, and its two extreme pairs, sorted."""
        extremes = {accumulator.minimum.pair, accumulator.negated_maximum.pair} - {NO_PAIR}
        pairs = np.array([*extremes], np.int64).reshape(-1, 2)
        return accumulator.build_pair_list(PairList(pairs, self.points.compute_distances(pairs)))

    def build_certificate(
        self, accumulator: ScanAccumulator, n_scanned: int, scope: Scope
    ) -> Certificate:
        """Summarize a finished scan of ``n_scanned`` pairs."""
        lower, upper = accumulator.minimum, accumulator.negated_maximum
        has_lower, has_upper = lower.pair != NO_PAIR, upper.pair != NO_PAIR
        return Certificate(
            lower=lower.value if has_lower else 1.0,
            upper=-upper.value if has_upper else 1.0,
            lower_pair=lower.pair if has_lower else None,
            upper_pair=upper.pair if has_upper else None,
            n_pairs=n_scanned - accumulator.n_skipped,
            n_skipped=accumulator.n_skipped,
            min_distance=self.points.min_distance,
            rounding=self.points.duplicate_rule.rounding,
            scale=self.scale,
            scope=scope,
            weighted=self.bounds.widths is not None,
        )
