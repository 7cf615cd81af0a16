"""Decoding, scoring, complex signals, and the weights that prove the lower bound."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize
from variants.oracle import classify_pairs, draw_oracle_points

import numax
from numax import NuMax, NuMaxBudget

DIGITS, LABELS = numax.datasets.load_digits()
X, NEW = DIGITS[:80], DIGITS[80:120]
OLD_FILES = sorted(Path(__file__).parent.glob("version-1/*.npz"))


def assert_least_squares(model, X, unit=False):
    regression = LinearRegression(fit_intercept=not unit)
    regression.fit(model.transform(X), normalize(X) if unit else X)
    Y = model.transform(NEW)
    np.testing.assert_allclose(model.inverse_transform(Y), regression.predict(Y), atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        NuMax(n_components=8),
        NuMax(n_components=8, metric="cosine"),
        NuMaxBudget(8, entries="signs"),
        numax.GaussianEmbedding(n_components=8),
        numax.PCAEmbedding(n_components=8),
    ],
    ids=repr,
)
def test_the_decoder_is_least_squares_and_is_saved(model, tmp_path):
    model.fit(X).save(tmp_path / "model.npz")
    for each in (model, numax.load(tmp_path / "model.npz")):
        assert_least_squares(each, X, unit=model.metric == "cosine")


def test_the_decoder_of_sparse_input():
    assert_least_squares(numax.GaussianEmbedding(n_components=8).fit(sparse.csr_array(X)), X)


def test_the_decoder_follows_a_warm_refit(tmp_path):
    model = NuMax(n_components=8, warm_start=True).fit(X[:50]).fit(X)
    assert not np.allclose(model.mean_, X.mean(axis=0))
    model.save(tmp_path / "model.npz")
    assert_least_squares(numax.load(tmp_path / "model.npz"), X)


@pytest.mark.parametrize("path", OLD_FILES, ids=lambda path: path.stem)
def test_a_model_without_a_decoder_uses_the_pseudo_inverse(path):
    model = numax.load(path)
    Y = np.random.default_rng(0).standard_normal((5, model.n_components_))
    expected = Y @ np.linalg.pinv(model.components_).T + model.mean_
    np.testing.assert_allclose(model.inverse_transform(Y), expected, atol=1e-4)


def test_outputs_of_another_length_are_refused():
    with pytest.raises(ValueError, match="3 columns"):
        numax.PCAEmbedding(n_components=8).fit(X).inverse_transform(np.ones((2, 3)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_score_is_minus_the_worst_distortion(metric):
    model = NuMax(n_components=8, metric=metric).fit(X)
    before = pdist(normalize(NEW) if metric == "cosine" else NEW, "sqeuclidean")
    ratios = pdist(model.transform(NEW), "sqeuclidean") / before / model.certificate_.scale
    assert model.score(NEW) == pytest.approx(-np.abs(ratios - 1).max())
    assert model.score(X) == pytest.approx(-model.certificate_.delta)


def test_the_score_keeps_one_sided_bounds_if_it_has_labels():
    model = numax.NuMaxClass(0.3).fit(X, LABELS[:80])
    assert model.score(X) < model.score(X, LABELS[:80]) == pytest.approx(-model.certificate_.delta)


def test_a_grid_search_needs_no_labels():
    search = GridSearchCV(NuMax(), {"n_components": [3, 24, 8]}, cv=2).fit(X)
    assert search.best_params_ == {"n_components": 24}


@pytest.mark.parametrize(
    "model",
    [NuMax(0.3), NuMaxBudget(6, entries="int4"), numax.PCAEmbedding(n_components=6)],
    ids=repr,
)
def test_each_row_measures_the_real_part_of_a_complex_product(model):
    rng = np.random.default_rng(0)
    echoes = rng.uniform(1, 2, (30, 1)) * np.exp(1j * rng.uniform(0, 1, (30, 1)) * np.arange(8))
    Y = model.fit(echoes).transform(echoes)
    rows, mean = model.components_.view(complex), model.mean_.view(complex)
    np.testing.assert_allclose(Y, ((echoes - mean) @ rows.conj().T).real, atol=1e-9)

    heads, tails = np.triu_indices(len(echoes), 1)
    before = np.square(np.abs(echoes[heads] - echoes[tails])).sum(axis=1)
    delta = np.abs(pdist(Y, "sqeuclidean") / before - 1).max()
    found = model.certificate_.delta, numax.distortion(echoes, Y).delta, -model.score(echoes)
    assert found == pytest.approx([delta] * 3)
    errors = model.inverse_transform(Y).view(complex) - echoes
    assert np.linalg.norm(errors) < 0.5 * np.linalg.norm(echoes - mean)


def compute_trace_bound(secants, weights, half_widths):
    """Return the bound on the trace that weights prove, given each secant's half band."""
    secants = normalize(secants)
    assert np.linalg.eigvalsh((secants.T * weights) @ secants)[-1] <= 1 + 1e-6
    return weights.sum() - (half_widths * np.abs(weights)).sum()


@pytest.mark.parametrize("solver", ["factored", "admm", "cvxpy"])
@pytest.mark.parametrize("variant", ["plain", "classes", "importance"])
def test_the_support_weights_prove_the_lower_bound(solver, variant):
    points = draw_oracle_points()
    labels = np.arange(len(points)) % 3 if variant == "classes" else None
    importance = 1 + np.arange(len(points)) % 2 if variant == "importance" else None
    kind = numax.NuMaxClass if variant == "classes" else NuMax
    model = kind(0.3, solver=solver, trace_slack=0).fit(points, labels, importance=importance)
    pairs, weights = model.support_pairs_, model.support_weights_
    below, above, tightness = classify_pairs(pairs, labels, importance)
    assert np.where(weights > 0, below, above).all()
    bound = compute_trace_bound(points[pairs[:, 0]] - points[pairs[:, 1]], weights, 0.3 / tightness)
    assert bound == pytest.approx(model.lower_bound_, rel=1e-5) and bound > 0.98 * model.trace_


@pytest.mark.parametrize("solver", ["factored", "admm", "cvxpy"])
def test_the_weights_of_explicit_secants_prove_it_too(solver):
    secants = np.vstack([np.zeros(7), draw_oracle_points()])
    found = numax.solve(secants, 0.3, solver)
    bound = compute_trace_bound(secants[found.support], found.support_weights_, 0.3)
    assert bound == pytest.approx(found.lower_bound, rel=1e-5) and bound > 0.98 * found.trace
