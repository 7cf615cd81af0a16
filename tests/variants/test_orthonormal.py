import cvxpy as cp
import numpy as np
import pytest
from core.problems import build_problem
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from variants.oracle import get_expected_failed_checks

import numax
from numax import NuMaxOrthonormal, PCAEmbedding, Status
from numax.fitting.orthonormal import round_relaxation, solve_relaxation
from numax.optimize.constraint_sets import Ball, Fantope

DIGITS = numax.datasets.load_digits()[0]
SMALL = np.random.default_rng(0).standard_normal((16, 12)) * 0.7 ** np.arange(12)


def compute_shrinkage(X, rows):
    return 1 - (pdist(X @ rows.T, "sqeuclidean") / pdist(X, "sqeuclidean")).min()


def assert_orthonormal(rows):
    np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), rtol=0, atol=1e-12)


def relaxation_by_cvxpy(X, size):
    heads, tails = np.triu_indices(len(X), 1)
    secants = (X[heads] - X[tails]) / pdist(X)[:, None]
    P = cp.Variable((X.shape[1],) * 2, PSD=True)
    lengths = cp.sum(cp.multiply(secants @ P, secants), axis=1)
    limits = [cp.trace(P) == size, np.eye(X.shape[1]) >> P]
    return 1 - cp.Problem(cp.Maximize(cp.min(lengths)), limits).solve(cp.SCS, eps=1e-8)


@pytest.mark.parametrize(
    ("shape", "rank"),
    [(Ball(2.0), 4), (Fantope(4), 4), (Fantope(2), 4)],
    ids=repr,
)
def test_shapes_keep_their_limits_and_have_the_right_gradient(shape, rank):
    rng = np.random.default_rng(0)
    head, weights = rng.standard_normal((7, rank)), rng.standard_normal((7, 7))
    variables = np.vstack([head, rng.standard_normal(shape.compute_slack(head).shape)])
    weights += weights.T

    def value(variables):
        factor, _ = shape(*np.split(variables, [7]))
        return np.vdot(factor, weights @ factor)

    factor, chain = shape(*np.split(variables, [7]))
    assert np.square(factor).sum() <= shape.cap + 1e-9
    assert isinstance(shape, Ball) or np.linalg.norm(factor, 2) <= 1 + 1e-9
    step = 1e-5 * rng.standard_normal(variables.shape)
    expected = (value(variables + step) - value(variables - step)) / 2
    assert np.vdot(chain(2 * weights @ factor), step) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("size", [2, 4, 6])
def test_the_bound_is_the_relaxations_optimum_from_below(size):
    model = NuMaxOrthonormal(n_components=size).fit(SMALL)
    optima = [relaxation_by_cvxpy(SMALL, rows) for rows in (size - 1, size)]
    assert np.all(model.delta_bounds_[-2:] <= np.add(optima, 1e-7))
    assert 0.98 * optima[1] <= model.delta_bound_ <= model.certificate_.delta
    assert model.certificate_.delta == pytest.approx(compute_shrinkage(SMALL, model.components_))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_twice_the_components_cost_at_most_twice_the_best_distortion(size):
    best = relaxation_by_cvxpy(SMALL, size)
    model = NuMaxOrthonormal(n_components=2 * size).fit(SMALL)
    assert model.certificate_.delta <= 2 * model.delta_bounds_[size] <= 2 * best + 1e-7

    # The guarantee is for the eigenvectors themselves, before any descent.
    problem = build_problem(SMALL)
    relaxed = solve_relaxation(problem, size).iterate
    for count in range(size, 2 * size + 1):
        rows = problem.build_components(round_relaxation(relaxed, count).solution.factor)
        assert compute_shrinkage(SMALL, rows) <= 1.02 * best / (1 - size / (count + 1))


def test_it_beats_pca_at_equal_size():
    X = DIGITS[:400]
    model = NuMaxOrthonormal(n_components=16).fit(X.astype(np.float32))
    assert_orthonormal(model.components_)
    axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][:16]
    assert model.certificate_.delta == pytest.approx(compute_shrinkage(X, model.components_))
    assert model.certificate_.delta < 0.8 * compute_shrinkage(X, axes)
    assert model.certificate_.delta < PCAEmbedding(n_components=16).fit(X).certificate_.delta
    assert model.certificate_.delta < 1.1 * model.delta_bound_


def test_delta_alone_finds_nearly_the_fewest_components_possible():
    model = NuMaxOrthonormal(delta=0.3).fit(DIGITS[:200])
    assert compute_shrinkage(DIGITS[:200], model.components_) <= 0.3 < model.delta_bounds_[-3]
    assert_orthonormal(model.components_)


def test_too_few_components_are_proven_infeasible():
    with pytest.warns(ConvergenceWarning, match="No matrix was found that meets delta=0.1"):
        model = NuMaxOrthonormal(0.1, 3).fit(SMALL)
    assert model.status_ is Status.INFEASIBLE
    assert model.delta_bound_ > 0.1


@pytest.mark.parametrize("size", [5, 14])
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_components_are_orthonormal_within_and_beyond_the_span(kind, size):
    model = NuMaxOrthonormal(n_components=size).fit(kind(DIGITS[:10]))
    assert model.n_components_ == size
    assert_orthonormal(model.components_)
    assert model.delta_bound_ <= compute_shrinkage(DIGITS[:10], model.components_) + 1e-12
    assert size < 9 or model.certificate_.delta < 1e-9


def test_the_bound_holds_for_tight_clusters_far_apart():
    X = np.vstack([SMALL * 1e-7 + 1, SMALL * 1e-7 - 1])
    model = NuMaxOrthonormal(n_components=4).fit(X)
    assert 0 < model.delta_bound_ <= relaxation_by_cvxpy(X, 4) + 1e-7


def test_a_fit_that_is_cut_short_keeps_its_form_and_its_proofs():
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        model = NuMaxOrthonormal(n_components=4, max_iter=1).fit(SMALL)
    assert_orthonormal(model.components_)
    assert model.delta_bound_ <= relaxation_by_cvxpy(SMALL, 4) + 1e-7
    assert model.certificate_.delta == pytest.approx(compute_shrinkage(SMALL, model.components_))


def test_save_and_load(tmp_path):
    model = NuMaxOrthonormal(n_components=4).fit(SMALL)
    model.save(tmp_path / "model.npz")
    loaded = numax.load(tmp_path / "model.npz")
    assert (type(loaded), loaded.certificate_) == (NuMaxOrthonormal, model.certificate_)
    np.testing.assert_array_equal(loaded.delta_bounds_, model.delta_bounds_)
    np.testing.assert_allclose(loaded.transform(SMALL), model.transform(SMALL), atol=1e-10)
    loaded.set_params(warm_start=True).fit(SMALL)
    assert loaded.n_iter_ < model.n_iter_


@parametrize_with_checks(
    [NuMaxOrthonormal(delta=0.5)], expected_failed_checks=get_expected_failed_checks
)
@pytest.mark.filterwarnings("ignore:No matrix was found")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
