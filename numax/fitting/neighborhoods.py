"""Fits whose components serve a second loss: the order of neighbours, or their classes.

That loss is minimised first, without bounds. The driver then stays as near to the minimizer as the
distortion allows, by a quadratic model of the loss.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from numax.core.linalg import solve_procrustes
from numax.fitting.retrieval import NeighborSpread, sample_neighbors
from numax.fitting.soft_neighbors import build_classification_penalty
from numax.optimize.fixed_size import Driver, fit_fixed_size
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.regularizers import QuadraticPenalty
from numax.optimize.settings import Schedule
from numax.optimize.size_search import resume_or_start
from numax.optimize.state import Fit

# Near the minimizer few pairs matter and the loss is well conditioned. The penalty holds typical
# pairs, so random ones would only add their samples to every matrix product.
LOCAL = Schedule(
    first_power=32, n_steps=15, capacity_fraction=0.075, random_fraction=0.05, is_local=True
)


def fit_neighborhoods(
    problem: Problem, size: int, delta: float | None, *, by_class: bool = False
) -> Fit:
    """Spend ``size`` components on neighbours: within ``delta``, or else at a low distortion."""
    problem, prefixes = problem.in_phase("neighborhoods"), problem.map_builder.prefixes or ()
    # A relative rise of the second loss costs this much log distortion.
    build_penalty = _prepare_penalty(problem, [*prefixes, size], 0.3 if delta else 20.0, by_class)
    # Where the distortion is only traded against that loss, a few percent of it matter little.
    schedule = replace(LOCAL, tol_factor=1 if delta else 4)

    def start_driver(problem: Problem) -> Driver:
        penalty = build_penalty(problem)
        start = resume_or_start(problem, penalty.minimizer)
        if not prefixes:
            factor = solve_procrustes(start.solution.factor, penalty.minimizer)
            start = start.with_factor(factor, start.power)
        return Driver(problem, start, Objective(delta or 0.0, penalty, prefixes=prefixes), schedule)

    driver, held_out_map = start_driver(problem), None
    # The minimizer never learns from held-out samples. If they are enough to cost recall, this
    # pass only measures the risk, and a second one fits all samples.
    if len(problem.held_out) > len(problem.pair_set.points) / 32:
        driver.run(lambda: driver.held_out_map is not None)
        held_out_map, driver = driver.held_out_map, start_driver(problem.without_held_out())
    driver.run()
    fit = driver.certify()
    if delta and fit.delta > delta and not problem.monitor.interruption:
        # No matrix near the minimizer meets the bound, so the fit starts again from a low power.
        start = fit.iterate.with_factor(fit.solution.factor)
        distant = fit_fixed_size(problem.without_held_out(), start, driver.objective, Schedule())
        held_out_map = held_out_map or fit.held_out_map
        fit = min(fit, distant, key=lambda each: each.delta)
    return replace(fit, held_out_map=held_out_map or fit.held_out_map)


def _prepare_penalty(
    problem: Problem, sizes: list[int], weight: float, by_class: bool
) -> Callable[[Problem], QuadraticPenalty]:
    """Return what builds the penalty on the samples that a problem does not hold out."""
    if by_class:
        return partial(build_classification_penalty, sizes=sizes, weight=weight)
    earlier, n_samples, minimizer = problem.load_snapshot(), len(problem.pair_set.points), None
    is_same_size = earlier and earlier.solution.rank == sizes[-1]
    if earlier and is_same_size and n_samples / 2 <= earlier.n_points < n_samples:
        # A warm start that has seen most samples is the minimizer. Only its curvature is needed.
        minimizer = earlier.solution.factor.astype(np.float32)
    neighbors = sample_neighbors(problem) if minimizer is None else sample_neighbors(problem, 500)

    def build_penalty(problem: Problem) -> QuadraticPenalty:
        spread = NeighborSpread.from_pairs(problem, neighbors, sizes)
        found = spread.find_minimizer(problem) if minimizer is None else minimizer
        return spread.build_penalty(found, weight)

    return build_penalty
