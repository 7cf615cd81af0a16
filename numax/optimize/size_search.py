"""The search for the fewest components, and its trials on the fixed-size driver.

Restoration can meet about one violated pair for each degree of freedom. So a size is right where
the *tail distortion*, which that many pairs of a fresh scan exceed, is about the target. The pair
list alone would not do, since a descent overfits it. On an early stage the tail is extrapolated to
all samples as a normal distribution's would be. A trial is abandoned as soon as the estimate
disagrees with its size, and the next one continues from there.
"""

from collections.abc import Callable
from dataclasses import replace
from math import atanh, ceil, inf, log, sqrt
from statistics import NormalDist
from typing import NamedTuple

from numax.core.arrays import Floats
from numax.core.linalg import count_leading_axes, resize_factor, truncate_by_variance
from numax.core.pair_list import find_kth_largest
from numax.optimize.fixed_size import Driver
from numax.optimize.leading_axes import count_degrees_of_freedom
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.settings import Schedule
from numax.optimize.state import Fit, Iterate
from numax.pairs.spectrum import estimate_secant_energies


class Trial[T](NamedTuple):
    """The fit at one size, or None if it was abandoned, and the size to try next, or inf."""

    fit: T | None
    next_size: float


class Observation(NamedTuple):
    """The factor by which a scan of ``size`` components found the band to be too wide."""

    size: int
    excess: float


def search_size[T](
    fit_at_size: Callable[[int], Trial[T]],
    is_acceptable: Callable[[T], bool],
    initial_size: float,
    sizes: range,
    is_interrupted: Callable[[], object] = lambda: False,
) -> T | None:
    """Return the smallest acceptable fit that is found among ``sizes``, if any.

    Each verdict narrows the range. The search ends when the range is empty, or when a trial
    proposes no size below an accepted one.
    """
    best, lowest, highest, proposal = None, sizes.start, sizes.stop - 1, initial_size
    while lowest <= highest and proposal <= (highest if best else 1e300):
        size = min(max(ceil(proposal), lowest), highest)
        fit, proposal = fit_at_size(size)
        if fit is not None and is_acceptable(fit):
            best, highest = fit, size - 1
        elif fit is not None:
            lowest = size + 1
        if is_interrupted():
            break
    return best


def minimize_components(
    problem: Problem,
    build_objective: Callable[[int], Objective],
    schedule: Schedule,
    initial: Iterate,
    sizes: range,
) -> Fit | None:
    """Find few components that meet the target of ``build_objective(size)``, if any size does.

    A search that a limit interrupts before it has met the target returns the fit that it was on.
    """
    trials, monitor = _Trials(problem, build_objective, schedule, initial), problem.monitor
    size, target = initial.solution.rank, trials.target
    best = search_size(
        trials.run, lambda fit: fit.delta <= target, size, sizes, lambda: monitor.interruption
    )
    if best is not None:
        problem.save_snapshot(best.iterate)
    elif monitor.interruption and sizes:
        return trials.driver.certify()
    return best


def guess_size(problem: Problem, delta: float) -> int:
    """Return a first size: what the mean pair needs, but no more than a flat spectrum does."""
    size = count_leading_axes(estimate_secant_energies(problem.pair_set), 1 - delta / 2)
    return min(size, ceil(3 * log(len(problem.pair_set.points)) / delta))


def compare_distortions(distortion: float, target: float) -> float:
    """Return how many times wider one band is than another, in the logarithm of the ratios."""
    return atanh(min(max(distortion, 1e-12), 0.999)) / atanh(target)


def extrapolate_size(size: int, excess: float, exponent: float = 1.0) -> float:
    """Return the size that narrows a band by the factor ``excess``, within a factor of 2."""
    return size * min(max(excess ** (1 / exponent), 1 / 2), 2)


def resume_or_start(problem: Problem, default: Floats) -> Iterate:
    """Start from an earlier fit, resized to the factor ``default``, or else from that factor."""
    earlier = problem.load_snapshot()
    return (
        resize_iterate(problem, earlier, default.shape[1])
        if earlier
        else Iterate.from_factor(default)
    )


def resize_iterate(problem: Problem, iterate: Iterate, size: int) -> Iterate:
    """Return a start with more components, or without those whose outputs vary least."""
    factor, rank = iterate.solution.factor, iterate.solution.rank
    if size == rank:
        return iterate
    if size < rank:
        factor = truncate_by_variance(factor, problem.basis.variances[: len(factor)], size)
    elif size > len(factor):
        factor = problem.pad_factor(factor)
    # The further the factor moves, the lower the power that it goes on from.
    is_near = abs(log(size / rank)) < problem.settings.near_resize
    power = min(iterate.power, Schedule.first_power // (1 if is_near else 2))
    solution = replace(iterate.solution, factor=resize_factor(factor, size))
    return replace(iterate, solution=solution, power=power)


class _Trials:
    """Runs the driver at one size after another, each from where the last one stopped.

    Attributes
    ----------
    before, after : Observation or None
        From this stage's first scan, whose new samples the factor has not seen, and from the last
        scan of a descent's result.
    exponent : float
        Of the size, in the fall of the tail distortion. It is measured between a stage's trials.
    n_resizes : int
        On this stage.
    """

    driver: Driver

    def __init__(
        self,
        problem: Problem,
        build_objective: Callable[[int], Objective],
        schedule: Schedule,
        initial: Iterate,
    ) -> None:
        self.problem, self.build_objective, self.schedule = problem, build_objective, schedule
        self.settings, self.start = problem.settings, initial
        self.target = build_objective(initial.solution.rank).target_delta
        self.before: Observation | None = None
        self.after: Observation | None = None
        self.stage, self.n_resizes, self.exponent = -1, 0, self.settings.size_exponent
        self.failed_size, self.accepted_size = 0, inf

    def run(self, size: int) -> Trial[Fit]:
        """Fit ``size`` components, unless a scan on the way shows that the size is wrong."""
        start = resize_iterate(self.problem, self.start, size)
        self.driver = Driver(self.problem, start, self.build_objective(size), self.schedule)
        self.driver.run(self._should_stop)
        restart, best = self.driver.get_restart(), self.driver.best
        # At a size that is far too small the factor can collapse to zero, which has no gradient.
        if restart.solution.trace < start.solution.trace / 10:
            solution = replace(restart.solution, factor=self.start.solution.factor)
            restart = replace(restart, solution=solution)
        self.start = restart
        if best and best.delta <= self.target:
            self.accepted_size = size
            return Trial(best, self._propose_smaller(self._estimate_size()))
        if not self._has_failed():
            return Trial(None, self._estimate_size())
        self.failed_size, fit = size, self.driver.certify()
        if self.accepted_size < inf:
            return Trial(fit, self._propose_smaller(size))
        return Trial(fit, max(self._estimate_size(), self.settings.min_growth * size))

    def _should_stop(self) -> bool:
        driver = self.driver
        # Restoration flattens the tail, so a scan after it says nothing about the size.
        if driver.last_step != "scan" or driver.restorer.has_started or not len(driver.whole):
            return self._has_failed()
        if driver.stage != self.stage:
            self.stage, self.n_resizes, self.after = driver.stage, 0, None
            self.exponent = self.settings.size_exponent
            self.before = self._observe_tail(is_fitted=False) if driver.power else None
            return False
        earlier, self.after = self.after, self._observe_tail(is_fitted=True)
        if earlier and abs(step := log(self.after.size / earlier.size)) > 0.1:
            self.exponent = min(max(log(earlier.excess / self.after.excess) / step, 1), 4)
        estimate = self._estimate_size()
        change = log(estimate / driver.whole.size)
        # On all samples, only a failure of restoration shows that a size is too small.
        change = -change if driver.stage == driver.last_stage else abs(change)
        is_wrong_size = change > self._get_tolerance() and estimate > self.failed_size
        self.n_resizes += is_wrong_size
        return is_wrong_size

    def _has_failed(self) -> bool:
        """Tell whether restoration has failed. A near miss is tried again at a higher power."""
        misses = self.driver.failures
        if not misses:
            return False
        size, excess = self.driver.whole.size, compare_distortions(misses[-1], self.target)
        is_near = extrapolate_size(size, excess, self.exponent) - size <= self.settings.near_miss
        return not is_near or len(misses) >= self.settings.max_failures - 1

    def _observe_tail(self, *, is_fitted: bool) -> Observation:
        """Extrapolate the tail distortion to all samples, and compare it with the target."""
        whole, sizes = self.driver.whole, (len(self.problem.pair_set.points), self.driver.n_samples)
        settings, n_free = self.settings, count_degrees_of_freedom(self.problem, whole.size)
        count = min(n_free, len(whole) // 2 + 1)
        counts = count, min(count, int(settings.complete_fraction * whole.n_found) + 1)
        final, present = (
            NormalDist().inv_cdf(min(k / n**2, 0.25)) for k, n in zip(counts, sizes, strict=True)
        )
        tail = find_kth_largest(whole.distortions, counts[1]) * final / present
        # Where full scans are expensive, a few more components are worth a scan fewer.
        cost = self._estimate_scan_cost()
        margins = (fraction * min(cost / full, 1) for full, fraction in settings.scan_margins)
        margin = settings.size_margin * (1 + sum(margins))
        excess = compare_distortions(tail, self.target) * margin
        if not is_fitted:
            return Observation(whole.size, excess / settings.unseen_tail_ratio)
        # A stage with fewer samples than degrees of freedom is overfitted.
        final, present = (max(n_free / n, 1) ** settings.overfit_exponent for n in sizes)
        return Observation(whole.size, excess * present / final / settings.fitted_tail_ratio)

    def _estimate_size(self) -> int:
        """Average the two observations. On all samples, the fitted one needs no correction."""
        before, after = (
            extrapolate_size(*each, self.exponent) if each else self.driver.whole.size
            for each in (self.before, self.after or self.before)
        )
        is_last_stage = self.stage == self.driver.last_stage
        return max(round(after if is_last_stage else sqrt(before * after)), 1)

    def _get_tolerance(self) -> float:
        """Return the least change of log size that repays more scans of the present stage."""
        settings, size = self.settings, self.driver.whole.size
        tolerance = settings.size_tolerance
        if self.stage == self.driver.last_stage:
            tolerance *= sqrt(1 + self._estimate_scan_cost() / settings.expensive_scan_cost)
            tolerance = min(tolerance, settings.max_size_tolerance)
        if (previous := self.problem.map_builder.previous) and len(previous.components) == size:
            tolerance = max(tolerance, settings.refit_tolerance)
        return tolerance * settings.tolerance_growth**self.n_resizes

    def _estimate_scan_cost(self) -> float:
        pair_set = self.problem.pair_set
        return pair_set.estimate_scan_cost(len(pair_set.points), self.driver.whole.size)

    def _propose_smaller(self, size: float) -> float:
        """Return ``size`` if it is worth a trial beside the accepted size, or else inf."""
        if size <= self.failed_size:  # The estimate has been refuted, so the search bisects.
            size = (self.failed_size + self.accepted_size) / 2
        self.n_resizes = 0
        return size if log(self.accepted_size / ceil(size)) > self._get_tolerance() else inf
