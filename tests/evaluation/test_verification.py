import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from core.brute import assert_certificate_holds
from scipy import sparse
from scipy.spatial.distance import pdist

import numax
from numax.core.entries import ENTRIES
from numax.evaluation import compute_fraction_upper_bound, held_out, quantized, verify

X, y = numax.datasets.load_digits()
TRAIN, LABELS, TEST = X[:80], y[:80], X[200:401]
MATRIX = np.random.default_rng(0).normal(size=(30, 64)) / 30**0.5


@pytest.fixture(scope="module")
def model():
    return numax.NuMax(0.3, trace_slack=0).fit(TRAIN)


def compute_ratios(before, after):
    return pdist(after, "sqeuclidean") / pdist(before, "sqeuclidean")


def test_held_out_agrees_with_brute_force(model):
    found, truth = held_out(model, TEST), np.abs(compute_ratios(TEST, model.transform(TEST)) - 1)
    assert found.exhaustive and found.n_measured == len(truth)
    assert found.certificate.delta == pytest.approx(truth.max())
    assert found.n_outside == (truth > 0.3).sum() > 0
    assert found.share_bound == compute_fraction_upper_bound(found.share_outside, len(TEST))
    assert np.abs(found.worst_ratios - 1) == pytest.approx(np.sort(truth)[:-9:-1])
    for level, value in found.quantiles.items():
        assert value == pytest.approx(np.quantile(truth, level, method="inverted_cdf"), rel=1e-3)


def test_each_figure_says_whether_it_is_sampled(model):
    full, mixed = held_out(model, TEST), held_out(model, TEST, max_pairs=5000)
    assert not mixed.exhaustive and mixed.n_measured == 5000
    assert mixed.certificate == full.certificate
    assert (mixed.worst_pairs == full.worst_pairs).all()
    assert mixed.share_outside == pytest.approx(full.share_outside, abs=0.02)
    assert "(sampled, 5,000 pairs)" in str(mixed)
    sampled = verify(model, TRAIN, max_pairs=400, exhaustive=False)
    assert not sampled.measurement.certificate.exhaustive
    assert "every sampled pair" in str(sampled)


def test_memory_does_not_grow_with_pairs():
    points, peaks = np.random.default_rng(0).normal(size=(2000, 3)), []
    for max_pairs in (200_000, 200_000, 1_900_000):  # The first run compiles.
        tracemalloc.start()
        verify(np.eye(2, 3) / 2, points, max_pairs=max_pairs, exhaustive=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_model_passes_on_its_data_and_fails_elsewhere(model):
    own = verify(model, TRAIN)
    assert own.passed and not own.notes
    assert own.measurement.certificate.delta == pytest.approx(model.certificate_.delta)
    assert verify(model, TEST).passed is False
    strict = verify(model, TRAIN, delta=0.1)
    assert strict.passed is False and "own promise has 0.3" in strict.notes[0]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_size_promises_what_it_reached_at_its_scale(metric):
    model = numax.PCAEmbedding(n_components=12, metric=metric).fit(TRAIN)
    result = verify(model, TRAIN)
    assert result.passed and result.measurement.certificate.scale == model.certificate_.scale
    assert result.measurement.band == pytest.approx(model.certificate_.delta)


@pytest.mark.parametrize(
    ("kind", "terms", "word"),
    [
        (numax.NuMaxClass, {"y": LABELS}, "class-aware"),
        (numax.NuMax, {"importance": np.linspace(0.5, 2, 80)}, "weighted"),
        (numax.NuMax, {"pairs": np.arange(80).reshape(-1, 2)}, "listed pairs"),
        (numax.NuMaxClass, {"y": LABELS, "pairs": np.arange(80).reshape(-1, 2)}, "class-aware"),
    ],
)
def test_a_special_promise_is_tested_as_made_or_not_at_all(kind, terms, word):
    model = kind(0.3, trace_slack=0).fit(TRAIN, **terms)
    as_made = verify(model, TRAIN, **terms)
    assert as_made.passed and not as_made.notes
    assert as_made.measurement.certificate.delta == pytest.approx(model.certificate_.delta)
    blind, insisted = verify(model, TRAIN), verify(model, TRAIN, delta=0.3)
    assert blind.passed is None and word in blind.notes[0]
    assert insisted.passed is False and "not tested" in insisted.notes[0]


def test_neighbours_are_found_again():
    model = numax.NuMax(0.3, n_neighbors=3, trace_slack=0).fit(TRAIN)
    result = verify(model, TRAIN)
    assert result.passed and result.measurement.n_measured == model.certificate_.n_pairs
    assert held_out(model, TEST).certificate.scope == "all pairs"


def test_the_models_min_distance_is_kept():
    points = np.vstack([TRAIN, TRAIN[0] + 0.01 * np.eye(64)[9]])
    model = numax.PCAEmbedding(0.3, min_distance=0.1).fit(points)
    kept, strict = verify(model, points), verify(model, points, min_distance=0)
    assert kept.passed and kept.measurement.certificate.n_skipped == 1
    assert strict.measurement.certificate.n_skipped == 0 and "min_distance=0" in strict.notes[0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: X + 1e12])
def test_any_matrix_is_measured(form):
    result, truth = (
        verify(MATRIX, form(TRAIN), max_pairs=100),
        compute_ratios(TRAIN, TRAIN @ MATRIX.T),
    )
    found = result.measurement.certificate
    assert result.passed is None
    assert (found.lower, found.upper) == pytest.approx((truth.min(), truth.max()))


def test_an_int8_matrix_gets_its_best_scale():
    codes = np.rint(MATRIX / np.abs(MATRIX).max() * 127).astype(np.int8)
    result, truth = verify(codes, TRAIN, delta=0.95), compute_ratios(TRAIN, TRAIN @ codes.T)
    assert result.passed and "best" in result.notes[0]
    assert result.best_scale == pytest.approx((truth.min() + truth.max()) / 2)
    assert result.measurement.certificate.delta == pytest.approx(result.best_delta)
    assert verify(codes, TRAIN, delta=0.95, scale=1).passed is False


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_quantizing_measures_the_rounded_matrix(model, kind):
    result, rounded = verify(model, TRAIN, quantize=kind), quantized(model.components_, kind)
    assert 0 < np.abs(rounded - model.components_).max() < 0.005
    truth = np.abs(compute_ratios(TRAIN, TRAIN @ rounded.T) - 1).max()
    assert result.measurement.certificate.delta == pytest.approx(truth)
    assert kind in result.notes[0]


@pytest.mark.parametrize("kind", ENTRIES)
def test_a_matrix_is_rounded_to_each_kind_of_entries(model, kind):
    truth = compute_ratios(TRAIN, TRAIN @ ENTRIES[kind].round(model.components_).T)
    found = verify(model, TRAIN, quantize=kind).measurement.certificate
    assert (found.lower, found.upper) == pytest.approx((truth.min(), truth.max()))


@pytest.mark.parametrize("dtype", ["float32", np.float16])
def test_stored_outputs_are_what_is_certified(dtype):
    points = np.vstack([TRAIN, TRAIN[0] + 1e-7 * (TRAIN[1] - TRAIN[0])])
    model = numax.PCAEmbedding(0.3).fit(points)
    result = verify(model, points, dtype=dtype)
    assert_certificate_holds(
        result.measurement.certificate, points, model.transform(points).astype(dtype)
    )
    assert verify(model, points).passed and result.verdict.startswith("Failed")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_certified_prefixes_are_verified_too(metric):
    model = numax.PCAEmbedding(n_components=20, metric=metric).fit(TRAIN)
    own = numax.distortion(TRAIN, model.transform(TRAIN)[:, :8], metric=metric, scale=0.9)
    model.prefix_certificates_ = {8: own}
    result = verify(model, TRAIN)
    assert result.passed and result.prefixes[8].certificate.delta == pytest.approx(own.delta)
    model.prefix_certificates_ = {8: replace(own, lower=0.9, upper=1.1)}
    assert "Failed: the first 8 components" in verify(model, TRAIN).verdict


def test_a_frames_columns_go_by_name():
    frame = pd.DataFrame(TRAIN).add_prefix("p")
    model = numax.PCAEmbedding(0.3).fit(frame)
    assert verify(model, frame.iloc[:, ::-1]).passed
    with pytest.raises(ValueError, match="lacks 'p3'"):
        verify(model, frame.rename(columns={"p3": "q"}))


@pytest.mark.parametrize(
    ("points", "options", "cause"),
    [
        (TRAIN[:, :9], {}, "9 features"),
        (np.ones((5, 64)), {}, "equal"),
        (TRAIN, {"scale": -1}, "scale"),
        (TRAIN, {"metric": "cosine"}, "euclidean metric"),
        (TRAIN, {"quantize": "int3"}, "quantize"),
        (TRAIN, {"dtype": "int16"}, "dtype"),
        (TRAIN * 1e5, {"dtype": "float16"}, "float16 output contains infinity in row 0"),
        (TEST, {"against": TRAIN[:, :9]}, "fitted data has 9 features"),
    ],
)
def test_bad_input_names_its_cause(model, points, options, cause):
    with pytest.raises(ValueError, match=cause):
        verify(model, points, **options)
