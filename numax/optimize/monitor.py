"""A fit's history, its limits, and the state from which it could resume."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from numax.optimize.solution import Status
from numax.optimize.state import Iterate, Snapshot
from numax.pairs.pair_set import PairSet
from numax.scan.runner import ProgressCallback

# However short `max_time` is, scans may overrun it by this many seconds, which covers compiling.
SCAN_GRACE_SECONDS = 30


class Round(NamedTuple):
    """One entry of a fit's history: a scan, or a call of the solver.

    Attributes
    ----------
    phase : str
        Which problem was being solved.
    scanned : bool
        True for a scan, whose ``distortion`` is exact among ``n_points`` points. Otherwise the
        distortion is that of the pairs in the list.
    bound : float
        The best lower bound on the SDP's optimum that had been proven.
    n_secants, n_support : int
        The size of the working set, and how many of its multipliers were not zero.
    primal_residual, dual_residual : float or None
        Those of the last iteration in a call of ``solver="admm"``, and otherwise None.
    """

    phase: str
    scanned: bool
    n_points: int
    rank: int
    trace: float
    bound: float
    distortion: float
    n_secants: int
    n_support: int
    seconds: float
    primal_residual: float | None = None
    dual_residual: float | None = None


class ScanTimeoutError(Exception):
    """A scan has far outlasted the time that the fit was given."""


@dataclass
class Monitor:
    """Shared by all phases of one fit.

    Attributes
    ----------
    max_iter : int
        Solver calls allowed to one phase.
    max_time : float, optional
        Seconds allowed to the whole fit. The scan that certifies it may take as long again.
    observers : list of callable
        Each is given every :class:`Round`, and stops the fit by returning True.
    progress : callable, optional
        Told how far each scan is.
    starts : dict
        Snapshots of an earlier fit, by their keys.
    is_checkpointed : bool
        Whether its snapshots are written to a file while the fit runs.
    interruption : Status or None
        The first limit that ended a phase. The whole fit then ends, and reports it.
    """

    max_iter: int = 1000
    max_time: float | None = None
    observers: list[Callable[[Round], bool | None]] = field(default_factory=list)
    progress: ProgressCallback | None = None
    starts: dict[str, Snapshot] = field(default_factory=dict)
    history: list[Round] = field(default_factory=list)
    is_checkpointed: bool = False
    interruption: Status | None = None
    _latest: dict[str, tuple[PairSet, Iterate]] = field(default_factory=dict)
    _start_time: float = field(default_factory=time.perf_counter)
    _is_stopped: bool = False

    @property
    def seconds(self) -> float:
        """The time since the fit began."""
        return time.perf_counter() - self._start_time

    @property
    def seconds_left(self) -> float:
        """The time until ``max_time``."""
        return inf if self.max_time is None else self.max_time - self.seconds

    @property
    def n_rounds(self) -> int:
        """The calls of a solver so far."""
        return sum(not entry.scanned for entry in self.history)

    def count_rounds(self, phase: str) -> int:
        """Count the calls of a solver in one phase."""
        return sum(entry.phase == phase and not entry.scanned for entry in self.history)

    def check_limits(self, n_rounds: int) -> Status | None:
        """Return why a phase that has had ``n_rounds`` may have no more, if it may not."""
        reached = {
            Status.STOPPED: self._is_stopped,
            Status.TIME_LIMIT: self.seconds_left <= 0,
            Status.ITERATION_LIMIT: n_rounds >= self.max_iter,
        }
        self.interruption = self.interruption or next(filter(reached.get, reached), None)
        return self.interruption

    def report_progress(self, done: int, total: int) -> None:
        """Follow a scan, and end one that has overrun."""
        if self.progress:
            self.progress(done, total)
        if done < total and -self.seconds_left > max(self.max_time or 0, SCAN_GRACE_SECONDS):
            self.interruption = Status.TIME_LIMIT
            raise ScanTimeoutError

    def record(
        self,
        phase: str,
        iterate: Iterate,
        n_points: int,
        distortion: float,
        bound: float = 0.0,
        *,
        scanned: bool = False,
    ) -> None:
        """Add a :class:`Round` to the history, and tell the observers."""
        solution = iterate.solution
        entry = Round(
            phase, scanned, n_points, solution.rank, solution.trace, bound, float(distortion),
            len(iterate.pair_list.pairs), int(np.count_nonzero(solution.multipliers)), self.seconds,
            *(solution.residuals if solution.residuals and not scanned else (None, None)),
        )  # fmt: skip
        self.history.append(entry)
        for observer in self.observers:
            self._is_stopped |= bool(observer(entry))

    def save_snapshot(self, key: str, pair_set: PairSet, iterate: Iterate) -> None:
        """Store the state of a phase."""
        self._latest[key] = pair_set, iterate

    def load_snapshot(self, key: str, pair_set: PairSet) -> Iterate | None:
        """Return an earlier fit's state under ``key``, if it suits ``pair_set``."""
        return self.starts[key].restore(pair_set) if key in self.starts else None

    def get_latest_snapshot(self) -> Snapshot | None:
        """Return the state of the latest phase."""
        return Snapshot.from_iterate(*[*self._latest.values()][-1]) if self._latest else None

    def get_snapshots(self) -> dict[str, Snapshot]:
        """Return the ``starts`` with which another fit would continue this one."""
        return self.starts | {
            key: Snapshot.from_iterate(*kept) for key, kept in self._latest.items()
        }
