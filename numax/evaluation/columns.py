"""The figures on which methods are compared."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numax.evaluation.new_points import format_percent
from numax.evaluation.result import Result
from numax.evaluation.retrieval import N_NEIGHBORS


class Column(NamedTuple):
    """A figure. With a ``sign`` of 1, lower is better; with -1, higher; with 0, neither.

    ``key`` names it in a data frame, and ``title`` in a table.
    """

    key: str
    title: str
    get_value: Callable[[Result], Any]
    formatter: Callable[[Any], str]
    description: str = ""
    sign: int = 1

    def format_value(self, value: float | None) -> str:
        """Format a figure, which is None or NaN if it does not exist."""
        return "none" if value is None or value != value else self.formatter(value)

    def format_cell(self, result: Result) -> str:
        """Format one method's figure."""
        return self.format_value(self.get_value(result))

    def is_better(self, result: Result, other: Result) -> bool:
        """Tell whether ``result`` wins as printed. Bounds on different pairs are not compared."""
        values = self.get_value(result), self.get_value(other)
        if None in values or (self in BOUNDS and not result.certifies_same_pairs(other)):
            return False
        differs = self.format_cell(result) != self.format_cell(other)
        return differs and self.sign * values[0] < self.sign * values[1]


SIZE = Column("rows", "components", lambda result: result.rows, "{:,.0f}".format)
CERTIFIED_DELTA = Column(
    "certified_delta",
    "certified delta",
    lambda result: result.certificate.delta,
    "{:.4f}".format,
    "the worst relative change of a squared distance between training points",
)
GUARANTEED_DELTA = Column(
    "guaranteed_delta",
    "guaranteed delta",
    lambda result: result.guaranteed_delta,
    "{:.4f}".format,
    "the band that the method guarantees for new points",
)
FRACTION_OUTSIDE = Column(
    "new_points_outside",
    "new points outside",
    lambda result: result.new_points.share_outside,
    format_percent,
    "held-out points whose distance to any training point misses delta",
)
NEW_POINT_DELTA = Column(
    "new_point_delta",
    "new-point delta",
    lambda result: result.new_points.quantiles[0.99],
    "{:.3f}".format,
    "the delta that 99% of held-out points keep against every training point",
)
MEDIAN_DISTORTION = Column(
    "median_pair",
    "median pair",
    lambda result: result.held_out.quantiles[0.5],
    "{:.3f}".format,
    "the typical change between two held-out points",
)
RECALL = Column(
    "recall",
    f"recall@{N_NEIGHBORS}",
    lambda result: result.recall,
    "{:.3f}".format,
    "the fraction of a held-out point's true nearest neighbours that a search finds",
    sign=-1,
)
NEIGHBOR_ERROR = Column("error", "1-NN error", lambda result: result.error, "{:.2%}".format)
RECOVERY_SNR = Column(
    "recovery_snr",
    "recovery SNR",
    lambda result: result.recovery_snr,
    "{:.1f} dB".format,
    "of held-out points, from noisy measurements at equal energy, by the best linear decoder",
    sign=-1,
)
CANDIDATES = Column(
    "candidates",
    "search candidates",
    lambda result: result.thresholds.candidates,
    "{:,.1f}".format,
    "the pairs that an exact radius search must check, for each true pair",
)
PRECISION = Column(
    "precision",
    "near-duplicate precision",
    lambda result: result.thresholds.precision,
    "{:.3f}".format,
    "the fraction of the closest reduced pairs that are truly among the closest",
    sign=-1,
)
CLUSTER_AGREEMENT = Column(
    "cluster_agreement",
    "cluster agreement",
    lambda result: result.thresholds.cluster_agreement,
    "{:.3f}".format,
    "the adjusted Rand index of DBSCAN before and after the map",
    sign=-1,
)
FIT_TIME = Column("seconds", "fit time", lambda result: result.seconds, "{:.2f} s".format)

BOUNDS = SIZE, CERTIFIED_DELTA, GUARANTEED_DELTA
THRESHOLD_JOBS = CANDIDATES, PRECISION, CLUSTER_AGREEMENT
ALL = (
    *BOUNDS, FRACTION_OUTSIDE, NEW_POINT_DELTA, MEDIAN_DISTORTION, RECALL, NEIGHBOR_ERROR,
    RECOVERY_SNR, *THRESHOLD_JOBS, FIT_TIME,
)  # fmt: skip
