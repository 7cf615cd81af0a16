"""Ill-conditioned and degenerate problems converge in few rounds, with valid certificates."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

from numax import NuMax, PCAEmbedding
from numax.optimize.solution import Solution
from numax.pairs.all_pairs import AllPairs
from numax.pairs.duality import compute_dual_bound
from numax.pairs.operator import PairOperator
from numax.sdp.dual import run_dual_ascent

STEEP = np.random.default_rng(0).standard_normal((120, 30)) * 0.6 ** np.arange(30)


def compute_max_distortion(model, X):
    return np.abs(pdist(model.transform(X), "sqeuclidean") / pdist(X, "sqeuclidean") - 1).max()


@pytest.mark.parametrize("delta", [1e-3, 1e-4])
def test_a_narrow_band_on_a_steep_spectrum_needs_no_more_components_than_pca(delta):
    model = NuMax(delta, trace_slack=0, max_iter=80).fit(STEEP)
    assert (
        model.status_ == "converged"
        and model.gap_ <= 0.01
        and compute_max_distortion(model, STEEP) <= delta
    )
    assert model.n_components_ <= PCAEmbedding(delta).fit(STEEP).n_components_


def test_a_band_too_narrow_for_a_solver_gets_an_isometry():
    model = NuMax(1e-8, trace_slack=0).fit(STEEP)
    assert compute_max_distortion(model, STEEP) <= 1e-8 and 0 < model.lower_bound_ < model.trace_


@pytest.mark.parametrize("size", [10, 14, 28])
def test_a_size_near_the_rank_is_no_worse_than_pca(size):
    model, baseline = (
        estimator(n_components=size).fit(STEEP) for estimator in (NuMax, PCAEmbedding)
    )
    assert compute_max_distortion(model, STEEP) <= compute_max_distortion(baseline, STEEP) + 1e-12


def test_tight_clusters_do_not_take_a_scan_for_each_few_secants():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((12, 12)).repeat(60, axis=0) + rng.normal(0, 1e-4, (720, 12)) * (
        np.arange(12) < 2
    )
    model = NuMax(0.2, trace_slack=0).fit(X)
    assert (
        compute_max_distortion(model, X) <= 0.2
        and sum(entry.scanned for entry in model.history_) <= 10
    )


def test_the_cost_of_a_scan_does_not_change_a_fit_of_fixed_size(monkeypatch):
    X = load_digits().data[:600]
    baseline = NuMax(n_components=12).fit(X)
    monkeypatch.setattr(AllPairs, "estimate_scan_cost", lambda *_: 1e30)
    np.testing.assert_array_equal(NuMax(n_components=12).fit(X).components_, baseline.components_)


@pytest.mark.parametrize(("trace_slack", "max_rounds"), [(0, 25), (None, 110)])
def test_tied_pairs_need_few_rounds(trace_slack, max_rounds):
    X = np.eye(16)[np.random.default_rng(0).integers(16, size=(2000, 4))].reshape(2000, -1)
    model = NuMax(0.2, trace_slack=trace_slack).fit(X)
    assert compute_max_distortion(model, np.unique(X, axis=0)) <= 0.2
    assert sum(not entry.scanned for entry in model.history_) <= max_rounds


def test_the_initial_rank_accounts_for_pairs_inside_tight_clusters():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3, 30)).repeat(30, axis=0) + rng.normal(0, 1e-3, (90, 30))
    model = NuMax(0.05, trace_slack=0).fit(X)
    assert (
        model.history_[0].rank >= model.n_components_ / 2
        and compute_max_distortion(model, X) <= 0.05
    )


def test_ascent_recovers_the_bound_from_noisy_multipliers():
    # The corners of a simplex: every pair is at its lower bound, and the least trace is 0.8 * 19.
    pairs, ones = np.column_stack(np.triu_indices(20, 1)), np.ones(190)
    simplex = PairOperator(np.eye(20), pairs, 2 * ones, 0.8 * ones, 1.2 * ones, ones)
    factor = 0.8**0.5 * (np.eye(20) - 1 / 20)
    noisy = Solution(factor, -np.random.default_rng(0).uniform(0, 0.2, 190))
    assert compute_dual_bound(simplex, noisy.multipliers)[0] < 14
    estimate, multipliers = run_dual_ascent(simplex, noisy, 15, tol=0.01, budget=np.inf)
    assert 15 <= compute_dual_bound(simplex, multipliers)[0] == pytest.approx(estimate)
    assert estimate <= 15.2 + 1e-9


def test_ascent_keeps_the_signs_of_the_multipliers_of_equalities():
    # Each axis has a ratio of exactly 1, which this factor exceeds by a rounding error.
    pairs, ones = np.column_stack([np.arange(4), np.full(4, 4)]), np.ones(4)
    equalities = PairOperator(np.eye(5, 4), pairs, ones, ones, ones, ones)
    solution = Solution((1 + 1e-9) * np.eye(4), -ones)
    assert run_dual_ascent(equalities, solution, 3.96, tol=0.01, budget=0)[0] == pytest.approx(4)
