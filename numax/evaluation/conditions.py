"""What all methods of a comparison or a sweep have in common, and the notes on their figures."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from numax.evaluation import columns
from numax.evaluation.columns import Column
from numax.evaluation.new_points import format_percent
from numax.evaluation.result import Result


@dataclass(frozen=True)
class Conditions:
    """The data and the terms that all methods share.

    Attributes
    ----------
    coverage : float or None
        The fraction of new points that each had to guarantee.
    snr : float or None
        Of the measurements from which held-out points were recovered, in decibels.
    raw_error : float or None
        The nearest-neighbour error of the data itself.
    radius, n_true_pairs, n_searched
        The radius of the search, the pairs within it, and the training points that were searched.
    compile_seconds : float
        Time spent compiling or loading kernels during the fits, which no method is charged.
    """

    metric: str
    coverage: float | None
    snr: float | None
    n_train: int
    n_test: int
    n_features: int
    n_neighbors: int
    raw_error: float | None
    radius: float
    n_true_pairs: int
    n_searched: int
    compile_seconds: float

    @property
    def heading(self) -> str:
        """How much data there was."""
        return (
            f"{self.n_train:,} training and {self.n_test:,} held-out points of "
            f"{self.n_features:,} features, {self.metric} metric."
        )

    def describe_promise(self, delta: str) -> str:
        """Say what a method that meets ``delta`` has shown."""
        text = f"every training pair within {delta}"
        if self.coverage:
            text += f", and {format_percent(self.coverage)} of new points too"
        return text

    def get_size_columns(self, has_band: bool) -> list[Column]:
        """Return the figures of distortion and retrieval that methods of one size compete on."""
        return [
            columns.GUARANTEED_DELTA if self.coverage else columns.CERTIFIED_DELTA,
            *[columns.FRACTION_OUTSIDE] * has_band,
            columns.NEW_POINT_DELTA,
            columns.MEDIAN_DISTORTION,
            columns.RECALL._replace(title=f"recall@{self.n_neighbors}"),
            *[columns.NEIGHBOR_ERROR] * (self.raw_error is not None),
        ]

    def get_job_columns(self) -> list[Column]:
        """Return the figures of the jobs that those methods do."""
        return [*columns.THRESHOLD_JOBS, *[columns.RECOVERY_SNR] * (self.snr is not None)]

    def build_notes(self, shown: Sequence[Column], results: list[Result]) -> list[str]:
        """Return what the ``shown`` figures mean, what they rest on, and every caveat."""
        notes = [f"{each.title}: {each.description}." for each in shown if each.description]
        if columns.NEIGHBOR_ERROR in shown:
            notes.append(
                f"1-NN error: {self.raw_error:.2%} with no embedding. One held-out point is "
                f"{1 / self.n_test:.2%}."
            )
        if columns.CANDIDATES in shown:
            notes.append(
                f"The search radius, {self.radius:.4g}, selects {self.n_true_pairs:,} pairs among "
                f"{self.n_searched:,} training points."
            )
        if columns.RECOVERY_SNR in shown:
            notes.append(f"The measurements have an SNR of {self.snr:g} dB.")
        for result in results:
            notes += result.warnings
            if result.rows > self.n_features:
                notes.append(f"{result.name} needs more components than there are features.")
            if (scope := result.certificate.scope) != "all pairs":
                notes.append(f"{result.name} certifies only {scope}, but is tested on all.")
            if not result.certificate.exhaustive:
                notes.append(f"{result.name} certifies only a sample of the training pairs.")
        if columns.MEDIAN_DISTORTION in shown and not (sample := results[0].held_out).exhaustive:
            notes.append(f"The median pair is of a sample of {sample.n_measured:,}.")
        return [*dict.fromkeys(notes), "Times leave out compiling."]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields above."""
        return {field.name: getattr(self, field.name) for field in fields(Conditions)}
