"""What a random sample of the pairs can say of them all.

A fit under a cap on pairs sees every pair of a random subset of the points. Those pairs say nothing
of the others, since the fit has learned them. So once the matrix is final, pairs are drawn
independently and uniformly from all points. The number that violate the bound is then binomial,
whatever the fit did, and Clopper and Pearson's exact limit bounds their fraction.
"""

from dataclasses import dataclass, replace
from math import isqrt
from typing import Self

import numpy as np

from numax.core.arrays import Indices, iter_row_blocks
from numax.core.bounds import PairBounds
from numax.core.pair_list import encode_pairs, order_pairs
from numax.core.statistics import compute_binomial_upper_bound
from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap
from numax.data.points import Points
from numax.optimize.state import Fit
from numax.pairs.listed import WORKSPACE_PER_PAIR
from numax.pairs.pair_set import PairSet, ScanResult
from numax.scan.accumulator import Extreme, ScanAccumulator
from numax.scan.evaluator import ExactEvaluator
from numax.scan.per_point import find_point_extremes
from numax.scan.runner import ScanRunner

# The most pairs drawn: seconds of work, and enough to bound a fraction at a few in a million.
SAMPLE_PAIRS = 2_000_000
# Samples that measure the risk to within a few percentage points.
RISK_POINTS = 400


def sample_subset(max_pairs: int, n_points: int, rng: np.random.Generator) -> Indices:
    """Choose at random, and in order, as many samples as have at most ``max_pairs`` pairs."""
    return np.sort(rng.choice(n_points, (1 + isqrt(1 + 8 * max_pairs)) // 2, replace=False))


@dataclass(frozen=True, kw_only=True)
class SubsetFit(Fit):
    """A fit to the samples ``subset``, with an ``evaluator`` of its map on all samples."""

    subset: Indices
    evaluator: ExactEvaluator

    @classmethod
    def from_fit(cls, fit: Fit, subset: Indices, points: Points, bounds: PairBounds) -> Self:
        """Embed all of the points."""
        images = Points(fit.scan.linear_map.compute_images(points.source), backend=points.backend)
        evaluator = ExactEvaluator(points, images, bounds, fit.scan.certificate.scale)
        return cls(**vars(fit), subset=subset, evaluator=evaluator)

    def reindex_certificate(self, certificate: Certificate) -> Certificate:
        """Restate a certificate of the subset as a sampled one of the whole set."""
        subset, pairs = self.subset, (certificate.lower_pair, certificate.upper_pair)
        lower, upper = (pair and (int(subset[pair[0]]), int(subset[pair[1]])) for pair in pairs)
        return replace(certificate, lower_pair=lower, upper_pair=upper, exhaustive=False)

    def measure_risk(self, delta: float, rng: np.random.Generator, runner: ScanRunner) -> float:
        """Measure the risk to new points on samples that the fit did not see."""
        indices = np.arange(len(self.evaluator.points))
        unseen = np.sort(rng.permutation(np.setdiff1d(indices, self.subset))[:RISK_POINTS])
        lower, upper = find_point_extremes(self.evaluator, unseen, indices, runner=runner)
        return float(np.mean((lower < 1 - delta) | (upper > 1 + delta)))

    def certify_sample(
        self, delta: float, max_pairs: int, rng: np.random.Generator, confidence: float = 0.99
    ) -> Certificate:
        """Add a fresh sample of all pairs to the certificate."""
        fitted, evaluator = self.reindex_certificate(self.scan.certificate), self.evaluator
        accumulator = ScanAccumulator()
        accumulator.n_skipped = fitted.n_skipped
        if fitted.lower_pair:
            accumulator.minimum = Extreme(fitted.lower, fitted.lower_pair)
        if fitted.upper_pair:
            accumulator.negated_maximum = Extreme(-fitted.upper, fitted.upper_pair)
        n_draws, n_scanned = min(max_pairs, SAMPLE_PAIRS), fitted.n_pairs + fitted.n_skipped
        blocks, keys = (
            list(iter_row_blocks(n_draws, WORKSPACE_PER_PAIR)),
            np.empty(n_draws, np.int64),
        )
        for block in blocks:
            keys[block] = encode_pairs(
                sample_uniform_pairs(len(evaluator.points), len(keys[block]), rng)
            )
        keys.sort()
        first, n_violations = np.r_[True, keys[1:] != keys[:-1]], 0
        for block in blocks:
            pairs = np.column_stack(np.divmod(keys[block], 2**32))
            pair_list, ratios = evaluator.measure_pairs(pairs)
            n_violations += int(
                (evaluator.bounds.compute_distortions(pair_list.pairs, ratios) > delta).sum()
            )
            # The bound counts every draw, but the certificate counts every pair once.
            unseen = pairs[first[block] & ~np.isin(pairs, self.subset).all(axis=1)]
            evaluator.record_pairs(unseen, accumulator)
            n_scanned += len(unseen)
        return replace(
            evaluator.build_certificate(accumulator, n_scanned, fitted.scope),
            exhaustive=False,
            sample_delta=float(delta),
            sample_size=n_draws,
            sample_violations=n_violations,
            violation_bound=compute_binomial_upper_bound(n_violations, n_draws, confidence),
            violation_confidence=confidence,
        )


def scan_sample(
    pair_set: PairSet,
    linear_map: LinearMap,
    scale: float,
    prefix: int | None,
    rng: np.random.Generator,
) -> ScanResult:
    """Measure a sample of the pairs, in place of a scan that there is no time for."""
    evaluator, accumulator = pair_set.build_evaluator(linear_map, scale, prefix), ScanAccumulator()
    pair_list = pair_set.sample_pairs(SAMPLE_PAIRS // 10, rng)
    pair_list = pair_list.union(pair_list)
    evaluator.record_pairs(pair_list.pairs, accumulator)
    certificate = evaluator.build_certificate(accumulator, len(pair_list.pairs), pair_set.scope)
    return ScanResult(linear_map, replace(certificate, exhaustive=False), pair_list)


def sample_uniform_pairs(n_points: int, count: int, rng: np.random.Generator) -> Indices:
    """Draw pairs of different points, independently and with every pair equally likely."""
    heads = rng.integers(n_points, size=count)
    tails = (heads + rng.integers(1, n_points, size=count)) % n_points
    return order_pairs(np.column_stack([heads, tails]))
