"""scikit-learn transformers and plain matrices in a comparison."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA, KernelPCA, TruncatedSVD
from sklearn.manifold import TSNE
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import SparseRandomProjection

import numax
from numax import plots
from numax.evaluation import compare, sweep

X, y = (part[:100] for part in numax.datasets.load_digits())
MATRIX = np.random.default_rng(0).normal(size=(12, 64))


def assert_same_figures(comparison):
    frame = comparison.to_frame().drop(columns=["method", "seconds"])
    for _, lines in frame.groupby("equal"):
        figures = lines.drop(columns="equal").to_numpy()
        np.testing.assert_allclose(figures[1], figures[0], rtol=2e-3)


@pytest.mark.parametrize("target", [{"delta": 0.3}, {"n_components": 10}])
def test_scikit_learns_pca_gets_the_figures_of_ours(target):
    methods = {"ours": numax.PCAEmbedding(), "theirs": PCA()}
    comparison = compare(X, y, methods=methods, snr=15, **target)
    assert_same_figures(comparison)
    assert comparison.results[1].model.n_components_ == comparison.results[0].rows


def test_a_matrix_gets_the_figures_of_its_model_under_cosine():
    model = numax.GaussianEmbedding(n_components=12, metric="cosine")
    methods = {"model": model, "matrix": 7 * model.fit(X[:80]).components_}
    options = {"X_test": X[80:], "metric": "cosine", "snr": 15}
    assert_same_figures(compare(X[:80], n_components=12, methods=methods, **options))


def test_a_matrix_gives_its_first_components_and_says_if_it_has_too_few():
    result = sweep(sparse.csr_array(X), sizes=[4, 16], methods={"Mine": MATRIX})
    ((short,), (whole,)) = (run["Mine"] for run in result.runs.values())
    np.testing.assert_array_equal(short.model, MATRIX[:4])
    assert whole.rows == 12 and "Mine has 12 components, and cannot be given 16." in result.notes


def test_a_nonlinear_pipeline_has_every_figure_but_recovery(tmp_path):
    methods = {"Kernel": make_pipeline(StandardScaler(), KernelPCA(kernel="rbf"))}
    comparison = compare(X, y, n_components=6, methods=methods, snr=20, codec="Flat")
    (result,) = comparison.results
    assert result.rows == 6 and result.recovery_snr is None and 0 < result.recall < 1
    assert comparison.codec.results[0].recall == pytest.approx(result.recall)
    plots.write_report(comparison, tmp_path / "page.html")
    assert "<td>none</td>" in (tmp_path / "page.html").read_text("utf-8")


def test_a_random_transformer_is_seeded_and_drawn_again():
    methods = {"Sparse": SparseRandomProjection(), "SVD": TruncatedSVD()}
    frame = sweep(sparse.csr_array(X), sizes=[8], n_seeds=2, methods=methods).to_frame()
    assert frame["seed"].tolist() == [0, 1, 0, 1] and frame["certified_delta"][:2].is_unique


def test_a_missed_delta_is_reported():
    comparison = compare(X, delta=0.1, methods={"Mine": MATRIX})
    assert not comparison.met and any("misses delta=0.1" in note for note in comparison.notes)


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        (MATRIX.T, {}, "needs 64 columns"),
        (TSNE(), {}, "no transform method"),
        (PCA(), {"coverage": 0.9}, "cannot be fitted with coverage"),
    ],
)
def test_bad_input_names_its_cause(method, options, cause):
    with pytest.raises(ValueError, match=cause):
        compare(X, methods={"Mine": method}, **options)
