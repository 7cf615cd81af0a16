"""Iterative rounding: descents within the codes' range, with ever more entries frozen at a code.

Rounding a finished matrix would ruin it. So each step freezes a few more entries at their nearest
codes, and a descent lets the others compensate. The entries of the features that vary most go
first, which leaves small errors for last. Entries that need only be non-negative are never frozen.
"""

from dataclasses import dataclass, replace
from math import inf, log2

import numpy as np

from numax.core.arrays import Floats
from numax.core.entries import Entries
from numax.fitting.budget import localize_columns
from numax.optimize.constraint_sets import Ball, Box, Unconstrained
from numax.optimize.objective import Descent, Projection


@dataclass(frozen=True)
class RoundingSchedule:
    """The effort of one rounding, and the powers of its first and its last descent.

    Attributes
    ----------
    unsigned_delay, freezing_delay : float
        Fractions of the schedule. Unsigned components take shape before they are given a gain, and
        then all entries settle within the codes' range before any is frozen.
    last_free_fraction : float
        The fraction of free entries falls to this, slowly at first. Those are rounded at the end.
    """

    n_scans: int
    descents_per_scan: int
    n_steps: int
    first_power: int = 2
    last_power: int = 512
    unsigned_delay: float = 0.4
    freezing_delay: float = 0.1
    last_free_fraction: float = 0.02

    @property
    def n_descents(self) -> int:
        """The length of the schedule."""
        return self.n_scans * self.descents_per_scan

    def get_power(self, n_done: int) -> int:
        """Return the power of the descent that completes ``n_done``."""
        first, last = log2(self.first_power), log2(self.last_power)
        return 2 ** round(first + n_done / self.n_descents * (last - first))

    def count_done(self, power: int) -> int:
        """Invert :meth:`get_power`."""
        first, last = log2(self.first_power), log2(self.last_power)
        return round(
            np.clip((log2(max(power, 1)) - first) / (last - first), 0, 1) * self.n_descents
        )


def rotate_for_entries(
    entries: Entries, factor: Floats, variances: Floats, rng: np.random.Generator
) -> Floats:
    """Turn a free factor into a start for entries of this kind."""
    if entries.low < 0:  # A random rotation evens out the entries, and keeps every distance.
        return factor @ np.linalg.qr(rng.standard_normal((factor.shape[1],) * 2)).Q
    # Good non-negative components are sparse, so they start with what exceeds a typical entry.
    factor = localize_columns(factor, variances) if factor.shape[1] <= len(factor) else factor
    threshold = np.minimum(1.2 * _compute_typical_entry(factor, variances), factor.max(axis=0) / 2)
    return (factor - threshold.clip(0)).clip(0)


class Rounding(Projection):
    """Moves a factor over features with these ``variances`` towards one gain times codes.

    Its trace is at most ``max_trace``. The first ``n_done`` descents of the schedule are skipped.
    """

    def __init__(
        self,
        entries: Entries,
        variances: Floats,
        schedule: RoundingSchedule,
        max_trace: float = inf,
        n_done: int = 0,
    ) -> None:
        self.entries, self.variances, self.schedule = entries, variances, schedule
        self.max_trace, self.n_done = max_trace, n_done
        self.frozen: np.ndarray | None = None
        self.delay = 0.0 if entries.low < 0 else schedule.unsigned_delay if entries.step else inf

    def apply(self, descent: Descent) -> Descent:  # noqa: D102
        schedule, low, high = self.schedule, 0.0, inf
        factor: Floats = descent.factor.astype(np.float64)
        # With nothing to freeze, L-BFGS can keep its memory from one scan to the next.
        n_merged = 1 if self.entries.step else schedule.descents_per_scan
        self.n_done = min(self.n_done + n_merged, schedule.n_descents)
        if (progress := self.n_done / schedule.n_descents) >= self.delay:
            start, gain = self.delay + schedule.freezing_delay, self._find_gain(factor)
            factor = self._freeze(factor, gain, (progress - start) / (1 - start))
            low, high = self.entries.low * gain, self.entries.high * gain
        # The gain is a variable: through the ball if the trace is capped, and else as the scale.
        inner = Ball(self.max_trace) if self.max_trace < inf else Unconstrained()
        box = Box(self.max_trace, low, high, inner)
        frozen = np.zeros(factor.shape, bool) if self.frozen is None else self.frozen
        return Descent(
            factor.clip(low, high),
            replace(descent.objective, constraint_set=box, frozen=frozen),
            schedule.get_power(self.n_done),
            n_merged * schedule.n_steps,
            is_scan_due=self.n_done % schedule.descents_per_scan < n_merged,
        )

    def is_finished(self, is_converged: bool, distortion: float) -> bool:  # noqa: D102
        return self.n_done == self.schedule.n_descents

    def round(self, factor: Floats) -> Floats:
        """Return the nearest factor that is wholly of the kind."""
        if not self.entries.step:
            return factor.clip(0)
        gain = self._find_gain(factor := factor.astype(np.float64))
        return gain * self.entries.quantize(factor / gain)

    def _find_gain(self, factor: Floats) -> float:
        """Read the gain from the frozen entries, or choose one that clips the largest few."""
        entries, peak = self.entries, float(np.abs(factor).max()) or 1.0
        if self.frozen is not None:
            return float(np.abs(factor[self.frozen]).max()) / entries.high
        if np.allclose(entries.round(factor), factor, 1e-5, 0):  # It is an earlier fit's result.
            return peak / entries.high
        n_bits = log2((entries.high - entries.low) / entries.step + 1)
        largest = 0.55 * n_bits * _compute_typical_entry(factor, self.variances)
        return (min(largest, peak) or peak) / entries.high

    def _freeze(self, factor: Floats, gain: float, progress: float) -> Floats:
        if (
            self.frozen is None
        ):  # The largest code is always in use, since the gain is read from it.
            self.frozen = np.zeros(factor.shape, bool)
            self.frozen.flat[np.abs(factor).argmax()] = True
        nearest, limit = gain * self.entries.quantize(factor / gain), gain * self.entries.high
        if progress > 0:
            # Within 2% of a step from a code, the feature's variance alone sets the order.
            errors = np.abs(factor.clip(-limit, limit) - nearest) / (gain * self.entries.step)
            order = np.where(self.frozen, -1, (errors + 0.02) / self.variances[:, None])
            free_fraction = self.schedule.last_free_fraction ** (progress**2)
            self.frozen = order <= np.quantile(order, 1 - free_fraction)
        return np.where(self.frozen, nearest, factor)


def _compute_typical_entry(factor: Floats, variances: Floats) -> float:
    """Return the mean size of the entries, each weighted by its size and its feature's variance."""
    weights = np.abs(factor) * variances[:, None]
    return float(np.vdot(weights, np.abs(factor)) / (weights.sum() or 1))
