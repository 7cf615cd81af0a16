"""Few components for a ``delta``: by the size search, by the SDP, or by one after the other."""

from dataclasses import replace
from math import inf, log2

import numpy as np

from numax.core.arrays import Matrix, is_sparse, to_device_of
from numax.core.linalg import resize_factor
from numax.core.memory import allocate
from numax.core.tensor_matrix import TensorMatrix
from numax.data.basis import compute_principal_basis
from numax.data.points import Points
from numax.fitting.lower_bound import prove_lower_bound
from numax.fitting.neighborhoods import fit_neighborhoods
from numax.fitting.recipes import find_principal_fit
from numax.optimize.constraint_sets import Ball, Unconstrained
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.regularizers import LogTrace, Ridge
from numax.optimize.settings import Schedule
from numax.optimize.size_search import Trial, guess_size, minimize_components, search_size
from numax.optimize.solution import Solver, Status
from numax.optimize.state import Fit, Iterate
from numax.pairs.operator import FINEST_WIDTH
from numax.sdp.column_generation import compute_headroom, solve_sdp

# A low power keeps most pairs well inside the band, which is what keeps new samples in it.
LOW_POWER = Schedule(settled_power=16, n_steps=25, capacity_fraction=0.4, proximal_weight=0.3)


def find_fewest_components(
    problem: Problem, delta: float, solver: Solver | None, trace_slack: float
) -> Fit:
    """Meet ``delta`` with few components. Only with a ``solver`` is the SDP solved."""
    if problem.pair_set.points.metric.unit_outputs:
        return _fit_cosine(problem, delta, solver, trace_slack)
    if solver is None:
        fit = _search_from_principal_axes(problem, delta) or problem.fit_isometry(delta)
        return prove_lower_bound(problem, _prefer_principal_axes(problem, fit, delta), delta)
    return spend_trace_slack(problem, solve_sdp(problem, delta, solver), delta, trace_slack)


def spend_trace_slack(problem: Problem, optimum: Fit, delta: float, trace_slack: float) -> Fit:
    """Search for fewer components than the SDP's ``optimum`` has, with that much more trace.

    The slack counts from the optimum scaled up to fill its band. In a loose band no upper bound is
    active, and the optimum is only a smaller multiple of a tighter band's.
    """
    if not trace_slack or optimum.status is not Status.CONVERGED or delta < FINEST_WIDTH:
        return optimum
    gain, rank = (
        (1 + trace_slack) * compute_headroom(problem, optimum, delta),
        optimum.solution.rank,
    )
    trace_set = Ball(gain * optimum.solution.trace) if gain < inf else Unconstrained()
    capped = problem.in_phase("size search").with_map_options(finish=trace_set.clip_trace)
    capped = capped.with_settings(near_miss=3.0)  # Here every component is worth its time.
    start = capped.load_snapshot()
    if start is None or start.solution.rank >= rank:
        # The extra trace grows as about the fourth power of the fraction that is dropped.
        size = max(round(rank * (1 - min((gain - 1) / 5, 1 / 16) ** 0.25)), 1)
        factor = trace_set.project(resize_factor(optimum.solution.factor, size))
        start = optimum.iterate.with_factor(factor, Schedule.first_power)
    objective = Objective(delta, Ridge(0.003), trace_set)
    fit = minimize_components(capped, lambda _: objective, Schedule(), start, range(1, rank))
    fit = fit if fit and fit.delta <= delta else optimum
    return replace(_prefer_principal_axes(problem, fit, delta), bound=optimum.bound)


def _search_from_principal_axes(problem: Problem, delta: float) -> Fit | None:
    """Run the size search, below the size of an isometry."""
    problem, sizes = problem.in_phase("size search"), range(1, problem.basis.n_dims)
    if not sizes or delta < FINEST_WIDTH:
        return None
    # As delta nears 1, shrinking a pair to nothing hardly adds to its distortion. The trace must
    # then weigh less, and the power be higher, to keep the ratios at their lower bound.
    looseness = max(1.5 * delta / (1 - delta), 1)
    objective = Objective(delta, LogTrace(problem.settings.trace_weight / looseness))
    schedule = replace(
        LOW_POWER, settled_power=LOW_POWER.settled_power << round(log2(max(looseness - 0.5, 1)))
    )
    problem = problem.with_settings(size_margin=problem.settings.size_margin / looseness**0.125)
    if (start := problem.load_snapshot()) is None:
        size = min(guess_size(problem, delta), sizes[-1])
        n_axes = problem.settings.axes_per_component * size
        start = Iterate.from_factor(build_principal_factor(problem, size, n_axes))
    return minimize_components(problem, lambda _: objective, schedule, start, sizes)


def _prefer_principal_axes(problem: Problem, fit: Fit, delta: float) -> Fit:
    """Return PCA's matrix if it meets ``delta`` with fewer components than ``fit``."""
    if problem.monitor.interruption:
        return fit
    return find_principal_fit(problem, fit, delta, range(1, fit.solution.rank)) or fit


def _fit_cosine(problem: Problem, delta: float, solver: Solver | None, trace_slack: float) -> Fit:
    """Fit the neighbourhoods within ``delta``, from the size that the unit inputs need upwards."""
    # One unit output is only a sign.
    size, monitor = max(_size_unit_inputs(problem, delta, solver, trace_slack), 2), problem.monitor
    fit = search_size(
        lambda size: Trial(fit_neighborhoods(problem, size, delta), 1.08 * size),
        lambda fit: fit.delta <= delta or bool(monitor.interruption),
        size,
        range(size, problem.basis.n_dims),
    )
    return fit or problem.fit_isometry(delta)


def _size_unit_inputs(problem: Problem, delta: float, solver: Solver | None, slack: float) -> int:
    """Return a size for the unit inputs under the Euclidean metric, which the SDP needs."""
    points = problem.pair_set.points
    backend, rule = problem.basis.backend, points.duplicate_rule
    unit_points = Points(_copy_unit_rows(points), min_distance=rule, backend=backend)
    basis = compute_principal_basis(unit_points, backend)
    if not basis.n_dims:
        return 0
    basis.store()
    # The fewest components would leave none to keep the neighbours in order.
    euclidean = problem.without_held_out().with_settings(size_margin=1.15)
    euclidean = euclidean.with_pair_set(basis=basis).with_map_options(previous=None)
    return find_fewest_components(euclidean, delta, solver, slack).solution.rank


def _copy_unit_rows(points: Points) -> Matrix:
    """Copy the samples at unit length, in no more precision than they came in."""
    data, gains = points.data, points.gains[:, None]
    if is_sparse(data):
        return data.multiply(gains)
    dtype = np.result_type(data.dtype, np.float32)
    if isinstance(data, TensorMatrix):
        rows = data.tensor * to_device_of(data.tensor, gains)
        return TensorMatrix(points.backend.to_device(rows, dtype))
    return np.multiply(data, gains, out=allocate(data.shape, dtype))
