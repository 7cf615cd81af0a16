"""Independent checks of a fit to some pairs, with labels and weights: brute force and CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.preprocessing import normalize

import numax


def draw_oracle_points():
    """Return 24 points in 7 dimensions: few enough for CVXPY."""
    return np.random.default_rng(0).standard_normal((24, 7)) * 0.7 ** np.arange(7)


def list_all_pairs(n_samples):
    return np.column_stack(np.triu_indices(n_samples, 1))


def classify_pairs(pairs, labels, importance):
    """Return which pairs are bounded below, which above, and their weights."""
    heads, tails = pairs.T
    weights = 1 if importance is None else np.maximum(importance[heads], importance[tails])
    if labels is None:
        return np.ones(len(pairs), bool), np.ones(len(pairs), bool), weights
    return labels[heads] != labels[tails], labels[heads] == labels[tails], weights


def compute_pair_distances(points, pairs):
    return np.square(points[pairs[:, 0]] - points[pairs[:, 1]]).sum(axis=1)


def assert_certified(model, X, pairs, labels=None, importance=None, met=True):
    """Recompute every figure of the certificate from ``transform``."""
    certificate = model.certificate_
    before = compute_pair_distances(normalize(X) if model.metric == "cosine" else X, pairs)
    assert (certificate.n_pairs, certificate.n_skipped) == (np.sum(before > 0), np.sum(before == 0))
    assert certificate.weighted == (importance is not None)
    pairs, before = pairs[before > 0], before[before > 0]
    below, above, weights = classify_pairs(pairs, labels, importance)
    ratios = compute_pair_distances(model.transform(X), pairs) / before / certificate.scale
    ratios = 1 + (ratios - 1) * weights
    for bounded, extreme, value, pair in [
        (below, np.min, certificate.lower, certificate.lower_pair),
        (above, np.max, certificate.upper, certificate.upper_pair),
    ]:
        if bounded.any():
            assert value == pytest.approx(extreme(ratios[bounded]))
            assert ratios[bounded & (pairs == pair).all(axis=1)] == pytest.approx([value])
        else:
            assert (value, pair) == (1, None)
    assert model.delta is None or (certificate.delta <= model.delta) == met


def assert_optimal(model, X, pairs, labels=None, importance=None):
    """Require a certified fit whose trace and lower bound enclose the SDP's optimum, closely."""
    assert_certified(model, X, pairs, labels, importance)
    below, above, weights = classify_pairs(pairs, labels, importance)
    secants = normalize(X[pairs[:, 0]] - X[pairs[:, 1]])
    P = cp.Variable((X.shape[1],) * 2, PSD=True)
    errors = cp.multiply(weights, cp.sum(cp.multiply(secants @ P, secants), axis=1) - 1)
    limits = [errors[below] >= -model.delta, errors[above] <= model.delta]
    optimum = cp.Problem(cp.Minimize(cp.trace(P)), limits).solve(cp.SCS, eps=1e-7)
    assert model.lower_bound_ - 1e-5 <= optimum <= model.trace_ + 1e-5
    assert model.gap_ <= model.tol


def assert_survives_saving(model, X, directory):
    model.save(directory / "model.npz")
    loaded = numax.load(directory / "model.npz")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert loaded.certificate_ == model.certificate_
    np.testing.assert_array_equal(loaded.support_pairs_, model.support_pairs_)
    np.testing.assert_allclose(loaded.transform(X), model.transform(X), atol=1e-10)


def get_expected_failed_checks(estimator):
    return {"check_complex_data": "Complex input is viewed as twice as many real features."}
