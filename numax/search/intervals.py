"""From a reduced distance to the original one.

A certificate bounds the ratio of squared distances for every pair that is not a duplicate. If a
stored row is within e of the output that was scanned, a stored distance d therefore gives::

    (d - 2 e) / sqrt(scale * upper)  <=  original distance  <=  (d + 2 e) / sqrt(scale * lower)

A duplicate has no certified ratio. It is at most ``min_distance`` apart, and its outputs at most
``duplicate_distance``, so the interval of a pair that close also includes [0, min_distance].
"""

from dataclasses import dataclass
from math import comb
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numax.core.arrays import Floats
from numax.data.certificate import Certificate
from numax.search.quantiles import interpolate_distances
from numax.search.storage import check_storage_type
from numax.search.summary import OutputSummary

# Covers the float64 arithmetic of the certificate, and of the formulas here.
RELATIVE_MARGIN = 1e-9


@dataclass(frozen=True)
class DistanceBounds:
    """The formulas above, for rows that are stored in multiples of ``unit``.

    ``error`` bounds a stored row's distance from the output that ``summary`` describes.
    """

    certificate: Certificate
    summary: OutputSummary
    unit: float
    error: float

    @classmethod
    def for_storage(cls, certificate: Certificate, summary: OutputSummary, dtype: str) -> Self:
        """Allow for any run of ``transform``, followed by rounding to ``dtype``."""
        error = summary.get_storage_error(dtype) + 4 * summary.arithmetic_error
        return cls(certificate, summary, summary.get_unit(dtype), error)

    @property
    def slack(self) -> float:
        """The most that a stored distance differs from the scanned one, or from the exact one."""
        return 2 * (self.error + 2 * self.summary.arithmetic_error)

    def bound_original(self, distances: Floats, margin: float = 0.0) -> tuple[Floats, Floats]:
        """Return the interval for stored ``distances`` that have a relative error of ``margin``."""
        certificate, margin = self.certificate, margin + RELATIVE_MARGIN
        shortest = np.maximum(distances * self.unit * (1 - margin) - self.slack, 0)
        longest = distances * self.unit * (1 + margin) + self.slack
        lower = _divide(shortest, (certificate.scale * certificate.upper) ** 0.5, 0.0)
        upper = _divide(longest, (certificate.scale * certificate.lower) ** 0.5, np.inf)
        if (duplicate_distance := self.summary.duplicate_distance) is None:
            return lower, upper
        maybe_duplicate = shortest <= duplicate_distance
        duplicate_upper = maybe_duplicate * certificate.min_distance * (1 + margin)
        return np.where(maybe_duplicate, 0.0, lower), np.maximum(upper, duplicate_upper)

    def bound_reduced(self, radius: float) -> float:
        """Return a stored distance that no pair within the original ``radius`` exceeds."""
        stretched = radius * (self.certificate.scale * self.certificate.upper) ** 0.5
        longest = max(stretched, self.summary.duplicate_distance or 0.0) + self.slack
        return longest * (1 + RELATIVE_MARGIN) / self.unit

    def estimate_original(self, distances: Floats) -> Floats:
        """Invert :func:`convert_radius`, and keep the result inside the certified interval."""
        quantiles = self.summary.quantiles
        estimates = interpolate_distances(
            distances * self.unit, quantiles.reduced, quantiles.original
        )
        return estimates.clip(*self.bound_original(distances))


def require_all_pairs(certificate: Certificate, summary: OutputSummary) -> None:
    """Refuse a certificate that does not give every pair the same two bounds."""
    if certificate.scope != "all pairs":
        cause = f"covers {certificate.scope} only"
    elif certificate.weighted:
        cause = "depends on each pair's importance"
    elif not certificate.exhaustive or (
        certificate.n_pairs + certificate.n_skipped != comb(summary.n_samples, 2)
    ):
        cause = "covers a sample of the pairs only"
    else:
        return
    raise ValueError(
        f"The model's certificate {cause}, so a reduced distance does not bound the original one. "
        "Fit a model to all pairs, without classes, importance, n_neighbors or max_pairs."
    )


def bound_distances(
    certificate: Certificate, summary: OutputSummary, distances: ArrayLike, dtype: DTypeLike | None
) -> tuple[Floats, Floats]:
    """Implement ``Embedding.bound_distances``."""
    require_all_pairs(certificate, summary)
    bounds = DistanceBounds.for_storage(certificate, summary, _get_type(summary, dtype))
    distances = np.asarray(distances)
    # Distances that come in a short type were presumably summed in it.
    epsilon = float(np.finfo(distances.dtype).eps) if distances.dtype.kind == "f" else 0.0
    lower, upper = bounds.bound_original(_check_distances("distances", distances), 8 * epsilon)
    return lower[()], upper[()]


def convert_radius(summary: OutputSummary, radius: ArrayLike, dtype: DTypeLike | None) -> Floats:
    """Implement ``Embedding.convert_radius``."""
    quantiles = summary.quantiles
    reduced = interpolate_distances(
        _check_distances("radius", radius), quantiles.original, quantiles.reduced
    )
    return reduced[()] / summary.get_unit(_get_type(summary, dtype))


def _get_type(summary: OutputSummary, dtype: DTypeLike | None) -> str:
    return summary.dtype if dtype is None else check_storage_type(dtype)


def _check_distances(name: str, values: ArrayLike) -> Floats:
    distances = np.asarray(values, np.float64)
    if (invalid := ~((distances >= 0) & (distances < np.inf))).any():
        raise ValueError(f"{name} must be finite and at least 0, but has {distances[invalid][0]}.")
    return distances


def _divide(distances: Floats, divisor: float, default: float) -> Floats:
    return np.asarray(distances / divisor) if divisor else np.full(np.shape(distances), default)
