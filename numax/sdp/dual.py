"""The dual bound on the trace, and dual ascent to tighten it.

With D = -sum y_k v_k v_k' and b_k the bound that y_k belongs to, any multipliers y prove::

    trace(P)  >=  -sum y_k b_k / lambda_max(D)

A solver's multipliers are its penalty times a small violation, so they are noisy long after P has
converged, most of all in narrow bands and where pairs tie. The noise raises lambda_max(D). L-BFGS
removes it, keeping the sign of each y_k (for a zero, that of the nearer bound)::

    minimise |(U' D U - I)+|^2 + w (t + sum y_k b_k)^2,   for a target value t

U holds the eigenvectors of the initial D whose eigenvalues are near 1. They are usually few more
than the rank of P, which makes a step cheap. Only the bound for all of D, in float64, is reported.
"""

from dataclasses import replace

import numpy as np

from numax.backend.protocol import compute_eigenpairs
from numax.core.arrays import Floats, to_host
from numax.core.pair_list import PairList
from numax.optimize.lbfgs import minimize
from numax.optimize.solution import Solution
from numax.optimize.state import Iterate
from numax.pairs.duality import compute_dual_bound
from numax.pairs.operator import PairOperator
from numax.pairs.pair_set import PairSet
from numax.sdp.settings import DEFAULT_SETTINGS, ColumnGenerationSettings

# A symmetric eigendecomposition in float64 costs this many float32 products of its size.
EIGH_PRODUCTS = 20


class DualBound:
    """The best lower bound so far. One for a subset of the pairs holds for all of them.

    Attributes
    ----------
    value : float
    proof : tuple of PairList and ndarray, or None
        The pairs and multipliers that give ``value``, scaled so that lambda_max(D) is 1.
    """

    def __init__(
        self, pair_set: PairSet, delta: float, use_float64: bool, settings: ColumnGenerationSettings
    ) -> None:
        self.value = 0.0
        self.proof: tuple[PairList, Floats] | None = None
        self._pair_set, self._delta, self._settings = pair_set, delta, settings
        self._use_float64 = use_float64

    def tighten(self, iterate: Iterate, target: float, tol: float, budget: float) -> None:
        """Try to prove ``target``, with an ascent of at most ``budget`` multiplications."""
        if not iterate.solution.multipliers.any():
            return
        constraints = self._build_operator(iterate.pair_list, self._use_float64)
        estimate, multipliers = run_dual_ascent(
            constraints, iterate.solution, target, tol, budget, self._settings
        )
        if estimate >= target:
            self.certify(iterate.pair_list.take(multipliers != 0), multipliers[multipliers != 0])

    def certify(self, support: PairList, multipliers: Floats) -> None:
        """Evaluate the bound of these multipliers in float64, and keep it if it is the best."""
        if len(multipliers):
            constraints = self._build_operator(support, exact=True)
            value, multipliers = compute_dual_bound(constraints, multipliers)
            if value > self.value:
                self.value, self.proof = value, (support, multipliers)

    def _build_operator(self, pair_list: PairList, exact: bool) -> PairOperator:
        pair_set = self._pair_set
        return pair_set.build_operator(pair_set.to_device(pair_list), self._delta, exact=exact)


def run_dual_ascent(
    constraints: PairOperator,
    solution: Solution,
    target: float,
    tol: float,
    budget: float,
    settings: ColumnGenerationSettings = DEFAULT_SETTINGS,
) -> tuple[float, Floats]:
    """Return an estimate of the best bound found, and its multipliers.

    It stops once the estimate exceeds ``target`` by a fraction of the relative gap ``tol``.
    """
    ratios = to_host(constraints.measure(solution.factor).ratios)
    lower, upper = to_host(constraints.lower), to_host(constraints.upper)
    is_upper = np.where(
        solution.multipliers != 0, solution.multipliers > 0, upper - ratios < ratios - lower
    )
    signs, coefficients = np.where(is_upper, 1.0, -1.0), np.where(is_upper, -upper, lower)
    # A pair well inside its bounds stays out of the support.
    is_tight = np.minimum(upper - ratios, ratios - lower) < 0.025 * constraints.compute_band_width()
    is_free = is_tight | (solution.multipliers != 0)
    # t lies twice as far beyond the target, so that L-BFGS is still fast when it stops.
    overshoot = settings.ascent_overshoot * tol * target
    # With this w, scaling all multipliers down changes both terms about equally.
    weight = 0.3 / solution.trace
    reduced = _project_onto_leading_eigenvectors(
        constraints, solution.multipliers, tol, settings.ascent_radius
    )
    identity = np.eye(reduced.n_dims)
    best_bound, best_multipliers = 0.0, solution.multipliers

    def compute_objective(x: Floats) -> tuple[float, Floats]:
        nonlocal best_bound, best_multipliers
        multipliers, value = signs * np.abs(x), float(np.abs(x) @ coefficients)
        dual_matrix = reduced.apply_adjoint(-multipliers, identity)
        eigenvalues, eigenvectors = compute_eigenpairs(dual_matrix, reduced.backend)
        if eigenvalues[0] > 0 and (bound := value / float(eigenvalues[0])) > best_bound:
            best_bound, best_multipliers = bound, multipliers
        if best_bound >= target + overshoot:
            return 0.0, np.zeros_like(x)
        excess, shortfall = eigenvalues[eigenvalues > 1] - 1, target + 2 * overshoot - value
        excess_factor = eigenvectors[:, eigenvalues > 1] * np.sqrt(excess)
        gradient = -signs * to_host(reduced.measure(excess_factor).ratios)
        gradient -= weight * shortfall * coefficients
        loss = (float(excess @ excess) + weight * shortfall**2) / 2
        return loss, np.where(x < 0, -gradient, gradient) * is_free

    n_points, n_dims = reduced.points.shape
    step_cost = (EIGH_PRODUCTS * n_dims + 4 * n_points) * n_dims**2
    n_steps = int(min(budget / step_cost, settings.max_ascent_steps))
    minimize(compute_objective, np.abs(solution.multipliers), n_steps)
    return best_bound, best_multipliers


def _project_onto_leading_eigenvectors(
    constraints: PairOperator, multipliers: Floats, min_noise: float, radius: float
) -> PairOperator:
    """Keep the eigenvectors of D whose eigenvalues are within ``radius`` times the noise of 1."""
    backend, dual_matrix = constraints.backend, constraints.compute_outer_sum(-multipliers)
    eigenvalues, eigenvectors = compute_eigenpairs(dual_matrix, backend)
    noise = max(abs(eigenvalues[0] - 1), min_noise)
    basis = backend.to_device(eigenvectors[:, eigenvalues >= 1 - radius * noise], constraints.dtype)
    return replace(constraints, points=constraints.points @ basis)
