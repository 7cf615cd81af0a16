"""The search over sizes by itself, and the default fit that is built on it."""

from math import inf

import numpy as np
import pytest
from core.brute import assert_certificate_is_exact, assert_meets_delta, draw_points
from core.problems import build_problem
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning

import numax
from numax import NuMax, NuMaxClass, Status
from numax.datasets import load_digits
from numax.fitting.fewest_components import LOW_POWER, find_fewest_components
from numax.optimize.fixed_size import Driver
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.objective import Objective
from numax.optimize.regularizers import LogTrace
from numax.optimize.restorer import Restorer
from numax.optimize.size_search import Trial, compare_distortions, extrapolate_size, search_size
from numax.optimize.state import Iterate

ORDER = np.random.default_rng(0).permutation(1797)
DIGITS, LABELS = (part[ORDER] for part in load_digits())


def compute_ratios(model, X):
    return pdist(model.transform(X), "sqeuclidean") / pdist(X, "sqeuclidean")


@pytest.mark.parametrize("exponent", [0.7, 1, 1.5])
@pytest.mark.parametrize(("least", "first"), [(1, 9), (17, 3), (17, 17), (17, 90), (200, 50)])
def test_the_search_ends_at_the_least_size(least, first, exponent):
    tried = []

    def fit_at_size(size):
        tried.append(size)
        delta = np.tanh(np.arctanh(0.4) * ((least - 0.3) / size) ** exponent)
        return Trial(size, extrapolate_size(size, compare_distortions(delta, 0.4)))

    found = search_size(fit_at_size, lambda size: size >= least, first, range(1, 100))
    assert found is None if least >= 100 else least <= found <= least + 1
    assert len(set(tried)) == len(tried) <= 9


def test_an_abandoned_trial_rules_nothing_out_and_inf_ends_the_search():
    trials = iter([Trial(None, 9), Trial(9, 5), Trial(5, 2), Trial(2, inf)])
    assert search_size(lambda _: next(trials), lambda size: size > 3, 5, range(1, 20)) == 5
    assert next(trials, None) is None


@pytest.mark.parametrize("delta", [0.1, 0.3, 0.7])
def test_the_default_is_shorter_than_the_sdp_and_bounds_its_trace(delta):
    model, sdp = NuMax(delta).fit(DIGITS), NuMax(delta, trace_slack=0).fit(DIGITS)
    assert_meets_delta(model, DIGITS)
    assert {entry.phase for entry in model.history_} == {"size search"}
    assert model.n_components_ < sdp.n_components_
    assert 0 < model.lower_bound_ <= sdp.trace_
    # In a loose band the SDP's solution leaves the upper bound inactive, so it is scaled up to it.
    assert model.trace_ <= 2 * sdp.trace_ * (1 + delta) / sdp.certificate_.upper
    (heads, tails), weights = model.support_pairs_.T, model.support_weights_
    secants = DIGITS[heads] - DIGITS[tails]
    secants /= np.linalg.norm(secants, axis=1, keepdims=True)
    assert np.linalg.eigvalsh((secants.T * weights) @ secants)[-1] <= 1 + 1e-9
    assert model.lower_bound_ == pytest.approx(weights.sum() - delta * np.abs(weights).sum())


def test_naming_a_solver_gives_the_published_method():
    named, published = NuMax(0.3, solver="factored"), NuMax(0.3, trace_slack=0)
    np.testing.assert_array_equal(*(m.fit(DIGITS[:80]).components_ for m in (named, published)))
    assert named.gap_ <= 0.01


def test_a_callback_does_not_change_the_matrix():
    plain, observed = NuMax(0.4), NuMax(0.4, callback=lambda entry: None, max_time=1e6)
    np.testing.assert_array_equal(*(m.fit(DIGITS[:400]).components_ for m in (plain, observed)))


def test_the_trace_stays_within_the_slack():
    X = DIGITS[:500]
    model, sdp = NuMax(0.3, trace_slack=0.3).fit(X), NuMax(0.3, trace_slack=0).fit(X)
    assert_meets_delta(model, X)
    assert model.n_components_ < sdp.n_components_
    assert model.trace_ <= 1.3 * 1.02 * sdp.trace_


def test_a_size_that_is_too_small_grows_on_all_samples():
    problem = build_problem(DIGITS).with_settings(size_margin=0.6)
    fit = find_fewest_components(problem, 0.4, None, 0)
    sizes = [entry.rank for entry in problem.monitor.history if entry.n_points == len(DIGITS)]
    assert sizes[0] < fit.solution.rank and fit.delta <= 0.4


@pytest.mark.parametrize(("fraction", "step"), [(0.5, "restoration"), (0.0, "descent")])
def test_few_violations_are_restored_without_a_descent_on_all_samples(fraction, step):
    problem = build_problem(DIGITS).with_settings(restorable_fraction=fraction)
    start = Iterate.from_factor(build_principal_factor(problem, 24))
    driver = Driver(problem, start, Objective(0.4, LogTrace(0.4)), LOW_POWER)
    driver.run(lambda: driver.best is not None and driver.last_step != "scan")
    assert driver.last_step == step


def test_restorations_that_scans_keep_refuting_count_as_a_failure():
    class OverfittingRestorer(Restorer):
        def run(self, factor, on_round):
            return True

    problem = build_problem(DIGITS[:100])
    start = Iterate.from_factor(build_principal_factor(problem, 3))
    driver = Driver(problem, start, Objective(0.1), LOW_POWER)
    driver.restorer = OverfittingRestorer(driver.whole, driver.objective)
    driver.run(lambda: bool(driver.failures) or len(problem.monitor.history) > 20)
    assert driver.failures


@pytest.mark.parametrize("n_neighbors", [1, 5])
def test_a_search_recovers_from_a_size_at_which_the_factor_collapses(n_neighbors):
    X = np.random.default_rng(0).standard_normal((200, 150)) * 0.98 ** np.arange(150)
    default, sdp = (NuMax(0.4, n_neighbors=n_neighbors, trace_slack=s).fit(X) for s in (None, 0))
    assert default.n_components_ <= sdp.n_components_


def test_pairs_outside_the_leading_axes_are_met():
    rng = np.random.default_rng(0)
    centres = np.pad(100 * draw_points(300, 2), ((0, 0), (0, 60)))
    X = np.vstack([centres, centres[:6] + 0.01 * np.eye(62)[rng.permutation(60)[:6] + 2]])
    model = NuMax(0.4).fit(X)
    assert_meets_delta(model, X)
    assert model.n_components_ <= 5


def test_classes_and_weights_keep_their_own_bounds():
    heads, tails = np.triu_indices(len(DIGITS), 1)
    ratios = compute_ratios(NuMaxClass(0.6).fit(DIGITS, LABELS), DIGITS)
    is_same = LABELS[heads] == LABELS[tails]
    assert ratios[is_same].max() <= 1.6 and ratios[~is_same].min() >= 0.4
    weights = np.where(LABELS == 0, 1.2, 1.0)
    ratios = compute_ratios(NuMax(0.8).fit(DIGITS, importance=weights), DIGITS)
    assert (np.abs(ratios - 1) * np.maximum(weights[heads], weights[tails])).max() <= 0.8


def test_a_stage_of_nothing_but_duplicates_is_skipped():
    X, order = np.zeros((4000, 12)), np.random.default_rng(0).permutation(4000)
    X[order[500:512]] = np.random.default_rng(1).standard_normal((12, 12))
    problem = build_problem(X)
    assert find_fewest_components(problem, 0.8, None, 0).delta <= 0.8
    steps = [(entry.n_points, entry.scanned) for entry in problem.monitor.history]
    assert steps[:2] == [(444, True), (1333, True)]


def test_a_saved_model_takes_more_samples_at_its_size(tmp_path):
    model = NuMax(0.4, warm_start=True).fit(DIGITS[:1750])
    model.save(tmp_path / "model.npz")
    refitted = numax.load(tmp_path / "model.npz").fit(DIGITS)
    assert_meets_delta(refitted, DIGITS)
    assert refitted.n_components_ == model.n_components_ and refitted.drift_ < 0.1


def test_a_path_of_deltas_keeps_saving_components():
    tight, loose = numax.path(DIGITS[:600], deltas=[0.3, 0.8])
    assert_meets_delta(tight, DIGITS[:600])
    assert loose.n_components_ < tight.n_components_
    assert tight.n_components_ <= NuMax(0.3).fit(DIGITS[:600]).n_components_ + 1


@pytest.mark.parametrize("max_iter", [1, 3])
def test_a_limit_leaves_a_certificate_of_all_pairs(max_iter):
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        model = NuMax(0.7, max_iter=max_iter).fit(DIGITS)
    assert model.status_ is Status.ITERATION_LIMIT
    assert_certificate_is_exact(model, DIGITS)
