from dataclasses import replace

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

import numax
from numax.evaluation import compare
from numax.sensing import measure, noise_level
from numax.theory import gaussian_rows

X, y = (part[:150] for part in numax.datasets.load_digits())
BASELINES = {"PCA": numax.PCAEmbedding(), "Gaussian": numax.GaussianEmbedding()}


@pytest.fixture(scope="module")
def comparison():
    return compare(X[:100], y[:100], delta=0.25, X_test=X[100:], y_test=y[100:])


def test_equal_delta_shows_the_size_that_each_needed(comparison):
    learned, pca, gaussian = comparison.results
    assert learned.rows < pca.rows < 64 < gaussian.rows == gaussian.model.n_rows_needed_
    assert all(result.model.certificate_.delta <= 0.25 for result in comparison.results)
    assert comparison.theory == (0.25, gaussian_rows(100, 0.25))
    assert ["Gaussian", str(gaussian.rows)] == comparison.tables[0].lines[2][:2]


def test_searches_agree_with_brute_force(comparison):
    true_distances = cdist(X[100:], X[:100], "sqeuclidean")
    for result in comparison.results:
        Y = result.model.transform(X)
        found = cdist(Y[100:], Y[:100]).argsort(axis=1)[:, :10]
        hits = np.take_along_axis(true_distances, found, 1) <= np.sort(true_distances)[:, [9]]
        assert result.recall == pytest.approx(hits.mean())
        assert result.error == pytest.approx((y[found[:, 0]] != y[100:]).mean())


def test_every_other_method_is_also_fitted_at_the_first_ones_size(comparison):
    first, pca, _ = comparison.at_equal_size
    assert first is comparison.results[0]
    assert {each.rows for each in comparison.at_equal_size} == {first.rows}
    assert pca.model.certificate_.delta > 0.25 == pca.new_points.band
    Y = pca.model.transform(X)
    ratios = cdist(Y[100:], Y[:100], "sqeuclidean") / cdist(X[100:], X[:100], "sqeuclidean")
    assert pca.new_points.n_outside == (np.abs(ratios - 1) > 0.25).any(axis=1).sum()


def test_wins_are_stated_at_equal_size_only(comparison):
    first = replace(comparison.results[0], recall=0.5, error=0.1)
    longer = replace(comparison.results[1], recall=1.0)
    competitor = replace(first, name="Competitor", recall=0.75, error=0.2)
    close = replace(first, name="Close", recall=0.50001)
    found = replace(comparison, results=[first, longer], at_equal_size=[first, competitor, close])
    assert found.findings[0] == f"PCA needs {longer.rows} components, and NuMax {first.rows}."
    assert found.tables[1].findings == [
        "Competitor beats NuMax on recall@10 (0.750 against 0.500), and loses on 1-NN error.",
        "Close wins on no figure.",
    ]


def test_bounds_on_different_pairs_are_not_compared():
    methods = {"PCA": numax.PCAEmbedding(), "Class": numax.NuMaxClass(trace_slack=0)}
    findings = compare(X[:60], y[:60], delta=0.4, methods=methods).findings
    assert findings[0] == "Class and PCA do not keep the same promise."
    assert "certified delta" not in " ".join(findings)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_equal_size_is_the_same_for_sparse_data(metric):
    options = {"n_components": 9, "metric": metric, "methods": BASELINES}
    dense, from_sparse = compare(X, **options), compare(sparse.csr_array(X), **options)
    assert (dense.n_train, dense.n_test) == (120, 30)
    assert "1-NN" not in str(dense)
    for one, other in zip(dense.results, from_sparse.results, strict=True):
        assert (one.rows, one.error, one.recall) == (9, None, pytest.approx(other.recall))
        assert one.held_out.certificate.delta == pytest.approx(other.held_out.certificate.delta)


def test_a_missed_delta_is_reported():
    missed = compare(X, delta=0.1, n_components=3, methods=BASELINES)
    assert sum("meets delta=0.1" in note for note in missed.notes) == 2


def test_compiling_is_not_charged_to_a_method():
    class Compiling(numax.PCAEmbedding):
        def fit(self, X, y=None):
            numba.njit(lambda: 1)()
            return super().fit(X)

    compare(X, methods=BASELINES)
    assert compare(X, methods=BASELINES).compile_seconds == 0
    assert compare(X, methods={"Compiling": Compiling()}).compile_seconds > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"test_size": 0.001}, "no pair"),
        ({"X_test": X[:, :5]}, "5 features"),
        ({"X_test": X, "y": y}, "label for every"),
        ({"X_test": X, "test_size": 0.5}, "not both"),
        ({"X_test": X[:4] * [[1], [1], [0], [1]], "metric": "cosine"}, "held-out data: Row 2"),
        ({"y": y[:7]}, "150 labels"),
        ({"snr": np.nan}, "decibels"),
        ({"delta": 0.0}, "delta must lie"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        compare(X, **options)


def test_held_out_columns_are_matched_by_name():
    frame = pd.DataFrame(X).add_prefix("pixel")
    train, test = frame[:100], frame[100:]
    in_order, reversed_order = (
        compare(train, X_test=each, methods=BASELINES, n_components=8).results[0]
        for each in (test, test.iloc[:, ::-1])
    )
    assert reversed_order.recall == pytest.approx(in_order.recall)
    with pytest.raises(ValueError, match="lacks 'pixel0'"):
        compare(train, X_test=test.rename(columns={"pixel0": "other"}))


def test_held_out_labels_need_their_points():
    with pytest.raises(ValueError, match="y_test needs X_test"):
        compare(X, y, y_test=y, methods=BASELINES)


def test_threshold_jobs_agree_with_brute_force():
    data = X + np.random.default_rng(0).normal(size=X.shape)
    comparison = compare(data[:120], X_test=data[120:], n_components=12, methods=BASELINES)
    original = pdist(data[:120])
    true_pairs = original.argsort()[:30]
    assert comparison.radius == pytest.approx(original[true_pairs[-1]])

    def find_clusters(points):
        return DBSCAN(np.sort(pdist(points))[239] * (1 + 1e-9)).fit_predict(points)

    for result in comparison.results:
        Y, scores = result.model.transform(data[:120]), result.thresholds
        found = numax.find_pairs(result.model, Y, comparison.radius)
        assert scores.candidates == pytest.approx(found.n_candidates / 30) and scores.candidates > 1
        assert scores.precision == np.isin(pdist(Y).argsort()[:30], true_pairs).mean()
        expected = adjusted_rand_score(find_clusters(data[:120]), find_clusters(Y))
        assert scores.cluster_agreement == pytest.approx(expected) and expected < 1


def test_a_loss_on_a_job_is_stated(comparison):
    first = comparison.results[0]
    better = replace(first.thresholds, candidates=first.thresholds.candidates / 2)
    changed = replace(
        comparison, at_equal_size=[first, replace(first, name="B", thresholds=better)]
    )
    assert changed.findings[-1].startswith("B beats NuMax on search candidates (")


def test_recovery_is_that_of_a_regression_on_simulated_noise():
    comparison = compare(X[:100], X_test=X[100:], n_components=8, snr=10, methods=BASELINES)
    train, test = np.tile(X[:100], (100, 1)), np.tile(X[100:], (100, 1))
    for result in comparison.results:
        matrix = result.model.components_
        noise = np.random.default_rng(0).normal(0, noise_level(matrix, train, 10), (len(test), 8))
        measured = np.c_[measure(matrix, train, 10, random_state=1), np.ones(len(train))]
        decoder = np.linalg.lstsq(measured, train)[0]
        errors = np.c_[test @ matrix.T + noise, np.ones(len(test))] @ decoder - test
        expected = 20 * np.log10(np.linalg.norm(test) / np.linalg.norm(errors))
        assert result.recovery_snr == pytest.approx(expected, abs=0.05)
    assert "recovery SNR" in comparison.tables[-1].header


def test_the_frame_has_a_line_for_each_result(comparison):
    frame = comparison.to_frame()
    assert frame["equal"].tolist() == ["promise"] * 3 + ["size"] * 3
    assert frame["rows"][:3].tolist() == [result.rows for result in comparison.results]
    assert frame["candidates"][4] == comparison.at_equal_size[1].thresholds.candidates
