"""`solve_sdp`: its limits, its proof, its settings and its working set."""

import numpy as np
import pytest
from core.brute import draw_points
from sklearn.preprocessing import normalize

import numax
from numax.core.pair_list import PairList
from numax.optimize.map_builder import MapBuilder
from numax.optimize.monitor import Monitor
from numax.optimize.problem import Problem
from numax.optimize.solution import Solution, Status
from numax.pairs.listed import ListedPairs
from numax.sdp.admm import ADMMSolver
from numax.sdp.burer_monteiro import BurerMonteiroSolver
from numax.sdp.column_generation import compute_headroom, solve_sdp
from numax.sdp.settings import ColumnGenerationSettings
from numax.sdp.working_set import WorkingSet

SECANTS = normalize(draw_points(200, 12))
CANDIDATES = PairList(np.column_stack([np.arange(5), np.arange(5) + 5]), np.ones(5))
FACTOR = np.ones((8, 2))


def build_problem(secants=SECANTS, tol=0.01, **limits):
    pair_set, rng = ListedPairs.from_secants(secants), np.random.default_rng(0)
    return Problem(pair_set, MapBuilder(np.float64), Monitor(**limits), tol, rng)


def compute_ratios(fit, secants=SECANTS):
    return np.square(secants @ fit.scan.linear_map.components.T).sum(axis=1)


def assert_proved(fit, delta, secants=SECANTS):
    """Recompute the certificate and the dual bound by brute force."""
    assert fit.delta == pytest.approx(np.abs(compute_ratios(fit, secants) - 1).max(), abs=1e-9)
    support, multipliers = fit.proof
    V = secants[support.pairs[:, 0]]
    assert np.linalg.eigvalsh((V.T * -multipliers) @ V)[-1] <= 1 + 1e-9
    assert 0 < fit.bound <= -multipliers.sum() - delta * np.abs(multipliers).sum() + 1e-9


def assert_optimal(fit, delta, secants=SECANTS):
    assert_proved(fit, delta, secants)
    assert fit.status is Status.CONVERGED and fit.delta <= delta
    assert fit.bound >= 0.99 * fit.solution.trace


@pytest.mark.parametrize(
    "solver",
    [
        BurerMonteiroSolver(),
        BurerMonteiroSolver(min_dims_to_freeze=0),
        ADMMSolver(),
        ADMMSolver(max_cholesky_size=0),
    ],
    ids=["factored", "frozen rows", "admm", "conjugate gradients"],
)
@pytest.mark.parametrize("expensive_scan_rounds", [0, np.inf])
def test_settings_do_not_change_the_optimum(solver, expensive_scan_rounds):
    settings = ColumnGenerationSettings(expensive_scan_rounds=expensive_scan_rounds)
    assert_optimal(solve_sdp(build_problem(), 0.2, solver, settings=settings), 0.2)


@pytest.mark.parametrize(
    ("limits", "max_rounds", "status"),
    [
        ({"max_iter": 2}, np.inf, Status.ITERATION_LIMIT),
        ({"observers": [lambda entry: not entry.scanned]}, np.inf, Status.STOPPED),
        ({}, 2, Status.ITERATION_LIMIT),
    ],
)
def test_an_unfinished_solve_has_a_certificate_and_a_proof(limits, max_rounds, status):
    problem = build_problem(tol=1e-6, **limits)
    fit = solve_sdp(problem, 0.05, BurerMonteiroSolver(), max_rounds=max_rounds)
    assert fit.status is status and problem.monitor.n_rounds <= 2
    assert problem.monitor.interruption is (status if limits else None)
    assert_proved(fit, 0.05)


def test_a_snapshot_of_the_optimum_needs_no_round():
    first = build_problem()
    solve_sdp(first, 0.2, BurerMonteiroSolver())
    second = build_problem(starts={"sdp": first.monitor.get_snapshots()["sdp"]})
    assert_optimal(solve_sdp(second, 0.2, BurerMonteiroSolver()), 0.2)
    assert second.monitor.n_rounds == 0


def test_a_delta_below_the_solvers_precision_gives_an_isometry_and_a_bound():
    fit = solve_sdp(build_problem(), 1e-9, BurerMonteiroSolver())
    assert_proved(fit, 1e-9)
    assert fit.status is Status.CONVERGED and fit.delta <= 1e-9


@pytest.mark.parametrize(("delta", "has_headroom"), [(0.05, False), (0.9, True)])
def test_headroom_scales_the_largest_ratio_to_the_upper_bound(delta, has_headroom):
    problem = build_problem()
    fit = solve_sdp(problem, delta, BurerMonteiroSolver())
    expected = (1 + delta) / compute_ratios(fit).max() if has_headroom else 1
    assert compute_headroom(problem, fit, delta) == pytest.approx(expected, rel=1e-5)


def test_admm_residuals_match_a_dense_implementation():
    pair_set, b, s = build_problem(SECANTS[:30]).pair_set, 0.3 / 0.2**0.5, 3.0
    pair_list = pair_set.points.build_pair_list(pair_set.pairs)
    constraints = pair_set.build_operator(pair_list, 0.2, exact=True)
    V, identity = constraints.get_secants(), np.eye(constraints.n_dims)
    A = np.einsum("ki,kj->kij", V, V).reshape(len(V), -1)
    L, matrix_dual, ratio_dual = 4 * identity.ravel(), np.zeros(identity.size), np.zeros(len(V))
    for _ in range(3):
        eigenvalues, vectors = np.linalg.eigh((L - matrix_dual).reshape(identity.shape))
        P = (vectors * (eigenvalues - 1 / b).clip(0) @ vectors.T).ravel()
        q = (A @ L - ratio_dual).clip(0.8, 1.2)
        rhs = P + matrix_dual + s * A.T @ (q + ratio_dual)
        change = np.linalg.solve(np.eye(len(L)) + s * A.T @ A, rhs) - L
        L = L + change
        matrix_dual, ratio_dual = matrix_dual + 1.618 * (P - L), ratio_dual + 1.618 * (q - A @ L)
    primal = np.sqrt(np.sum((P - L) ** 2) + s * np.sum((q - A @ L) ** 2))
    dual = b * np.sqrt(np.sum(change**2) + s * np.sum((A @ change) ** 2))
    start = Solution(2 * identity, np.zeros(len(V)))
    solution = ADMMSolver(n_iterations=3).solve(constraints, start, 0.0, np.inf)
    assert solution.residuals == pytest.approx((primal, dual), rel=1e-6)


def test_admm_residuals_are_in_the_history_and_are_saved(tmp_path):
    model = numax.NuMax(0.2, solver="admm", trace_slack=0, tol=1e-3).fit(draw_points(60, 10))
    calls = [entry for entry in model.history_ if entry.primal_residual is not None]
    assert calls and not any(entry.scanned for entry in calls)
    assert calls[-1].primal_residual < calls[0].primal_residual
    assert calls[-1].dual_residual < calls[0].dual_residual
    model.save(tmp_path / "model.npz")
    assert numax.load(tmp_path / "model.npz").history_ == model.history_


def run_inactive_rounds(working_set, count):
    for _ in range(count):
        working_set.update(np.zeros(len(working_set)), np.ones(len(working_set), bool))


def test_an_inactive_pair_is_removed_only_once():
    working_set = WorkingSet(settings=ColumnGenerationSettings(max_inactive_rounds=3))
    working_set.add(CANDIDATES, np.ones(5), FACTOR)
    run_inactive_rounds(working_set, 2)
    assert len(working_set) == 5
    run_inactive_rounds(working_set, 1)
    assert len(working_set) == 0
    working_set.add(CANDIDATES, np.ones(5), FACTOR)
    run_inactive_rounds(working_set, 30)
    assert len(working_set) == 5


def test_a_pair_that_entered_satisfied_may_be_removed_again():
    working_set = WorkingSet(PairList(np.array([[20, 21]]), np.ones(1)), permanent=True)
    for _ in range(3):
        working_set.add(CANDIDATES, np.array([-0.1, -0.1, -0.1, -0.5, -0.5]), FACTOR, max_slack=0.2)
        assert len(working_set) == 4
        run_inactive_rounds(working_set, 1)
        assert len(working_set) == 1
