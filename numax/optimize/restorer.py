"""Feasibility restoration of a tracked pair list, in rounds on its worst pairs.

A scan that follows must find no new violation, so the pairs that are in no list should not move. A
sample of the list stands in for them, and is held near its ratios.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np

from numax.core.arrays import Floats
from numax.core.pair_list import PairList
from numax.optimize.leading_axes import count_degrees_of_freedom, extend_axes
from numax.optimize.objective import Objective
from numax.optimize.restoration import restore_feasibility
from numax.optimize.tracked_pairs import TrackedPairs
from numax.pairs.operator import FLOAT64_BELOW, compute_band_width


def has_stalled(violations: list[float]) -> bool:
    """Tell whether the last two steps have failed to halve a violation."""
    return len(violations) > 2 and violations[-1] > violations[-3] / 2


class Restorer:
    """Brings ``tracked`` within the target of ``objective``, once after each scan.

    Attributes
    ----------
    max_trace : float
        The cap on the trace, which holds until the next descent.
    excesses : list of float
        By how much the scan after each attempt missed the target, since the last descent.
    """

    def __init__(self, tracked: TrackedPairs, objective: Objective) -> None:
        self.tracked, self.objective = tracked, objective
        self.problem, self.settings = tracked.problem, tracked.problem.settings
        self.max_trace = inf
        self.excesses: list[float] = []

    @property
    def has_started(self) -> bool:
        """Whether there has been an attempt since the last descent."""
        return self.max_trace < inf

    def reset(self) -> None:
        """Discard the earlier attempts, after a descent."""
        self.max_trace, self.excesses = inf, []

    def start_attempt(self, factor: Floats) -> bool:
        """Cap the trace, and return whether the scans between attempts show progress.

        A factor that overfits the list can go on trading its violations for others.
        """
        if self.has_started:
            self.excesses.append(self.tracked.worst - self.objective.target_delta)
        self.max_trace = min(self.max_trace, self.settings.trace_growth * np.vdot(factor, factor))
        return not has_stalled(self.excesses)

    def run(self, factor: Floats, on_round: Callable[[Floats], None]) -> bool:
        """Run rounds while the violation keeps falling. Return whether the list meets the target.

        ``on_round`` receives each new factor, and must measure ``tracked`` under it.
        """
        problem, tracked, target = self.problem, self.tracked, self.objective.target_delta
        margin = self.settings.restoration_margin * compute_band_width(target)
        limit, tolerance = target - margin, self.settings.restoration_tolerance * margin
        violations = []
        while tracked.worst > limit + tolerance:
            violations.append(float(((tracked.distortions - limit).clip(0) ** 2).sum()))
            if has_stalled(violations) or problem.check_limits():
                return False
            factor = extend_axes(problem, factor, tracked, target)
            pair_list, hold_weights = self._select_pairs(limit, n_rounds=len(violations))
            operator = problem.pair_set.build_operator(
                pair_list, limit, exact=target < FLOAT64_BELOW, n_axes=len(factor)
            )
            factor = restore_feasibility(
                # Dividing the ratios by the scale is multiplying the distances by it.
                replace(operator, distances=operator.distances * tracked.scale),
                factor,
                hold_weights=hold_weights,
                max_trace=self.max_trace,
                constraint_set=self.objective.constraint_set,
                tolerance=0.9 * tolerance,  # The list is measured again, with other rounding.
                n_steps=self.settings.restoration_steps,
            )
            on_round(factor)
        return True

    def _select_pairs(self, limit: float, n_rounds: int) -> tuple[PairList, Floats]:
        """Return the worst pairs and then a sample of the list, with the weights that hold them."""
        tracked, settings = self.tracked, self.settings
        n_free = count_degrees_of_freedom(self.problem, tracked.size)
        worst = tracked.select_worst(
            settings.pairs_per_violation * tracked.count_above(limit) + n_free
        )
        stride = len(tracked) // (settings.held_pairs_per_entry * n_free) + 1
        held = tracked.pair_list.take(slice(None, None, stride))
        weight = settings.hold_weight * settings.hold_decay ** (n_rounds - 1)
        return worst.join(held), np.repeat([0, weight], [len(worst.pairs), len(held.pairs)])
