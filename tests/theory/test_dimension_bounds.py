import subprocess
import sys
from itertools import combinations
from math import comb

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import chi2

from numax import theory


def draw_gaussian_matrix(rng, n_components, n_features):
    return rng.standard_normal((n_components, n_features)) / np.sqrt(n_components)


def compute_max_distortion(A, X):
    return np.abs(pdist(X @ A.T, "sqeuclidean") / pdist(X, "sqeuclidean") - 1).max()


def compute_spectral_distortion(A):
    return np.abs(np.linalg.eigvalsh(A.T @ A) - 1).max()


def test_importing_theory_loads_no_heavy_dependency():
    heavy = "{'numba', 'sklearn', 'cvxpy', 'scipy.stats', 'scipy.optimize'}"
    code = f"import sys, numax.theory; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(("n_components", "delta"), [(1, 0.5), (10, 0.3), (100, 0.2)])
def test_one_vector_follows_the_chi_squared_distribution(n_components, delta):
    A = np.random.default_rng(0).standard_normal((10_000, n_components, 2))
    observed = np.mean(np.abs(np.mean((A @ [0.6, 0.8]) ** 2, axis=1) - 1) > delta)
    assert theory.distortion_probability(n_components, delta) == pytest.approx(observed, abs=0.015)


@pytest.mark.parametrize("n_points", [2, 100, 10**9])
@pytest.mark.parametrize("delta", [0.01, 0.2, 0.9])
def test_gaussian_rows_is_the_minimum_that_satisfies_the_union_bound(n_points, delta):
    def compute_union_bound(m):
        return comb(n_points, 2) * (chi2.cdf(m - m * delta, m) + chi2.sf(m + m * delta, m))

    n_components = theory.gaussian_rows(n_points, delta, failure_probability=0.01)
    assert compute_union_bound(n_components) <= 0.01 < compute_union_bound(n_components - 1)
    assert n_components < theory.johnson_lindenstrauss_rows(n_points, delta, 0.01)


def test_johnson_lindenstrauss_matches_a_reference_value():
    # ln(2 * 4950 / 0.05) / ((0.5 - ln 1.5) / 2) = 12.196 / 0.047267
    assert theory.johnson_lindenstrauss_rows(100, 0.5) == 259


def test_the_union_bound_holds_and_is_nearly_tight_for_a_simplex():
    rng, X = np.random.default_rng(0), np.eye(12)
    n_components = theory.gaussian_rows(len(X), 0.5, failure_probability=0.2)
    failures = [
        compute_max_distortion(draw_gaussian_matrix(rng, n_components, 12), X) > 0.5
        for _ in range(1000)
    ]
    assert 0.1 < np.mean(failures) <= 0.2


def test_subspace_rows_keep_every_direction():
    rng, n_components = np.random.default_rng(0), theory.subspace_rows(6, 0.5)
    assert (
        0.1
        < max(
            compute_spectral_distortion(draw_gaussian_matrix(rng, n_components, 6))
            for _ in range(40)
        )
        <= 0.5
    )


def test_sparse_rows_keep_every_support():
    A = draw_gaussian_matrix(np.random.default_rng(0), theory.sparse_rows(12, 2, 0.5), 12)
    assert (
        0.1 < max(compute_spectral_distortion(A[:, s]) for s in combinations(range(12), 4)) <= 0.5
    )


def test_low_rank_rows_bound_the_secant_found_by_power_iteration():
    rng, side = np.random.default_rng(0), 20
    n_components = theory.low_rank_rows((side, side), 1, 0.9)
    assert n_components < theory.subspace_rows(side**2, 0.9)
    A = draw_gaussian_matrix(rng, n_components, side**2)
    gram, secant = A.T @ A, rng.standard_normal(side**2)
    for _ in range(100):
        U, s, Vt = np.linalg.svd((gram @ secant).reshape(side, side))
        secant = (U[:, :2] * s[:2] @ Vt[:2]).ravel() / np.linalg.norm(s[:2])
    assert 0.15 < secant @ gram @ secant - 1 <= 0.9


def test_covering_counts_grow_at_their_known_rates():
    assert theory.subspace_rows(2000, 0.3) / theory.subspace_rows(1000, 0.3) == pytest.approx(
        2, rel=0.01
    )
    a, b, c = (theory.sparse_rows(n, 5, 0.3) for n in (10**4, 10**6, 10**8))
    assert c - b == pytest.approx(b - a, rel=0.1)
    baseline, double_size, double_rank = (
        theory.low_rank_rows((p, p), r, 0.3) for p, r in [(500, 2), (1000, 2), (500, 4)]
    )
    assert (double_size / baseline, double_rank / baseline) == pytest.approx((2, 2), rel=0.01)
    assert theory.sparse_rows(10, 10, 0.3) == theory.subspace_rows(10, 0.3)


def test_width_rows_suffice_and_beat_the_net_for_a_subspace():
    rng, n_components = np.random.default_rng(0), theory.width_rows(theory.ball_width(40), 0.5)
    assert (
        0.3
        < max(
            compute_spectral_distortion(draw_gaussian_matrix(rng, n_components, 40))
            for _ in range(20)
        )
        <= 0.5
    )
    assert n_components < theory.subspace_rows(40, 0.5)


@pytest.mark.parametrize(
    ("function", "arguments", "parameter"),
    [
        (theory.gaussian_rows, (1, 0.2), "n_points"),
        (theory.gaussian_rows, (10.5, 0.2), "n_points"),
        (theory.gaussian_rows, (10, 1.0), "delta"),
        (theory.gaussian_rows, (10, np.nan), "delta"),
        (theory.gaussian_rows, (10, 0.2, 1.5), "failure_probability"),
        (theory.subspace_rows, (3, 0.2, 0), "failure_probability"),
        (theory.sparse_rows, (10, 11, 0.2), "sparsity"),
        (theory.low_rank_rows, ((4, 9), 5, 0.2), "rank"),
        (theory.width_rows, (-1, 0.2), "width"),
    ],
)
def test_errors_name_the_invalid_argument(function, arguments, parameter):
    with pytest.raises(ValueError, match=parameter):
        function(*arguments)
