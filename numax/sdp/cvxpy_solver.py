"""The SDP in CVXPY, solved by SCS (splitting conic solver): slow, and independent of the others.

CVXPY is given the dual::

    maximise  lower . a - upper . b   subject to   I - sum (a_k - b_k) v_k v_k' >= 0,  a, b >= 0

so the data is one dense matrix with a column for each secant, and P is the cone's dual variable.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from numax.core.arrays import Floats
from numax.core.threads import resolve_thread_count
from numax.optimize.solution import Solution
from numax.pairs.operator import PairOperator
from numax.sdp.worker import call_in_worker


@dataclass(frozen=True)
class CVXPYSolver:
    """Settings of the CVXPY solver.

    Attributes
    ----------
    max_entries : int
        The size limit of the constraint matrix. CVXPY and SCS need about 100 bytes per entry.
    noise_fraction : float
        An eigenvalue of P below this fraction of the largest is SCS's error, and is dropped unless
        some ratio depends on it.
    """

    max_entries: int = 30_000_000
    noise_fraction: float = 1e-3

    def solve(  # noqa: D102
        self, constraints: PairOperator, start: Solution, tol: float, seconds: float
    ) -> Solution:
        constraints = constraints.to_host()
        n_secants, n_dims = len(constraints), constraints.n_dims
        if n_secants * n_dims**2 > self.max_entries:
            raise ValueError(
                f"solver='cvxpy' cannot hold {n_secants:,} secants in {n_dims} dimensions: "
                f"{n_secants * n_dims**2:,} entries, against a limit of {self.max_entries:,}. "
                "Use solver='factored'."
            )
        secants = constraints.get_secants().astype(np.float64)
        accuracy_scale = start.state or 1.0
        accuracy = min(tol / 10, 1e-4) * accuracy_scale
        timeout = min(max(seconds, 1e-3), 1e9)  # SCS reads zero as no limit, and refuses infinity.
        options = {"eps_abs": accuracy, "eps_rel": accuracy, "time_limit_secs": timeout}
        result = call_in_worker(
            _solve_dual,
            secants,
            constraints.lower,
            constraints.upper,
            options,
            resolve_thread_count(None),
        )
        if result is None:  # SCS timed out or failed, which says nothing about feasibility.
            return start

        matrix, multipliers = result
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        factor = eigenvectors * np.sqrt(eigenvalues.clip(0))
        affects_ratios = np.square(secants @ factor).max(axis=0) > tol / n_dims
        factor = factor[:, affects_ratios | (eigenvalues >= self.noise_fraction * eigenvalues[-1])]
        if not factor.any():
            return start
        violations = constraints.compute_excess(constraints.measure(factor).ratios)
        return Solution(
            factor,
            np.where(violations > -10 * tol, multipliers, 0),
            accuracy_scale / (1 if violations.max() <= tol else 3),
        )


def _solve_dual(
    secants: Floats, lower: Floats, upper: Floats, options: dict[str, Any], n_threads: int
) -> tuple[Floats, Floats] | None:
    """Return P and the multipliers, or None if SCS gives no solution."""
    import cvxpy as cp

    n_secants, n_dims = secants.shape
    outer_products = np.einsum("ki,kj->ijk", secants, secants).reshape(-1, n_secants)
    weights = cp.Variable(n_secants)  # a - b
    cone = np.eye(n_dims) - cp.reshape(outer_products @ weights, (n_dims, n_dims), order="C") >> 0
    # An infinite bound becomes a sign constraint, under which its finite replacement is inactive.
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    lower, upper = np.where(has_lower, lower, upper), np.where(has_upper, upper, lower)
    signs = has_lower.astype(float) - has_upper
    problem = cp.Problem(
        cp.Maximize(lower @ weights - (upper - lower) @ cp.neg(weights)),
        [cone, cp.multiply(signs, weights) >= 0],
    )
    with threadpool_limits(n_threads), warnings.catch_warnings(), suppress(cp.SolverError):
        # Column generation measures the accuracy itself.
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.solve(solver=cp.SCS, **options)
    if weights.value is None:
        return None
    multipliers = -np.asarray(weights.value, np.float64)
    return np.asarray(cone.dual_value), np.where(signs * multipliers <= 0, multipliers, 0.0)
