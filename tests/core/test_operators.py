from dataclasses import replace

import numpy as np
import pytest
from core.brute import draw_points, to_dense
from scipy import sparse
from scipy.spatial.distance import pdist
from variants.oracle import list_all_pairs

from numax.core.bounds import PairBounds
from numax.core.linalg import orthogonalize_columns, orthonormalize, update_eigenpairs
from numax.core.threads import _get_blas, limit_blas_threads, resolve_thread_count
from numax.data.basis import compute_principal_basis
from numax.data.metric import COSINE, EUCLIDEAN
from numax.data.points import Points
from numax.pairs.operator import PairOperator


@pytest.fixture
def constraints():
    X, pairs = draw_points(9, 5), list_all_pairs(9)
    return PairOperator(
        X, pairs, pdist(X, "sqeuclidean"), *PairBounds().compute_bounds(pairs, 0.2), np.ones(36)
    )


@pytest.mark.parametrize("rank", [1, 3, 8, 16, 17, 40])
def test_operators_match_explicit_secants(constraints, rank):
    rng = np.random.default_rng(0)
    factor, weights = rng.standard_normal((5, rank)), rng.standard_normal(36)
    V = np.subtract(*constraints.points[constraints.pairs.T])
    V /= np.linalg.norm(V, axis=1, keepdims=True)
    np.testing.assert_allclose(constraints.get_secants(), V)
    np.testing.assert_allclose(constraints.measure(factor).ratios, ((V @ factor) ** 2).sum(1))
    np.testing.assert_allclose(constraints.compute_outer_sum(weights), V.T * weights @ V)
    np.testing.assert_allclose(
        constraints.apply_adjoint(weights, factor), V.T * weights @ V @ factor
    )
    single = replace(constraints, points=constraints.points.astype(np.float32))
    np.testing.assert_allclose(single.measure(factor).ratios, ((V @ factor) ** 2).sum(1), atol=1e-3)
    np.testing.assert_allclose(
        single.apply_adjoint(weights, factor), V.T * weights @ V @ factor, atol=1e-3
    )
    diagonal = 4 * (V**2).T * weights**2 @ (V @ factor) ** 2
    np.testing.assert_allclose(
        constraints.estimate_gauss_newton_diagonal(factor, weights**2), diagonal, 0.1
    )


@pytest.mark.parametrize("metric", [EUCLIDEAN, COSINE])
def test_pull_back_is_the_gradient(constraints, metric):
    rng = np.random.default_rng(0)
    (factor, step), weights = rng.standard_normal((2, 5, 3)), rng.standard_normal(36)
    measure = replace(constraints, metric=metric).measure
    change = measure(factor + 1e-6 * step).ratios - measure(factor - 1e-6 * step).ratios
    derivative = np.vdot(measure(factor).pull_back(weights), step)
    assert derivative == pytest.approx(weights @ change / 4e-6, rel=1e-6)


def test_bounds_are_one_sided_by_class_and_use_the_smaller_width():
    bounds = PairBounds(np.array([0, 0, 1]), np.array([1.0, 0.5, 2.0]))
    lower, upper = bounds.compute_bounds(list_all_pairs(3), 0.2)
    np.testing.assert_allclose([lower, upper], [[-np.inf, 0.8, 0.9], [1.1, np.inf, np.inf]])
    distortions = bounds.compute_distortions(list_all_pairs(3), np.array([1.2, 0.7, 1.5]))
    np.testing.assert_allclose(distortions, [0.4, 0.3, -1])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(40, 9), (9, 40)])
def test_basis_keeps_distances_in_the_rank_of_the_data(container, shape):
    X = draw_points(shape[0], 4) @ draw_points(shape[1], 4, seed=1).T + 3
    basis = compute_principal_basis(Points(container(X)))
    coordinates = basis.get_coordinates(np.arange(len(X)), np.float64)
    assert basis.n_dims == 4
    np.testing.assert_allclose(pdist(coordinates) / basis.points.unit, pdist(X))
    np.testing.assert_allclose(coordinates.var(axis=0), basis.variances)
    np.testing.assert_allclose(
        basis.to_basis(basis.to_feature_space(np.eye(4))), np.eye(4), atol=1e-9
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool, np.float32, np.int64])
def test_points_are_cast_before_they_are_subtracted(container, dtype):
    X = container(np.random.default_rng(0).integers(-128, 128, (12, 5)).astype(dtype))
    points = Points(X)
    np.testing.assert_allclose(
        points.compute_distances(list_all_pairs(12)) / points.unit**2,
        pdist(to_dense(X), "sqeuclidean"),
    )


def test_equal_samples_are_at_distance_zero_under_the_cosine_metric():
    points = Points(np.repeat(draw_points(5), 2, axis=0), COSINE)
    assert not points.compute_distances(np.arange(10).reshape(5, 2)).any()


def test_eigenpairs_converge_from_below():
    rng = np.random.default_rng(0)
    axes, expected = np.linalg.qr(rng.standard_normal((30, 30)))[0], 0.7 ** np.arange(30) - 0.1
    matrix, basis = axes * expected @ axes.T, orthonormalize(rng.standard_normal((30, 4)))
    for _ in range(12):
        values, basis = update_eigenpairs(matrix.__matmul__, basis, 4, depth=2)
        assert (values <= expected[:4] + 1e-12).all()
    np.testing.assert_allclose(values, expected[:4], rtol=1e-6)


def test_orthogonalized_columns_keep_the_product():
    factor = draw_points(8, 3)[:, ::-1]
    rotated, energies = orthogonalize_columns(factor)
    np.testing.assert_allclose(rotated @ rotated.T, factor @ factor.T)
    np.testing.assert_allclose(rotated.T @ rotated, np.diag(np.sort(energies)[::-1]), atol=1e-12)


def test_the_last_context_to_exit_restores_blas():
    with _get_blas().limit(limits=2):
        before, first, second = (
            resolve_thread_count(None),
            limit_blas_threads(),
            limit_blas_threads(),
        )
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert resolve_thread_count(None) == 1
        second.__exit__(None, None, None)
        assert resolve_thread_count(None) == before
