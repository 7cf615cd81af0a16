"""The outcome of a verification."""

from dataclasses import dataclass, field
from typing import Any

from numax.evaluation.measurement import Measurement
from numax.evaluation.new_points import NewPoints
from numax.evaluation.promise import Claim

type Verdict = tuple[bool | None, str]


@dataclass(frozen=True)
class Verification:
    """A measurement, and the verdict on it.

    Attributes
    ----------
    measurement : Measurement
    passed : bool or None
        Whether every measured pair lies within the band or, against the fitted points, whether
        the new points passed the drift test. None if there was nothing to test, or if the model's
        promise could not be tested and no ``delta`` was given instead.
    verdict : str
        The same in words, with what was promised.
    notes : tuple of str
        Every way in which this test differs from what the model promised.
    prefixes : dict of int to Measurement
        Of each certified prefix of the components. They too must keep their bands to pass.
    """

    measurement: Measurement
    passed: bool | None
    verdict: str
    notes: tuple[str, ...] = ()
    prefixes: dict[int, Measurement] = field(default_factory=dict)

    @property
    def best_scale(self) -> float | None:
        """The factor in squared distances that leaves the least distortion; None if weighted."""
        return self.measurement.best_scale

    @property
    def best_delta(self) -> float | None:
        """The distortion at :attr:`best_scale`."""
        certificate = self.measurement.certificate
        return self.best_scale and max(
            certificate.upper * certificate.scale / self.best_scale - 1, 0.0
        )

    def to_dict(self) -> dict[str, Any]:
        """Return every figure, with the certificate's fields at the top level."""
        names = "best_scale", "best_delta", "passed", "verdict", "notes"
        figures = {name: getattr(self, name) for name in names}
        prefixes = {size: measurement.to_dict() for size, measurement in self.prefixes.items()}
        return self.measurement.to_dict() | figures | {"prefixes": prefixes}

    def __str__(self) -> str:
        lines = [str(self.measurement.new_points or self.measurement)]
        if self.best_scale and not self.measurement.new_points:
            lines.append(
                f"Best global scale: {self.best_scale:.6g}. Multiplying the outputs by "
                f"{self.best_scale**-0.5:.6g} gives delta {self.best_delta:.6g}."
            )
        lines += [
            f"The first {size} components: delta {measurement.certificate.delta:.6g}, "
            f"against {measurement.band:.6g}."
            for size, measurement in self.prefixes.items()
        ]
        return "\n".join([*lines, *self.notes, self.verdict])


def judge_pairs(
    measurement: Measurement, prefixes: dict[int, Measurement], unpromised: Claim | None
) -> Verdict:
    """Judge the pairs within one set, which may be one that a model promised nothing about."""
    if measurement.band is None:
        return None, "No verdict: give a delta to pass or fail against."
    missed = [f"delta={measurement.band:.6g} is not met"] * (not measurement.within_band)
    missed += [
        f"the first {size} components miss delta={each.band:.6g}"
        for size, each in prefixes.items()
        if not each.within_band
    ]
    if not missed:
        pairs = "pair" if measurement.certificate.exhaustive else "sampled pair"
        return True, f"Passed: every {pairs} is within delta={measurement.band:.6g}."
    if unpromised is None:
        return False, f"Failed: {', and '.join(missed)}."
    return False, (
        f"Not promised: {', and '.join(missed)}, but these do not appear to be the fitted points, "
        f"and the certificate covers only those.\n{unpromised.new_point_statement}\n"
        "To tell fresh data from drifted data, give the fitted points as --against (against=)."
    )


def judge_new_points(new_points: NewPoints) -> Verdict:
    """Require every new point to keep the band."""
    if new_points.band is None:
        return None, "No verdict: nothing was claimed for new points. Give a delta to test."
    if new_points.n_outside:
        return (
            False,
            f"Failed: {new_points.n_outside:,} new points miss delta={new_points.band:.6g}.",
        )
    return True, f"Passed: every new point is within delta={new_points.band:.6g}."
