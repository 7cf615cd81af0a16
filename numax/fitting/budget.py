"""The least distortion within budgets of energy, size and non-zeros (Bah, Sadeghian and Cevher).

    minimise delta   subject to   |v' P v - 1| <= delta,   trace(P) <= b,   P >= 0

With the rank free this is convex. Sparse components start dense, and are pruned between descents.
"""

from dataclasses import replace
from math import ceil

import numpy as np
from scipy.linalg import polar, qr

from numax.core.arrays import Floats, Mask
from numax.core.linalg import count_leading_axes, orthogonalize_columns
from numax.data.basis import PrincipalBasis
from numax.data.feature_basis import FeatureBasis
from numax.fitting.convex import CONVEX, DualBounds, solve_convex
from numax.optimize.constraint_sets import Ball
from numax.optimize.fixed_size import Driver, fit_fixed_size
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.objective import Descent, Objective, Projection
from numax.optimize.problem import Problem
from numax.optimize.regularizers import Ridge
from numax.optimize.settings import Schedule
from numax.optimize.size_search import resume_or_start
from numax.optimize.state import Fit


def fit_within_trace(problem: Problem, max_trace: float) -> tuple[Fit, DualBounds]:
    """Solve the convex problem, for a ``max_trace`` below the trace of an isometry."""
    ball, phase = Ball(max_trace), "energy budget"
    problem = problem.with_map_options(finish=ball.clip_trace)
    convex = solve_convex(problem, phase, ball, lambda dual: dual.bound_under_trace(max_trace))
    # The spare columns have faded. The others take over their trace.
    factor, energies = orthogonalize_columns(convex.iterate.solution.factor)
    factor = factor[:, energies >= 0.02 * energies.mean()]
    start = convex.iterate.with_factor(factor, convex.iterate.power // 4)
    problem = problem.without_held_out().in_phase(phase)
    fit = fit_fixed_size(problem, start, Objective(0.0, Ridge(0.0), ball), CONVEX)
    return replace(fit, held_out_map=convex.held_out_map), convex.bounds


def fit_within_size(
    principal: Problem, problem: Problem, size: int, objective: Objective, max_nonzeros: int | None
) -> Fit:
    """Minimise the distortion of ``size`` components, each with at most ``max_nonzeros``.

    The start is the leading axes of ``principal``, the same problem in its principal basis.
    """
    problem = problem.in_phase("budget")
    factor = build_principal_factor(principal, min(size, principal.basis.n_dims))
    if max_nonzeros is None:
        return fit_fixed_size(problem, resume_or_start(problem, factor), objective, Schedule())
    factor = problem.basis.to_basis(principal.basis.to_feature_space(factor))
    factor = np.hstack([factor, np.eye(len(factor), size - factor.shape[1])])
    start = resume_or_start(problem, factor)
    pruning = Pruning(problem.basis, max_nonzeros)
    if np.count_nonzero(start.solution.factor, axis=0).max() > max_nonzeros:
        driver = Driver(problem, start, objective, Schedule(is_preliminary=True), pruning)
        driver.run()
        start = driver.iterate.with_factor(driver.factor, Pruning.FIRST_POWER)
    factor, is_pruned = pruning.prune(start.solution.factor, max_nonzeros, objective.prefixes)
    objective = replace(objective, frozen=is_pruned if is_pruned.any() else None)
    return fit_fixed_size(problem, start.with_factor(factor, start.power), objective, Schedule())


class Pruning(Projection):
    """Zeroes the least useful entries of each column in stages, with a few descents after each.

    The first cut leaves five times ``max_nonzeros``, and each later one 60% of the entries. The
    last cut is left to the caller.
    """

    FIRST_POWER, LAST_POWER = 4, 32

    def __init__(self, basis: PrincipalBasis, max_nonzeros: int) -> None:
        self.variances, self.counts = basis.variances, []
        self.frozen: Mask | None = None
        self.power, count = 0, ceil(max_nonzeros / 0.6)
        while count < min(basis.n_dims, 5 * max_nonzeros):
            self.counts.append(count)
            count = ceil(count / 0.6)

    def prune(self, factor: Floats, count: int, prefixes: tuple[int, ...]) -> tuple[Floats, Mask]:
        """Zero all but the ``count`` entries of each column that carry the most, and mark them."""
        factor = factor.astype(np.float64)
        if np.count_nonzero(factor) == factor.size:
            blocks = np.split(factor, prefixes, axis=1)
            factor = np.hstack([localize_columns(block, self.variances) for block in blocks])
        energies = np.square(factor) * self.variances[:, None]
        is_pruned = np.argsort(np.argsort(-energies, axis=0), axis=0) >= count
        return np.where(is_pruned, 0, factor), is_pruned

    def apply(self, descent: Descent) -> Descent:  # noqa: D102
        factor, objective = descent.factor, descent.objective
        if self.power >= self.LAST_POWER:
            factor, self.frozen = self.prune(factor, self.counts.pop(), objective.prefixes)
            self.power = 0
        self.power = min(max(2 * self.power, self.FIRST_POWER), descent.power)
        objective = replace(objective, frozen=self.frozen)
        return Descent(factor, objective, self.power, descent.n_steps, is_scan_due=True)

    def is_finished(self, is_converged: bool, distortion: float) -> bool:  # noqa: D102
        return self.power >= self.LAST_POWER and not self.counts


def use_feature_basis(problem: Problem) -> Problem:
    """Restate a problem over the input's own features, so that its entries can be constrained."""
    return problem.with_pair_set(
        basis=FeatureBasis(problem.pair_set.points, problem.basis.backend)
    ).with_map_options(prefixes=None)


def choose_nested_sizes(basis: PrincipalBasis, size: int) -> tuple[int, ...]:
    """Return the prefixes whose distortion is minimised so that every prefix is of use.

    Each is a quarter longer than the last. The shortest holds 60% of the variance: a shorter one
    collapses some pair whatever it is, so fitting it would only burden the later components.
    """
    sizes, smallest = [size], count_leading_axes(basis.variances, 0.6)
    while sizes[0] >= 1.25 * smallest:
        sizes.insert(0, int(sizes[0] / 1.25))
    return tuple(sizes[:-1])


def localize_columns(block: Floats, variances: Floats) -> Floats:
    """Rotate columns, which keeps every distance, so that each concentrates on one feature."""
    weighted = block.T * np.sqrt(variances)
    pivots = qr(weighted, mode="r", pivoting=True)[1][: block.shape[1]]
    return block @ polar(weighted[:, pivots])[0]
