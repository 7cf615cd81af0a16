"""One method's figures in a comparison."""

from dataclasses import asdict, dataclass
from typing import Any

from numax.data.certificate import Certificate
from numax.evaluation.encoding import OutputMap
from numax.evaluation.measurement import Measurement
from numax.evaluation.new_points import NewPoints
from numax.evaluation.thresholds import ThresholdScores


@dataclass(frozen=True)
class Result:
    """One method's figures.

    Attributes
    ----------
    name : str
    model : Embedding, scikit-learn transformer or ndarray
        Fitted to the training split.
    output_map : callable
        Embeds points, as they were measured.
    rows : int
        The components that the method needed, which may be more than there are features.
    seed : Any
        The method's ``random_state``, or None.
    certificate : Certificate
        Of the training points. That of a transformer or a matrix is at its best scale.
    guaranteed_delta : float or None
        The band of the model's guarantee for new points, if it has one.
    held_out : Measurement
        Of the held-out points, with the same two-sided band for every method.
    recall, error : float
        Of searching the training points for each held-out one. The error is None without labels.
    thresholds : ThresholdScores
        Of radius search, deduplication and clustering among the training points.
    recovery_snr : float or None
        In decibels. None without ``snr``, and for a map that is not linear.
    seconds : float
        The fit with its certifying scan, without the time spent compiling.
    warnings : tuple of str
        What the fit warned of.
    """

    name: str
    model: Any
    output_map: OutputMap
    rows: int
    seed: Any
    certificate: Certificate
    guaranteed_delta: float | None
    held_out: Measurement
    recall: float
    error: float | None
    thresholds: ThresholdScores
    recovery_snr: float | None
    seconds: float
    warnings: tuple[str, ...]

    @property
    def new_points(self) -> NewPoints:
        """The held-out points against the training points."""
        assert self.held_out.new_points is not None
        return self.held_out.new_points

    def meets(self, delta: float | None, coverage: float | None) -> bool:
        """Tell whether ``delta``, if any, is certified, and under ``coverage`` also guaranteed."""
        guaranteed = self.guaranteed_delta if coverage else 0.0
        if delta is None or guaranteed is None:
            return delta is None
        return max(self.certificate.delta, guaranteed) <= delta

    def certifies_same_pairs(self, other: Result) -> bool:
        """Tell whether the two certificates have the same scope, and are both exhaustive or not."""
        first, second = self.certificate, other.certificate
        return (first.scope, first.exhaustive) == (second.scope, second.exhaustive)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, with the training certificate's fields at the top level."""
        names = "name", "rows", "guaranteed_delta", "recall", "error", "recovery_snr", "seconds"
        figures = {name: getattr(self, name) for name in (*names, "warnings")}
        figures |= asdict(self.thresholds) | self.certificate.to_dict()
        return figures | {"held_out": self.held_out.to_dict()}
