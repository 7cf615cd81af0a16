"""New points against the fitted ones. A point leaves the band if any of its distances does."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from numax.calibration.guarantee import format_band
from numax.calibration.scores import compute_scores
from numax.core.arrays import Floats, Indices, Mask
from numax.core.statistics import compute_binomial_upper_bound
from numax.scan.evaluator import ExactEvaluator
from numax.scan.runner import ScanRunner

LEVELS = (0.5, 0.9, 0.99)
N_WORST = 8


def format_percent(fraction: float) -> str:
    """Format a fraction to three digits, however small it is."""
    return np.format_float_positional(100 * fraction, 3, fractional=False, trim="-") + "%"


@dataclass(frozen=True)
class NewPoints:
    """What an embedding does to each new point's distances to all of the fitted points.

    Attributes
    ----------
    distortions : ndarray of shape (n_points,)
        Each new point's worst, from a scan of all its pairs.
    n_fitted : int
    band : float or None
        The ``delta`` that points are counted against.
    confidence : float
        Of ``share_bound``.
    by_class : bool
        Whether the bounds are one-sided.
    """

    distortions: Floats = field(repr=False)
    n_fitted: int
    band: float | None
    confidence: float
    by_class: bool = False

    @classmethod
    def measure(
        cls,
        evaluator: ExactEvaluator,
        n_points: int,
        band: float | None,
        confidence: float,
        n_jobs: int | None,
    ) -> Self:
        """Scan the evaluator's first ``n_points`` rows against all of its others."""
        new, fitted = np.split(np.arange(len(evaluator.points)), [n_points])
        scores = compute_scores(evaluator, new, fitted, ScanRunner(n_jobs))
        return cls(scores, len(fitted), band, confidence, evaluator.bounds.labels is not None)

    @property
    def n_points(self) -> int:
        """The new points."""
        return len(self.distortions)

    @property
    def is_outside(self) -> Mask:
        """Whether each new point left the band."""
        return self.distortions > (np.inf if self.band is None else self.band)

    @property
    def n_outside(self) -> int:
        """The new points that left the band."""
        return int(self.is_outside.sum())

    @property
    def share_outside(self) -> float:
        """Their fraction."""
        return self.n_outside / self.n_points

    @property
    def share_bound(self) -> float:
        """At this ``confidence``, another point like these leaves with no greater chance."""
        return compute_binomial_upper_bound(self.n_outside, self.n_points, self.confidence)

    @property
    def quantiles(self) -> dict[float, float]:
        """By fraction of the points, the least ``delta`` that holds them."""
        return {q: float(np.quantile(self.distortions, q, method="inverted_cdf")) for q in LEVELS}

    @property
    def worst_rows(self) -> Indices:
        """The most distorted of the new points, the worst first."""
        return np.argsort(-self.distortions, kind="stable")[:N_WORST]

    def to_dict(self) -> dict[str, Any]:
        """Return every figure but the single points' distortions."""
        names = ["n_points", "n_fitted", "band", "quantiles"]
        if self.band is not None:
            names += ["n_outside", "share_outside", "share_bound", "confidence"]
        return {name: getattr(self, name) for name in names} | {
            "worst_rows": self.worst_rows.tolist(),
            "worst_distortions": self.distortions[self.worst_rows].tolist(),
        }

    def __str__(self) -> str:
        quantiles = ", ".join(f"{100 * q:g}% {value:.3g}" for q, value in self.quantiles.items())
        worst = ", ".join(f"{row} ({self.distortions[row]:.3g})" for row in self.worst_rows)
        lines = [
            f"{self.n_points:,} new points, each against all {self.n_fitted:,} fitted points.",
            f"Quantiles of a point's worst distortion: {quantiles}.",
            f"Worst rows, from 0: {worst}.",
        ]
        if self.band is not None:
            lines.insert(
                1,
                f"Points that do not keep every distance {format_band(self.band, self.by_class)}: "
                f"{self.n_outside:,}, or "
                f"{format_percent(self.share_outside)} (at most "
                f"{format_percent(self.share_bound)} of such "
                f"points, with {format_percent(self.confidence)} confidence).",
            )
        return "\n".join(lines)
