"""The Gaussian map on the orthogonal complement of the training samples' span."""

import numpy as np
import pytest
from core.brute import assert_certificate_is_exact, draw_points
from scipy import sparse
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

from numax import NuMax, NuMaxOrthonormal, PCAEmbedding
from numax.datasets import load_digits

WIDE = draw_points(60, 20) @ np.linalg.qr(np.random.default_rng(0).standard_normal((300, 20))).Q.T
COMPLEMENT = null_space(WIDE)


def measure_gain(components):
    """Return the mean squared length of the image of a unit vector outside the span."""
    return np.square(components @ COMPLEMENT).sum() / COMPLEMENT.shape[1]


@pytest.mark.parametrize("prepare", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(
    "params", [{"delta": 0.3}, {"n_components": 8}, {"n_components": 40}], ids=str
)
def test_unseen_directions_have_at_least_the_gain_of_a_projection(params, prepare):
    model = NuMax(**params).fit(prepare(WIDE))
    assert_certificate_is_exact(model, WIDE.astype(prepare(WIDE).dtype), tol=1e-5)
    if prepare is not np.float32:  # Its rounding errors span more directions.
        min_gain = min(model.n_components_ / 20, 1)
        assert 0.98 * min_gain < measure_gain(model.components_) < 1.02
        in_span = model.components_ - model.components_ @ COMPLEMENT @ COMPLEMENT.T
        assert model.trace_ == pytest.approx(np.square(in_span).sum())
        assert np.abs(model.decoder_ @ COMPLEMENT).max() < 1e-6


def test_with_coverage_an_unseen_feature_keeps_its_length():
    components = (
        NuMax(0.4, coverage=0.9).fit(np.pad(draw_points(120), ((0, 0), (0, 9)))).components_
    )
    gains = np.square(components[:, -9:]).sum(axis=0)
    assert gains == pytest.approx(gains[0]) and gains[0] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("size", "tolerance"), [(12, 0.1), (150, 0.05)])
def test_new_points_keep_nearly_the_neighbors_that_the_span_gives_them(size, tolerance):
    data = np.random.default_rng(0).standard_normal((360, 300)) / np.arange(1, 301) ** 0.4
    X, X_new = np.split(data, [60])
    components, complement = NuMax(n_components=size).fit(X).components_, null_space(X - X[0])

    def measure_recall(matrix):
        expected = cdist(X_new, X).argsort().argsort() < 10
        return (cdist(X_new @ matrix.T, X @ matrix.T).argsort().argsort() < 10)[expected].mean()

    in_span = components - components @ complement @ complement.T
    assert measure_recall(components) > measure_recall(in_span) - tolerance


def test_each_prefix_has_its_own_scale_there():
    model = NuMax(n_components=12, prefixes=[6]).fit(WIDE)
    expected = model.prefix_certificates_[6].scale * measure_gain(model.components_)
    assert measure_gain(model.components_[:6]) == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize(
    "model", [NuMax(0.3, trace_slack=0), NuMaxOrthonormal(0.3), PCAEmbedding(0.3)], ids=repr
)
def test_the_sdp_constrained_matrices_and_pca_stay_in_the_span(model):
    assert measure_gain(model.fit(WIDE).components_) < 1e-20


def test_a_constant_feature_is_outside_the_span():
    X = load_digits()[0][:300]
    components = NuMax(n_components=30).fit(X).components_
    assert np.square(components[:, np.ptp(X, axis=0) == 0]).sum(axis=0).min() > 0.3


def test_a_warm_refit_keeps_the_outputs_of_unseen_directions():
    model = NuMax(n_components=8, warm_start=True).fit(WIDE[:50])
    before = model.components_ @ COMPLEMENT
    np.testing.assert_allclose(model.fit(WIDE).components_ @ COMPLEMENT, before, atol=1e-9)
