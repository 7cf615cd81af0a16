"""The distortion of many pairs: its extremes, its distribution, and the fraction outside a band."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from numax.core.arrays import Floats, Indices, iter_row_blocks
from numax.core.statistics import BATCH_PAIRS, count_matchings, iter_matchings
from numax.data.certificate import Certificate, Scope
from numax.data.validation import check_number
from numax.evaluation.histogram import Histogram
from numax.evaluation.new_points import N_WORST, NewPoints, format_percent
from numax.scan.accumulator import ScanAccumulator
from numax.scan.distortion import scan_points
from numax.scan.evaluator import ExactEvaluator
from numax.scan.runner import ProgressCallback, ScanRunner

# About a second of exact subtraction, and a thousand pairs beyond the last quantile.
MAX_PAIRS = 2_000_000
LEVELS = (0.5, 0.9, 0.99, 0.999)


@dataclass(frozen=True)
class Measurement:
    """How an embedding distorts the pairs of some points.

    Attributes
    ----------
    certificate : Certificate
        The extreme ratios. Its own ``exhaustive`` covers these and the worst pairs.
    worst_pairs : ndarray of shape (n_worst, 2)
        The most distorted pairs, the worst first, with their ``worst_ratios``.
    histogram : Histogram
        Of the ratios as the bounds see them: weighted, and 1 on a side that has no bound.
    band : float or None
        The ``delta`` that pairs were counted against.
    n_measured, n_outside : int
        Pairs measured one by one, and those outside the band. Duplicates count as inside.
    exhaustive : bool
        Whether those were all the pairs. It covers the quantiles and the fraction outside.
    share_bound : float or None
        For unseen points: at this ``confidence``, a new pair is outside with no greater chance.
    new_points : NewPoints or None
        The same points against the fitted ones, if those were given.
    """

    certificate: Certificate
    worst_pairs: Indices = field(repr=False)
    worst_ratios: Floats = field(repr=False)
    histogram: Histogram = field(repr=False)
    band: float | None
    n_points: int
    n_measured: int
    n_outside: int
    exhaustive: bool
    share_bound: float | None = None
    confidence: float | None = None
    new_points: NewPoints | None = None

    @property
    def within_band(self) -> bool:
        """Whether there is a band, and the extremes keep it."""
        return self.band is not None and self.certificate.delta <= self.band

    @property
    def best_scale(self) -> float | None:
        """The factor in squared distances that leaves the least distortion; None if weighted."""
        certificate = self.certificate
        usable = (
            certificate.lower_pair
            and certificate.upper_pair
            and certificate.upper
            and not certificate.weighted
        )
        return certificate.scale * (certificate.lower + certificate.upper) / 2 if usable else None

    @cached_property
    def quantiles(self) -> dict[float, float]:
        """Quantiles of the distortion by level, to three digits."""
        return {q: min(self.histogram.quantile(q), self.certificate.delta) for q in LEVELS}

    @property
    def share_outside(self) -> float | None:
        """The fraction of the measured pairs that left the band."""
        return None if self.band is None else self.n_outside / self.n_measured

    def to_dict(self) -> dict[str, Any]:
        """Return the certificate's fields, with the other figures under ``distribution``."""
        names = (
            "exhaustive n_measured quantiles band n_outside share_outside share_bound confidence"
        )
        return self.certificate.to_dict() | {
            "n_points": self.n_points,
            "worst_pairs": self.worst_pairs.tolist(),
            "worst_ratios": self.worst_ratios.tolist(),
            "distribution": {name: getattr(self, name) for name in names.split()},
            "new_points": self.new_points and self.new_points.to_dict(),
        }

    def __str__(self) -> str:
        basis = f"{describe_extent(self.exhaustive)}, {self.n_measured:,} pairs"
        quantiles = ", ".join(f"{100 * q:g}% {value:.3g}" for q, value in self.quantiles.items())
        (head, tail), ratio = self.worst_pairs[0], self.worst_ratios[0]
        extremes = str(self.certificate)
        if self.share_bound is not None:  # Then these are the unseen points.
            extremes = extremes.removesuffix(" Unseen points are not covered.")
        lines = [
            extremes,
            f"Worst pair: rows {head} and {tail}, at {ratio:.6g} "
            f"({describe_extent(self.certificate.exhaustive)}).",
            f"Distortion quantiles: {quantiles} ({basis}).",
        ]
        if self.share_outside is not None:
            lines.append(
                f"Pairs outside 1 +- {self.band:.6g}: "
                f"{format_percent(self.share_outside)} ({basis})."
            )
        if self.share_bound is not None and self.confidence is not None:
            lines.append(
                f"With {100 * self.confidence:g}% confidence, at most "
                f"{format_percent(self.share_bound)} "
                "of the pairs of new points like these are outside."
            )
        if self.new_points:
            lines.insert(0, f"{self.new_points}\nThe pairs among the new points:")
        return "\n".join(lines)


def describe_extent(exhaustive: bool) -> str:
    """Name the basis of a figure."""
    return "exhaustive" if exhaustive else "sampled"


@dataclass(frozen=True)
class MeasurementSettings:
    """The cost settings of a measurement. The attributes are described in :func:`verify`."""

    max_pairs: int = MAX_PAIRS
    exhaustive: bool = True
    random_state: Any = 0
    n_jobs: int | None = None
    progress: ProgressCallback | None = None

    def measure(
        self, evaluator: ExactEvaluator, band: float | None, listed: Indices | None
    ) -> Measurement:
        """Measure the ``listed`` pairs, or else all pairs."""
        batches, is_complete = self._iter_batches(len(evaluator.points), listed)
        capacity = 2 * N_WORST  # The worst may all lie on one side.
        accumulator, histogram = ScanAccumulator(0.0, capacity), Histogram()
        n_measured = n_outside = 0
        for pairs in batches:
            pair_list, ratios = evaluator.measure_pairs(pairs)
            accumulator.n_skipped += len(pairs) - len(ratios)
            accumulator.add_pairs(
                pair_list, *evaluator.bounds.compute_one_sided_ratios(pair_list.pairs, ratios)
            )
            distortions = evaluator.bounds.compute_distortions(pair_list.pairs, ratios).clip(0)
            histogram.add(np.copysign(distortions, ratios - 1))
            n_measured += len(pairs)
            n_outside += 0 if band is None else int((distortions > band).sum())

        n_scanned = n_measured
        if self.exhaustive and not is_complete:
            accumulator = ScanAccumulator(
                max(tail.threshold for tail in accumulator.tails), capacity
            )
            n_scanned = scan_points(evaluator, accumulator, ScanRunner(self.n_jobs), self.progress)
        scope: Scope = "all pairs" if evaluator.bounds.labels is None else "class-aware pairs"
        certificate = evaluator.build_certificate(
            accumulator, n_scanned, scope if listed is None else "listed pairs"
        )
        certificate = replace(
            certificate, exhaustive=self.exhaustive or is_complete
        ).require_pairs()
        # If every pair is on a free side, none was collected, and the extremes are the worst.
        extremes = [pair for pair in (certificate.lower_pair, certificate.upper_pair) if pair]
        worst, ratios = evaluator.measure_pairs(
            np.unique([*accumulator.build_pair_list().pairs, *extremes], axis=0)
        )
        distortions = evaluator.bounds.compute_distortions(worst.pairs, ratios)
        order = np.argsort(-distortions, kind="stable")[:N_WORST]
        counts = len(evaluator.points), n_measured, n_outside
        return Measurement(
            certificate, worst.pairs[order], ratios[order], histogram, band, *counts, is_complete
        )

    def _iter_batches(
        self, n_points: int, listed: Indices | None
    ) -> tuple[Iterable[Indices], bool]:
        """Return the pairs to measure one by one, and whether they are all."""
        check_number("max_pairs", self.max_pairs, Integral, least=1)
        if listed is not None:
            return (listed[block] for block in iter_row_blocks(len(listed), 1, BATCH_PAIRS)), True
        # Whole matchings, so that the confidence bound holds for a sample as it does for all pairs.
        count = min(max(self.max_pairs // (n_points // 2), 1), count_matchings(n_points))
        order = np.random.default_rng(self.random_state).permutation(n_points)
        return iter_matchings(order, count), count == count_matchings(n_points)
