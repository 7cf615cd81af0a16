"""New points against the fitted ones, and the test of what a model claims for them."""

from copy import copy

import numpy as np
import pytest
from core.brute import draw_points
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import beta, binom
from sklearn.preprocessing import normalize

import numax
from numax import Guarantee
from numax.core.statistics import compute_max_failures, compute_mutual_coverage
from numax.datasets import load_digits
from numax.evaluation import held_out, verify

FITTED, NEW = draw_points(150), draw_points(400, seed=1)
DRIFTED = NEW.copy()
DRIFTED[::4, -1] += 3


def compute_ratios(model, new, fitted, prepare=np.asarray):
    after = cdist(model.transform(new), model.transform(fitted), "sqeuclidean")
    return after / cdist(prepare(new), prepare(fitted), "sqeuclidean") / model.certificate_.scale


@pytest.fixture(scope="module")
def model():
    return numax.PCAEmbedding(0.3).fit(FITTED)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_each_points_worst_distortion_is_that_of_a_double_loop(metric, container):
    model = numax.PCAEmbedding(0.3, metric=metric).fit(FITTED)
    truth = np.abs(
        compute_ratios(model, NEW, FITTED, normalize if metric == "cosine" else np.asarray) - 1
    )
    truth = truth.max(axis=1)
    found = held_out(model, container(NEW), against=FITTED).new_points
    assert found.distortions == pytest.approx(truth)
    assert found.n_outside == (truth > 0.3).sum() > 0
    assert found.worst_rows.tolist() == np.argsort(-truth)[:8].tolist()
    assert binom.cdf(found.n_outside, 400, found.share_bound) == pytest.approx(0.05)


def test_a_copy_of_a_fitted_point_stays_inside(model):
    assert held_out(model, FITTED[:9], against=FITTED).new_points.n_outside == 0


def test_a_class_aware_model_keeps_its_bounds():
    y, y_new = (np.where(X[:, 0] > 0, "right", "left") for X in (FITTED, NEW))
    model = numax.NuMaxClass(0.3, trace_slack=0).fit(FITTED, y)
    sides = (compute_ratios(model, NEW, FITTED) - 1) * np.where(y_new[:, None] == y, 1, -1)
    found = held_out(model, NEW, y_new, against=FITTED, y_against=y).new_points
    assert found.distortions == pytest.approx(sides.max(axis=1).clip(0))
    assert verify(model, NEW, against=FITTED).passed is None
    with pytest.raises(ValueError, match="label for every"):
        verify(model, NEW, y_new, against=FITTED)


@pytest.mark.parametrize("n_new", [10, 100, 1000, 100_000])
@pytest.mark.parametrize("n_calibration", [299, 449, 598])
def test_false_alarms_stay_within_the_confidence(n_new, n_calibration):
    allowed = compute_max_failures(n_new, n_calibration, 0, 0.95)
    # At worst, it takes two calibration points to show a failure, so half as many count.
    risks = beta.ppf((np.arange(20_000) + 0.5) / 20_000, 1, n_calibration / 2)
    assert binom.sf(allowed, n_new, risks).mean() <= 0.05
    assert allowed <= binom.ppf(0.95, n_new, 1 - compute_mutual_coverage(n_calibration, 0, 0.95))


def test_a_guarantee_passes_fresh_data_and_names_drifted_samples(model):
    model = copy(model)
    model.guarantee_ = Guarantee(0.3, 0.9, 0.95, 58)
    fresh, drifted = (verify(model, X, against=FITTED) for X in (NEW, DRIFTED))
    assert fresh.passed and "guarantee of 90%" in fresh.verdict and not fresh.notes
    worst = drifted.measurement.new_points.worst_rows
    assert drifted.passed is False and not (worst % 4).any()
    assert f"Worst rows, from 0: {worst[0]} " in str(drifted)


def test_without_a_guarantee_false_alarms_are_rare_and_drift_is_found():
    alarms = np.zeros(2, int)
    for seed in range(30):
        X, X_new = np.split(draw_points(200, 12, seed), 2)
        model = numax.PCAEmbedding(n_components=4).fit(X)
        X_drifted = X_new + 2 * np.outer(np.arange(100) % 4 == 0, np.arange(12) == 11)
        alarms += [verify(model, each, against=X).passed is False for each in (X_new, X_drifted)]
    assert alarms[0] <= binom.ppf(0.99, 30, 0.05) and alarms[1] >= 24


def test_an_overfitted_model_is_no_sign_of_drift():
    X, X_new = np.split(np.random.default_rng(0).permutation(load_digits()[0])[:900], [300])
    result = verify(numax.NuMax(0.7).fit(X), X_new, against=X)
    assert result.passed and result.measurement.new_points.share_outside > 0.2


@pytest.mark.parametrize("n_copies", [1, 50])
def test_one_row_or_its_copies_get_the_verdict_of_one_point(model, n_copies):
    calibrated = copy(model).calibrate(NEW, against=FITTED)
    for each in (model, calibrated):
        outlier = FITTED[[0] * n_copies] + 3 * (np.arange(FITTED.shape[1]) == FITTED.shape[1] - 1)
        assert "Failed: 1 of 1 distinct" in str(verify(each, outlier, against=FITTED))
        assert verify(each, FITTED[[0] * n_copies] * 2, against=FITTED).passed
        assert verify(each, FITTED[[0] * n_copies], against=FITTED).passed


def test_a_matrix_needs_a_delta_that_every_point_must_keep(model):
    assert verify(model.components_, NEW, against=FITTED).passed is None
    for subject in (model, model.components_):
        assert verify(subject, NEW, against=FITTED, delta=0.3).passed is False
        assert verify(subject, NEW, against=FITTED, delta=0.99).passed


@pytest.mark.parametrize("is_centred", [False, True])
def test_the_fitted_data_is_recognised_in_any_order_and_dtype(is_centred):
    X = FITTED - FITTED.mean(axis=0) if is_centred else FITTED + 1
    model = numax.PCAEmbedding(0.3).fit(X)
    for other in (16 * X, X + 1, X[:-1], NEW[:150]):
        result = verify(model, NEW, against=other)
        assert result.passed is None and "against is not the data" in result.verdict
    assert verify(model, NEW, against=X[::-1].astype(np.float16)).passed is not None


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_only_the_fitted_points_can_fail_the_certificate(metric):
    model = numax.PCAEmbedding(0.3, metric=metric).fit(FITTED)
    for other in (NEW, DRIFTED[:150]):
        result = verify(model, other)
        assert result.passed is False and "Failed" not in str(result)
        assert "Not promised" in result.verdict and "--against" in result.verdict
    assert verify(model, FITTED, quantize="signs").verdict.startswith("Failed")
