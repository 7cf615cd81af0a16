"""What each way of asking delivers."""

from itertools import pairwise

import numpy as np
import pytest
from core.brute import assert_certificate_is_exact, assert_meets_delta, draw_points
from scipy.spatial.distance import pdist, squareform

import numax
from numax import NuMax
from numax.datasets import load_digits, load_squares

pytestmark = pytest.mark.filterwarnings("ignore:(The map has changed|X does not start)")

DIGITS = load_digits()[0]
X = DIGITS[:100]


@pytest.fixture(scope="module")
def relaxed():
    return NuMax(0.2, trace_slack=0).fit(X)


@pytest.mark.parametrize("delta", [0.01, 0.05, 0.2, 0.5, 0.9])
@pytest.mark.parametrize("data", [X, load_squares(10, 3)], ids=["digits", "squares"])
def test_defaults_converge(data, delta):
    model = NuMax(delta).fit(data)
    assert_meets_delta(model, data)
    assert model.status_ is numax.Status.CONVERGED
    assert model.gap_ >= 0
    if delta <= 0.2:  # In a looser band the upper bounds are idle, and the slack counts from them.
        slack = NuMax(delta, trace_slack=0.02).fit(data)
        assert slack.gap_ <= 1 - 0.99 / 1.02
        assert model.n_components_ <= slack.n_components_ and model.trace_ <= 2 * slack.lower_bound_


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(5, 3), (40, 15)])
def test_a_factor_that_collapses_under_a_loose_bound_recovers(shape, seed):
    data = np.random.default_rng(seed).standard_normal(shape)
    model = NuMax(0.99, trace_slack=0).fit(data)
    assert_meets_delta(model, data)
    assert model.n_iter_ < 100


def test_all_digits_pass_through_stages_to_the_reference_trace():
    model = NuMax(0.2, trace_slack=0, n_jobs=2).fit(DIGITS)
    assert_meets_delta(model, DIGITS)
    assert model.trace_ == pytest.approx(32.50, rel=0.01)
    assert model.history_[0].n_points < model.history_[-1].n_points == 1797
    assert model.history_[-1].scanned


def test_the_fitted_attributes(relaxed):
    rows = relaxed.components_
    np.testing.assert_allclose(relaxed.transform(X), (X - X.mean(axis=0)) @ rows.T, atol=1e-10)
    energies = np.square(rows).sum(axis=1)
    np.testing.assert_allclose(rows @ rows.T, np.diag(np.sort(energies)[::-1]), atol=1e-10)
    assert (rows.max(axis=1) >= -rows.min(axis=1)).all()
    assert relaxed.trace_ == pytest.approx(energies.sum())
    ratios = squareform(assert_certificate_is_exact(relaxed, X))[tuple(relaxed.support_pairs_.T)]
    assert np.abs(ratios - 1).min() > 0.19
    np.testing.assert_array_equal(NuMax(trace_slack=0).fit(X).components_, rows)


@pytest.mark.parametrize("solver", ["factored", "admm"])
def test_trace_slack_takes_fewer_components(solver):
    fits = [NuMax(0.2, trace_slack=slack, solver=solver).fit(X) for slack in (0, 0.02, np.inf)]
    for model in fits:
        assert_meets_delta(model, X)
        assert model.trace_ <= (1 + model.trace_slack) * fits[0].trace_ * (1 + 1e-6)
        assert model.lower_bound_ == fits[0].lower_bound_
    assert fits[0].n_components_ > fits[1].n_components_ >= fits[2].n_components_


def test_a_fixed_size_beats_the_sdp_and_pca(relaxed):
    size = relaxed.n_components_
    model = NuMax(n_components=size).fit(X)
    assert_certificate_is_exact(model, X)
    assert model.n_components_ == size
    assert model.certificate_.delta < 0.75 * relaxed.certificate_.delta
    assert (
        model.certificate_.delta < numax.PCAEmbedding(n_components=size).fit(X).certificate_.delta
    )


def neighbor_spread(model, data):
    before, after = squareform(pdist(data)), squareform(pdist(model.transform(data)))
    near = np.arange(len(data))[:, None], before.argsort(axis=1)[:, 1:11]
    return np.log(after[near] / before[near]).std()


def test_spare_components_go_to_neighbours(relaxed):
    model = NuMax(0.2, 24).fit(X)
    assert_meets_delta(model, X)
    assert model.n_components_ == 24
    assert neighbor_spread(model, X) < 0.7 * neighbor_spread(relaxed, X)


@pytest.mark.parametrize(("delta", "size"), [(0.3, None), (0.3, 20), (None, 20)])
def test_cosine_outputs_have_unit_length_and_ignore_the_inputs(delta, size):
    model = NuMax(delta, size, metric="cosine").fit(X)
    assert np.abs(assert_certificate_is_exact(model, X) - 1).max() <= (delta or 0.5)
    assert model.n_components_ == size or (size is None and model.n_components_ < 20)
    Y = model.transform(X)
    np.testing.assert_allclose(np.linalg.norm(Y, axis=1), 1)
    np.testing.assert_allclose(model.transform(X * np.logspace(-200, 200, 100)[:, None]), Y)


def test_a_path_of_deltas():
    deltas = [0.4, 0.1, 0.2]
    models = numax.path(X, deltas=deltas, trace_slack=0)
    for model, delta in zip(models, deltas, strict=True):
        assert (model.delta, model.warm_start) == (delta, False)
        assert_meets_delta(model, X)
        assert model.trace_ == pytest.approx(NuMax(delta, trace_slack=0).fit(X).trace_, rel=0.01)


def test_a_path_of_sizes():
    models = numax.path(X, sizes=[6, 10, 14])
    assert [model.n_components_ for model in models] == [6, 10, 14]
    for short, long in pairwise(models):
        assert (
            np.abs(assert_certificate_is_exact(long, X) - 1).max()
            < np.abs(assert_certificate_is_exact(short, X) - 1).max()
        )


@pytest.mark.parametrize("options", [{}, {"deltas": []}, {"deltas": [0.1], "sizes": [2]}])
def test_a_path_needs_one_range(options):
    with pytest.raises(ValueError, match=r"either|at least one"):
        numax.path(X, **options)


@pytest.mark.parametrize("options", [{"trace_slack": 0}, {"n_components": 12}])
def test_a_warm_refit_is_nearly_free(options):
    model = NuMax(warm_start=True, **options).fit(X)
    cold = model.n_iter_
    assert model.fit(X).n_iter_ <= cold / 4
    assert_certificate_is_exact(model, X)


@pytest.mark.parametrize(
    "data",
    [DIGITS[:130], X[:50], X[::-1], X[np.arange(100) // 2], draw_points()],
    ids=["more", "fewer", "reordered", "duplicated", "other features"],
)
def test_a_warm_start_reaches_the_optimum_of_the_new_data(data):
    model = NuMax(0.3, trace_slack=0, warm_start=True).fit(X).fit(data)
    cold = NuMax(0.3, trace_slack=0).fit(data)
    assert_meets_delta(model, data)
    assert model.lower_bound_ <= cold.trace_ <= model.trace_ / 0.99


def test_a_warm_start_with_many_more_points():
    data = draw_points(1500, 24)
    model = NuMax(0.1, trace_slack=0.1, warm_start=True).fit(data[:300]).fit(data)
    assert_meets_delta(model, data)
    assert model.trace_ <= 1.1 * 1.02 * model.lower_bound_
