from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from core.brute import assert_meets_delta, draw_points
from scipy import sparse
from scipy.optimize import rosen, rosen_der
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from variants import oracle

import numax
from numax.datasets import load_digits
from numax.optimize.lbfgs import minimize
from numax.pairs.duality import compute_dual_bound
from numax.pairs.operator import PairOperator

SOLVERS = ["factored", "admm", "cvxpy"]
SECANTS = {
    "decaying": draw_points(80, 7),
    "white": np.random.default_rng(1).standard_normal((40, 6)),
    "wide": np.random.default_rng(2).standard_normal((5, 9)),
    "axes": np.eye(4),
    "repeated": np.vstack([draw_points(15, 5), -3 * draw_points(15, 5)]),
    "single": np.array([[3.0, 4.0]]),
}


@cache
def compute_optimum(name, delta):
    """Solve the primal SDP, by an interior-point method that none of the solvers uses."""
    V = normalize(SECANTS[name])
    P = cp.Variable((V.shape[1],) * 2, PSD=True)
    errors = cp.sum(cp.multiply(V @ P, V), axis=1) - 1
    return cp.Problem(cp.Minimize(cp.trace(P)), [cp.abs(errors) <= delta]).solve(cp.CLARABEL)


def assert_solved(result, name, delta, tol=0.01):
    ratios = np.square(normalize(SECANTS[name]) @ result.components.T).sum(axis=1)
    certificate = result.certificate
    assert result.status is numax.Status.CONVERGED
    assert np.abs(ratios - 1).max() <= delta
    assert (certificate.lower, certificate.upper) == pytest.approx((ratios.min(), ratios.max()))
    assert ratios[certificate.lower_pair[0]] == pytest.approx(certificate.lower)
    assert result.lower_bound - 1e-6 <= compute_optimum(name, delta) <= result.trace + 1e-6
    assert result.gap <= tol


@pytest.mark.parametrize("column_generation", [True, False])
@pytest.mark.parametrize("delta", [0.05, 0.5])
@pytest.mark.parametrize("name", SECANTS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_on_every_problem(solver, name, delta, column_generation):
    result = numax.solve(SECANTS[name], delta, solver, column_generation=column_generation)
    assert_solved(result, name, delta)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_tight_tolerance(solver):
    assert_solved(numax.solve(SECANTS["decaying"], 0.2, solver, tol=1e-4), "decaying", 0.2, 1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_on_all_pairs(solver):
    X = oracle.draw_oracle_points()
    model = numax.NuMax(0.3, solver=solver, trace_slack=0).fit(X)
    oracle.assert_optimal(model, X, oracle.list_all_pairs(len(X)))


@pytest.mark.parametrize(
    ("solver", "n_samples", "rank", "trace"),
    [
        *[(solver, 40, 10, 12.6730) for solver in SOLVERS],
        *[(solver, 100, 15, 17.4678) for solver in SOLVERS[:2]],
    ],
)
def test_reference_values_on_digits(solver, n_samples, rank, trace):
    X = load_digits()[0][:n_samples]
    model = numax.NuMax(0.2, solver=solver, trace_slack=0).fit(X)
    assert_meets_delta(model, X)
    assert model.lower_bound_ - 1e-3 <= trace <= model.trace_ + 1e-3
    assert model.trace_ == pytest.approx(trace, rel=0.01)
    assert abs(model.n_components_ - rank) <= 1
    assert max(entry.bound for entry in model.history_) <= trace + 1e-3


def test_no_multipliers_prove_more_than_the_optimum():
    V, ones = normalize(SECANTS["white"]), np.ones(40)
    pairs = np.column_stack([np.arange(40), np.full(40, 40)])
    constraints = PairOperator(np.pad(V, ((0, 1), (0, 0))), pairs, ones, ones / 2, ones * 1.5, ones)
    random_multipliers = np.random.default_rng(0).normal(-1, 0.7, (200, 40))
    bounds = [compute_dual_bound(constraints, multipliers)[0] for multipliers in random_multipliers]
    assert 0 < max(bounds) <= compute_optimum("white", 0.5)


def test_cvxpy_rejects_a_problem_above_its_size_limit():
    secants = np.random.default_rng(0).standard_normal((900, 200))
    with pytest.raises(ValueError, match=r"cannot hold 900 secants.*solver='factored'"):
        numax.solve(secants, 0.2, "cvxpy", column_generation=False)


def test_zero_secants_are_counted_and_the_support_is_tight():
    V = np.vstack([np.zeros((2, 7)), SECANTS["decaying"] * 1e-20])
    result = numax.solve(sparse.csr_array(V), 0.5)
    assert (result.certificate.n_pairs, result.certificate.n_skipped) == (80, 2)
    assert result.trace == pytest.approx(compute_optimum("decaying", 0.5), rel=0.01)
    ratios = np.square(normalize(V[result.support] * 1e20) @ result.components.T).sum(axis=1)
    assert np.abs(ratios - 1).min() > 0.45


def test_an_unfinished_solve_warns_and_reports_its_true_distortion():
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        result = numax.solve(SECANTS["decaying"], 0.05, max_iter=1, tol=1e-5)
    ratios = np.square(normalize(SECANTS["decaying"]) @ result.components.T).sum(axis=1)
    assert result.certificate.delta == pytest.approx(np.abs(ratios - 1).max())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((3, 2)), 0.2), "All secants are zero"),
        ((np.eye(2), 1), "delta"),
        ((np.eye(2), 0.2, "newton"), "factored, admm, cvxpy"),
        (([[1, 0], [np.inf, 0]], 0.2), "infinity in row 1"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        numax.solve(*arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lbfgs_minimizes_the_rosenbrock_function(dtype):
    x = minimize(lambda x: (float(rosen(x)), rosen_der(x)), np.zeros(6, dtype), 200)
    np.testing.assert_allclose(x, np.ones(6, dtype), atol=1e-3, strict=True)
