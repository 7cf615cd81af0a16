"""Default settings never lose to PCA, a model, or the limits that they were given."""

import tracemalloc
from itertools import count, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from core.brute import assert_certificate_is_exact, assert_meets_delta, draw_points
from core.problems import build_problem
from sklearn.exceptions import ConvergenceWarning

from numax import NuMax, NuMaxBudget, NuMaxClass, NuMaxOrthonormal, PCAEmbedding, Status
from numax.datasets import load_digits
from numax.optimize import monitor
from numax.sdp.column_generation import solve_sdp

DIGITS, LABELS = (part[:300] for part in load_digits())


@pytest.mark.parametrize("delta", [0.1, 0.4, 0.8])
@pytest.mark.parametrize("decay", [0.3, 0.6, 0.8])
def test_the_default_is_never_longer_than_pca(decay, delta):
    X = np.random.default_rng(0).standard_normal((1000, 20)) * decay ** np.arange(20)
    model = NuMax(delta).fit(X)
    assert_meets_delta(model, X)
    assert model.n_components_ <= PCAEmbedding(delta).fit(X).n_components_


def test_a_looser_delta_takes_fewer_components():
    models = [NuMax(delta).fit(DIGITS) for delta in (0.3, 0.5, 0.7, 0.9)]
    for tight, loose in pairwise(models):
        assert_meets_delta(loose, DIGITS)
        assert loose.n_components_ < tight.n_components_


@pytest.mark.parametrize("max_iter", [2, 3, 5])
@pytest.mark.parametrize(
    "model",
    [NuMax(metric="cosine"), NuMax(trace_slack=np.inf), NuMaxOrthonormal(0.3)],
    ids=repr,
)
def test_a_limit_in_any_phase_is_reported(model, max_iter):
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        model.set_params(max_iter=max_iter).fit(DIGITS)
    assert model.status_ is Status.ITERATION_LIMIT
    assert_certificate_is_exact(model, DIGITS)


@pytest.mark.parametrize(
    "model",
    [NuMax(0.3, warm_start=True), NuMaxClass(0.3), NuMaxBudget(8), PCAEmbedding(0.3)],
    ids=repr,
)
def test_a_refused_refit_leaves_the_model_as_it_was(model):
    X, y = DIGITS[:60], LABELS[:60]
    Y, certificate = model.fit_transform(X, y), model.certificate_
    spoiled = X.copy()
    spoiled[7, 3] = np.nan
    for data in (spoiled, np.ones((60, 9))):
        with pytest.raises(ValueError, match=r"NaN in row 7|are equal"):
            model.fit(data, y)
        np.testing.assert_array_equal(model.transform(X), Y)
        assert (model.certificate_, model.n_features_in_) == (certificate, 64)


@pytest.mark.parametrize(
    ("n_samples", "cap"), [(100_000, {"max_pairs": 1_000_000}), (9000, {"n_neighbors": 150})]
)
def test_capped_and_listed_pairs_keep_to_the_memory_budget(n_samples, cap):
    X = draw_points(n_samples, 8).astype(np.float32)
    NuMax(0.4, trace_slack=0, **cap).fit(X[:1500])  # Compiling is not counted.
    tracemalloc.start()
    try:
        NuMax(0.4, trace_slack=0, max_memory=60e6, **cap).fit(X)
        assert tracemalloc.get_traced_memory()[1] <= 60e6
    finally:
        tracemalloc.stop()


def test_a_solver_is_given_the_time_that_is_left():
    class Recorder:
        def solve(self, constraints, start, tol, seconds):
            timeouts.append(seconds)
            return start  # As if it had run out.

    timeouts, problem = [], build_problem(draw_points(20, 5))
    problem.monitor.max_time, problem.monitor.max_iter = 1000, 3
    assert solve_sdp(problem, 0.2, Recorder()).status is Status.ITERATION_LIMIT
    assert 1000 > timeouts[0] > timeouts[-1] > 0


@pytest.mark.parametrize("options", [{"delta": 0.3}, {"n_components": 4, "prefixes": [2]}], ids=str)
def test_a_scan_that_far_outlasts_the_time_gives_a_sampled_certificate(options, monkeypatch):
    monkeypatch.setattr(monitor, "time", SimpleNamespace(perf_counter=count(1e9, 100).__next__))
    X = draw_points(3000, 6).astype(np.float32)
    with pytest.warns(ConvergenceWarning, match="time limit"):
        model = NuMax(**options, max_time=1, n_jobs=2).fit(X)
    certificate = model.certificate_
    assert not certificate.exhaustive and 0 < certificate.n_pairs < 3000 * 2999 // 2
    ends = X[list(certificate.lower_pair)].astype(np.float64)
    before, after = (np.square(np.subtract(*rows)).sum() for rows in (ends, model.transform(ends)))
    assert after / before == pytest.approx(certificate.lower)
