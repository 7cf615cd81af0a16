import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from variants.oracle import get_expected_failed_checks

import numax
from numax import NuMax, NuMaxBudget, PCAEmbedding, Status

DIGITS = numax.datasets.load_digits()[0][:120]
SMALL = np.random.default_rng(1).standard_normal((16, 10)) * 0.8 ** np.arange(10)


def compute_ratios(X, Y):
    return pdist(Y, "sqeuclidean") / pdist(X, "sqeuclidean")


def at_best_scale(X, Y):
    found = compute_ratios(X, Y)
    return np.ptp(found) / (found.min() + found.max())


def assert_within_budget(model, X):
    rows = model.components_
    assert np.square(rows).sum() <= (model.max_trace or np.inf)
    assert np.count_nonzero(rows, axis=1).max() <= (model.max_nonzeros or np.inf)
    assert len(rows) == (model.n_components or len(rows))
    reached = np.abs(compute_ratios(X, model.transform(X)) - 1).max()
    assert model.certificate_.delta == pytest.approx(reached, abs=1e-12)
    assert model.delta_bound_ <= reached


@pytest.mark.parametrize("cap", [0.5, 4, 7, 9.5])
def test_the_energy_budget_agrees_with_cvxpy(cap):
    heads, tails = np.triu_indices(len(SMALL), 1)
    secants = (SMALL[heads] - SMALL[tails]) / pdist(SMALL)[:, None]
    P = cp.Variable((10, 10), PSD=True)
    worst = cp.norm_inf(cp.sum(cp.multiply(secants @ P, secants), axis=1) - 1)
    optimum = cp.Problem(cp.Minimize(worst), [cp.trace(P) <= cap]).solve(cp.SCS, eps=1e-8)

    model = NuMaxBudget(max_trace=cap).fit(SMALL)
    assert_within_budget(model, SMALL)
    assert optimum - 0.01 <= model.delta_bound_ <= optimum + 1e-7
    assert model.certificate_.delta <= optimum + 0.01


def test_the_trace_that_numax_needs_buys_its_delta():
    model = NuMaxBudget(max_trace=12.673).fit(DIGITS[:40])
    assert model.delta_bound_ <= 0.2 + 1e-4 <= model.certificate_.delta + 2e-4 <= 0.205


def test_enough_energy_keeps_every_distance():
    assert NuMaxBudget(max_trace=10).fit(SMALL).certificate_.delta < 1e-12


def test_too_little_energy_is_proven_infeasible():
    with pytest.warns(ConvergenceWarning, match="No matrix was found that meets delta=0.1"):
        model = NuMaxBudget(max_trace=4, delta=0.1).fit(SMALL)
    assert model.status_ is Status.INFEASIBLE
    assert model.delta_bound_ > 0.1


def test_a_loose_cap_costs_nothing_at_a_fixed_size():
    model = NuMaxBudget(10, max_trace=1000).fit(DIGITS)
    assert model.certificate_.delta < 1.1 * NuMax(n_components=10).fit(DIGITS).certificate_.delta


def test_sparse_components_beat_pruning_and_dense_pca():
    model = NuMaxBudget(16, max_nonzeros=8).fit(DIGITS)
    assert_within_budget(model, DIGITS)
    rows = NuMax(n_components=16).fit(DIGITS).components_
    pruned = np.where(np.abs(rows) >= np.sort(np.abs(rows))[:, [-8]], rows, 0)
    assert model.certificate_.delta < 0.6 * at_best_scale(DIGITS, DIGITS @ pruned.T)
    assert model.certificate_.delta < PCAEmbedding(n_components=16).fit(DIGITS).certificate_.delta


def test_sparse_components_may_leave_the_span():
    X = np.outer(np.arange(5.0), [1, 2, 3, 4])
    model = NuMaxBudget(1, max_nonzeros=1).fit(X)
    assert_within_budget(model, X)
    assert model.certificate_.delta < 0.01


def test_every_prefix_is_certified_and_useful():
    model = NuMaxBudget(16, nested=True).fit(DIGITS)
    Y, plain = model.transform(DIGITS), NuMax(n_components=16).fit_transform(DIGITS)
    for size in range(1, 17):
        found = compute_ratios(DIGITS, Y[:, :size]) / model.prefix_scales_[size - 1]
        assert np.abs(found - 1).max() == pytest.approx(model.prefix_deltas_[size - 1])
    for size in range(6, 15):
        assert model.prefix_deltas_[size - 1] < at_best_scale(DIGITS, plain[:, :size])
    assert model.prefix_deltas_[15] < model.prefix_deltas_[11] < model.prefix_deltas_[7]


@pytest.mark.parametrize("kind", [np.float32, sparse.csr_array])
def test_the_limits_combine_and_survive_a_file(kind, tmp_path):
    X = DIGITS[:30]
    model = NuMaxBudget(7, max_trace=9, max_nonzeros=12, nested=True).fit(kind(X))
    model.save(tmp_path / "model.npz")
    loaded = numax.load(tmp_path / "model.npz")
    assert_within_budget(loaded, X)
    np.testing.assert_array_equal(loaded.prefix_deltas_, model.prefix_deltas_)
    assert loaded.set_params(warm_start=True).fit(kind(X)).n_iter_ < model.n_iter_
    assert_within_budget(loaded, X)


@pytest.mark.parametrize("limits", [{}, {"n_components": 6, "max_nonzeros": 3, "nested": True}])
def test_a_fit_that_is_cut_short_stays_within_its_budget(limits):
    with pytest.warns(ConvergenceWarning, match="time limit"):
        model = NuMaxBudget(max_trace=4.5, max_time=0, **limits).fit(SMALL)
    assert_within_budget(model, SMALL)


def test_nested_components_beyond_the_span_are_zero():
    model = NuMaxBudget(8, nested=True).fit(DIGITS[:6])
    assert not model.components_[5:].any()
    assert model.prefix_deltas_[5:] == pytest.approx(model.prefix_deltas_[4], abs=1e-9)
    assert model.prefix_deltas_[4] <= model.certificate_.delta + 1e-9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "no budget"),
        ({"max_trace": 0}, "max_trace must be positive"),
        ({"max_trace": np.nan}, "max_trace must be positive"),
        ({"max_trace": "3"}, "max_trace must be positive"),
        ({"n_components": 3, "max_nonzeros": 0}, "max_nonzeros must be a whole number"),
        ({"n_components": 3, "max_nonzeros": 2.5}, "max_nonzeros must be a whole number"),
        ({"n_components": 3, "nested": "yes"}, "nested must be True or False"),
        ({"max_trace": 3, "nested": True}, "need n_components"),
        ({"max_nonzeros": 3}, "need n_components"),
    ],
)
def test_bad_budgets(settings, message):
    with pytest.raises(ValueError, match=message):
        NuMaxBudget(**settings).fit(SMALL)


@parametrize_with_checks(
    [NuMaxBudget(max_trace=1.5)], expected_failed_checks=get_expected_failed_checks
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
