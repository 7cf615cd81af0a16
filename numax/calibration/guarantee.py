"""What is proved for points that a fit has not seen."""

from dataclasses import dataclass, field, fields
from math import floor
from typing import Any

from numax.calibration.signature import DataSignature
from numax.core.statistics import compute_mutual_coverage
from numax.data.certificate import Certificate
from numax.data.duplicates import ROUNDING
from numax.data.linear_map import LinearMap

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Guarantee:
    """At least ``coverage`` of new points keep their distance to every reference sample.

    After ``calibrate`` the reference samples are the rows of ``against``. After a fit with
    ``coverage`` they are the rows of ``X`` other than ``calibration_indices``.

    Attributes
    ----------
    delta : float
        The band that those squared distances stay in.
    coverage : float
    confidence : float
        The probability, over independent draws of the data, that the statement is true.
    n_calibration : int
        The number of distinct samples that tested the map.
    allowance : int
        How many of them were allowed to fail.
    by_class : bool
        Whether a distance has only its upper bound within a class, and its lower bound between two.
    metric, scale, min_distance
        What the ratios are of, what they are divided by, and up to what distance pairs are skipped.
        The last is 0 if only copies are skipped.
    calibration_indices : tuple of int, or None
        The rows of ``X`` that were set aside, with their copies. They are certified, but are not
        reference samples. Empty after ``calibrate``, and None if the model's file lacks them.
    n_trials : int
        The number of independent splits that shared the confidence. This map is from one of them.
    reference : DataSignature, optional
        Identifies the ``against`` of ``calibrate``.
    """

    delta: float
    coverage: float
    confidence: float
    n_calibration: int
    allowance: int = 0
    by_class: bool = False
    metric: str = "euclidean"
    scale: float = 1.0
    min_distance: float = 0.0
    calibration_indices: tuple[int, ...] | None = field(default=None, repr=False)
    n_trials: int = 1
    reference: DataSignature | None = field(default=None, repr=False, compare=False)

    @property
    def coverage_of_all_rows(self) -> float:
        """The coverage that is proved if distances to ``calibration_indices`` count too."""
        if self.reference is not None:
            return self.coverage
        confidence = divide_confidence(self.confidence, self.n_trials)
        return compute_mutual_coverage(self.n_calibration, self.allowance, confidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the terms and both coverages, ready for JSON."""
        names = [each.name for each in fields(self) if each.name != "reference"]
        return {name: getattr(self, name) for name in [*names, "coverage_of_all_rows"]}

    def __str__(self) -> str:
        if self.reference is not None:
            samples, addendum = f"all {self.reference.n_samples:,} reference samples", ""
        else:
            count = len(self.calibration_indices or ()) or self.n_calibration
            samples = f"all fitted samples but the {count:,} set aside for calibration"
            addendum = (
                f" Counting those too, at least {floor(1000 * self.coverage_of_all_rows) / 10:g}% "
                "do."
            )
        terms = {
            "as unit vectors": self.metric == "cosine",
            f"after dividing by {self.scale:.6g}": self.scale != 1,
            f"where farther apart than min_distance={self.min_distance:g}": self.min_distance > 0,
        }
        conditions = "".join(f", {term}" for term, applies in terms.items() if applies)
        return (
            f"With {100 * self.confidence:g}% confidence, at least {100 * self.coverage:g}% of new "
            f"points from the same source keep their squared distances to {samples} "
            f"{format_band(self.delta, self.by_class)}{conditions}.{addendum}"
        )


def divide_confidence(confidence: float, n_trials: int) -> float:
    """Return the confidence that each trial needs for all to hold at once, by the union bound."""
    return 1 - (1 - confidence) / n_trials


def format_band(delta: float, by_class: bool) -> str:
    """Say which bounds a squared distance keeps, relative to its original size."""
    if by_class:
        return f"above 1 - {delta:.6g} between classes and below 1 + {delta:.6g} within a class"
    return f"within 1 +- {delta:.6g}"


def get_terms(linear_map: LinearMap, certificate: Certificate) -> dict[str, Any]:
    """Return the fields of a :class:`Guarantee` that say how a certified map is measured."""
    # Under the cosine metric, an explicit min_distance of 0 is raised to the rounding of float64.
    is_explicit = certificate.rounding is None and certificate.min_distance != ROUNDING["float64"]
    return {
        "metric": linear_map.metric.name,
        "scale": certificate.scale,
        "min_distance": certificate.min_distance if is_explicit else 0.0,
    }
