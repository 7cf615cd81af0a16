"""The SDP on explicit secants."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from numax.core.arrays import Floats, Indices, is_sparse
from numax.core.limits import check_size, require_memory
from numax.core.threads import use_threads
from numax.core.warning import warn
from numax.data.certificate import Certificate
from numax.data.validation import as_matrix, check_delta, check_number, check_tol
from numax.estimators.diagnostics import compute_weighted_support
from numax.fitting.fewest_components import spend_trace_slack
from numax.optimize.map_builder import MapBuilder
from numax.optimize.monitor import Monitor, Round
from numax.optimize.problem import Problem
from numax.optimize.solution import Solution, Status
from numax.optimize.state import Iterate
from numax.pairs.listed import ListedPairs
from numax.sdp.column_generation import compute_initial_factor, solve_sdp
from numax.sdp.registry import get_solver


@dataclass(frozen=True)
class SecantSolution:
    """The result of :func:`solve`.

    Attributes
    ----------
    components : ndarray of shape (n_components, n_features)
    trace : float
        The sum of the components' squared entries.
    lower_bound : float
        No feasible matrix has a smaller trace.
    certificate : Certificate
        The first index of each of its pairs is that of a secant.
    support : ndarray of shape (n_support,)
        The indices of the secants with a nonzero multiplier.
    support_weights : ndarray of shape (n_support,)
        Their multipliers, as in ``NuMax.support_weights_``.
    """

    components: Floats
    trace: float
    lower_bound: float
    certificate: Certificate
    support: Indices
    status: Status
    history: list[Round]
    support_weights: Floats

    @property
    def support_weights_(self) -> Floats:
        """``support_weights``, as an estimator spells it."""
        return self.support_weights

    @property
    def gap(self) -> float:
        """The trace's relative distance from the lower bound."""
        return 1 - self.lower_bound / self.trace


def solve(
    secants: Any,
    delta: float,
    solver: str = "factored",
    *,
    trace_slack: float = 0.0,
    tol: float = 0.01,
    max_iter: int = 1000,
    column_generation: bool = True,
) -> SecantSolution:
    """Find the matrix of least trace that keeps each secant's squared length within ``1 +- delta``.

    Parameters
    ----------
    secants : array-like or sparse matrix of shape (n_secants, n_features)
        One per row, of any norm. Zero rows are counted and skipped.
    delta, solver, trace_slack, tol, max_iter
        As in :class:`NuMax`, but by default no trace is spent on removing components.
    column_generation : bool
        If False, the solver is given all of the secants at once.
    """
    check_delta(delta)
    check_tol(tol)
    check_number("trace_slack", trace_slack, Real, least=0)
    check_number("max_iter", max_iter, Integral, least=1)
    sdp_solver = get_solver(solver)
    secants = as_matrix(secants, "secants", min_rows=1)
    check_size(*secants.shape)
    require_memory(3 * 8 * np.prod(secants.shape, dtype=float), "Solving for these secants")
    pair_set = ListedPairs.from_secants(secants.toarray() if is_sparse(secants) else secants)
    monitor, start = Monitor(max_iter), None
    problem = Problem(pair_set, MapBuilder(np.float64), monitor, tol, np.random.default_rng(0))
    if not column_generation:
        pair_list = pair_set.points.build_pair_list(pair_set.pairs)
        factor = compute_initial_factor(problem, delta)
        start = Iterate(Solution(factor, np.zeros(len(pair_list.pairs))), pair_list)
    with use_threads(None):
        fit = solve_sdp(problem, delta, sdp_solver, start, keep_start_pairs=start is not None)
        fit = spend_trace_slack(problem, fit, delta, trace_slack)
    components, status = fit.scan.linear_map.components, monitor.interruption or Status.CONVERGED
    if status is not Status.CONVERGED:
        warn(f"The solver ended early ({status}) at delta={fit.delta:.4g}.", ConvergenceWarning)
    pairs, weights = compute_weighted_support(pair_set, fit)
    order = np.argsort(pairs[:, 0])
    return SecantSolution(
        components=components,
        trace=float(np.square(components).sum()),
        lower_bound=fit.bound,
        certificate=fit.scan.certificate,
        support=pairs[order, 0],
        status=status,
        history=monitor.history,
        support_weights=weights[order],
    )
