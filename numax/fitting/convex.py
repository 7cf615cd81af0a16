"""The least distortion over a convex set of matrices, and the bounds that any multipliers prove.

Scale the multipliers to sum |y_k| = 1, and let D = -sum y_k v_k v_k'. A matrix P of distortion
delta has::

    delta  >=  sum y_k (v_k' P v_k - 1)  =  -sum y_k - <D, P>

and <D, P> is at most trace(P) lambda_max(D), or for a projector of rank k, the sum of the k largest
eigenvalues. Nothing is assumed about where the multipliers came from.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from numax.core.arrays import Floats
from numax.core.linalg import resize_factor
from numax.data.basis import NULL_EXTENT
from numax.optimize.constraint_sets import ConstraintSet
from numax.optimize.fixed_size import Driver
from numax.optimize.objective import Descent, Objective, Projection
from numax.optimize.problem import Problem
from numax.optimize.regularizers import Ridge
from numax.optimize.settings import Schedule
from numax.optimize.state import HeldOutMap, Iterate
from numax.pairs.pair_set import PairSet

# The weights prove little until a descent has converged, so it takes many steps, and is not damped.
CONVEX = Schedule(n_steps=60, proximal_weight=0.0)


class DualBounds(NamedTuple):
    """The terms of the bounds, in float64.

    Attributes
    ----------
    value : float
        ``-sum y_k``.
    eigenvalues : ndarray of shape (n_dims,)
        Those of D, largest first. Each is raised to zero, and then by a bound on its error.
    axes : ndarray of shape (n_dims, n_dims)
        Their eigenvectors.
    """

    value: float
    eigenvalues: Floats
    axes: Floats

    @classmethod
    def from_iterate(cls, pair_set: PairSet, iterate: Iterate) -> Self:
        """Evaluate an iterate's multipliers, except the smallest thousandth of their sum."""
        basis, points, (pair_list, weights) = pair_set.basis, pair_set.points, iterate.support
        if not len(weights):
            return cls(0.0, np.zeros(basis.n_dims), np.eye(basis.n_dims))
        sizes = np.sort(np.abs(weights))
        kept = np.abs(weights) >= sizes[np.searchsorted(sizes.cumsum(), 1e-3 * sizes.sum())]
        pair_list, weights = pair_list.take(kept), weights[kept] / np.abs(weights[kept]).sum()
        dual_matrix = pair_set.build_operator(pair_list, 0.0, exact=True).compute_outer_sum(
            -weights
        )

        # How far a unit secant in the basis may be from the true one, through rounding and through
        # the axes that the basis dropped. It moves v v' by at most (2 + error) times that.
        rounding = points.n_features * np.finfo(np.float64).eps
        extent = (rounding + NULL_EXTENT * np.sqrt(points.n_features)) * np.sqrt(points.norms.max())
        errors = 2 * extent / np.sqrt(pair_list.distances)
        errors = errors * (2 + errors) + 4 * basis.error_bound / pair_list.distances
        values, axes = np.linalg.eigh(dual_matrix)
        values = values[::-1].clip(0) + np.abs(weights) @ errors
        return cls(-float(weights.sum()), values, axes[:, ::-1])

    def bound_under_trace(self, max_trace: float) -> float:
        """Bound the distortion of every matrix whose trace is at most ``max_trace``."""
        return max(self.value - max_trace * float(self.eigenvalues[0]), 0.0)

    def bound_projectors(self) -> Floats:
        """Bound the distortion of 0, 1, 2, ... ``n_dims`` orthonormal components."""
        return (self.value - np.cumsum(np.r_[0, self.eigenvalues])).clip(0)


class ConvexSolution(NamedTuple):
    """The last iterate of a convex fit, and the best bounds that any of its iterates proved."""

    iterate: Iterate
    bounds: DualBounds
    held_out_map: HeldOutMap | None


def solve_convex(
    problem: Problem,
    phase: str,
    convex_set: ConstraintSet,
    get_bound: Callable[[DualBounds], float],
) -> ConvexSolution:
    """Minimise the distortion over ``convex_set``, until ``get_bound`` proves it within ``tol``."""
    problem, n_dims = problem.in_phase(phase, f"convex {convex_set.cap:g}"), problem.basis.n_dims
    rank = min(int(convex_set.cap) + 2 * FrankWolfe.N_SPARE_COLUMNS, n_dims)
    start = problem.load_snapshot()
    start = start or Iterate.from_factor(np.eye(n_dims, rank) * np.sqrt(convex_set.cap / rank))
    projection = FrankWolfe(problem, get_bound, start)
    driver = Driver(problem, start, Objective(0.0, Ridge(0.0), convex_set), CONVEX, projection)
    driver.run()
    return ConvexSolution(driver.iterate, projection.bounds, driver.held_out_map)


class FrankWolfe(Projection):
    """A step towards the leading eigenvectors of D before each descent, which also sets the rank.

    With columns to spare, only saddle points keep a descent from the optimum: an eigenvalue of P at
    either end of its range has no gradient. This step leaves them.
    """

    N_SPARE_COLUMNS = 8

    def __init__(
        self, problem: Problem, get_bound: Callable[[DualBounds], float], start: Iterate
    ) -> None:
        self.problem, self.get_bound = problem, get_bound
        self.bounds = DualBounds.from_iterate(problem.pair_set, start)
        self.axes: Floats | None = None
        self.distortion, self.power, self.n_stalled = 1.0, 0, 0

    def apply(self, descent: Descent) -> Descent:  # noqa: D102
        if self.axes is None:  # At a low power the weights prove nothing, so few steps suffice.
            return descent._replace(n_steps=descent.n_steps // 2)
        # A descent may return from a short step to the same saddle, so each stall lengthens it.
        factor, fraction = (
            descent.factor,
            min(8 * 4**self.n_stalled / descent.power, 0.5) * self.distortion,
        )
        vertex = descent.objective.constraint_set.find_vertex(self.axes)
        mixture = np.hstack([np.sqrt(1 - fraction) * factor, np.sqrt(fraction) * vertex])
        energies = np.linalg.eigvalsh(factor.T @ factor)
        rank = int(np.count_nonzero(energies > 0.01 * energies[-1])) + self.N_SPARE_COLUMNS
        return descent._replace(factor=resize_factor(mixture, min(rank, len(mixture))))

    def update(self, iterate: Iterate, distortion: float) -> None:  # noqa: D102
        self.distortion = distortion
        if 2 * iterate.power < CONVEX.settled_power and not self.problem.check_limits():
            return
        latest = DualBounds.from_iterate(self.problem.pair_set, iterate)
        gain = self.get_bound(latest) - self.get_bound(self.bounds)
        self.axes, self.bounds = latest.axes, latest if gain > 0 else self.bounds
        is_stalled = iterate.power == self.power and gain <= self.problem.tol * distortion / 20
        self.power, self.n_stalled = iterate.power, self.n_stalled + 1 if is_stalled else 0

    def is_finished(self, is_converged: bool, distortion: float) -> bool:  # noqa: D102
        is_proven = self.get_bound(self.bounds) >= (1 - self.problem.tol) * distortion
        return is_converged and (is_proven or self.n_stalled >= 4)
