import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.cluster import DBSCAN
from sklearn.preprocessing import normalize

import numax
from numax.core.limits import limit_memory
from numax.search.intervals import DistanceBounds
from numax.search.refinement import measure_originals

DIGITS, LABELS = numax.datasets.load_digits()
X = DIGITS[:300]
STORAGE_TYPES = ["float64", "float32", "float16", "int8"]


def add_near_duplicates(points):
    noise = np.random.default_rng(0).normal(scale=1e-7, size=points[:20].shape)
    return np.vstack([points, points[:5], points[:20] * (1 + noise)]).astype(np.float32)


# Each case has its data and its estimator's parameters.
CASES = {
    "euclidean": (X, {}),
    "cosine": (X.astype(np.float32), {"metric": "cosine"}),
    "duplicates": (add_near_duplicates(X), {}),
    "cosine duplicates": (add_near_duplicates(X), {"metric": "cosine"}),
    "wide duplicates": (X, {"min_distance": 22.0}),
    "offset": ((X + 1e4).astype(np.float32), {}),
    "sparse": (sparse.csr_array(X), {}),
}


@pytest.fixture(scope="module")
def model():
    return numax.NuMax(n_components=16).fit(X)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """A model, its data, and the true distances."""
    data, parameters = CASES[request.param]
    rows = (data.toarray() if sparse.issparse(data) else data).astype(np.float64)
    distances = pdist(normalize(rows) if "metric" in parameters else rows)
    return numax.GaussianEmbedding(n_components=40, **parameters).fit(data), data, distances


def select_pairs(mask, n_samples):
    return np.column_stack(np.triu_indices(n_samples, 1))[mask]


def to_set(pairs):
    return set(map(tuple, pairs.tolist()))


@pytest.mark.parametrize("dtype", STORAGE_TYPES)
def test_every_distance_is_inside_its_interval(case, dtype):
    model, data, distances = case
    lower, upper = model.bound_distances(pdist(model.transform(data, dtype).astype(float)), dtype)
    assert (lower <= distances).all() and (distances <= upper).all()


@pytest.mark.parametrize("dtype", STORAGE_TYPES)
def test_no_pair_is_missed_and_no_certain_pair_is_wrong(case, dtype):
    model, data, distances = case
    Y = model.transform(data, dtype)
    for radius in [0, *np.quantile(distances, [0.0003, 0.05]) * 1.0001]:
        expected = select_pairs(distances <= radius, len(Y))
        found = numax.find_pairs(model, Y, radius)
        assert to_set(found.pairs[found.certain]) <= to_set(expected) <= to_set(found.pairs)
        refined = numax.find_pairs(model, Y, radius, originals=data)
        assert refined.exact and refined.n_candidates == len(found.pairs)
        np.testing.assert_array_equal(refined.pairs, expected)
        np.testing.assert_allclose(refined.distances, distances[distances <= radius], atol=1e-12)


def test_intervals_are_as_narrow_as_the_certificate(model):
    lower, upper = model.bound_distances(pdist(model.transform(X)))
    assert (lower / pdist(X)).max() == pytest.approx(1) == (upper / pdist(X)).min()


def test_a_pair_at_exactly_the_radius_is_found(model):
    pair = model.certificate_.upper_pair
    radius = np.linalg.norm(X[pair[0]] - X[pair[1]])
    assert pair in to_set(numax.find_pairs(model, model.transform(X), radius, X).pairs)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_scale_of_the_data_changes_nothing(scale):
    model = numax.PCAEmbedding(n_components=20).fit(data := (X * scale).astype(np.float32))
    found = numax.find_pairs(model, model.transform(data, "int8"), 20.1 * scale, data)
    np.testing.assert_array_equal(found.pairs, select_pairs(pdist(X) <= 20.1, len(X)))


def test_many_tiles_and_threads_give_each_pair_once():
    data = np.random.default_rng(0).normal(size=(2500, 6))
    model, calls = numax.PCAEmbedding(n_components=5).fit(data), []
    options = {"n_jobs": 2, "progress": lambda done, total: calls.append(done / total)}
    found = numax.find_pairs(model, model.transform(data), 1.0, data, **options)
    np.testing.assert_array_equal(found.pairs, select_pairs(pdist(data) <= 1, len(data)))
    assert len(calls) > 1 and calls[-1] == 1


@pytest.mark.parametrize("dtype", STORAGE_TYPES)
def test_outputs_of_other_points_are_refused(model, dtype):
    one_replaced = np.vstack([X[:-1], DIGITS[400]])
    with warnings.catch_warnings(action="ignore"):  # New points may be clipped.
        others = [model.transform(data, dtype) for data in (DIGITS[300:600], one_replaced, X[::-1])]
    for Y in others:
        with pytest.raises(ValueError, match="not this model's transform of the fitted points"):
            numax.find_pairs(model, Y, 20)
    with pytest.raises(ValueError, match="covers the 300 fitted"):
        numax.find_pairs(model, model.transform(X[:299], dtype), 20)


def test_outputs_are_recognized_after_other_arithmetic(model):
    Y, expected = model.transform(X), to_set(select_pairs(pdist(X) <= 20, len(X)))
    adjacent_code = model.transform(X, "int8")
    adjacent_code[0, -1] += 1
    row_by_row = np.vstack([model.transform(row[None]) for row in X])
    for stored in (row_by_row, Y.astype(np.float16).astype(float), adjacent_code.astype(float)):
        assert to_set(numax.find_pairs(model, stored, 20, X).pairs) == expected


def test_other_originals_are_refused(model):
    Y = model.transform(X)
    null_vector = np.linalg.svd(model.components_)[2][-1]
    same_outputs = X + np.arange(len(X))[:, None] * null_vector
    for originals in (X[::-1], 1.01 * X, same_outputs, X * np.nan):
        with pytest.raises(ValueError, match="originals is not the fitted data"):
            numax.find_pairs(model, Y, 20, originals)
    with pytest.raises(ValueError, match=r"shape \(300, 63\)"):
        numax.find_pairs(model, Y, 20, X[:, 1:])


def test_only_the_candidates_rows_are_read(model, tmp_path):
    Y, damaged = model.transform(X), np.full_like(X, np.nan)
    rows = np.unique(numax.find_pairs(model, Y, 14).pairs)
    damaged[rows] = X[rows]
    np.save(tmp_path / "originals.npy", damaged)
    found = numax.find_pairs(model, Y, 14, np.load(tmp_path / "originals.npy", mmap_mode="r"))
    assert len(found.pairs) == (pdist(X) <= 14).sum() > 0 and len(rows) < len(X)


def test_small_groups_of_rows_give_the_same_distances(model):
    bounds = DistanceBounds.for_storage(model.certificate_, model.output_summary_, "float64")
    pairs = select_pairs(within := pdist(X) < 25, len(X))
    distances = measure_originals(X, pairs, model.transform(X), model.linear_map_, bounds, 64 * 70)
    np.testing.assert_allclose(distances, pdist(X)[within])


def test_the_graph_gives_dbscan_the_original_clusters():
    model = numax.PCAEmbedding(n_components=20).fit(data := np.vstack([X, *[X[:1]] * 5]))
    graph = numax.find_pairs(model, model.transform(data), 20.1, data).to_graph()
    with warnings.catch_warnings(action="error"):
        labels = DBSCAN(20.1, metric="precomputed").fit_predict(graph)
    np.testing.assert_array_equal(labels, DBSCAN(20.1).fit_predict(data))
    assert labels.max() > 3


def test_estimates_select_about_the_right_pairs(model):
    Y, distances = model.transform(X), pdist(X)
    for radius in np.quantile(distances, [0.005, 0.05, 0.5]):
        expected = pytest.approx((distances <= radius).sum(), rel=0.1)
        assert (pdist(Y) <= model.convert_radius(radius)).sum() == expected
        codes = model.transform(X, "int8")
        assert (pdist(codes) <= model.convert_radius(radius, "int8")).sum() == expected
        found = numax.find_pairs(model, Y, radius)
        assert (found.distances <= radius).sum() == expected and not found.exact
        assert (found.distances[found.certain] <= radius).all()
    assert (np.diff(model.convert_radius(np.linspace(0, 200, 50))) > 0).all()


def test_a_radius_with_too_many_pairs_is_refused_before_the_scan(model):
    with limit_memory(2e6), pytest.raises(MemoryError, match="This radius selects"):
        numax.find_pairs(model, model.transform(X), np.inf, progress=pytest.fail)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"scope": "class-aware pairs"}, "class-aware pairs only"),
        ({"scope": "listed pairs"}, "listed pairs only"),
        ({"weighted": True}, "importance"),
        ({"exhaustive": False}, "sample"),
        ({"n_pairs": 100}, "sample"),
    ],
)
def test_a_partial_certificate_is_refused(changes, cause):
    model = numax.PCAEmbedding(n_components=8).fit(X[:40])
    model.certificate_ = replace(model.certificate_, **changes)
    with pytest.raises(ValueError, match=cause):
        model.bound_distances(1.0)
    with pytest.raises(ValueError, match=cause):
        numax.find_pairs(model, model.transform(X[:40]), 1.0)
    assert model.convert_radius(20) > 0


def test_fits_to_classes_weights_and_neighbors_are_refused():
    data, weights = X[:30], np.linspace(1, 2, 30)
    for model in (
        numax.NuMaxClass(0.5).fit(data, LABELS[:30]),
        numax.NuMax(0.5).fit(data, importance=weights),
        numax.NuMax(0.5, n_neighbors=3).fit(data),
    ):
        with pytest.raises(ValueError, match="does not bound"):
            model.bound_distances(1.0)


def test_a_saved_model_gives_the_same_answers(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded, codes = numax.load(tmp_path / "model.npz"), model.transform(X, "int8")
    assert loaded.convert_radius(20) == model.convert_radius(20)
    assert loaded.bound_distances(20) == model.bound_distances(20)
    assert str(numax.find_pairs(loaded, codes, 20)) == str(numax.find_pairs(model, codes, 20))


def test_an_older_model_says_what_it_lacks(request):
    older = numax.load(request.path.parents[1] / "estimators/version-1/default.npz")
    with pytest.raises(ValueError, match=r"lacks .* quantiles"):
        older.convert_radius(1.0)
    with pytest.raises(ValueError, match=r"lacks .* int8 step"):
        older.transform(older.mean_[None], "int8")


def test_int8_uses_its_range_and_warns_beyond_it(model):
    codes, step = model.transform(X, np.int8), model.output_summary_.step
    assert codes.dtype == np.int8 and np.abs(codes).max() == 127
    assert np.abs(codes * step - model.transform(X)).max() <= step / 2
    with pytest.warns(UserWarning, match="clipped"):
        assert np.abs(model.transform(10 * X, "int8").astype(int)).max() == 127


@pytest.mark.parametrize("radius", [-1, np.nan, "1"])
def test_a_bad_radius_is_refused(model, radius):
    with pytest.raises(ValueError, match="radius must be"):
        numax.find_pairs(model, model.transform(X), radius)


def test_bad_distances_and_types_are_refused(model):
    with pytest.raises(ValueError, match="distances must be finite and at least 0"):
        model.bound_distances([1, -1])
    with pytest.raises(ValueError, match="dtype must be one of"):
        model.transform(X, "int16")


def test_verify_measures_the_int8_codes(model):
    step = model.output_summary_.step
    ratios = pdist(step * model.transform(X, "int8"), "sqeuclidean") / pdist(X, "sqeuclidean")
    measured = numax.evaluation.verify(model, X, dtype="int8").measurement.certificate
    assert (measured.lower, measured.upper) == pytest.approx((ratios.min(), ratios.max()))
    of_matrix = numax.evaluation.verify(model.components_, X, dtype="int8").measurement.certificate
    assert of_matrix.delta == pytest.approx(measured.delta) != model.certificate_.delta
