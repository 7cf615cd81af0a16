"""Orthonormal components (Grant, Hegde and Indyk): relax to the Fantope, round, and refine.

    minimise eps   subject to   v' P v >= 1 - eps,   trace(P) = k,   0 <= P <= I

The multipliers of this relaxation bound the distortion of any k orthonormal components from below.
Its top t eigenvectors have a distortion of at most eps / (1 - k / (t + 1)), so under 2 eps for
t = 2k. They are the start for a descent among the orthonormal matrices of their own size.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from numax.core.arrays import Floats
from numax.core.linalg import count_leading_axes, resize_factor
from numax.fitting.convex import ConvexSolution, solve_convex
from numax.optimize.constraint_sets import Fantope
from numax.optimize.fixed_size import fit_fixed_size
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.regularizers import Ridge
from numax.optimize.settings import Schedule
from numax.optimize.size_search import minimize_components
from numax.optimize.state import Fit, Iterate


def orthonormalize_rows(components: Floats, min_size: int = 0) -> Floats:
    """Return an orthonormal basis of the rows' span, in order, completed to ``min_size`` rows."""
    padded = np.pad(components, ((0, max(min_size - len(components), 0)), (0, 0)))
    basis, triangle = np.linalg.qr(padded.T)
    return (basis * np.where(triangle.diagonal() < 0, -1, 1)).T


def fit_projector(problem: Problem, size: int) -> tuple[Fit, Floats]:
    """Minimise the distortion of ``size`` components. Also return a lower bound for every size."""
    if size >= problem.basis.n_dims:
        completed = problem.with_map_options(finish=partial(orthonormalize_rows, min_size=size))
        return completed.fit_isometry(), np.zeros(1)
    start, relaxed = problem.load_snapshot(), solve_relaxation(problem, size)
    if start is None or start.solution.rank != size:
        start = round_relaxation(relaxed.iterate, size)
    fit, bounds = _refine(problem, start), relaxed.bounds.bound_projectors()
    if size > 1 and fit.delta > 2 * bounds[size // 2] and not problem.monitor.interruption:
        # The factor of 2 is not yet proven. From the relaxation for half the size it always holds.
        half = solve_relaxation(problem.without_held_out(), size // 2)
        other = _refine(problem, round_relaxation(half.iterate, size))
        fit = min(fit, other, key=lambda each: each.delta)
        bounds = np.maximum(bounds, half.bounds.bound_projectors())
    return replace(fit, held_out_map=relaxed.held_out_map), bounds


def find_smallest_projector(problem: Problem, delta: float) -> tuple[Fit, Floats]:
    """Find few components that meet ``delta``, starting from those that the mean pair needs."""
    variances = problem.basis.variances
    exact = problem.in_phase("size search").with_map_options(finish=orthonormalize_rows)
    size = min(count_leading_axes(variances, 1 - delta), len(variances))
    start = exact.load_snapshot() or Iterate.from_factor(build_principal_factor(problem, size))
    build_objective, sizes = partial(_build_objective, delta=delta), range(1, len(variances))
    if (fit := minimize_components(exact, build_objective, Schedule(), start, sizes)) is None:
        return exact.fit_isometry(), np.zeros(1)
    relaxed = solve_relaxation(problem.without_held_out(), fit.solution.rank)
    return fit, relaxed.bounds.bound_projectors()


def solve_relaxation(problem: Problem, size: int) -> ConvexSolution:
    """Solve the relaxation for ``size`` components."""
    phase = f"relaxation to {size} components"
    return solve_convex(problem, phase, Fantope(size), lambda dual: dual.bound_projectors()[size])


def round_relaxation(relaxed: Iterate, size: int) -> Iterate:
    """Keep the top ``size`` eigenvectors."""
    factor = orthonormalize_rows(resize_factor(relaxed.solution.factor, size).T.astype(np.float64))
    return relaxed.with_factor(factor.T, Schedule.settled_power // 2)


def _build_objective(size: int, delta: float = 0.0) -> Objective:
    return Objective(delta, Ridge(0.0), Fantope(size))


def _refine(problem: Problem, start: Iterate) -> Fit:
    exact = (
        problem.without_held_out()
        .in_phase("orthonormal")
        .with_map_options(finish=orthonormalize_rows)
    )
    return fit_fixed_size(exact, start, _build_objective(start.solution.rank), Schedule())
