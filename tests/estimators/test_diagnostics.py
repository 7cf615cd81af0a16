"""What a fit with no guarantee says of new points, and of noise."""

import numpy as np
import pytest
from core.brute import draw_points
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_wine

from numax import NuMax, NuMaxBudget, NuMaxClass
from numax.datasets import load_digits

DIGITS, LABELS = (np.random.default_rng(0).permutation(each) for each in load_digits())


def draw_spectra(noise):
    """Return one peak at random positions."""
    rng = np.random.default_rng(0)
    offsets = np.linspace(0, 1, 64) - rng.uniform(0.2, 0.8, (600, 1))
    return np.exp(-np.square(offsets / 0.08)) + noise * rng.standard_normal(offsets.shape)


def measure_true_risk(model, X, X_new, y=None, y_new=None):
    metric = "cosine" if model.metric == "cosine" else "sqeuclidean"
    distances = cdist(X_new, X, metric)
    ratios = cdist(model.transform(X_new), model.transform(X), metric) / distances
    errors = ratios / model.certificate_.scale - 1
    errors = (
        np.where(y_new[:, None] == y, errors, -errors) if model.promise_.by_class else abs(errors)
    )
    errors = np.take_along_axis(errors, np.argsort(distances)[:, : model.n_neighbors], axis=1)
    return np.mean(errors.max(axis=1) > (model.delta or model.certificate_.delta))


@pytest.mark.parametrize(
    "model",
    [
        NuMax(0.3, trace_slack=0),
        NuMax(0.3),
        NuMax(0.3, 28),
        NuMax(n_components=20),
        NuMax(n_components=24, metric="cosine"),
        NuMax(0.3, n_neighbors=5),
        NuMax(0.4, max_pairs=100_000),
        NuMaxClass(0.3),
        NuMaxBudget(32, entries="int8", delta=0.3),
    ],
    ids=repr,
)
def test_the_risk_is_near_the_fraction_of_new_points_that_leave(model):
    (X, X_new), (y, y_new) = np.split(DIGITS, [1000]), np.split(LABELS, [1000])
    model.fit(X, y)
    # Both fractions are from samples. The standard error of their difference reaches 0.04.
    expected = measure_true_risk(model, X, X_new, y, y_new)
    assert model.new_point_risk_ == pytest.approx(expected, abs=0.15)


def test_the_risk_counts_directions_outside_the_span():
    X, X_new = np.split(np.random.default_rng(0).standard_normal((450, 400)), [150])
    for delta, expected in [(0.1, 1), (0.7, 0)]:
        model = NuMax(delta, 149).fit(X)
        assert measure_true_risk(model, X, X_new) == pytest.approx(expected, abs=0.1)
        assert model.new_point_risk_ == pytest.approx(expected, abs=0.15)


def test_copies_do_not_hide_the_risk():
    model = NuMax(0.3).fit(np.repeat(DIGITS[:300], 3, axis=0))
    expected = measure_true_risk(model, DIGITS[:300], DIGITS[300:])
    assert model.new_point_risk_ == pytest.approx(expected, abs=0.2) and expected > 0.5


def test_the_risk_is_nan_where_nothing_can_be_measured():
    assert np.isnan(NuMax(0.3).fit(DIGITS[:100]).new_point_risk_)
    model = NuMax(0.3, warm_start=True).fit(draw_points(200))
    assert model.new_point_risk_ >= 0 and np.isnan(model.fit(draw_points(200)).new_point_risk_)


@pytest.mark.parametrize("settings", [{}, {"metric": "cosine"}], ids=str)
def test_the_suggested_distance_shortens_the_map(settings, caplog):
    noisy = NuMax(0.2, **settings).fit(draw_spectra(0.04))
    assert f"min_distance={noisy.suggested_min_distance_:g}" in caplog.text
    again = NuMax(0.2, min_distance=noisy.suggested_min_distance_, **settings).fit(
        draw_spectra(0.04)
    )
    assert again.n_components_ <= noisy.n_components_ / 2


@pytest.mark.parametrize("settings", [{}, {"trace_slack": 0}], ids=str)
@pytest.mark.parametrize(
    "X",
    [
        draw_spectra(0),
        draw_points(300),
        np.random.default_rng(0).standard_normal((2000, 6)),
        DIGITS[:300],
    ],
    ids=["spectra", "fading", "round", "digits"],
)
def test_no_distance_is_suggested_without_noise(X, settings, caplog):
    assert NuMax(0.3, **settings).fit(X).suggested_min_distance_ is None
    assert "min_distance" not in caplog.text


def test_a_dominant_column_is_not_mistaken_for_noise(caplog):
    assert NuMax().fit(load_wine().data).suggested_min_distance_ is None
    assert "Column 12 holds 99.8% of the variance" in caplog.text
    assert NuMax().fit(load_breast_cancer().data).suggested_min_distance_ is None
    assert "min_distance" not in caplog.text
