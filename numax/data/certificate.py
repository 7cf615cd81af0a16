"""What a scan proved about an embedding."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self

from numax.data.duplicates import DuplicateRule

type Scope = Literal[
    "all pairs", "class-aware pairs", "listed pairs", "pairs between sets", "secants", "atoms"
]


@dataclass(frozen=True)
class Certificate:
    """Bounds on ``|y_i - y_j|^2 / (scale * |x_i - x_j|^2)`` over the pairs that were scanned.

    It says nothing about points that were not scanned.

    Attributes
    ----------
    lower, upper : float
        The smallest and the largest ratio. For class-aware pairs, ``lower`` is over pairs
        from different classes and ``upper`` over pairs from one class.
    lower_pair, upper_pair : tuple of int, or None
        The rows that attain them. None, with a ratio of 1, if no pair has such a bound.
    n_pairs : int
        Pairs that the bounds hold for.
    n_skipped : int
        Further pairs that were duplicates, and were only counted.
    exhaustive : bool
        Whether every pair in ``scope`` was scanned.
    min_distance : float
        No duplicates are further apart, in the units of the input (of unit vectors, under the
        cosine metric).
    rounding : float, optional
        The fraction of a row's norm attributed to rounding, which also had to explain a duplicate's
        difference in every column. None if ``min_distance`` alone decided.
    scale : float
        The common factor in all squared distances. It is 1 unless outputs have unit length.
    scope : str
        Which pairs were asked for.
    weighted : bool
        Whether each ratio's distance from 1 was multiplied by its pair's importance.
    sample_size, sample_violations : int, optional
        After a fit under ``max_pairs``: how many pairs were drawn, uniformly from all and after
        the matrix was final, and how many lay outside ``1 +- sample_delta``. The bounds cover them.
    sample_delta : float, optional
        The ``delta`` that was asked for, or else the one reached on the pairs that were fitted.
    violation_bound, violation_confidence : float, optional
        At most this fraction of all pairs lies outside ``1 +- sample_delta``, at this confidence.
    """

    lower: float
    upper: float
    lower_pair: tuple[int, int] | None
    upper_pair: tuple[int, int] | None
    n_pairs: int
    n_skipped: int
    exhaustive: bool = True
    min_distance: float = 0.0
    scale: float = 1.0
    scope: Scope = "all pairs"
    weighted: bool = False
    sample_size: int | None = None
    sample_violations: int | None = None
    sample_delta: float | None = None
    violation_bound: float | None = None
    violation_confidence: float | None = None
    rounding: float | None = None

    @property
    def delta(self) -> float:
        """The distortion reached: every ratio lies within ``1 +- delta``."""
        return max(1 - self.lower, self.upper - 1, 0.0)

    @property
    def duplicate_rule(self) -> DuplicateRule:
        """What made a pair a duplicate."""
        return DuplicateRule(self.min_distance, self.rounding)

    def require_pairs(self) -> Self:
        """Return the certificate, unless it is about no pair at all."""
        if self.n_pairs == 0:
            raise ValueError(
                f"All points are equal, to within min_distance={self.min_distance:.3g}, "
                "so there is no distance to keep."
            )
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return ``delta`` and every field, ready for JSON."""
        return {"delta": self.delta, **asdict(self)}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Invert :meth:`to_dict`, also after a trip through JSON."""
        known = {field.name: values[field.name] for field in fields(cls) if field.name in values}
        for name in ("lower_pair", "upper_pair"):
            known[name] = known[name] and tuple(known[name])
        return cls(**known)

    def __str__(self) -> str:
        if self.scope == "atoms":  # Each ratio is one minus a cosine.
            return (
                f"coherence {self.delta:.6g}: the atoms' images have cosines from "
                f"{1 - self.upper:.6g} to {1 - self.lower:.6g}, over all {self.n_pairs:,} pairs."
            )
        ratios = "weighted squared distances" if self.weighted else "squared distances"
        scale = "" if self.scale == 1 else f" after dividing by {self.scale:.6g}"
        coverage = "exhaustive" if self.exhaustive else "sampled"
        extent = f"{self.lower:.6g} to {self.upper:.6g} of their size"
        if self.scope == "class-aware pairs":
            extent = (
                f"at least {self.lower:.6g} of their size between classes, and at most "
                f"{self.upper:.6g} within a class"
            )
        return (
            f"delta {self.delta:.6g}: {ratios} keep {extent}{scale}, "
            f"over {self.n_pairs:,} pairs ({self.scope}, {coverage}; "
            f"{self.n_skipped:,} skipped as duplicates). {self._sample_text()}"
            "Unseen points are not covered."
        )

    def _sample_text(self) -> str:
        if self.violation_bound is None or self.violation_confidence is None:
            return ""
        return (
            "The other training pairs were not scanned, and may be worse. Of "
            f"{self.sample_size:,} pairs drawn at random after the fit, {self.sample_violations:,} "
            f"lay outside 1 +- {self.sample_delta:.6g}: with {100 * self.violation_confidence:g}% "
            f"confidence, at most {100 * self.violation_bound:.3g}% of all training pairs do. "
        )
