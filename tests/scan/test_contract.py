"""What every back end's scans must return, checked against measuring every pair."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pytest
from core.brute import assert_certificate_holds, draw_points, to_dense
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from numax.core.bounds import PairBounds
from numax.data.basis import compute_principal_basis
from numax.data.points import Points
from numax.pairs.neighbors import find_neighbor_pairs
from numax.scan.accumulator import ScanAccumulator
from numax.scan.all_pairs import scan_all_pairs
from numax.scan.distortion import build_evaluator, compute_certificate
from numax.scan.evaluator import ExactEvaluator
from numax.scan.per_point import find_point_extremes

N = 131  # Not a multiple of a tile's side or of a panel's width.
DATASETS = {
    "plain": draw_points(N),
    "duplicates": draw_points(N)[np.arange(N) % 50],
    "clusters": draw_points(3, seed=1)[np.arange(N) % 3] * 1e7 + draw_points(N),
    "tall sparse": sparse.csr_array(draw_points(N) * (draw_points(N, seed=1) > 0)),
    "wide sparse": sparse.random(N, 200, 0.1, "csr", random_state=0),
}
LABELS, WIDTHS = np.arange(N) % 4, np.random.default_rng(0).uniform(0.2, 3, N)
BOUNDS = {
    "uniform": PairBounds(),
    "labels": PairBounds(LABELS),
    "widths": PairBounds(None, WIDTHS),
    "both": PairBounds(LABELS, WIDTHS),
}


@pytest.fixture
def seeded(create_runner):
    """Hypothesis settings. Triton's interpreter is slow, so it gets fewer examples."""
    backend = create_runner().backend
    is_interpreted = getattr(backend, "uses_triton", False) and backend.device.type == "cpu"
    max_examples = 6 if is_interpreted else 40
    return settings(max_examples=max_examples, derandomize=True, deadline=None, database=None)


def compute_ratio_matrices(X, Y, bounds=BOUNDS["uniform"], metric="sqeuclidean", cutoff=1e-12):
    """Return the ratios that are bounded below, and above. Other entries are NaN."""
    distances = cdist(to_dense(X), to_dense(X), metric)
    ratios = cdist(to_dense(Y), to_dense(Y), metric) / np.where(
        distances > cutoff, distances, np.nan
    )
    if bounds.widths is not None:
        ratios = 1 + (ratios - 1) / np.minimum(bounds.widths[:, None], bounds.widths)
    if bounds.labels is None:
        return ratios, ratios
    same_class = bounds.labels[:, None] == bounds.labels
    return np.where(same_class, np.nan, ratios), np.where(same_class, ratios, np.nan)


def certify(runner, X, Y, n_left=None, metric="euclidean", scale=1.0, min_distance=None):
    evaluator = build_evaluator(X, Y, metric, scale, min_distance, runner.backend)
    return compute_certificate(evaluator, runner, n_left=n_left)


@pytest.mark.parametrize(
    ("data_name", "bounds_name"),
    [*product(["plain", "duplicates"], BOUNDS), *product([*DATASETS][2:], ["both"])],
)
def test_a_scan_finds_the_extremes_and_the_worst_pairs(create_runner, data_name, bounds_name):
    X, bounds = DATASETS[data_name], BOUNDS[bounds_name]
    Y, index = to_dense(X)[:, : X.shape[1] // 2] * 1.05, np.delete(np.arange(N), [0, 7, 90])
    backend = create_runner().backend
    evaluator = ExactEvaluator(Points(X, backend=backend), Points(Y, backend=backend), bounds)
    basis, is_scanned = compute_principal_basis(evaluator.points), np.isin(np.arange(N), index)
    in_scope = np.triu(np.outer(is_scanned, is_scanned), 1)
    low, high = np.where(in_scope, compute_ratio_matrices(X, Y, bounds), np.nan)
    n_pairs = np.count_nonzero(~np.isnan(low) | ~np.isnan(high))
    # Only the first of equal samples has its pairs collected.
    attributes = [array for array in (bounds.labels, bounds.widths) if array is not None]
    firsts = np.unique(
        np.column_stack([to_dense(X), *attributes])[index], axis=0, return_index=True
    )
    is_first = np.isin(np.arange(N), index[firsts[1]])
    sides = np.where(np.outer(is_first, is_first), [1 - low, high - 1], np.nan)
    threshold = max(np.sort(sides[~np.isnan(sides)])[-600] - 1e-9, 1e-9)

    for n_jobs, has_pilot in [(3, False), (1, True)]:
        runner = create_runner(n_jobs, pilot_min_pairs=400 if has_pilot else N * N)
        accumulator = ScanAccumulator(threshold, capacity=200)
        n_scanned = scan_all_pairs(evaluator, index, basis, accumulator, runner=runner)
        certificate = evaluator.build_certificate(accumulator, n_scanned, "all pairs")
        assert (certificate.n_pairs, certificate.n_skipped) == (n_pairs, in_scope.sum() - n_pairs)
        assert [certificate.lower, low[certificate.lower_pair]] == pytest.approx(
            [np.nanmin(low)] * 2
        )
        assert [certificate.upper, high[certificate.upper_pair]] == pytest.approx(
            [np.nanmax(high)] * 2
        )
        pairs = accumulator.build_pair_list().to_host().pairs
        np.testing.assert_array_equal(pairs, np.unique(pairs, axis=0))
        # A pilot may set a threshold too high. The list is then shorter, but still the worst pairs.
        assert 0 < len(pairs) <= 200 if has_pilot else len(pairs) == 200
        for distortions in sides:
            expected, found = (
                np.sort(values[values >= threshold])[::-1]
                for values in (distortions, distortions[*pairs.T])
            )
            np.testing.assert_allclose(found, expected[: len(found)], rtol=1e-6)
            assert has_pilot or len(found) >= min(len(expected), 100)


def test_a_large_capacity_collects_exactly_the_pairs_beyond_the_threshold(create_runner):
    X, runner = draw_points(N), create_runner(2)
    points = Points(X)
    basis = compute_principal_basis(points)
    # One runner scans other maps and other subsets, so what it caches must not leak between them.
    for n_components, index in [(4, np.arange(N)), (3, np.arange(N)), (3, np.arange(1, N))]:
        Y, accumulator = X[:, :n_components], ScanAccumulator(threshold=0.3, capacity=10**6)
        evaluator = ExactEvaluator(points, Points(Y), PairBounds())
        scan_all_pairs(evaluator, index, basis, accumulator, runner=runner)
        pairs, distances = accumulator.build_pair_list().to_host()
        expected = index[np.argwhere(np.triu(compute_ratio_matrices(X[index], Y[index])[0] <= 0.7))]
        np.testing.assert_array_equal(pairs, expected)
        np.testing.assert_allclose(distances / points.unit**2, cdist(X, X, "sqeuclidean")[*pairs.T])


def test_ties_go_to_the_same_pair_on_any_number_of_threads(create_runner):
    X = np.random.default_rng(0).integers(3, size=(N, 6))
    assert len({certify(create_runner(n_jobs), X, X[:, :3]) for n_jobs in (1, 2, 5)}) == 1


def test_a_nonlinear_map(create_runner, seeded):
    @seeded
    @given(
        seed=st.integers(0, 999),
        n_features=st.sampled_from([2, 5, 30, 90]),
        spread=st.sampled_from([0, 1e3, 1e9]),
        offset=st.sampled_from([0, 1e4, 1e10]),
        gain=st.sampled_from([1e-20, 1, 1e20]),
        container=st.sampled_from([np.asarray, sparse.csr_array]),
    )
    def check_example(seed, n_features, spread, offset, gain, container):
        X = (
            draw_points(70, n_features, seed)
            + spread * draw_points(3, n_features)[np.arange(70) % 3]
        )
        X, Y = container(X + offset), gain * (X + np.sin(X))[:, :4]
        assert_certificate_holds(certify(create_runner(), X, Y), X, Y)

    check_example()


def test_a_near_isometry(create_runner, seeded):
    @seeded
    @given(
        seed=st.integers(0, 999),
        n_features=st.sampled_from([3, 20, 50]),
        perturbation=st.sampled_from([1e-7, 1e-4, 0.1]),
        log_length_std=st.sampled_from([0, 2]),
        dtype=st.sampled_from([np.float32, np.float64]),
    )
    def check_example(seed, n_features, perturbation, log_length_std, dtype):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(90, n_features)) * np.exp(log_length_std * rng.normal(size=(90, 1)))
        X = (X * 0.9 ** np.arange(n_features)).astype(dtype)
        Y = X @ (np.eye(n_features) + perturbation * rng.normal(size=(n_features,) * 2)).astype(
            dtype
        )
        assert_certificate_holds(certify(create_runner(), X, Y), X, Y, tol=1e-12)

    check_example()


def test_two_sets_of_any_sizes_types_and_offsets(create_runner, seeded):
    @seeded
    @given(
        seed=st.integers(0, 999),
        sizes=st.tuples(st.sampled_from([1, 2, 7, 60]), st.sampled_from([1, 3, 90])),
        dtypes=st.tuples(*[st.sampled_from([np.float32, np.float64, np.int64])] * 2),
        spread=st.sampled_from([0, 1e3, 1e5]),
        offset=st.sampled_from([0, 30, 1e6]),
        perturbation=st.sampled_from([3e-4, 0.1]),
    )
    def check_example(seed, sizes, dtypes, spread, offset, perturbation):
        rng, n_left = np.random.default_rng(seed), sizes[0]
        centers = spread * rng.normal(size=(3, 32))
        left, right = (
            (10 * (centers[np.arange(size) % 3] + rng.normal(size=(size, 32)) + shift)).astype(
                dtype
            )
            for size, dtype, shift in zip(sizes, dtypes, (offset, 0), strict=True)
        )
        X = np.vstack([left, right])
        Y = X @ (np.eye(32) + perturbation * rng.normal(size=(32, 32)))
        runner, ratios = create_runner(), compute_ratio_matrices(X, Y)[0][:n_left, n_left:]
        certificate = certify(runner, X, Y, n_left, min_distance=0.0)
        assert (certificate.lower, certificate.upper) == pytest.approx(
            (ratios.min(), ratios.max()), rel=1e-12
        )
        evaluator = build_evaluator(X, Y, "euclidean", 1.0, 0.0, runner.backend)
        extremes = find_point_extremes(
            evaluator, *np.split(np.arange(len(X)), [n_left]), runner=runner
        )
        np.testing.assert_allclose(extremes, (ratios.min(axis=1), ratios.max(axis=1)), rtol=1e-12)

    check_example()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_left", [1, 50, N - 1])
def test_two_sets_with_copies_within_and_between_them(create_runner, n_left, metric):
    X = draw_points(N)[np.arange(N) % 40]
    Y, name = X[:, :5], "cosine" if metric == "cosine" else "sqeuclidean"
    ratios = compute_ratio_matrices(X, Y, metric=name)[0][:n_left, n_left:]
    found = certify(create_runner(pilot_min_pairs=1000), X, Y, n_left, metric)
    n_skipped = np.isnan(ratios).sum()
    assert (found.n_pairs, found.n_skipped) == (ratios.size - n_skipped, n_skipped)
    assert (found.lower, ratios[found.lower_pair]) == pytest.approx([np.nanmin(ratios)] * 2)
    assert (found.upper, ratios[found.upper_pair]) == pytest.approx([np.nanmax(ratios)] * 2)


def test_cosine_with_a_scale_and_a_minimum_distance(create_runner):
    X = draw_points(N)
    certificate = certify(create_runner(), X, 7 * X[:, :5], None, "cosine", 1.2, 0.5)
    assert (certificate.scale, certificate.min_distance) == (1.2, 0.5)
    assert certificate.n_skipped > 0
    assert_certificate_holds(
        certificate, X, X[:, :5] / np.linalg.norm(X[:, :5], axis=1)[:, None], True
    )


def test_a_collapsed_embedding_has_ratio_zero(create_runner):
    certificate = certify(create_runner(), draw_points(N), np.zeros((N, 2)))
    assert (certificate.lower, certificate.upper, certificate.delta) == (0, 0, 1)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:triton")  # Infinite limits.
@pytest.mark.parametrize(
    "bounds", [*BOUNDS.values(), PairBounds(np.zeros(N, int))], ids=[*BOUNDS, "one class"]
)
def test_each_points_extremes(create_runner, bounds):
    X, reports = draw_points(N)[np.arange(N) % 120], []
    Y, left, right = 1.1 * X[:, :5], np.r_[N - 1 : 60 : -1, 80], np.arange(100)
    low, high = (side[np.ix_(left, right)] for side in compute_ratio_matrices(X, Y, bounds))
    lower, upper = find_point_extremes(
        ExactEvaluator(Points(X), Points(Y), bounds),
        left,
        right,
        runner=create_runner(2, first_round_size=8),
        progress=lambda *report: reports.append(report),
    )
    np.testing.assert_allclose(lower, np.nanmin(low, axis=1, initial=np.inf), atol=1e-12)
    np.testing.assert_allclose(upper, np.nanmax(high, axis=1, initial=-np.inf), atol=1e-12)
    assert reports == sorted(reports) and reports[-1] == (7000, 7000)


@pytest.mark.parametrize(("name", "n_anchors"), [*product(DATASETS, [N]), ("clusters", 1)])
def test_nearest_neighbors(create_runner, name, n_anchors):
    X = DATASETS[name]
    runner = create_runner(2)
    basis = compute_principal_basis(Points(X, backend=runner.backend))
    pairs = find_neighbor_pairs(basis, 5, np.arange(n_anchors), np.arange(N), runner=runner)
    distances = cdist(to_dense(X), to_dense(X)) + np.diag([np.inf] * N)
    expected = np.sort(distances)[:n_anchors, :5]
    np.testing.assert_allclose(distances[*pairs.T].reshape(-1, 5), expected, rtol=1e-12)


@dataclass(frozen=True)
class CountingEvaluator(ExactEvaluator):
    batch_sizes: list[int] = field(default_factory=list)

    def record_pairs(self, pairs, accumulator):
        self.batch_sizes.append(len(pairs))
        super().record_pairs(pairs, accumulator)


def build_ill_conditioned_inputs():
    X = np.random.default_rng(0).standard_normal((1200, 8))
    with_outlier = X.copy()
    with_outlier[5, 3] = 1e7
    clusters, rotation = X + 1e7 * X[np.arange(1200) % 2], np.linalg.qr(X[:8])[0]
    return {
        "well conditioned": (X, X[:, :5]),
        "an outlier": (with_outlier, with_outlier[:, :5]),
        "distant clusters": (clusters, clusters[:, :5]),
        "a rounded isometry": (X, (X @ rotation).astype(np.float32)),
    }


@pytest.mark.parametrize("create_runner", ["numba", "torch"], indirect=True)
@pytest.mark.parametrize("name", build_ill_conditioned_inputs())
def test_few_pairs_are_left_to_measure(create_runner, name):
    X, Y = build_ill_conditioned_inputs()[name]
    evaluator = CountingEvaluator(Points(X), Points(Y), PairBounds())
    certificate = compute_certificate(evaluator, create_runner(max_tile_side=256))
    assert_certificate_holds(certificate, X, Y, tol=1e-12)
    assert certificate.n_pairs > 10 * sum(evaluator.batch_sizes)
