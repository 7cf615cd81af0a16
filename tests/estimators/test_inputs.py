"""The arrays that users bring."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from core.brute import assert_certificate_is_exact, assert_meets_delta, draw_points
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from numax import NuMax, NuMaxClass, Status

X = draw_points()
MODES = {
    "delta": {"delta": 0.3},
    "size": {"n_components": 2},
    "both": {"delta": 0.3, "n_components": 2},
    "cosine": {"delta": 0.3, "metric": "cosine"},
}


@pytest.fixture(scope="module")
def clean():
    return NuMax(0.3, trace_slack=0).fit(X)


def assert_like(clean, data):
    model = NuMax(0.3, trace_slack=0).fit(data)
    assert_meets_delta(model, data)
    assert model.n_components_ == clean.n_components_
    assert model.trace_ == pytest.approx(clean.trace_, rel=0.01)
    return model


def test_one_row_900_times(clean):
    data = np.vstack([X, np.repeat(X[:1], 899, axis=0)])
    assert assert_like(clean, data).certificate_.n_skipped == 900 * 899 // 2


def test_early_stages_that_hold_only_duplicates():
    data = np.vstack([np.repeat(X[:1], 1300, axis=0), X[1:2]])
    for seed in range(3):
        model = NuMax(0.3, random_state=seed).fit(data)
        assert_meets_delta(model, data)
        assert (model.n_components_, model.certificate_.n_pairs) == (1, 1300)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_copies_that_differ_by_rounding_are_duplicates(clean, dtype):
    rows = X.astype(dtype)
    data = np.vstack([rows, np.nextafter(rows[:10], dtype(9))])
    assert assert_like(clean, data).certificate_.n_skipped == 10


@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, 1e-5), (np.float64, 1e-10)])
def test_a_close_pair_above_the_rounding_is_certified(dtype, gap):
    data = np.vstack([X, X[0] + gap * np.eye(12)[-1]]).astype(dtype)
    model = NuMax(0.3).fit(data)
    assert_meets_delta(model, data)
    assert model.certificate_.n_skipped == 0


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        (np.float32, 1, 1e4),
        (np.float64, 1, 1e8),
        *[(dtype, scale, 0) for dtype in (np.float32, np.float64) for scale in (1e-20, 1e20)],
    ],
)
def test_offset_and_scale_change_nothing(clean, dtype, scale, offset):
    assert_like(clean, (X * scale + offset).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_feature_a_million_times_larger(dtype):
    data = (X * np.r_[1e6, np.ones(11)]).astype(dtype)
    model = NuMax(0.3).fit(data)
    assert_meets_delta(model, data)
    assert model.n_components_ == 1


@pytest.mark.parametrize("gap", [1e4, 1e9])
def test_tight_clusters_far_apart(gap):
    data = draw_points(300) + gap * draw_points(3, seed=1)[np.arange(300) % 3]
    model = NuMax(0.3).fit(data)
    assert_meets_delta(model, data)
    assert model.certificate_.n_skipped == 0
    # The 30,000 pairs between clusters are three secants, and must not fill the SDP's working set.
    sdp = NuMax(0.3, trace_slack=0).fit(data)
    assert max(entry.n_secants for entry in sdp.history_) < 3000
    assert model.n_components_ <= sdp.n_components_
    sized = NuMax(n_components=model.n_components_).fit(data)
    assert np.abs(assert_certificate_is_exact(sized, data) - 1).max() <= 0.31


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool, np.float16, ">f8", np.longdouble])
def test_types_are_cast_before_subtracting(dtype):
    data = np.random.default_rng(0).integers(-128, 128, (25, 8)).clip(0 if dtype is bool else None)
    data = data.astype(dtype)
    model, wide = (NuMax(0.3, trace_slack=0).fit(each) for each in (data, data.astype(float)))
    assert_meets_delta(model, data)
    assert model.trace_ == pytest.approx(wide.trace_, rel=0.01)


def test_layouts_give_the_same_fit_and_are_left_alone(clean, tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped, strided = np.load(tmp_path / "X.npy", mmap_mode="r"), np.repeat(X, 2, axis=1)[:, ::2]
    for data in (X.copy(), np.asfortranarray(X), mapped, strided, X.tolist()):
        np.testing.assert_array_equal(assert_like(clean, data).components_, clean.components_)
        np.testing.assert_array_equal(data, X)


def test_constant_and_dependent_columns(clean):
    data = np.column_stack([X[:, :1] * 0.6, X[:, :1] * 0.8, X[:, 1:], np.full(60, 0.1)])
    unseen = np.array([np.eye(14)[-1], np.r_[0.8, -0.6, np.zeros(12)]])
    np.testing.assert_allclose(assert_like(clean, data).components_ @ unseen.T, 0, atol=1e-9)


def test_fewer_points_than_features(clean):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((200, 200)))[0]
    model = assert_like(clean, X @ axes[:12])
    np.testing.assert_allclose(model.components_ @ axes[12:].T, 0, atol=1e-9)


@pytest.mark.parametrize("options", MODES.values(), ids=MODES)
@pytest.mark.parametrize("shape", [(2, 5), (3, 5), (40, 2)])
def test_tiny_data(shape, options):
    data = draw_points(*shape)
    model = NuMax(**options).fit(data)
    assert_certificate_is_exact(model, data)
    assert model.certificate_.delta <= options.get("delta", 1e-9)
    assert model.n_components_ <= 2


def test_one_feature():
    model = NuMax(0.3).fit(X[:, :1])
    assert_meets_delta(model, X[:, :1])
    assert model.components_ == pytest.approx(1) and model.lower_bound_ == pytest.approx(0.7)
    published = NuMax(0.3, trace_slack=0).fit(X[:, :1])
    assert published.components_ == pytest.approx(np.sqrt([[0.7]]), rel=0.01)


def test_a_size_above_the_rank_is_exact_and_padded():
    model = NuMax(n_components=9).fit(X[:5])
    np.testing.assert_allclose(assert_certificate_is_exact(model, X[:5]), 1)
    assert model.n_components_ == 9 and np.abs(model.transform(X[:5])[:, 4:]).max() < 1e-9


def test_a_size_too_small_for_delta_warns_of_what_it_reached():
    with pytest.warns(ConvergenceWarning) as caught:
        model = NuMax(0.05, 4).fit(X)
    assert f"delta={model.certificate_.delta:.4g}" in str(caught[0].message)
    assert (model.status_, model.n_components_) == (Status.NOT_FOUND, 4)
    assert_certificate_is_exact(model, X)
    assert model.certificate_.delta <= 1.05 * NuMax(n_components=4).fit(X).certificate_.delta


@pytest.mark.parametrize(
    ("data", "delta"),
    [
        (np.random.default_rng(0).standard_normal((150, 10)), 0.1),
        (np.eye(20), 0.1),
        (X, 1e-3),
        (X, 1e-7),
        (X.astype(np.float32), 1e-8),
    ],
    ids=["white", "one-hot", "small delta", "tiny delta", "delta beyond float32"],
)
def test_data_that_cannot_be_compressed(data, delta):
    model = NuMax(delta).fit(data)
    assert_meets_delta(model, data)
    assert model.n_components_ <= np.linalg.matrix_rank(data - data.mean(axis=0))
    assert model.n_iter_ < 300


def test_a_few_components_for_white_noise():
    data = np.random.default_rng(0).standard_normal((500, 40))
    model = NuMax(n_components=8).fit(data)
    assert np.abs(assert_certificate_is_exact(model, data) - 1).max() < 0.9
    assert model.n_iter_ < 100


@pytest.mark.filterwarnings("error")
def test_one_hot_samples_under_cosine():
    model = NuMax(n_components=8, metric="cosine").fit(np.eye(40))
    assert np.abs(assert_certificate_is_exact(model, np.eye(40)) - 1).max() < 1


def replace_sample(value):
    return np.where(np.arange(60)[:, None] == 17, value, X)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X[:1], {}, "1 sample"),
        (np.full((5, 3), 0.1), {}, "points are equal"),
        (sparse.csr_array((5, 30)), {}, "points are equal"),
        (np.outer([1, 2, 3], X[0]), {"metric": "cosine"}, "points are equal"),
        (X, {"min_distance": 99}, "points are equal"),
        (replace_sample(np.nan), {}, "NaN in row 17"),
        (sparse.csc_array(replace_sample(-np.inf)), {}, "infinity in row 17"),
        (replace_sample(0), {"metric": "cosine"}, "Row 17 is all zeros"),
        *[(X, {"delta": delta}, "between 0 and 1") for delta in (0, 1, -0.1, np.nan, "0.2")],
        (X, {"n_components": 13}, "n_features=12"),
        *[(X, {name: -1}, name) for name in ("n_components", "trace_slack", "tol", "max_iter")],
        *[(X, {name: "other"}, name) for name in ("metric", "solver", "max_time", "min_distance")],
    ],
)
def test_fit_names_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        NuMax(**options).fit(data)


def test_transform_names_the_row():
    model = NuMax(n_components=12, metric="cosine").fit(X)
    for value, message in [(0, "Row 17 is all zeros"), (np.nan, "NaN in row 17")]:
        for container in (np.asarray, sparse.csr_array):
            with pytest.raises(ValueError, match=message):
                model.transform(container(replace_sample(value)))


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_input_gives_the_dense_fit(clean, container):
    assert_like(clean, container(X))


WIDE = sparse.random(25, 400, 0.05, "csr", random_state=0)


@pytest.mark.parametrize(
    "data",
    [
        WIDE,
        sparse.hstack([WIDE, np.full((25, 1), 1e8)]),
        sparse.hstack([WIDE, 1e7 * (np.arange(25)[:, None] % 2)]),
        sparse.vstack([WIDE[:20], WIDE[:5] + 1e-7 * WIDE[20:]]),
    ],
    ids=["plain", "offset", "clusters", "close pairs"],
)
def test_wide_sparse_input_gives_the_dense_fit(data):
    model, reference = (NuMax(0.3, trace_slack=0).fit(each) for each in (data, data.toarray()))
    assert_meets_delta(model, data)
    assert model.trace_ == pytest.approx(reference.trace_, rel=0.01)
    assert model.lower_bound_ <= reference.trace_


def test_sparse_input_is_never_dense_whole():
    mixtures = sparse.csr_array(draw_points(300, 3))
    data = mixtures @ sparse.random(3, 100_000, 2e-5, "csr", random_state=0)
    tracemalloc.start()
    try:
        model = NuMax(0.3).fit(data)
        assert model.transform(data).shape == (300, 3)
        assert tracemalloc.get_traced_memory()[1] < 8 * 300 * 100_000 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(clean, library):
    names = [f"x{column}" for column in range(12)]
    frame = library.DataFrame(dict(zip(names, X.T, strict=True)))
    model = NuMax(0.3, trace_slack=0).set_output(transform=library.__name__).fit(frame)
    out = model.transform(frame)
    assert isinstance(out, library.DataFrame)
    assert list(out.columns) == [f"numax{row}" for row in range(clean.n_components_)]
    np.testing.assert_allclose(out.to_numpy(), clean.transform(X), atol=1e-12)
    with pytest.raises(ValueError, match="feature names"):
        model.transform(frame[names[::-1]])


def test_sorted_string_labels_with_a_lone_member():
    labels = np.array(["lone"] + ["a"] * 30 + ["b"] * 29)
    order = np.random.default_rng(0).permutation(60)
    model = NuMaxClass(0.3, trace_slack=0).fit(X, labels)
    shuffled = NuMaxClass(0.3, trace_slack=0).fit(X[order], labels[order])
    assert model.trace_ == pytest.approx(shuffled.trace_, rel=0.01)
    assert model.certificate_.delta <= 0.3


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_samples_batches_and_repeats_agree(metric):
    model = NuMax(0.3, metric=metric, random_state=3).fit(X)
    Y = model.transform(X)
    np.testing.assert_allclose(np.vstack([model.transform(x[None]) for x in X]), Y, atol=1e-12)
    np.testing.assert_array_equal(NuMax(0.3, metric=metric, random_state=3).fit_transform(X), Y)
