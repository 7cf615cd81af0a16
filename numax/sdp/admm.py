"""The alternating direction method of multipliers (ADMM), with the NuMax authors' splitting.

The SDP is split as P = L and A(L) = q, with penalties b and b s. The least-squares step leaves
L = P - A*(e) for a vector e, and both multipliers equal b times one vector u. With K the secants'
squared Gram matrix, an iteration is::

    P <- the positive part of P - A*(e + u) - I / b      soft-threshold the eigenvalues
    q <- clip(q + (e + u) / s)
    e <- inverse(K + I / s) (A(P) - q)                   least squares
    u <- u + 1.618 e

P is stored as its eigenpairs and updated incrementally, so an iteration forms no matrix of size
n_dims x n_dims. With dL the change of L in the last iteration, the residuals are::

    primal^2 = |P - L|^2 + s |q - A(L)|^2          dual^2 = b^2 (|dL|^2 + s |A(dL)|^2)
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, get_blas_funcs
from scipy.sparse.linalg import LinearOperator, cg

from numax.core.arrays import Floats
from numax.core.linalg import draw_complement, orthonormalize, update_eigenpairs
from numax.core.threads import limit_blas_threads
from numax.optimize.solution import Solution
from numax.pairs.operator import PairOperator
from numax.sdp.rank import count_tracked_directions

# The longest multiplier step for which ADMM is known to converge.
DUAL_STEP = 1.618


@dataclass(frozen=True, kw_only=True)
class ADMMSolver:
    """Settings of ``solver="admm"``."""

    # b for a band width of one (it grows as the inverse square root of the width), and s.
    penalty: float = 0.3
    penalty_ratio: float = 3.0
    # Per call. The working set changes after each, so more would be wasted.
    n_iterations: int = 30
    # K takes memory quadratic in the secants. Beyond this many, conjugate gradients apply it.
    max_cholesky_size: int = 20_000
    # SciPy's BLAS has its own threads, which compete with NumPy's for a while after each call. Up
    # to this size, that costs more than they save.
    max_serial_cholesky_size: int = 3000
    # Conjugate gradients may be inexact, since the next iteration corrects the remainder.
    least_squares_tolerance: float = 0.1
    max_least_squares_steps: int = 10

    def solve(  # noqa: D102
        self, constraints: PairOperator, start: Solution, tol: float, seconds: float
    ) -> Solution:
        deadline = time.perf_counter() + seconds
        constraints = constraints.to_host()
        b, s = self.penalty / constraints.compute_band_width() ** 0.5, self.penalty_ratio
        if len(constraints) <= self.max_cholesky_size:
            solve_least_squares = self._build_cholesky_solver(constraints)
        else:
            solve_least_squares = self._build_iterative_solver(constraints)
        factor = start.factor.astype(constraints.dtype)
        basis, tracked = orthonormalize(factor), start.state
        u, e = start.multipliers / b, np.zeros_like(start.multipliers)
        q = constraints.measure(factor).ratios

        for _ in range(self.n_iterations):
            previous = factor, q, e
            factor, basis, tracked = _threshold_eigenvalues(
                constraints, factor, e + u, 1 / b, basis, tracked
            )
            q = (q + (e + u) / s).clip(constraints.lower, constraints.upper)
            mismatch = constraints.measure(factor).ratios - q
            e = solve_least_squares(mismatch)
            u += DUAL_STEP * e
            if time.perf_counter() > deadline:
                break

        # The least-squares step makes A(L) = q + e / s, and so primal^2 = e' (K + I / s) e.
        primal_residual = max(float(e @ mismatch), 0.0) ** 0.5
        dual_residual = b * _compute_step_norm(constraints, previous, (factor, q, e), s)
        shifted = q + (e + u) / s
        multipliers = b * s * (shifted - shifted.clip(constraints.lower, constraints.upper))
        return Solution(factor, multipliers, tracked, (primal_residual, dual_residual))

    def _build_cholesky_solver(self, constraints: PairOperator) -> Callable[[Floats], Floats]:
        secants = constraints.get_secants()
        gram = secants @ secants.T
        np.square(gram, out=gram)
        gram[np.diag_indices_from(gram)] += 1 / self.penalty_ratio
        with limit_blas_threads() if len(gram) <= self.max_serial_cholesky_size else nullcontext():
            triangle, _ = cho_factor(gram.T, overwrite_a=True, check_finite=False)
        substitute = get_blas_funcs("trsv", [triangle])
        return lambda vector: substitute(triangle, substitute(triangle, vector, trans=1))

    def _build_iterative_solver(self, constraints: PairOperator) -> Callable[[Floats], Floats]:
        secants = constraints.get_secants()

        def multiply(vector: Floats) -> Floats:
            matrix = (secants.T * vector.astype(secants.dtype)) @ secants
            return np.einsum("ij,ij->i", secants @ matrix, secants) + vector / self.penalty_ratio

        operator = LinearOperator((len(secants),) * 2, multiply, dtype=np.float64)
        tolerance, max_steps = self.least_squares_tolerance, self.max_least_squares_steps
        return lambda vector: cg(operator, vector, rtol=tolerance, maxiter=max_steps)[0]


def _threshold_eigenvalues(
    constraints: PairOperator,
    factor: Floats,
    coefficients: Floats,
    threshold: float,
    basis: Floats,
    tracked: Floats | None,
) -> tuple[Floats, Floats, Floats]:
    """Factor the positive part of ``W W' - A*(coefficients) - threshold I``.

    ``basis`` and ``tracked`` are the previous eigenvectors above the threshold and just below it.
    Their updates are returned with the factor.
    """
    complement = draw_complement(basis, tracked, count_tracked_directions(basis.shape[1]))
    eigenvalues, vectors = update_eigenpairs(
        lambda block: factor @ (factor.T @ block) - constraints.apply_adjoint(coefficients, block),
        np.hstack([basis, complement]),
        basis.shape[1] + complement.shape[1],
    )
    rank = max(int((eigenvalues > threshold).sum()), 1)
    norms = np.sqrt(np.maximum(eigenvalues[:rank] - threshold, 1e-12)).astype(factor.dtype)
    return vectors[:, :rank] * norms, vectors[:, :rank], vectors[:, rank:]


def _compute_step_norm(
    constraints: PairOperator, before: tuple[Floats, ...], after: tuple[Floats, ...], s: float
) -> float:
    """Return ``sqrt(|dL|^2 + s |A(dL)|^2)`` between two values of (W, q, e)."""
    (old_factor, old_q, old_e), (factor, q, e) = before, after
    change = factor @ factor.T - old_factor @ old_factor.T
    change -= constraints.compute_outer_sum(e - old_e)
    ratio_change = q - old_q + (e - old_e) / s
    return float(np.hypot(np.linalg.norm(change), s**0.5 * np.linalg.norm(ratio_change)))
