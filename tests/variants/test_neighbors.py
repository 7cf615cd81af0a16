"""Bounds on nearest neighbours and on listed pairs."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from variants.oracle import (
    assert_certified,
    assert_optimal,
    assert_survives_saving,
    draw_oracle_points,
)

from numax import NuMax, NuMaxClass
from numax.datasets import load_digits
from numax.evaluation import verify

DIGITS, LABELS = load_digits()
# The noise breaks ties between neighbours.
X, Y = DIGITS[:150] + np.random.default_rng(0).normal(0, 0.01, (150, 64)), LABELS[:150]
CHAIN = np.column_stack([np.arange(149), np.arange(1, 150)])


def as_set(pairs):
    return np.unique(np.sort(pairs, axis=1), axis=0)


def find_neighbor_pairs(points, k, metric="euclidean"):
    found = cdist(points, points, metric).argsort(axis=1)[:, 1 : k + 1]
    return as_set(np.column_stack([np.arange(len(points)).repeat(k), found.ravel()]))


@pytest.mark.parametrize("solver", ["factored", "admm", "cvxpy"])
def test_neighbours_reach_the_optimum_of_the_sdp(solver):
    model = NuMax(0.2, n_neighbors=3, trace_slack=0, solver=solver).fit(draw_oracle_points())
    assert_optimal(model, draw_oracle_points(), find_neighbor_pairs(draw_oracle_points(), 3))


def test_listed_pairs_reach_the_optimum_of_the_sdp():
    model = NuMax(0.2, trace_slack=0).fit(draw_oracle_points(), pairs=CHAIN[:23])
    assert_optimal(model, draw_oracle_points(), CHAIN[:23])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("delta", "size"), [(0.2, None), (0.2, 20), (None, 8)])
def test_certificate_covers_the_neighbours(delta, size, metric, tmp_path):
    model = NuMax(delta, size, n_neighbors=4, metric=metric).fit(X)
    assert model.certificate_.scope == "listed pairs"
    assert_certified(model, X, find_neighbor_pairs(X, 4, metric))
    assert_survives_saving(model, X, tmp_path)


def test_neighbours_need_fewer_components_than_all_pairs():
    assert NuMax(0.2, n_neighbors=2).fit(X).n_components_ < 0.8 * NuMax(0.2).fit(X).n_components_


def test_pairs_add_to_neighbours_and_repeats_count_once(tmp_path):
    model = NuMax(0.2, n_neighbors=2).fit(X, pairs=[*CHAIN.tolist(), *CHAIN[:, ::-1].tolist()])
    assert_certified(model, X, as_set(np.vstack([CHAIN, find_neighbor_pairs(X, 2)])))
    assert_survives_saving(model, X, tmp_path)


def test_more_neighbours_than_points_means_all_pairs():
    assert_certified(
        NuMax(0.2, n_neighbors=99).fit(draw_oracle_points()),
        draw_oracle_points(),
        find_neighbor_pairs(draw_oracle_points(), 23),
    )


def test_one_pair_takes_one_row():
    model = NuMax(0.2).fit(X, pairs=[[3, 140]])
    assert model.n_components_ == 1
    assert model.lower_bound_ == pytest.approx(0.8) and model.trace_ <= 2 * 0.8
    assert model.set_params(trace_slack=0).fit(X, pairs=[[3, 140]]).trace_ == pytest.approx(
        0.8, 0.01
    )


@pytest.mark.parametrize("size", [None, 20])
def test_neighbours_with_classes(size):
    model = NuMaxClass(0.2, size, n_neighbors=12).fit(X, Y)
    assert_certified(model, X, find_neighbor_pairs(X, 12), Y)


def test_pairs_within_classes_alone_are_refused():
    with pytest.raises(ValueError, match="no distance has a lower bound"):
        NuMaxClass(0.2).fit(X, Y, pairs=[[0, 10], [1, 11]])


@pytest.mark.parametrize("shape", [(80, 30), (30, 200)])
def test_sparse_points(shape):
    points = sparse.random(*shape, density=0.3, format="csr", random_state=0)
    model = NuMax(0.3, n_neighbors=3).fit(points)
    assert_certified(model, points.toarray(), find_neighbor_pairs(points.toarray(), 3))


def test_listed_duplicates_are_counted():
    points, pairs = np.vstack([X, X[:1]]), np.vstack([CHAIN, [[0, 150], [7, 7]]])
    model = NuMax(0.2).fit(points, pairs=pairs)
    assert model.certificate_.n_skipped == 2
    assert_certified(model, points, pairs)


def test_duplicates_count_as_neighbours():
    points = np.vstack([X, np.tile(X[0] + 99, (9, 1))])
    certificate = NuMax(0.2, n_neighbors=2).fit(points).certificate_
    assert certificate.n_pairs == len(find_neighbor_pairs(X, 2))
    assert certificate.n_skipped >= 9


def test_nothing_but_duplicates_is_refused():
    with pytest.raises(ValueError, match="no distance to keep"):
        NuMax(n_neighbors=1).fit(np.vstack([X, X]))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([], "shape"),
        ([0, 1], "shape"),
        ([[0, 1, 2]], "shape"),
        ([[0.5, 1]], "whole row numbers"),
        ([[0, 1], [2, 150]], r"Pair 1 is \[2, 150\]"),
        ([[-1, 3]], "rows run from 0 to 149"),
    ],
)
def test_bad_pairs(pairs, message):
    with pytest.raises(ValueError, match=message):
        NuMax().fit(X, pairs=pairs)


@pytest.mark.parametrize("count", [0, -1, 2.5, True, "3"])
def test_bad_number_of_neighbours(count):
    with pytest.raises(ValueError, match="n_neighbors must be a whole number"):
        NuMax(n_neighbors=count).fit(X)


def test_verify_accepts_any_choice_among_tied_neighbours():
    grid = np.array([(a, b) for a in range(6) for b in range(6)], float)
    model = NuMax(0.2, n_neighbors=1).fit(grid)
    for kept, passed in [([1, 0], True), ([0, 1], True), ([0.5, 0.5], False)]:
        model.components_ = np.diag(np.array(kept, float))  # Keeps one axis's neighbours, or none.
        assert verify(model, grid).passed is passed
