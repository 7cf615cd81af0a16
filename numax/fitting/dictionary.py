"""Sensing matrices for a dictionary of unit atoms d_i.

    minimise trace(P)   subject to   d_i' P d_i = 1,   |d_i' P d_j| <= mu,   P >= 0

The equalities all but fix the trace (entirely, for a tight frame), so the SDP does little to lower
the rank, and it is the size search that makes the matrix short. No matrix separates parallel atoms,
so a fit at full size first finds out whether mu can be met at all.
"""

from dataclasses import replace
from math import inf

import numpy as np

from numax.optimize.constraint_sets import Ball, Unconstrained
from numax.optimize.fixed_size import fit_fixed_size
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.regularizers import Ridge, UnitGains
from numax.optimize.settings import Schedule
from numax.optimize.size_search import minimize_components, resize_iterate, resume_or_start
from numax.optimize.solution import Solution, Status
from numax.optimize.state import Fit, Iterate
from numax.pairs.atoms import AtomPairs
from numax.sdp.burer_monteiro import BurerMonteiroSolver
from numax.sdp.column_generation import solve_sdp

# Atoms that differ only slightly are separated by a large matrix, which amplifies noise. So the
# trace has a weight, which falls through these values only while a bound is missed.
RIDGE_WEIGHTS = (7e-3, 1e-3, 1e-4, 1e-5)
# The penalty on the atoms' gains makes the loss ill-conditioned, so a descent takes many steps.
SCHEDULE = Schedule(n_steps=60)


def compute_welch_bound(n_atoms: int, n_components: int) -> float:
    """Return a coherence below which no ``n_atoms`` vectors in ``n_components`` dimensions go."""
    return float(np.sqrt(max(n_atoms - n_components, 0) / (n_components * (n_atoms - 1))))


def find_smallest_sensor(problem: Problem, coherence: float, trace_slack: float | None) -> Fit:
    """Meet ``coherence`` with few components. With a ``trace_slack``, solve the SDP first."""
    problem, monitor = problem.without_held_out(), problem.monitor
    start = Iterate.from_factor(np.eye(problem.basis.n_dims))
    full_size = problem.in_phase("least coherence", snapshot_key=None)
    fit, weight = _fit_with_falling_ridge(full_size, start, coherence, coherence)
    if fit.delta > coherence or monitor.interruption:
        return fit
    if trace_slack is not None:
        fit = _solve_sdp(problem, fit, coherence)
    if trace_slack == 0 or monitor.interruption:
        return fit
    max_trace = inf if trace_slack is None else (1 + trace_slack) * fit.solution.trace
    trace_set = Ball(max_trace) if max_trace < inf else Unconstrained()
    # Components are worth more than trace here, so the trace has at most its second weight.
    objective = _build_objective(problem, min(weight, RIDGE_WEIGHTS[1]), coherence)
    objective, rank = replace(objective, constraint_set=trace_set), fit.solution.rank
    problem = problem.in_phase("size search").with_map_options(finish=trace_set.clip_trace)
    size = max(2 * rank // 3, 1)
    start = problem.load_snapshot() or resize_iterate(
        problem, Iterate.from_factor(fit.solution.factor), size
    )
    found = minimize_components(problem, lambda _: objective, SCHEDULE, start, range(1, rank))
    return replace(found, bound=fit.bound) if found and found.delta <= coherence else fit


def minimize_coherence(problem: Problem, size: int, coherence: float | None) -> Fit:
    """Minimise the coherence of ``size`` components, with more trace if ``coherence`` is missed."""
    problem = problem.without_held_out().in_phase("least coherence")
    n_dims, size = problem.basis.n_dims, min(size, problem.basis.n_dims)
    # A random subspace, since the principal axes could miss an atom altogether.
    factor = np.linalg.qr(problem.rng.standard_normal((n_dims, size))).Q * np.sqrt(n_dims / size)
    start = resume_or_start(problem, factor)
    return _fit_with_falling_ridge(problem, start, 0.0, coherence or inf)[0]


def _solve_sdp(problem: Problem, feasible: Fit, coherence: float) -> Fit:
    """Solve the SDP. The ``feasible`` fit lets the gains vary, so the SDP may still fail."""
    atoms = AtomPairs(**vars(problem.pair_set))
    norms, start = atoms.get_norm_pairs(), problem.monitor.load_snapshot("sdp", atoms)
    n_atoms = len(norms.pairs)
    if start is None or np.count_nonzero(start.pair_list.pairs == n_atoms) < n_atoms:
        start = Iterate(Solution(feasible.solution.factor, np.zeros(n_atoms)), norms, n_atoms)
    solver = BurerMonteiroSolver(feasible_trace=feasible.solution.trace)
    fit = solve_sdp(replace(problem, pair_set=atoms), coherence, solver, start, max_rounds=200)
    is_solved = fit.status is Status.CONVERGED and fit.delta <= coherence
    return fit if is_solved else replace(feasible, bound=fit.bound)


def _fit_with_falling_ridge(
    problem: Problem, start: Iterate, target: float, max_coherence: float
) -> tuple[Fit, float]:
    for weight in RIDGE_WEIGHTS:
        fit = fit_fixed_size(problem, start, _build_objective(problem, weight, target), SCHEDULE)
        if fit.delta <= max_coherence or problem.monitor.interruption:
            break
        start = fit.iterate.with_factor(fit.solution.factor)
    return fit, weight


def _build_objective(problem: Problem, ridge_weight: float, target: float) -> Objective:
    atoms = problem.basis.get_coordinates(problem.pair_set.stages[-1])
    return Objective(target, UnitGains(atoms, Ridge(ridge_weight)), is_scale_free=False)
