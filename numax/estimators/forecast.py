"""Telling the user, early in a long fit, how long it will be."""

import logging
import sys
import time
from dataclasses import dataclass
from math import comb

from numax.optimize.monitor import Round
from numax.optimize.problem import Problem
from numax.optimize.state import Snapshot

# A scan of this many seconds is worth a warning.
LONG_SCAN_SECONDS = 60
# The stage that is timed has this many points, so that its tiles outweigh its overhead. If that
# would be late in the fit, it has this fraction of all points, but enough for several strips.
TIMED_POINTS, TIMED_FRACTION, MIN_TIMED_POINTS = 10_000, 0.1, 2000
# Full scans in a typical fit: two that find violations, and one that passes.
TYPICAL_SCANS = 3


@dataclass
class Forecast:
    """An observer that times a scan of an early stage, and warns once if full ones will be long.

    The fit's own early scans mostly fill their pair lists, which a full scan hardly does, so they
    overstate its time. They only tell whether one scan without a pair list is worth timing.
    """

    problem: Problem
    verbose: bool
    _previous: float = 0.0
    _overestimate: float = 0.0
    _done: bool = False

    def __call__(self, entry: Round) -> None:
        """Note a scan's time, or act on it once the solver has a matrix for that stage."""
        n_points = len(self.problem.pair_set.points)
        enough = max(min(TIMED_POINTS, TIMED_FRACTION * n_points), MIN_TIMED_POINTS)
        seconds, self._previous = entry.seconds - self._previous, entry.seconds
        if self._done or entry.n_points < enough:
            return
        if entry.scanned:
            self._overestimate = seconds * (n_points / entry.n_points) ** 2
            return
        self._done = True
        if self._overestimate > LONG_SCAN_SECONDS and (
            latest := self.problem.monitor.get_latest_snapshot()
        ):
            stage = sum(len(index) < enough for index in self.problem.pair_set.stages)
            self._announce(comb(n_points, 2), self._measure_seconds_per_pair(latest, stage))

    def _measure_seconds_per_pair(self, latest: Snapshot, stage: int) -> float:
        ticks: list[tuple[float, int]] = []
        self.problem.pair_set.scan(
            self.problem.build_linear_map(latest.components),
            stage=stage,
            progress=lambda done, _: ticks.append((time.perf_counter(), done)),
        )
        (start, first), (stop, last) = ticks[0], ticks[-1]
        return (stop - start) / max(last - first, 1)

    def _announce(self, n_pairs: int, seconds_per_pair: float) -> None:
        seconds = n_pairs * seconds_per_pair
        if seconds <= LONG_SCAN_SECONDS:
            return
        message = (
            f"Each scan of {n_pairs:,} pairs will take about {format_duration(seconds)}, so "
            f"expect this fit to take {format_duration(TYPICAL_SCANS * seconds)} or more. "
            "max_pairs (--max-pairs) caps the scans, for a sampled, not exhaustive, certificate."
        )
        if self.verbose:
            print(message, file=sys.stderr)
        else:
            logging.getLogger("numax").warning(message)


def format_duration(seconds: float) -> str:
    """Format a time in the largest unit of which it is at least two."""
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
