"""The Burer-Monteiro method: an augmented Lagrangian on the factorisation P = W W'.

With q_k = |W' v_k|^2, L-BFGS minimises over W::

    |W|^2 + rho/2 * dist(q + y/rho, [lower, upper])^2

and the multipliers become::

    y <- rho * (q + y/rho - clip(q + y/rho, lower, upper))
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numax.core.arrays import Floats, compute_squared_norms, sum_in_float64, to_host
from numax.core.linalg import orthogonalize_columns
from numax.optimize.lbfgs import minimize
from numax.optimize.solution import Solution
from numax.pairs.operator import PairOperator
from numax.sdp.rank import grow_rank, shrink_rank

# A step that predicts a smaller relative decrease than this is lost in rounding.
MIN_DECREASE = 1e-10


class _State(NamedTuple):
    penalty_scale: float = 1.0
    tracked: Floats | None = None


@dataclass(frozen=True, kw_only=True)
class BurerMonteiroSolver:
    """Settings of ``solver="factored"``."""

    # The trace of some feasible matrix, which caps the penalty. By default, the identity's.
    feasible_trace: float | None = None

    # Short inner solves suffice, since the working set changes after every call.
    n_updates: int = 2
    n_steps: int = 20
    # A narrower band than this has larger multipliers and worse conditioning. The penalty may grow
    # in inverse proportion and the steps as the square root of that, up to this factor.
    narrow_width: float = 0.005
    max_stiffness: float = 16

    # rho, in mean multipliers per band width.
    penalty: float = 70
    # The smallest support assumed. A penalty for a few secants overshoots, leaving fewer still.
    min_active_per_component: int = 40
    # The multipliers sum to at least the trace over the lower bound. Below this, rho follows that.
    small_lower_bound: float = 0.2
    # A large penalty removes violations fast but leaves the multipliers noisy. So it is raised when
    # a call keeps this fraction of the violation, and lowered once the bounds are met.
    stall_ratio: float = 0.8
    penalty_increase: float = 1.5
    penalty_decrease: float = 0.7
    penalty_scale_range: tuple[float, float] = (0.1, 3)

    # The trailing rows of W are frozen during a descent if they hold this fraction of the squared
    # gradient. As they lag their fraction grows, until they move again.
    frozen_fraction: float = 0.2
    # With no more rows than this, the products are too cheap for the lag to pay.
    min_dims_to_freeze: int = 128

    # Relative to the mean squared norm: a new column's, per unit of its eigenvalue above 1,
    initial_energy: float = 0.1
    # and the threshold under which a decaying column is dropped.
    min_energy: float = 1e-3
    # Krylov blocks in the search for new columns. It is warm-started, so a few are enough.
    krylov_depth: int = 3

    def solve(  # noqa: D102
        self, constraints: PairOperator, start: Solution, tol: float, seconds: float
    ) -> Solution:
        scale, tracked = start.state or _State()
        factor = start.factor.astype(constraints.dtype)
        if start.rank < constraints.n_dims:
            factor, tracked = grow_rank(
                constraints, factor, start.multipliers, tracked, tol,
                self.initial_energy, self.krylov_depth,
            )  # fmt: skip
        solution = Solution(orthogonalize_columns(factor)[0], start.multipliers)
        excess = constraints.compute_excess(constraints.measure(solution.factor).ratios)
        is_active = (to_host(excess) > 0) | (start.multipliers != 0)
        diagonal = constraints.estimate_gauss_newton_diagonal(solution.factor, is_active)
        width = constraints.compute_band_width()
        stiffness = float(np.clip(self.narrow_width / width, 1, self.max_stiffness))

        violations = []
        for _ in range(self.n_updates):
            rho = scale * self.compute_penalty(constraints, solution)
            lagrangian = AugmentedLagrangian(constraints, solution, rho, diagonal)
            if constraints.n_dims > self.min_dims_to_freeze:
                lagrangian.freeze_trailing_rows(self.frozen_fraction)
            solution, violation = lagrangian.minimize(int(self.n_steps * stiffness**0.5))
            violations.append(violation)

        if violation <= tol:
            scale *= self.penalty_decrease
        elif violation > self.stall_ratio * violations[0]:
            scale *= self.penalty_increase
        min_scale, max_scale = self.penalty_scale_range
        scale = float(np.clip(scale, min_scale, max_scale * stiffness))
        factor = shrink_rank(
            constraints, solution.factor, solution.multipliers, self.min_energy, self.initial_energy
        )
        return Solution(factor, solution.multipliers, _State(scale, tracked))

    def compute_penalty(self, constraints: PairOperator, solution: Solution) -> float:
        """Return rho, before its adaptive scale.

        The multipliers sum to about the optimal trace, which lies between the largest lower bound
        and any feasible trace. That sum is divided among the active secants, counting no more than
        the factor has entries, since any number can be active where pairs tie.
        """
        width = constraints.compute_band_width()
        min_trace = max(float(constraints.lower.max()), width * 1e-3)
        trace = max(min(solution.trace, self.feasible_trace or constraints.n_dims), min_trace)
        multiplier_sum = trace * max(1, self.small_lower_bound / min_trace)
        min_active = min(len(constraints) / 2, self.min_active_per_component * solution.rank)
        n_active = min(int(np.count_nonzero(solution.multipliers)), solution.factor.size)
        return self.penalty * multiplier_sum / (max(n_active, min_active) * width)


class AugmentedLagrangian:
    """The augmented Lagrangian as a function of a preconditioned step from ``start``.

    ``diagonal`` is the Gauss-Newton diagonal of the active secants. With principal axes on both
    sides of W, that matrix is nearly diagonal. The step is on the device of ``constraints``.
    """

    def __init__(
        self, constraints: PairOperator, start: Solution, rho: float, diagonal: Floats
    ) -> None:
        self.constraints, self.start, self.rho = constraints, start, rho
        to_device = constraints.backend.to_device
        self.rows, self.shift = to_device(start.factor), to_device(start.multipliers) / rho
        # The trace has curvature 2, of which the multipliers cancel half or more.
        self.scales = to_device((rho * diagonal + 1) ** -0.5, start.factor.dtype)

    def freeze_trailing_rows(self, gradient_fraction: float) -> None:
        """Hold constant the last rows of W that have this fraction of the squared gradient."""
        gradient = self(self._allocate_step())[1].reshape(self.scales.shape)
        energies = to_host(compute_squared_norms(gradient)).cumsum()
        n_free = int(np.searchsorted(energies, (1 - gradient_fraction) * energies[-1])) + 1
        if n_free < len(energies):
            self.constraints = self.constraints.freeze_trailing(self.rows, n_free)
            self.rows, self.scales = self.rows[:n_free], self.scales[:n_free]

    def minimize(self, n_steps: int) -> tuple[Solution, float]:
        """Run L-BFGS and update the multipliers. Also return the largest remaining violation."""
        origin = self._allocate_step()
        rows = self._apply_step(minimize(self, origin, n_steps, MIN_DECREASE * self.start.trace))
        ratios = self.constraints.measure(rows).ratios
        factor = np.vstack([to_host(rows), self.start.factor[len(rows) :]])
        violation = float(self.constraints.compute_excess(ratios).max())
        return Solution(factor, to_host(self._estimate_multipliers(ratios))), violation

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """Return the value, less the frozen rows' trace, and the gradient."""
        rows = self._apply_step(x)
        ratios, pull_back = self.constraints.measure(rows)
        multipliers = self._estimate_multipliers(ratios)
        gradient = (2 * (rows + pull_back(multipliers)) * self.scales).ravel()
        penalty = float(multipliers @ multipliers) / (2 * self.rho)
        return sum_in_float64(rows * rows) + penalty, gradient

    def _allocate_step(self) -> Floats:
        return self.constraints.backend.xp.zeros_like(self.scales).ravel()

    def _apply_step(self, x: Floats) -> Floats:
        return self.rows + self.scales * x.reshape(self.scales.shape)

    def _estimate_multipliers(self, ratios: Floats) -> Floats:
        shifted = ratios + self.shift
        return self.rho * (shifted - shifted.clip(self.constraints.lower, self.constraints.upper))
