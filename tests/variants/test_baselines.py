"""The baselines: their size, their scale, their structure and their certificate."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks
from variants.oracle import get_expected_failed_checks

import numax
from numax import (
    AdagioEmbedding,
    BernoulliEmbedding,
    FourierEmbedding,
    GaussianEmbedding,
    OrthoprojectorEmbedding,
    PCAEmbedding,
    SparseEmbedding,
)
from numax.datasets import load_digits

KINDS = [
    PCAEmbedding,
    GaussianEmbedding,
    BernoulliEmbedding,
    SparseEmbedding,
    FourierEmbedding,
    OrthoprojectorEmbedding,
    AdagioEmbedding,
]
every_kind = pytest.mark.parametrize("kind", KINDS)
both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])
DIGITS = load_digits()[0]


def compute_ratios(model, X):
    before = normalize(X) if model.metric == "cosine" else X
    return pdist(model.transform(X), "sqeuclidean") / pdist(before, "sqeuclidean")


def least_delta(found):
    return (found.max() - found.min()) / (found.max() + found.min())


@every_kind
@both_metrics
def test_no_smaller_size_meets_delta(kind, metric):
    X, delta = DIGITS[:20], 0.65
    model = kind(delta, metric=metric).fit(X)
    assert np.abs(compute_ratios(model, X) / model.certificate_.scale - 1).max() <= delta
    for size in range(2, model.n_rows_needed_):
        assert least_delta(compute_ratios(kind(n_components=size, metric=metric).fit(X), X)) > delta
    same_size = kind(n_components=model.n_rows_needed_, metric=metric).fit(X)
    np.testing.assert_allclose(same_size.transform(X), model.transform(X), atol=1e-3)


@pytest.mark.parametrize("kind", [OrthoprojectorEmbedding, AdagioEmbedding])
def test_no_smaller_size_meets_delta_when_the_scan_has_stages(kind):
    X, delta = DIGITS[:1200, 16:40], 0.7
    model = kind(delta).fit(X)
    assert model.certificate_.delta <= delta
    for size in range(1, model.n_rows_needed_):
        assert kind(n_components=size).fit(X).certificate_.delta > delta


@every_kind
@both_metrics
def test_certificate_is_exact_and_at_the_best_scale(kind, metric):
    X = DIGITS[:150]
    model = kind(n_components=25, metric=metric).fit(X)
    certificate = model.certificate_
    found = compute_ratios(model, X) / certificate.scale
    assert model.components_.shape == (25, 64)
    assert (certificate.lower, certificate.upper) == pytest.approx((found.min(), found.max()))
    assert certificate.delta == pytest.approx(least_delta(found))
    assert certificate.n_pairs == len(found)


@every_kind
@both_metrics
@pytest.mark.parametrize("shape", [(60, 30), (20, 200)])
def test_sparse_input_gives_what_dense_does(kind, metric, shape):
    X = sparse.random(*shape, density=0.3, format="csr", random_state=0)
    model, dense = (kind(0.7, metric=metric).fit(data) for data in (X, X.toarray()))
    assert model.n_rows_needed_ == dense.n_rows_needed_
    np.testing.assert_allclose(model.transform(X), dense.transform(X.toarray()), atol=1e-4)


@every_kind
@both_metrics
def test_save_and_load(kind, metric, tmp_path):
    X = DIGITS[:50].astype(np.float32)
    model = kind(0.4, metric=metric).fit(X)
    model.save(tmp_path / "model.npz")
    loaded = numax.load(tmp_path / "model.npz")
    assert type(loaded) is kind
    assert (loaded.certificate_, loaded.n_rows_needed_) == (
        model.certificate_,
        model.n_rows_needed_,
    )
    np.testing.assert_allclose(loaded.transform(X), model.transform(X), atol=1e-10)


@pytest.mark.parametrize("settings", [{"n_components": 40}, {"delta": 0.8}])
@pytest.mark.parametrize(("kind", "zeros"), [(BernoulliEmbedding, 0), (SparseEmbedding, 2 / 3)])
def test_entries_keep_their_structure(kind, zeros, settings):
    model = kind(**settings).fit(DIGITS[:50])
    entries = model.components_
    assert len(entries) == model.n_rows_needed_
    assert len(np.unique(np.abs(entries[entries != 0]))) == 1
    assert np.mean(entries == 0) == pytest.approx(zeros, abs=0.03)
    assert np.sign(entries).mean() == pytest.approx(0, abs=0.06)


def test_a_tall_gaussian_matrix_is_delivered_square():
    model = GaussianEmbedding(0.3).fit(DIGITS[:50])
    assert model.n_rows_needed_ > model.n_components_ == 64
    assert np.abs(compute_ratios(model, DIGITS[:50]) - 1).max() <= 0.3


@pytest.mark.parametrize("kind", [FourierEmbedding, OrthoprojectorEmbedding, PCAEmbedding])
@pytest.mark.parametrize("n_features", [31, 32])
def test_components_are_orthogonal_and_of_equal_length(kind, n_features):
    X = np.random.default_rng(0).standard_normal((50, n_features))
    rows = kind(n_components=n_features - 1).fit(X).components_
    gram = rows @ rows.T
    np.testing.assert_allclose(gram / gram[0, 0], np.eye(len(rows)), atol=1e-12)


def test_fourier_components_do_not_miss_smooth_signals():
    waves = np.cos(np.outer([1, 2, 3], np.arange(512)) * 2 * np.pi / 512)
    X = np.random.default_rng(0).standard_normal((30, 3)) @ waves
    assert FourierEmbedding(n_components=64).fit(X).certificate_.delta < 0.5


def test_adagio_is_principal_axes_then_components_orthogonal_to_them():
    axes = PCA(10).fit(DIGITS[:200]).components_
    overlaps = np.abs(AdagioEmbedding(n_components=20).fit(DIGITS[:200]).components_ @ axes.T)
    np.testing.assert_allclose(overlaps / overlaps[0, 0], np.eye(20, 10), atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_first_components_that_miss_the_data_are_passed_over(seed):
    X = np.outer(np.arange(5.0), np.eye(8)[0])
    model = SparseEmbedding(0.1, random_state=seed).fit(X)
    assert np.flatnonzero(model.components_[:, 0]).tolist() == [model.n_components_ - 1]


def test_duplicates_are_counted():
    X = np.vstack([DIGITS[:30], np.tile(DIGITS[0], (9, 1))])
    model = BernoulliEmbedding(0.6).fit(X)
    assert model.certificate_.n_skipped == 45
    assert model.n_rows_needed_ == BernoulliEmbedding(0.6).fit(X[:30]).n_rows_needed_


@pytest.mark.parametrize("model", [PCAEmbedding(0.1, 3), GaussianEmbedding(1e-3)])
def test_a_missed_delta_is_a_warning(model):
    with pytest.warns(ConvergenceWarning, match="No matrix was found that meets delta"):
        model.fit(DIGITS[:20])
    assert model.certificate_.delta == pytest.approx(
        least_delta(compute_ratios(model, DIGITS[:20]))
    )


@parametrize_with_checks(
    [kind(n_components=1) for kind in KINDS], expected_failed_checks=get_expected_failed_checks
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
