"""The driver of every fit that is not the SDP, at a fixed number of components.

Scans find the worst pairs, and descents lower the p-norm loss on the list of those pairs::

    on each stage of the samples but the last:   scan, descend, scan, descend
    on all samples:                              scan, descend at twice the power, scan, ...
    with a target, once few pairs miss it:       scan, restore feasibility, scan, ...

A fit with a target ends when a scan certifies it. Any other ends at the last power, with a scan
that finds nothing new. Held-out samples join as the power settles.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from math import inf, prod
from statistics import fmean

import numpy as np

from numax.core.arrays import Floats, to_host
from numax.core.pair_list import PairList
from numax.core.threads import limit_blas_threads
from numax.optimize.continuation import Continuation
from numax.optimize.leading_axes import count_degrees_of_freedom, extend_axes
from numax.optimize.loss import LossTerm, minimize_loss
from numax.optimize.objective import Descent, Objective, Projection
from numax.optimize.problem import Problem
from numax.optimize.restorer import Restorer
from numax.optimize.settings import Schedule
from numax.optimize.solution import Solution
from numax.optimize.state import Fit, HeldOutMap, Iterate
from numax.optimize.tracked_pairs import TrackedPairs
from numax.pairs.operator import FINEST_WIDTH, FLOAT64_BELOW
from numax.pairs.pair_set import ScanResult, compute_pair_capacity


def fit_fixed_size(
    problem: Problem, initial: Iterate, objective: Objective, schedule: Schedule
) -> Fit:
    """Minimise ``objective`` at the size of ``initial``. The result is scanned, however it ends."""
    driver = Driver(problem, initial, objective, schedule)
    driver.run()
    return driver.certify()


class Driver:
    """The state of one fit at a fixed size.

    Attributes
    ----------
    iterate : Iterate
        The present factor, over the leading principal axes, and the last descent's weights.
    terms : list of TrackedPairs
        One for each prefix. The last, ``whole``, is for all components.
    random_pairs : PairList
        They stay in the lists, which the parallel secants between two clusters could else fill.
    best : Fit or None
        The best matrix that has been scanned on all samples.
    last_step : {"scan", "descent", "restoration"} or None
    failures : list of float
        The distortion at which each failed restoration stalled.
    """

    def __init__(
        self,
        problem: Problem,
        initial: Iterate,
        objective: Objective,
        schedule: Schedule,
        projection: Projection | None = None,
    ) -> None:
        self.problem, self.pair_set, self.settings = problem, problem.pair_set, problem.settings
        self.objective, self.target = objective, objective.target_delta
        self.schedule, self.projection = schedule, projection or Projection()
        self.continuation = Continuation(self.settings, schedule, problem.tol, initial.power)
        self.settled_power = self.continuation.last_power
        if not schedule.is_preliminary:
            self.settled_power = min(self.settled_power, schedule.settled_power)
        sizes = [len(stage) for stage in self.pair_set.stages]
        self.last_stage = len(sizes) - 1
        self.stage = int(
            np.searchsorted(sizes[:-1], inf if schedule.is_local else initial.n_points)
        )
        self.iterate, self.n_descents = initial, 0
        self.failures: list[float] = []
        self.last_step: str | None = None
        self.best: Fit | None = None
        self.held_out_map: HeldOutMap | None = None
        self._restart: Iterate | None = None

        unit_outputs = self.pair_set.points.metric.unit_outputs
        is_free = unit_outputs if objective.is_scale_free is None else objective.is_scale_free
        self.whole = TrackedPairs(problem, initial.solution.rank, is_scale_free=is_free)
        prefixes = (TrackedPairs(problem, size, is_scale_free=True) for size in objective.prefixes)
        self.terms = [*prefixes, self.whole]
        self.restorer = Restorer(self.whole, objective)
        pair_list = initial.candidates or initial.pair_list
        self.random_pairs = self._sample_pairs()
        for term in self.terms:
            term.add(self.pair_set.to_device(pair_list).union(self.random_pairs))
        factor = self.factor
        if not (initial.power or unit_outputs):
            factor = factor / self.whole.find_best_scale(factor, self.stage) ** 0.5
        factor = objective.constraint_set.project(factor)
        for term in filter(lambda term: term.is_scale_free, self.terms):
            term.scale = term.find_best_scale(factor, self.stage)
        self._set_factor(factor)

    @property
    def factor(self) -> Floats:
        """The present factor."""
        return self.iterate.solution.factor

    @property
    def power(self) -> int:
        """The power of the last descent."""
        return self.continuation.power

    @property
    def n_samples(self) -> int:
        """The size of the present stage."""
        return len(self.pair_set.stages[self.stage])

    @property
    def is_settled(self) -> bool:
        """Whether the power is high enough, on all samples, for restoration to finish the fit."""
        return self.stage == self.last_stage and self.power >= self.settled_power

    # Between its small products, idle BLAS threads would busy-wait on the kernels' cores.
    @limit_blas_threads()
    def run(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Step until the fit ends, a limit is reached, or ``should_stop`` returns True."""
        is_scan_due, is_finished = self.iterate.candidates is None, False
        while not is_finished and (is_scan_due or not self.problem.check_limits()):
            if is_scan_due:
                self.last_step, is_finished = "scan", self._scan()
                is_scan_due = not (is_finished or len(self.whole))
                if is_scan_due:  # There is nothing here but duplicates and held-out samples.
                    self._skip_stage()
            elif self.target and self.is_settled and self.last_step != "restoration":
                self.last_step, is_scan_due = "restoration", self._restore()
            else:
                self.last_step, is_scan_due = "descent", self._descend()
            is_finished |= should_stop()

    def certify(self) -> Fit:
        """Return the best fit. If there is none, scan the present factor on all samples."""
        if self.best is None:
            self.stage = self.last_stage
            self._scan()
        assert self.best is not None
        return self.best

    def get_restart(self) -> Iterate:
        """Return a start for another fit, with its pair list. It has not seen held-out samples."""
        if self._restart:
            return self._restart
        candidates = self.whole.get_all_pairs().to_host()
        return replace(
            self.iterate, n_points=self.n_samples, power=self.power, candidates=candidates
        )

    def _scan(self) -> bool:
        """Merge the worst pairs of this stage into the lists. Return whether the fit has ended."""
        components, worst = (
            self.problem.build_components(self.factor),
            [term.worst for term in self.terms],
        )
        *prefix_results, result = (self._scan_term(term, components) for term in self.terms)
        self.continuation.relative_violation = max(
            max(term.worst / before - 1, 0) for term, before in zip(self.terms, worst, strict=True)
        )
        self.problem.record(self.iterate, self.n_samples, result.certificate.delta, scanned=True)
        if self.stage < self.last_stage:
            return False
        self.continuation.count_full_scan()
        if self._is_restorable():
            self.settled_power = min(self.settled_power, self.power)
        certificates = (each.certificate for each in prefix_results)
        prefixes = dict(zip(self.objective.prefixes, certificates, strict=True))
        return self._accept(Fit(self.iterate, result, prefixes=prefixes))

    def _is_restorable(self) -> bool:
        """Tell whether so few pairs miss the target that a further descent is not worth a scan."""
        if not (self.target and self.power) or self.schedule.is_local or self.failures:
            return False
        n_free = count_degrees_of_freedom(self.problem, self.whole.size)
        return self.whole.count_above(self.target) <= self.settings.restorable_fraction * n_free

    def _scan_term(self, term: TrackedPairs, components: Floats) -> ScanResult:
        threshold = self.continuation.get_threshold(term.worst)
        capacity = self.continuation.get_capacity(self.n_samples)
        if not self.schedule.is_local:  # A descent would overfit a shorter list.
            capacity = max(capacity, 2 * count_degrees_of_freedom(self.problem, term.size))
        n_retained = self.settings.retained_scans * capacity
        if self.target and self.is_settled:
            threshold = max(threshold, self.settings.restoration_floor * self.target)
            capacity = max(capacity, 3 * compute_pair_capacity(self.n_samples) // 2)
        result = self.problem.scan(
            components,
            scale=term.scale,
            prefix=None if term is self.whole else term.size,
            stage=self.stage,
            floor=threshold,
            capacity=capacity,
        )
        term.add_scan(result.pair_list.union(self.random_pairs), n_retained)
        term.measure(self.factor, self.stage)
        return result

    def _accept(self, fit: Fit) -> bool:
        """Keep the best matrix that has been scanned, and return whether the fit ends with it."""
        # At a low power the distortion overshoots a target, at the cost of the regularizer.
        is_met = fit.delta <= max(self.target, FINEST_WIDTH)
        is_good_start = (self.power or self.schedule.is_local) and not fit.prefixes
        is_met &= self.is_settled or not self.target or bool(is_good_start and not self.n_descents)
        is_stationary = self.continuation.is_stationary and self.whole.withheld is None
        is_stationary &= not self.target or len(self.failures) >= self.settings.max_failures
        if is_met or self.continuation.is_stationary:
            self._release_held_out()
        is_finished = self.projection.is_finished(is_met or is_stationary, self.whole.worst)
        if is_finished or self.best is None or self._rank_fit(fit) < self._rank_fit(self.best):
            self.best = replace(fit, held_out_map=self.held_out_map)
        return is_finished and fit.scan.certificate.exhaustive

    def _rank_fit(self, fit: Fit) -> tuple[float, float]:
        """Order fits by how far they miss the target, and then by all of their distortions."""
        deltas = [fit.delta, *(each.delta for each in fit.prefixes.values())]
        return max(fit.delta, self.target) if self.target else 0.0, prod(deltas)

    def _descend(self) -> bool:
        """Lower the loss on the lists, at the next power. Return whether a scan is due."""
        is_nearly_settled = self.stage == self.last_stage and 2 * self.power >= self.settled_power
        if not self.target and self.whole.withheld is not None and is_nearly_settled:
            self._release_held_out()
            self.continuation.restart()
        factor = extend_axes(self.problem, self.factor, self.whole, self.target or self.whole.worst)
        continuation = self.continuation
        continuation.power = continuation.choose_power()
        proximal_weight = continuation.get_proximal_weight(self.n_samples)
        descent = self.projection.apply(
            Descent(factor, self.objective, self.power, self.schedule.n_steps, proximal_weight)
        )
        continuation.power, self.whole.size = descent.power, descent.factor.shape[1]
        pair_lists = [self._select_active_pairs(term) for term in self.terms]
        operator = self.pair_set.build_operator(
            reduce(PairList.join, pair_lists),
            0.0,
            exact=self.whole.worst < FLOAT64_BELOW,
            n_axes=len(factor),
        )
        terms = self._build_loss_terms(pair_lists)
        factor, scales = minimize_loss(operator, terms, descent)
        for term, scale in zip(self.terms, scales, strict=True):
            term.scale = scale

        # Each pair's weight in the loss serves as its multiplier.
        operator = operator.take(terms[-1].pairs)
        ratios = operator.measure(factor).ratios / self.whole.scale
        active_worst, _, weights = operator.compute_power_sum(ratios, self.power)
        self.iterate = Iterate(Solution(factor, to_host(weights)), pair_lists[-1].to_host())
        self._set_factor(factor)
        self._note_violation(active_worst)
        self.n_descents += 1
        self.restorer.reset()
        self.projection.update(self.iterate, self.whole.worst)
        self.problem.record(self.iterate, self.n_samples, self.whole.worst, scanned=False)
        is_scan_due = self._advance()
        return is_scan_due if descent.is_scan_due is None else descent.is_scan_due

    def _select_active_pairs(self, term: TrackedPairs) -> PairList:
        """Return the pairs that a descent needs. At a low power it would exploit any left out."""
        if self.power <= Schedule.settled_power or not self.continuation.is_list_complete:
            return term.pair_list
        n_weighted = term.count_above(self.continuation.get_threshold(term.worst))
        return term.select_worst(max(n_weighted, 2 * self.factor.size))

    def _build_loss_terms(self, pair_lists: list[PairList]) -> list[LossTerm]:
        spans = pairwise(accumulate((len(each.pairs) for each in pair_lists), initial=0))
        # The logarithm of a small distortion is so curved that it would use up a local fit's few
        # steps. So without a target, that fit weights each size by its distortion.
        is_weighted = self.schedule.is_local and not self.target
        weights = [term.worst if is_weighted else 1.0 for term in self.terms]
        typical = fmean(weights, weights)
        *prefixes, whole = (
            LossTerm(term.size, slice(*span), term.scale, term.is_scale_free, weight / typical)
            for term, span, weight in zip(self.terms, spans, weights, strict=True)
        )
        weight = whole.weight * 4.0 ** min(len(self.failures), self.settings.max_failures)
        # A local fit is for its regularizer, so a distortion below the target gains nothing.
        threshold = self.target if self.schedule.is_local else self.target / 4
        return [*prefixes, whole._replace(weight=weight, threshold=threshold)]

    def _advance(self) -> bool:
        """Move on to the next stage, if it is time. Return whether to scan."""
        if self.stage < self.last_stage:
            if self.power >= self.settings.stage_power:
                self._skip_stage()
            return True
        is_scan_due = not self.continuation.can_skip_scan
        if self.target and self.is_settled:
            return is_scan_due or bool(self.failures)
        return is_scan_due or self.power == self.continuation.last_power

    def _skip_stage(self) -> None:
        """Go on to more samples: to two descents if that is an early stage, and else to one."""
        if self.stage == self.last_stage:
            return self._release_held_out()
        self.stage += 1
        self.continuation.power //= 2 if self.stage == self.last_stage else 4
        self.random_pairs = self._sample_pairs()
        for term in self.terms:
            term.add(self.random_pairs)
        self._set_factor(self.factor)

    def _restore(self) -> bool:
        """Bring the whole list within the target, or count a failure. Return whether it is met."""
        start, restorer = self.factor, self.restorer
        is_met = restorer.start_attempt(start) and restorer.run(start, self._record_round)
        # A local fit's first list is short, so meeting it says little about the other pairs.
        is_representative = not self.schedule.is_local or self.continuation.n_scans > 1
        if is_met and is_representative and self.whole.withheld is not None:
            self._release_held_out()
            restorer.max_trace *= self.n_samples / (self.n_samples - len(self.problem.held_out))
            is_met = restorer.run(self.factor, self._record_round)
        if not (is_met or self.problem.check_limits()):
            self.failures.append(self.whole.worst)
            self._set_factor(start)
            self.settled_power = min(2 * self.power, self.continuation.last_power)
        return is_met

    def _record_round(self, factor: Floats) -> None:
        self._set_factor(factor)
        self.problem.record(self.iterate, self.n_samples, self.whole.worst, scanned=False)

    def _release_held_out(self) -> None:
        """Record the map that has not seen the held-out samples, and let them join the fit."""
        if self.whole.withheld is not None:
            worst, self._restart = self.whole.worst, self.get_restart()
            self.held_out_map = HeldOutMap(
                self.problem.build_components(self.factor), self.whole.scale
            )
            for term in self.terms:
                term.release()
            self._set_factor(self.factor)
            self._note_violation(worst)

    def _note_violation(self, expected_worst: float) -> None:
        violation = self.whole.worst / max(expected_worst, FINEST_WIDTH) - 1
        self.continuation.relative_violation = max(self.continuation.relative_violation, violation)

    def _sample_pairs(self) -> PairList:
        count = int(self.schedule.random_fraction * self.continuation.get_capacity(self.n_samples))
        count = min(count, self.settings.random_pairs_per_sample * self.n_samples)
        return self.pair_set.sample_pairs(count, self.problem.rng, self.stage)

    def _set_factor(self, factor: Floats) -> None:
        solution = replace(self.iterate.solution, factor=factor)
        self.iterate = replace(
            self.iterate, solution=solution, n_points=self.n_samples, power=self.power
        )
        for term in self.terms:
            term.measure(factor, self.stage)
