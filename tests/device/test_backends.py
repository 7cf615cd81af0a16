"""The contract of every back end, against dense float64 arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from core.brute import compute_squared_distances
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist

from numax.backend.cpu import CPU
from numax.core.arrays import to_host
from numax.core.bounds import PairBounds
from numax.core.pair_list import PairList, find_kth_largest
from numax.core.threads import use_threads
from numax.data.basis import FeatureAxes, compute_principal_basis
from numax.data.metric import COSINE, EUCLIDEAN
from numax.data.points import Points
from numax.optimize.constraint_sets import Ball, Box, Fantope
from numax.optimize.lbfgs import minimize
from numax.optimize.regularizers import LogTrace, QuadraticPenalty, RandomSecant, Ridge, UnitGains
from numax.pairs.listed import ListedPairs
from numax.scan.runner import ScanRunner

N_POINTS, N_DIMS = 50, 7
RNG = np.random.default_rng(0)
X = RNG.standard_normal((N_POINTS, N_DIMS)) * 0.8 ** np.arange(N_DIMS) + 3
# Point 0 has more edges than one segment holds, and the last point has none.
ALL_PAIRS = np.column_stack(np.triu_indices(N_POINTS - 1, 1))
PAIRS = ALL_PAIRS[(ALL_PAIRS[:, 0] == 0) | (RNG.random(len(ALL_PAIRS)) < 0.1)]
COEFFICIENTS = RNG.standard_normal(len(PAIRS)) * (RNG.random(len(PAIRS)) < 0.7)
BOUNDS = PairBounds(np.arange(N_POINTS) % 3, RNG.uniform(0.5, 2, N_POINTS))
TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}


def build_pair_set(backend, metric=EUCLIDEAN, bounds=BOUNDS):
    basis = compute_principal_basis(Points(X, metric), backend)
    basis.store()
    pair_set = ListedPairs.from_pairs(basis, bounds, PAIRS, ScanRunner())
    return pair_set, pair_set.to_device(basis.points.build_pair_list(PAIRS))


def compute_unit_secants(basis, pairs=PAIRS):
    rows = basis.points.get_rows(slice(None)) @ basis.to_feature_space(np.eye(basis.n_dims)).T
    secants = rows[pairs[:, 0]] - rows[pairs[:, 1]]
    return secants / np.linalg.norm(secants, axis=1, keepdims=True)


def assert_close(actual, expected, tolerance):
    assert_allclose(to_host(actual), expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("rank", "dtype"), [(1, np.float32), (17, np.float64), (70, np.float32), (130, np.float32)]
)
def test_the_operator_matches_explicit_secants(backend, rank, dtype):
    pair_set, pair_list = build_pair_set(backend)
    operator = pair_set.build_operator(pair_list, 0.2, exact=dtype is np.float64)
    V, tolerance = compute_unit_secants(pair_set.basis), TOLERANCES[dtype]
    factor = np.random.default_rng(rank).standard_normal((N_DIMS, rank))
    ratios, pull_back = operator.measure(factor)
    outer_sum = V.T * COEFFICIENTS @ V
    assert (operator.backend, operator.dtype) == (backend, dtype)
    assert_close(ratios, np.square(V @ factor).sum(axis=1), tolerance)
    assert_close(pull_back(COEFFICIENTS), outer_sum @ factor, tolerance)
    assert_close(operator.compute_outer_sum(COEFFICIENTS), outer_sum, tolerance)
    diagonal = 4 * (V**2).T * COEFFICIENTS**2 @ (V @ factor) ** 2
    assert_allclose(operator.estimate_gauss_newton_diagonal(factor, COEFFICIENTS**2), diagonal, 0.1)


def test_few_pairs_and_frozen_rows_keep_the_ratios_and_the_gradient(backend):
    pair_set, pair_list = build_pair_set(backend)
    operator = pair_set.build_operator(pair_list.take(slice(40)), 0.2, exact=True)
    V, factor = compute_unit_secants(pair_set.basis, PAIRS[:40]), X[:N_DIMS, :3]
    gradient = V.T * COEFFICIENTS[:40] @ V @ factor
    assert not to_host(operator.points[-1]).any()  # The origin of the stored differences.
    assert_close(operator.apply_adjoint(COEFFICIENTS[:40], factor), gradient, 1e-12)
    ratios, pull_back = operator.freeze_trailing(factor, 4).measure(factor[:4])
    assert_close(ratios, np.square(V @ factor).sum(axis=1), 1e-12)
    assert_close(pull_back(COEFFICIENTS[:40]), gradient[:4], 1e-12)


def test_the_cosine_gradient_of_prefixes_matches_finite_differences(backend):
    pair_set, pair_list = build_pair_set(backend, COSINE)
    operator = pair_set.build_operator(pair_list, 0.2, exact=True)
    factor, step = np.random.default_rng(1).standard_normal((2, N_DIMS, 5))
    parts = [(2, slice(60)), (5, slice(60, None))]

    def compute_value(factor):
        ratios = operator.measure_prefixes(factor, parts)[0]
        return COEFFICIENTS @ np.concatenate([to_host(each) for each in ratios]) / 2

    gradient = operator.measure_prefixes(factor, parts)[1]([COEFFICIENTS[:60], COEFFICIENTS[60:]])
    expected = (compute_value(factor + 1e-6 * step) - compute_value(factor - 1e-6 * step)) / 2e-6
    assert np.vdot(gradient, step) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("power", [2, 64, 4096])
def test_the_power_sum_matches_its_definition(backend, power):
    pair_set, pair_list = build_pair_set(backend)
    operator = pair_set.build_operator(pair_list, 0.0)
    ratios = np.random.default_rng(power).uniform(0.2, 1.8, len(PAIRS))
    distortions = BOUNDS.compute_distortions(PAIRS, ratios).clip(0)
    weights = (distortions / distortions.max()) ** power
    worst, total, gradient = operator.compute_power_sum(backend.to_device(ratios), power)
    assert (worst, total) == pytest.approx((distortions.max(), weights.sum()), rel=1e-4)
    assert_close(gradient, weights / weights.sum() / (ratios - 1), 1e-3)
    exact = operator.compute_power_sum(backend.to_device(np.ones(len(PAIRS))), power)
    assert (exact.total, to_host(exact.gradient).any()) == (1, False)


def test_a_pair_list_is_merged_and_selected_on_its_device(backend):
    values = np.random.default_rng(0).integers(9, size=len(PAIRS)).astype(float)
    expected = PairList(PAIRS, values)
    first = PairList(*map(backend.to_device, expected.take(slice(90))))
    merged = first.union(expected.take(np.arange(len(PAIRS))[:60:-1]))
    assert type(merged.pairs) is type(first.pairs)
    assert_array_equal(merged.to_host().pairs, PAIRS)
    assert_array_equal(merged.to_host().distances, values)
    assert find_kth_largest(merged.distances, 30) == np.sort(values)[-30]
    worst = np.sort(np.argsort(-values, kind="stable")[:30])
    assert_array_equal(merged.select_worst(merged.distances, 30).to_host().pairs, PAIRS[worst])


@pytest.mark.parametrize("exact", [False, True])
def test_ratios_on_leading_axes_are_returned_where_the_list_is(backend, exact):
    pair_set, pair_list = build_pair_set(backend)
    factor = X[:4, :3] - 3
    expected = np.square(compute_unit_secants(pair_set.basis)[:, :4] @ factor).sum(axis=1)
    for each in (pair_list, pair_list.to_host()):
        operator = pair_set.build_operator(each, 0.2, exact=exact, n_axes=4)
        for ratios in (
            pair_set.compute_ratios(each, factor, -1, exact),
            operator.measure(factor)[0],
        ):
            assert type(ratios) is type(each.pairs)
            assert_close(ratios, expected, TOLERANCES[np.float64 if exact else np.float32])
    distortions = BOUNDS.compute_distortions(pair_list.pairs, backend.to_device(expected))
    assert_array_equal(to_host(distortions), BOUNDS.compute_distortions(PAIRS, expected))


DATA = {
    "tall": lambda rows: rows,
    "wide": lambda rows: rows[:6],
    "sparse": sparse.csr_array,
    "wide sparse": lambda rows: sparse.csr_array(rows[:6]),
    "float16": lambda rows: rows.astype(np.float16),
    "uint16": lambda rows: (rows + 1000).astype(np.uint16),
    "beyond float64": lambda rows: rows.astype(np.int64) + 2**60,
}


@pytest.mark.parametrize("convert", DATA.values(), ids=DATA)
def test_the_basis_keeps_distances_in_the_rank_of_the_data(backend, convert):
    rng = np.random.default_rng(0)
    rows = (rng.integers(-9, 9, (300, 4)) @ rng.integers(-3, 3, (4, 20))).astype(float)
    points = Points(convert(rows))
    basis, index = compute_principal_basis(points, backend), np.arange(len(points))
    expected = pdist(rows[index]) * points.unit
    for axes in (basis, FeatureAxes(points)):
        coordinates = axes.get_coordinates(index, np.float64, backend=backend)
        assert_close(pdist(to_host(coordinates)), expected, 1e-10)
    assert basis.n_dims <= 5  # The rounded mean of very large integers is one more axis.
    basis.store()
    assert_close(
        pdist(basis.get_coordinates(index[::2])), pdist(rows[index[::2]]) * points.unit, 1e-4
    )


MEASURED = {
    "uint8": ((40 * X).clip(0, 255).astype(np.uint8), EUCLIDEAN),
    "float32": (np.tile(X, 10).astype(np.float32), EUCLIDEAN),
    "offset beyond the unit": (np.column_stack([1e-20 * X, np.full(N_POINTS, 1e300)]), EUCLIDEAN),
    "nearly parallel": (X[np.arange(N_POINTS) % 5] * X[:, :1] + 1e-9 * X, COSINE),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")  # It computes both branches.
@pytest.mark.parametrize(("rows", "metric"), MEASURED.values(), ids=MEASURED)
def test_pairs_are_measured_to_twelve_digits_on_their_device(backend, rows, metric):
    points, pairs = Points(rows, metric, backend=backend), np.argwhere(np.tri(20, k=-1).T)
    distances = points.compute_distances(backend.to_device(pairs))
    assert (points.tensor is None) == (backend is CPU) == isinstance(distances, np.ndarray)
    expected = compute_squared_distances(rows[:20], metric is COSINE)
    assert_allclose(to_host(distances) / points.unit**2, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("regularizer", "constraint_set"),
    [
        (LogTrace(0.5), Fantope(2)),
        (RandomSecant(np.full(N_DIMS, 0.3), Ridge(), 1.0), Ball(2)),
        (QuadraticPenalty(X[:N_DIMS, :3], X[-N_DIMS:, :3]), Box(2, -0.2, 0.2, Ball(2))),
        (UnitGains(X / 9, Ridge()), Fantope(3)),
    ],
)
def test_lbfgs_takes_the_hosts_steps_on_every_device(backend, regularizer, constraint_set):
    head = (X[:N_DIMS, :3] - 3) / 5

    def descend(backend):
        start, slack = map(backend.to_device, (head, constraint_set.compute_slack(head)))
        converted = regularizer.convert_like(start)

        def compute_loss(x):
            factor, chain_rule = constraint_set(x.reshape(head.shape), slack)
            value, gradient = converted(factor)
            return value, chain_rule(gradient)[:N_DIMS].ravel()

        return minimize(compute_loss, start.ravel(), 4)

    found = descend(backend)
    assert isinstance(found, np.ndarray) == (backend is CPU)
    assert_close(found, descend(CPU), 1e-8)


@pytest.mark.parametrize("metric", [EUCLIDEAN, COSINE])
def test_coordinates_and_images_too_large_for_the_device_stay_on_the_host(backend, metric):
    if backend is CPU:
        pytest.skip("the CPU spills to disk")
    pair_set, pair_list = build_pair_set(replace(backend, memory_bytes=1000), metric)
    factor, (host_set, host_list) = X[:N_DIMS, :3] - 3, build_pair_set(CPU, metric)
    # The two bases may differ in the signs of their axes.
    host_factor = host_set.basis.to_basis(pair_set.basis.to_feature_space(factor))
    expected = host_set.compute_ratios(host_list, host_factor, -1, True)
    assert pair_set.basis._stored is None and pair_set.build_operator(pair_list, 0.2).backend is CPU
    assert isinstance(pair_set.basis.project(np.arange(N_POINTS), factor), np.ndarray)
    assert_close(pair_set.compute_ratios(pair_list, factor, -1, False), expected, 2e-5)
    assert_close(pair_set.build_operator(pair_list, 0.2).measure(factor).ratios, expected, 2e-5)


@pytest.mark.parametrize("rank", [40, 140])
def test_cpu_results_do_not_depend_on_the_thread_count(rank):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((5003, 131), np.float32)[:, :125]
    factor, pairs = rng.standard_normal((125, rank)), rng.integers(5003, size=(90_001, 2))
    distances, coefficients = rng.uniform(1, 2, (2, len(pairs)))
    coefficients[::3] = 0

    def compute_results(n_jobs):
        with use_threads(n_jobs):
            images = CPU.multiply(points, factor)
            gradient = CPU.build_laplacian(pairs, distances, len(points))(images, coefficients)
            ratios = CPU.compute_ratios(images, pairs, distances)
            return images, ratios, gradient, CPU.multiply_transposed(points, gradient)

    serial, threaded = compute_results(1), compute_results(3)
    for expected, actual in zip(serial, threaded, strict=True):
        if rank < 128:
            assert_array_equal(actual, expected)
        assert_close(actual, expected, 1e-5)
    weights = sparse.coo_array((coefficients / distances, pairs.T), (5003, 5003))
    expected = points.T @ (sparse.csgraph.laplacian(weights + weights.T) @ (points @ factor))
    assert_close(serial[-1][:, :rank], expected, 1e-4)
