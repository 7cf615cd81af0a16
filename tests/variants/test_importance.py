"""Bands that are tighter where the weight is higher."""

import numpy as np
import pytest
from variants.oracle import (
    assert_certified,
    assert_optimal,
    assert_survives_saving,
    compute_pair_distances,
    draw_oracle_points,
    list_all_pairs,
)

from numax import NuMax, NuMaxClass
from numax.datasets import load_digits

DIGITS, LABELS = load_digits()
X, Y = DIGITS[:120], LABELS[:120]
WEIGHTS = np.where(Y == 3, 4.0, 1.0)
MIXED = np.random.default_rng(1).choice([0.5, 1, 3], 24)


@pytest.mark.parametrize("solver", ["factored", "admm", "cvxpy"])
def test_trace_is_the_optimum_of_the_sdp(solver):
    model = NuMax(0.3, trace_slack=0, solver=solver).fit(draw_oracle_points(), importance=MIXED)
    assert_optimal(model, draw_oracle_points(), list_all_pairs(24), importance=MIXED)


def test_weights_classes_and_pairs_together_reach_the_optimum():
    labels, pairs = np.arange(24) % 3, list_all_pairs(24)[::2]
    model = NuMaxClass(0.3, trace_slack=0).fit(
        draw_oracle_points(), labels, importance=MIXED, pairs=pairs
    )
    assert_optimal(model, draw_oracle_points(), pairs, labels, MIXED)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("delta", "size"), [(0.4, None), (0.4, 30), (None, 15)])
def test_certificate_is_of_weighted_ratios(delta, size, metric, tmp_path):
    model = NuMax(delta, size, metric=metric).fit(X, importance=WEIGHTS)
    assert_certified(model, X, list_all_pairs(120), importance=WEIGHTS)
    assert_survives_saving(model, X, tmp_path)


@pytest.mark.parametrize("kind", [NuMax, NuMaxClass])
def test_a_scan_in_stages_and_tiles_keeps_each_weight_with_its_point(kind):
    points, labels = DIGITS[:1200], LABELS[:1200]
    weights = np.random.default_rng(0).choice([0.6, 1, 2], 1200)
    model = kind(0.5, trace_slack=0).fit(points, labels, importance=weights)
    assert_certified(
        model, points, list_all_pairs(1200), None if kind is NuMax else labels, weights
    )


def test_important_points_get_the_tighter_band():
    model, pairs = NuMax(0.4).fit(X, importance=WEIGHTS), list_all_pairs(120)
    errors = np.abs(
        compute_pair_distances(model.transform(X), pairs) / compute_pair_distances(X, pairs) - 1
    )
    important = (Y[pairs] == 3).any(axis=1)
    assert errors[important].max() <= 0.1 < 0.3 < errors[~important].max() <= 0.4
    assert model.n_components_ < NuMax(0.1).fit(X).n_components_


@pytest.mark.parametrize("weight", [0.25, 4, 50])
def test_equal_weights_divide_delta(weight):
    model = NuMax(0.01 * weight, trace_slack=0).fit(
        draw_oracle_points(), importance=np.full(24, weight)
    )
    assert model.trace_ == pytest.approx(
        NuMax(0.01, trace_slack=0).fit(draw_oracle_points()).trace_, rel=0.01
    )


@pytest.mark.parametrize(("low", "high"), [(1e-3, 1), (1, 30)])
def test_weights_far_apart(low, high):
    weights = np.where(np.arange(24) < 2, high, low)
    model = NuMax(0.3, trace_slack=0).fit(draw_oracle_points(), importance=weights)
    assert_optimal(model, draw_oracle_points(), list_all_pairs(24), importance=weights)


def test_duplicates_with_different_weights():
    points, weights = np.vstack([X, X[:1]]), np.r_[np.ones(120), 5]
    model = NuMax(0.4).fit(points, importance=weights)
    assert_certified(model, points, list_all_pairs(121), importance=weights)


def test_weights_that_free_every_distance_are_refused():
    with pytest.raises(ValueError, match="no distance has a lower bound"):
        NuMax(0.4).fit(X, importance=np.full(120, 0.3))


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_a_bad_weight_is_named(bad):
    with pytest.raises(ValueError, match=r"positive and finite, but is .* in row 7"):
        NuMax().fit(X, importance=np.where(np.arange(120) == 7, bad, 1))


@pytest.mark.parametrize("weights", [2.0, WEIGHTS[:-1], WEIGHTS[:, None]])
def test_weights_of_the_wrong_shape(weights):
    with pytest.raises(ValueError, match="one weight for each of 120 points"):
        NuMax().fit(X, importance=weights)
