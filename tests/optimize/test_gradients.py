"""Every objective's gradient, against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from core.brute import draw_points
from scipy.spatial.distance import pdist
from variants.oracle import list_all_pairs

from numax.core.bounds import PairBounds
from numax.data.metric import COSINE, EUCLIDEAN
from numax.fitting.retrieval import NeighborSpread
from numax.optimize.constraint_sets import Ball, Fantope, Unconstrained
from numax.optimize.loss import LossTerm, PNormLoss
from numax.optimize.objective import Descent, Objective
from numax.optimize.regularizers import LogTrace, QuadraticPenalty, RandomSecant, Ridge, UnitGains
from numax.optimize.restoration import restore_feasibility
from numax.optimize.solution import Solution
from numax.pairs.operator import PairOperator
from numax.sdp.burer_monteiro import AugmentedLagrangian, BurerMonteiroSolver

X, PAIRS = draw_points(12, 7), list_all_pairs(12)
FACTOR = 0.9 * np.eye(7, 4) + 0.05 * draw_points(7, 4, seed=1)
PAIR_BOUNDS = {
    "even": PairBounds(),
    "classes": PairBounds(np.arange(12) % 3),
    "weights": PairBounds(None, np.linspace(0.5, 2, 12)),
}


def build_operator(pair_bounds=PAIR_BOUNDS["even"], metric=EUCLIDEAN, delta=0.0):
    points = metric.normalize_outputs(X.copy())[0]
    bounds, widths = pair_bounds.compute_bounds(PAIRS, delta), pair_bounds.get_pair_widths(PAIRS)
    return PairOperator(points, PAIRS, pdist(points, "sqeuclidean"), *bounds, widths, metric)


def assert_gradient(function, x):
    direction, step = np.random.default_rng(0).standard_normal(x.shape), 1e-6
    change = function(x + step * direction)[0] - function(x - step * direction)[0]
    assert np.vdot(function(x)[1], direction) == pytest.approx(change / (2 * step), rel=1e-4)


@pytest.mark.parametrize(
    "objective",
    [
        Ridge(0.3),
        LogTrace(0.4),
        QuadraticPenalty(np.eye(7, 4), 1 + draw_points(7, 4) ** 2),
        UnitGains(X, Ridge()),
        RandomSecant(np.arange(7, 0, -1) / 28, Ridge(), 2.0),
    ],
    ids=lambda objective: type(objective).__name__,
)
def test_regularizer_gradient(objective):
    assert_gradient(objective, FACTOR)


def test_few_pairs_are_held_as_differences_with_the_same_lengths_and_gradient():
    few = build_operator().take(slice(None, None, 9))
    compact, coefficients = few.compact(), np.linspace(-1, 2, len(few))
    assert len(compact.points) == len(few) + 1 < len(few.points)
    ours, theirs = compact.measure(FACTOR), few.measure(FACTOR)
    np.testing.assert_allclose(ours.ratios, theirs.ratios)
    np.testing.assert_allclose(ours.pull_back(coefficients), theirs.pull_back(coefficients))
    for kept in (build_operator(), build_operator(metric=COSINE).take(slice(3))):
        assert kept.compact() is kept


@pytest.mark.parametrize("metric", [EUCLIDEAN, COSINE], ids=lambda metric: metric.name)
@pytest.mark.parametrize("sizes", [[4], [2, 4]])
def test_the_spread_of_neighbours(metric, sizes):
    assert_gradient(NeighborSpread(build_operator(metric=metric), PAIRS[:, 0], sizes), FACTOR)


@pytest.mark.parametrize("power", [4, 64])
@pytest.mark.parametrize("pair_bounds", PAIR_BOUNDS.values(), ids=PAIR_BOUNDS)
@pytest.mark.parametrize("metric", [EUCLIDEAN, COSINE], ids=lambda metric: metric.name)
@pytest.mark.parametrize(
    "constraint_set", [Unconstrained(), Ball(4.0), Fantope(3), Fantope(4)], ids=repr
)
def test_p_norm_loss_gradient(constraint_set, metric, pair_bounds, power):
    terms = [LossTerm(4, slice(None), 1.1, metric is COSINE, threshold=0.5, weight=2.0)]
    if not isinstance(constraint_set, Fantope):  # It keeps only the span of its columns.
        terms.insert(0, LossTerm(2, slice(40), 0.8, True))
    descent = Descent(FACTOR, Objective(0.0, Ridge(), constraint_set), power, 1)
    loss = PNormLoss(build_operator(pair_bounds, metric), terms, descent)
    assert_gradient(loss, np.full(loss.step.shape, 0.01))


def test_p_norm_tends_to_the_worst_distortion():
    pairs = build_operator()
    ratios = pairs.measure(FACTOR).ratios
    for power in (4, 64, 1024):
        worst, total, _ = pairs.compute_power_sum(ratios, power)
        expected = np.linalg.norm((ratios - 1) / worst, power)
        assert worst == pytest.approx(np.abs(ratios - 1).max())
        assert total ** (1 / power) == pytest.approx(expected, rel=1e-4)


def test_the_augmented_lagrangian():
    pairs = build_operator(delta=0.1)
    start = Solution(FACTOR, np.random.default_rng(0).normal(0, 0.1, len(PAIRS)))
    lagrangian = AugmentedLagrangian(pairs, start, 7.0, np.ones((7, 4)))
    assert_gradient(lagrangian, np.full(FACTOR.size, 0.01))


def test_the_penalty_follows_the_multipliers_and_the_band():
    pairs, solution = build_operator(delta=0.2), Solution(FACTOR, np.zeros(len(PAIRS)))
    penalty = BurerMonteiroSolver(feasible_trace=7).compute_penalty
    rho = penalty(pairs, solution)
    assert penalty(build_operator(delta=0.1), solution) == pytest.approx(2 * rho)
    assert penalty(pairs, replace(solution, factor=FACTOR * 2**0.5)) == pytest.approx(2 * rho)
    # No runaway trace raises it beyond that of a feasible matrix, and no collapse takes it to zero.
    huge, tiny = (penalty(pairs, replace(solution, factor=FACTOR * gain)) for gain in (1e6, 0))
    assert (huge, tiny) == pytest.approx(np.array([7, 0.8]) * rho / solution.trace)


def test_a_random_secant_has_the_moments_of_normal_draws():
    energies = np.arange(7, 0, -1) / 28
    draws = np.random.default_rng(0).standard_normal((200_000, 7)) * energies**0.5
    ratios = np.square(draws @ FACTOR).sum(axis=1)
    expected = np.hypot(ratios.mean() - 1, 2 * ratios.std())
    assert np.exp(RandomSecant(energies, Ridge(0.0), 1.0)(FACTOR)[0]) == pytest.approx(
        expected, 0.02
    )


def compute_worst_excess(operator, factor):
    return operator.compute_excess(operator.measure(factor).ratios).max()


@pytest.mark.parametrize("pair_bounds", PAIR_BOUNDS.values(), ids=PAIR_BOUNDS)
def test_restoration_meets_the_bounds_within_a_cap_on_the_trace(pair_bounds):
    pairs = build_operator(
        pair_bounds, delta=compute_worst_excess(build_operator(pair_bounds), FACTOR) - 0.02
    )
    max_trace = 0.97 * np.square(restore_feasibility(pairs, FACTOR)).sum()
    restored = restore_feasibility(pairs, FACTOR, max_trace=max_trace)
    assert compute_worst_excess(pairs, restored) < 1e-3
    assert np.square(restored).sum() < 1.001 * max_trace


@pytest.mark.parametrize("pair_bounds", PAIR_BOUNDS.values(), ids=PAIR_BOUNDS)
def test_restoration_closes_a_small_violation_by_a_short_step(pair_bounds):
    worst = compute_worst_excess(build_operator(pair_bounds), FACTOR)
    pairs = build_operator(pair_bounds, delta=worst - 0.02)
    restored = restore_feasibility(pairs, FACTOR)
    assert compute_worst_excess(pairs, restored) < 1e-4
    assert np.linalg.norm(restored - FACTOR) < 0.15 * np.linalg.norm(FACTOR)
    loose = build_operator(pair_bounds, delta=worst + 0.01)
    np.testing.assert_allclose(restore_feasibility(loose, FACTOR), FACTOR)


def test_restoration_stays_in_the_constraint_set():
    start = np.linalg.qr(FACTOR).Q
    pairs = build_operator(delta=compute_worst_excess(build_operator(), start) - 0.02)
    restored = restore_feasibility(pairs, start, constraint_set=Fantope(4))
    assert compute_worst_excess(pairs, restored) < 1e-4
    np.testing.assert_allclose(restored.T @ restored, np.eye(4), atol=1e-12)
