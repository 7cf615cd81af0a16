"""Class-aware bounds, and spare rows spent on classification."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from variants.oracle import (
    assert_certified,
    assert_optimal,
    assert_survives_saving,
    draw_oracle_points,
    list_all_pairs,
)

from numax import NuMax, NuMaxClass, Status
from numax.datasets import load_digits
from numax.fitting.soft_neighbors import LOG_EPSILON, SHARPNESS, compute_vote_gradient

DIGITS, LABELS = load_digits()
X, Y = DIGITS[:150], LABELS[:150]


@pytest.mark.parametrize("solver", ["factored", "admm", "cvxpy"])
def test_trace_is_the_optimum_of_the_sdp(solver):
    points, labels = draw_oracle_points(), np.arange(24) % 3
    model = NuMaxClass(0.3, trace_slack=0, solver=solver).fit(points, labels)
    assert_optimal(model, points, list_all_pairs(24), labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("delta", "size"), [(0.3, None), (0.3, 20), (None, 12)])
def test_certificate_holds_both_one_sided_bounds(delta, size, metric, tmp_path):
    model = NuMaxClass(delta, size, metric=metric).fit(X, Y)
    assert model.status_ is Status.CONVERGED
    assert model.certificate_.scope == "class-aware pairs"
    assert size in (None, model.n_components_)
    assert_certified(model, X, list_all_pairs(150), Y)
    assert_survives_saving(model, X, tmp_path)


def test_one_sided_bounds_need_fewer_components():
    assert NuMaxClass(0.3).fit(X, Y).n_components_ < NuMax(0.3).fit(X).n_components_


def test_names_of_classes_do_not_matter():
    names = np.array(list("jihgfedcba"))[Y]
    expected = NuMaxClass(0.3, 20).fit(X, Y).components_
    for labels in (names.tolist(), names.astype(object), Y - 5.0):
        np.testing.assert_array_equal(NuMaxClass(0.3, 20).fit(X, labels).components_, expected)


def test_samples_sorted_by_class_reach_the_same_trace():
    points, labels = DIGITS[:1200], LABELS[:1200]
    order = np.argsort(labels)
    model = NuMaxClass(0.4, trace_slack=0).fit(points[order], labels[order])
    assert_certified(model, points[order], list_all_pairs(1200), labels[order])
    mixed = NuMaxClass(0.4, trace_slack=0).fit(points, labels)
    assert model.trace_ == pytest.approx(mixed.trace_, rel=0.01)


@pytest.mark.parametrize("size", [None, 20])
@pytest.mark.parametrize("labels", [np.r_[99, Y[1:60]], np.r_[1, np.zeros(59)]])
def test_a_class_of_one(labels, size):
    assert_certified(NuMaxClass(0.3, size).fit(X[:60], labels), X[:60], list_all_pairs(60), labels)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("size", [None, 5])
def test_classes_of_one_alone_have_no_upper_bound(size):
    points, labels = draw_oracle_points(), np.arange(24)
    model = NuMaxClass(0.3, size).fit(points, labels)
    assert (model.certificate_.upper, model.certificate_.upper_pair) == (1, None)
    assert_certified(model, points, list_all_pairs(24), labels)


@pytest.mark.parametrize("size", [None, 20])
def test_duplicates_are_skipped_whatever_their_labels(size):
    points, labels = np.vstack([X[:60], X[:10]]), np.r_[Y[:60], Y[:5], Y[:5]]
    model = NuMaxClass(0.3, size).fit(points, labels)
    assert model.certificate_.n_skipped == 10
    assert_certified(model, points, list_all_pairs(70), labels)


@pytest.mark.parametrize("shape", [(80, 30), (30, 200)])
def test_sparse_points(shape):
    points = sparse.random(*shape, density=0.3, format="csr", random_state=0)
    labels = np.arange(shape[0]) % 3
    model = NuMaxClass(0.4, 22).fit(points, labels)
    assert_certified(model, points.toarray(), list_all_pairs(shape[0]), labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "requires y"),
        (Y[:-1], "149 labels, but X has 150"),
        (np.zeros(150), "1 class"),
        (np.linspace(0, 1, 150), "continuous"),
        (np.r_[np.nan, Y[1:]], "no label in row 0"),
        (["a", None, "b"] * 50, "no label in row 1"),
        (np.array(["a", "b", np.nan] * 50, object), "no label in row 2"),
        (np.array(["a", 1] * 75, object), "mixes"),
        (np.eye(10)[Y], "1d array"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        NuMaxClass().fit(X, labels)


def test_too_few_components_are_not_called_infeasible():
    points, labels = draw_oracle_points(), np.arange(24) % 3
    with pytest.warns(ConvergenceWarning, match="No matrix was found that meets delta=0.1"):
        model = NuMaxClass(0.1, 2).fit(points, labels)
    assert model.status_ is Status.NOT_FOUND
    assert_certified(model, points, list_all_pairs(24), labels, met=False)


@pytest.mark.parametrize(("delta", "size"), [(0.4, 16), (None, 8)])
def test_spare_components_classify_unseen_digits_better_than_pca(delta, size):
    splits = ShuffleSplit(3, test_size=0.5, random_state=0)
    pca, ours = (
        cross_val_score(make_pipeline(each, KNeighborsClassifier(1)), DIGITS, LABELS, cv=splits)
        for each in (PCA(size), NuMaxClass(delta, size))
    )
    assert ours.mean() > pca.mean()


def estimate_derivative(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def test_compute_vote_gradient_is_that_of_the_loss():
    images, direction = np.random.default_rng(0).standard_normal((2, 30, 8))
    labels, polled = np.arange(30) % 3, np.array([7, 2, 20, 11])

    def loss(images):
        total = 0
        for i in polled:
            others = np.delete(np.arange(30), i)
            votes = np.square(images[others] - images[i]).sum(axis=1) ** -SHARPNESS
            total -= np.log(votes[labels[others] == labels[i]].sum() / votes.sum() + LOG_EPSILON)
        return total

    found = np.vdot(compute_vote_gradient(images, labels, polled), direction)
    assert found == pytest.approx(estimate_derivative(loss, images, direction), rel=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([NuMaxClass(0.4)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
