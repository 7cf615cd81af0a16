"""The NuMax SDP (Hegde, Sankaranarayanan, Yin and Baraniuk), solved by column generation.

    minimise trace(P)   subject to   lower_k <= v_k' P v_k <= upper_k for each secant,   P >= 0

Only the secants with a nonzero multiplier determine P, so a solver is given a small working set:

1. A *scan* of all pairs of a stage's points returns the *candidates*, which are violated or nearly.
2. A *round* adds the most violated candidates to the working set, calls the solver, removes
   inactive pairs, and prices the candidates again.
3. When the candidates are nearly satisfied, or out of date, the next stage adds points.
4. On the last stage, once the trace is within ``tol`` of the dual bound, rounds only restore
   feasibility. A scan that finds no violation is the certificate.

The solver's bounds are tighter than ``delta`` by a margin, so an inexact solve passes that scan.
"""

from contextlib import nullcontext
from dataclasses import replace
from math import inf

import numpy as np

from numax.core.arrays import Floats, to_host
from numax.core.linalg import count_leading_axes
from numax.core.pair_list import EMPTY_PAIR_LIST, PairList
from numax.core.threads import limit_blas_threads
from numax.optimize.problem import Problem
from numax.optimize.restoration import restore_feasibility
from numax.optimize.solution import Solution, Solver, Status
from numax.optimize.state import Fit, Iterate
from numax.pairs.operator import FINEST_WIDTH, compute_band_width
from numax.pairs.pair_set import ScanResult, compute_pair_capacity
from numax.pairs.spectrum import estimate_secant_energies
from numax.sdp.burer_monteiro import BurerMonteiroSolver
from numax.sdp.dual import DualBound
from numax.sdp.parallel_secants import drop_parallel_secants
from numax.sdp.settings import DEFAULT_SETTINGS, ColumnGenerationSettings
from numax.sdp.working_set import WorkingSet

# The phase in the history, and the key of the snapshot. Both are part of the file format.
PHASE, SNAPSHOT_KEY = "relaxation", "sdp"
# The cost model of a round: products with the factor, and a fixed overhead in multiplications.
PRODUCTS_PER_ROUND, ROUND_OVERHEAD = 100, 5e8


def solve_sdp(
    problem: Problem,
    delta: float,
    solver: Solver,
    start: Iterate | None = None,
    *,
    keep_start_pairs: bool = False,
    max_rounds: float = inf,
    settings: ColumnGenerationSettings = DEFAULT_SETTINGS,
) -> Fit:
    """Minimise the trace subject to ``delta``, to a relative duality gap of ``problem.tol``.

    Parameters
    ----------
    start : Iterate, optional
        By default the monitor's snapshot, or else :func:`compute_initial_factor`.
    keep_start_pairs : bool
        Never remove the pairs of ``start`` from the working set.
    max_rounds : float
        An iteration limit for this call, which unlike the monitor's does not end the whole fit.

    Returns
    -------
    Fit
        Whatever its status, the scan is of its own matrix on all points, and ``proof`` proves
        ``bound``. A ``delta`` below ``FINEST_WIDTH`` gives an isometry.
    """
    if delta < FINEST_WIDTH:
        fit = solve_sdp(
            problem, settings.surrogate_delta, solver, start,
            keep_start_pairs=keep_start_pairs, max_rounds=max_rounds, settings=settings,
        )  # fmt: skip
        return replace(
            problem.fit_isometry(delta), status=fit.status, bound=fit.bound, proof=fit.proof
        )

    start = start or problem.monitor.load_snapshot(SNAPSHOT_KEY, problem.pair_set)
    start = start or Iterate.from_factor(compute_initial_factor(problem, delta))
    state = _ColumnGeneration(problem, delta, start, keep_start_pairs, settings)
    # Idle BLAS threads would busy-wait on the kernels' cores. The dense solvers need them.
    with limit_blas_threads() if isinstance(solver, BurerMonteiroSolver) else nullcontext():
        while not state.is_converged:
            if state.needs_scan:
                state.scan()
            elif limit := problem.monitor.check_limits(state.n_rounds):
                return state.build_fit(limit)
            elif state.n_rounds >= max_rounds:
                return state.build_fit(Status.ITERATION_LIMIT)
            else:
                state.run_round(solver)
    return state.build_fit(Status.CONVERGED)


def compute_initial_factor(problem: Problem, delta: float) -> Floats:
    """Return the principal axes that the average secant needs, scaled so that bounds are active."""
    energies = estimate_secant_energies(problem.pair_set)
    rank = min(count_leading_axes(energies, 1 - delta), len(energies))
    return np.sqrt(1 - delta) * np.eye(len(energies), rank)


def compute_headroom(problem: Problem, fit: Fit, delta: float, n_pairs: int = 20_000) -> float:
    """Return the factor by which all ratios of ``fit`` could grow before an upper bound binds.

    It is 1 if that is within ``tol``. Under unequal bounds the scan's extreme pair need not be the
    first to bind, so ``n_pairs`` random pairs are checked as well.
    """
    sample = problem.pair_set.sample_pairs(n_pairs, np.random.default_rng(0))
    pair_list = fit.scan.pair_list.to_host().join(sample)
    ratios = problem.compute_ratios(pair_list, fit.solution.factor)
    upper = problem.pair_set.bounds.compute_bounds(pair_list.pairs, delta)[1]
    headroom = float((upper / ratios.clip(np.finfo(np.float32).tiny)).min())
    return headroom if 1 + problem.tol < headroom < inf else 1.0


class _ColumnGeneration:
    """The state of one solve. A violation is how far a pair's distortion exceeds ``delta``."""

    def __init__(
        self,
        problem: Problem,
        delta: float,
        start: Iterate,
        keep_start_pairs: bool,
        settings: ColumnGenerationSettings,
    ) -> None:
        self.problem, self.pair_set, self.settings = problem, problem.pair_set, settings
        self.delta, self.width = delta, compute_band_width(delta)
        self.use_float64 = (
            problem.tol < settings.min_float32_tol or self.width < settings.min_float32_width
        )
        self.solution = start.solution
        self.working_set = WorkingSet(
            self.pair_set.to_device(start.pair_list),
            start.solution.multipliers,
            keep_start_pairs,
            settings,
        )
        self.dual_bound = DualBound(self.pair_set, delta, self.use_float64, settings)
        self.candidates = self.pair_set.to_device(EMPTY_PAIR_LIST)
        self.violations: Floats = self.candidates.distances

        stage_sizes = [len(stage) for stage in self.pair_set.stages]
        self.last_stage = len(stage_sizes) - 1
        self.stage = min(int(np.searchsorted(stage_sizes, start.n_points)), self.last_stage)
        # The scan of the current solution on all points, if there is one.
        self.full_scan: ScanResult | None = None
        self.scan_violation = inf
        self.n_rounds = self.n_rounds_since_scan = 0
        self.needs_scan, self.is_restoring, self.is_converged = True, False, False

    @property
    def n_points(self) -> int:
        return len(self.pair_set.stages[self.stage])

    @property
    def iterate(self) -> Iterate:
        return Iterate(self.solution, self.working_set.pair_list.to_host(), self.n_points)

    def scan(self) -> None:
        """Scan the current stage, and either converge or replace the candidates."""
        settings, problem = self.settings, self.problem
        slack = np.clip(
            settings.candidate_slack_factor * self.scan_violation / self.width,
            settings.min_candidate_slacks[self._is_scan_expensive()],
            settings.max_candidate_slack,
        )
        result = problem.scan(
            problem.build_components(self.solution.factor),
            stage=self.stage,
            floor=self.delta - self._compute_margin() - slack * self.width,
            capacity=compute_pair_capacity(self.n_points, len(self.working_set)),
        )
        self.scan_violation = result.certificate.delta - self.delta
        self.is_restoring &= self.scan_violation <= settings.max_restored_violation * self.width
        if self.stage == self.last_stage:
            self.full_scan = result
            is_feasible = self.scan_violation <= 0 and result.certificate.exhaustive
            self.is_converged = is_feasible and self._is_optimal(self.solution.trace)
        self._record(result.certificate.delta, scanned=True)

        if not len(result.pair_list.pairs):  # All points of this stage are duplicates.
            self.stage += 1
        elif not self.is_converged:
            is_near = self.violations > -settings.max_candidate_slack * self.width
            self.candidates, self.violations = drop_parallel_secants(
                self.pair_set,
                self.pair_set.to_device(result.pair_list).union(self.candidates.take(is_near)),
                self._compute_violations,
                self.stage,
                problem.has_close_pair,
            )
            self.needs_scan, self.n_rounds_since_scan = False, 0

    def run_round(self, solver: Solver) -> None:
        """Update the working set, call the solver once, and decide whether to scan next."""
        settings, working_set, margin = self.settings, self.working_set, self._compute_margin()
        lookahead = settings.lookahead * max(float(self.violations.max()), 0)
        working_set.add(self.candidates, self.violations + margin, self.solution.factor, lookahead)
        constraints = self.pair_set.build_operator(
            working_set.pair_list, self.delta - margin, exact=self.use_float64
        )
        start = Solution(
            self.solution.factor, to_host(working_set.multipliers), self.solution.state
        )
        if self.is_restoring:
            # To first order, holding the support's ratios in place holds the trace too.
            holds = 0.05 * (start.multipliers != 0)
            factor = restore_feasibility(constraints, start.factor, hold_weights=holds)
            solution = replace(start, factor=factor)
        else:
            solution = solver.solve(constraints, start, margin, self.problem.monitor.seconds_left)

        excess = to_host(constraints.compute_excess(constraints.measure(solution.factor).ratios))
        working_set.update(solution.multipliers, excess < -settings.inactive_slack * self.width)
        self.solution = replace(solution, multipliers=to_host(working_set.multipliers))
        self.full_scan = None
        self.violations = self._compute_violations(self.candidates)
        self.n_rounds, self.n_rounds_since_scan = self.n_rounds + 1, self.n_rounds_since_scan + 1

        violation = max(float(excess.max()) - margin, float(self.violations.max()))
        # To first order, what the trace will gain as the violated bounds are met.
        increase = np.abs(solution.multipliers) @ (excess.clip(0) * to_host(constraints.widths))
        feasible_trace = solution.trace + (float(increase) if violation > 0 else 0.0)
        self.needs_scan = self._is_scan_due(violation, feasible_trace)
        self.problem.monitor.save_snapshot(SNAPSHOT_KEY, self.pair_set, self.iterate)
        self._record(self.delta + violation, scanned=False)
        if self.needs_scan:
            self.stage = min(self.stage + 1, self.last_stage)

    def build_fit(self, status: Status) -> Fit:
        """Return the current solution, with its certificate and the best dual bound."""
        if self.full_scan is None:
            self.stage = self.last_stage
            self.full_scan = self.problem.scan(self.problem.build_components(self.solution.factor))
            self._record(self.full_scan.certificate.delta, scanned=True)
        if status is not Status.CONVERGED:
            self.dual_bound.certify(*self.iterate.support)
        bound = self.dual_bound
        return Fit(self.iterate, self.full_scan, status, bound.value, proof=bound.proof)

    def _is_scan_due(self, violation: float, feasible_trace: float) -> bool:
        """Return whether a scan follows this round, and start or stop feasibility restoration."""
        tolerance = self.settings.stage_tolerance * self.width
        is_close = self.scan_violation <= self.settings.max_final_violation * self.width
        if self.stage == self.last_stage and is_close:
            self.is_restoring = violation <= tolerance and self._is_optimal(feasible_trace)
            if self.is_restoring and violation <= 0:
                return True
        elif violation <= tolerance:
            return True
        # The solution has moved so far that the candidates no longer hold the worst pairs.
        is_stale = self.scan_violation > max(3 * violation, tolerance)
        is_affordable = self.n_rounds_since_scan >= max(3 * self._estimate_scan_rounds(), 2)
        return is_stale and is_affordable

    def _is_optimal(self, trace: float) -> bool:
        """Return whether the dual bound proves ``trace`` to be within ``tol`` of the minimum."""
        target = (1 - self.problem.tol) * trace
        # Restoration does not change the multipliers.
        if self.dual_bound.value < target and not self.is_restoring:
            budget = self.settings.ascent_budget * self._estimate_round_cost()
            self.dual_bound.tighten(self.iterate, target, self.problem.tol, budget)
        return self.dual_bound.value >= target

    def _compute_margin(self) -> float:
        """Return the margin whose first-order cost in trace is ``margin_cost * tol``."""
        tol, sensitivity = self.problem.tol, float(np.abs(self.solution.multipliers).sum())
        margin = self.settings.margin_cost * tol * self.solution.trace / (sensitivity or inf)
        return float(np.clip(margin / self.width, tol / 10, self.settings.max_margin)) * self.width

    def _compute_violations(self, pair_list: PairList) -> Floats:
        return (
            self.problem.compute_distortions(pair_list, self.solution.factor, self.stage)
            - self.delta
        )

    def _estimate_round_cost(self) -> float:
        n_dims, rank = self.solution.factor.shape
        n_points = min(max(len(self.working_set), rank), self.n_points)
        return PRODUCTS_PER_ROUND * n_points * n_dims * rank + ROUND_OVERHEAD

    def _estimate_scan_rounds(self) -> float:
        """Return the cost of a scan of the current stage, in rounds."""
        scan_cost = self.pair_set.estimate_scan_cost(self.n_points, self.solution.rank)
        return scan_cost / self._estimate_round_cost()

    def _is_scan_expensive(self) -> bool:
        return bool(self._estimate_scan_rounds() >= self.settings.expensive_scan_rounds)

    def _record(self, distortion: float, *, scanned: bool) -> None:
        self.problem.monitor.record(
            PHASE, self.iterate, self.n_points, distortion, self.dual_bound.value, scanned=scanned
        )
