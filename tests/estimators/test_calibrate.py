"""``calibrate``: a guarantee for any fitted model, from held-out samples."""

import json

import numpy as np
import pandas as pd
import pytest
from core.brute import draw_points
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import binom

import numax
from numax import GaussianEmbedding, NuMax, NuMaxClass, PCAEmbedding
from numax.calibration.copies import find_first_copies
from numax.cli import main
from numax.core.statistics import compute_allowance, compute_calibration_size
from numax.data.metric import COSINE, EUCLIDEAN
from numax.data.points import Points
from numax.evaluation import verify

X, HELD_OUT, NEW = np.split(draw_points(1100, 12), [100, 600])
# The most failures among 500 points that prove a coverage of 0.9.
ALLOWANCE = 38


def compute_errors(model, X_new):
    metric = "cosine" if model.metric == "cosine" else "sqeuclidean"
    ratios = cdist(model.transform(X_new), model.transform(X), metric) / cdist(X_new, X, metric)
    return ratios / model.certificate_.scale - 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("method", [NuMax, PCAEmbedding, GaussianEmbedding])
def test_delta_is_the_order_statistic_and_no_output_changes(method, metric, tmp_path):
    model = method(n_components=6, metric=metric).fit(X)
    outputs, certificate = model.transform(NEW), model.certificate_
    assert model.calibrate(HELD_OUT, against=X, coverage=0.9) is model
    scores = np.sort(np.abs(compute_errors(model, HELD_OUT)).max(axis=1))
    assert 0 < model.guarantee_.delta - scores[-1 - ALLOWANCE] < 2e-5
    assert np.array_equal(model.transform(NEW), outputs) and model.certificate_ == certificate
    assert "to all 100 reference samples" in str(model.guarantee_)
    assert ("as unit vectors, after dividing by" in str(model.guarantee_)) == (metric == "cosine")
    model.save(tmp_path / "model.npz")
    loaded = numax.load(tmp_path / "model.npz")
    assert (loaded.guarantee_, str(loaded.guarantee_)) == (model.guarantee_, str(model.guarantee_))
    assert verify(loaded, NEW, against=X).passed
    assert loaded.fit(X).guarantee_ is None


@pytest.mark.parametrize("n_calibration", [28, 29, 299, 500, 5000])
@pytest.mark.parametrize("coverage", [0.9, 0.99])
def test_the_allowance_is_the_largest_that_keeps_the_confidence(n_calibration, coverage):
    allowance = compute_allowance(n_calibration, coverage, 0.95)
    at_most, one_more = binom.cdf([allowance, allowance + 1], n_calibration, 1 - coverage)
    assert at_most <= 0.05 < one_more
    assert n_calibration < compute_calibration_size(coverage, 0.95, allowance + 1)


def test_a_class_aware_guarantee_states_its_one_sided_bounds():
    y, y_held_out = (np.where(each[:, 0] > 0, "right", "left") for each in (X, HELD_OUT))
    model = NuMaxClass(0.3).fit(X, y)
    assert "between classes, and at most" in str(model.certificate_)
    model.calibrate(HELD_OUT, y_held_out, against=X, y_against=y, coverage=0.9)
    errors = compute_errors(model, HELD_OUT) * np.where(y_held_out[:, None] == y, 1, -1)
    expected = np.sort(errors.max(axis=1))[-1 - ALLOWANCE]
    assert model.guarantee_.delta == pytest.approx(expected, abs=2e-5)
    assert "between classes and below" in str(model.guarantee_)
    assert "within 1 +-" in str(model.calibrate(HELD_OUT, against=X).guarantee_)
    with pytest.raises(ValueError, match="one label for each row"):
        model.calibrate(HELD_OUT, y_held_out, against=X)


def test_copies_count_once_and_fitted_samples_not_at_all():
    model = PCAEmbedding(0.3).fit(X)
    expected = model.calibrate(HELD_OUT, against=X).guarantee_
    repeated = np.vstack([np.repeat(HELD_OUT, 3, axis=0), X])
    assert model.calibrate(repeated, against=X).guarantee_ == expected
    with pytest.raises(ValueError, match=r"at least 299 held-out samples .* there are 100\."):
        model.calibrate(repeated[:300], against=X)


def test_the_guarantee_is_tested_only_against_its_own_reference():
    model = PCAEmbedding(0.3).fit(X).calibrate(HELD_OUT, against=X[:50])
    assert verify(model, NEW, against=X[:50]).passed
    assert verify(model, NEW, against=X).passed is None


@pytest.mark.parametrize("kind", ["exact", "sparse", "rounded", "parallel"])
def test_copies_are_grouped(kind):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(100), np.where(np.arange(100), 5, 100)))
    rows = X[groups]
    data = {
        "exact": rows,
        "sparse": sparse.csr_array(rows),
        "rounded": (rows * (1 + 1e-7 * rng.standard_normal(rows.shape))).astype(np.float32),
        "parallel": rows * rng.uniform(1, 2, (len(rows), 1)),
    }[kind]
    first = find_first_copies(Points(data, COSINE if kind == "parallel" else EUCLIDEAN))
    assert np.array_equal(first, np.unique(groups, return_index=True)[1][groups])


def test_the_command_matches_columns_and_saves_the_guarantee(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fitted, held_out = (pd.DataFrame(each).add_prefix("x") for each in (X, HELD_OUT))
    fitted.to_csv("fitted.csv", index=False)
    held_out.iloc[:, ::-1].to_csv("held_out.csv", index=False)
    model = PCAEmbedding(0.3).fit(fitted)
    model.save("model.npz")
    command = ["calibrate", "model.npz", "held_out.csv", "-o", "model.npz", "--json"]
    assert main(command) == 2
    assert main([*command, "--against", "fitted.csv"]) == 0
    expected, captured = model.calibrate(held_out, against=fitted).guarantee_, capsys.readouterr()
    assert numax.load("model.npz").guarantee_ == expected
    assert json.loads(captured.out)["delta"] == expected.delta and "Warning" not in captured.err
