import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from variants.oracle import assert_certified, assert_survives_saving, list_all_pairs

import numax
from numax import NuMaxBudget, Status
from numax.core.entries import ENTRIES

ALL_DIGITS = numax.datasets.load_digits()[0]
DIGITS = ALL_DIGITS[:60]  # Some of their pixels are constant.
CODES = {"signs": [-1, 1], "binary": [0, 1], "int4": range(-7, 8), "int8": range(-127, 128)}
each_kind = pytest.mark.parametrize("kind", ENTRIES)


def assert_of_its_kind(model, X, met=True):
    if model.entries == "nonnegative":
        assert model.components_.min() >= 0 and not hasattr(model, "codes_")
    else:
        assert model.codes_.dtype == np.int8 and np.isin(model.codes_, CODES[model.entries]).all()
        np.testing.assert_array_equal(model.components_, model.gain_ * model.codes_)
    assert model.n_components_ == (model.n_components or model.n_components_)
    assert_certified(model, X, list_all_pairs(len(X)), met=met)


def at_best_scale(X, rows):
    ratios = pdist(X @ rows.T, "sqeuclidean") / pdist(X, "sqeuclidean")
    return np.ptp(ratios) / (ratios.min() + ratios.max())


@pytest.fixture(scope="module")
def free():
    return numax.NuMax(n_components=12).fit(DIGITS)


@each_kind
def test_the_matrix_is_of_its_kind_and_beats_rounding(kind, free, tmp_path):
    model = NuMaxBudget(12, entries=kind).fit(DIGITS)
    assert_of_its_kind(model, DIGITS)
    delta, rounded = model.certificate_.delta, ENTRIES[kind].round(free.components_)
    assert delta == pytest.approx(at_best_scale(DIGITS, model.components_), abs=1e-6)
    assert delta < (1.15 if kind == "int8" else 0.9) * at_best_scale(DIGITS, rounded)

    assert_survives_saving(model, DIGITS, tmp_path)
    assert_of_its_kind(numax.load(tmp_path / "model.npz"), DIGITS)


def test_fine_codes_match_a_free_fit_on_enough_samples_to_hold_some_out():
    X = ALL_DIGITS[:200]
    free_delta = numax.NuMax(n_components=12).fit(X).certificate_.delta
    assert NuMaxBudget(12, entries="int8").fit(X).certificate_.delta < 1.15 * free_delta


def test_a_delta_takes_fewer_components_than_random_signs_and_a_warm_search_keeps_them():
    model = NuMaxBudget(entries="signs", delta=0.5, warm_start=True).fit(DIGITS)
    assert_of_its_kind(model, DIGITS)
    size = model.n_components_
    assert size < numax.BernoulliEmbedding(0.5).fit(DIGITS).n_rows_needed_ / 2
    assert (
        model.set_params(delta=model.certificate_.delta * 1.001).fit(DIGITS).n_components_ <= size
    )


@pytest.mark.parametrize("size", [2, None])
def test_a_missed_delta_warns(size):
    X = DIGITS[:20, 18:21]  # No three rows of three signs are orthogonal.
    with pytest.warns(ConvergenceWarning, match="No matrix"):
        model = NuMaxBudget(size, entries="signs", delta=0.01).fit(X)
    assert model.status_ is Status.NOT_FOUND
    assert_of_its_kind(model, X, met=False)


@each_kind
def test_a_cap_on_the_trace_holds_and_is_used(kind):
    model = NuMaxBudget(12, entries=kind, max_trace=9).fit(DIGITS)
    assert_of_its_kind(model, DIGITS)
    assert 8.99 < np.square(model.components_).sum() <= 9
    assert model.delta_bound_ <= model.certificate_.delta < 1


@each_kind
def test_sparse_input_with_fewer_points_than_components(kind):
    model = NuMaxBudget(8, entries=kind).fit(sparse.csr_array(DIGITS[:4]))
    assert_of_its_kind(model, DIGITS[:4])
    assert model.certificate_.delta < 0.3


@each_kind
@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"max_time": 0}])
@pytest.mark.parametrize("target", [{"n_components": 10}, {"delta": 1e-4}])
def test_a_fit_that_is_cut_short_is_still_of_its_kind(kind, limit, target):
    with pytest.warns(ConvergenceWarning, match="ended early"):
        model = NuMaxBudget(entries=kind, **limit, **target).fit(DIGITS)
    assert_of_its_kind(model, DIGITS, met=False)


@pytest.mark.parametrize("kind", ["binary", "nonnegative", "int4"])
def test_a_warm_refit_is_no_worse_and_takes_more_points(kind):
    model = NuMaxBudget(12, entries=kind, warm_start=True).fit(DIGITS[:50])
    first = model.certificate_.delta
    assert model.fit(DIGITS[:50]).certificate_.delta <= first + 1e-6
    assert not any("free" in entry.phase for entry in model.history_)
    assert_of_its_kind(model.fit(DIGITS), DIGITS)


def test_a_checkpoint_resumes_the_rounding(tmp_path):
    def halfway(entry):
        rounds.append(entry.phase == "rounding" and not entry.scanned)
        return sum(rounds) == 50

    rounds, model = [], NuMaxBudget(12, entries="signs", checkpoint=tmp_path / "state.npz")
    with pytest.warns(ConvergenceWarning):
        stopped = model.set_params(callback=halfway).fit(DIGITS).certificate_.delta
    model.set_params(callback=None).fit(DIGITS)
    assert model.status_ is Status.CONVERGED and model.n_iter_ < 50
    assert model.certificate_.delta <= stopped + 1e-6
    assert_of_its_kind(model, DIGITS)


@pytest.mark.parametrize(
    ("kind", "target"),
    [("signs", {"delta": 0.7}), ("binary", {"n_components": 32}), ("int8", {"n_components": 16})],
)
def test_coverage_holds_for_new_points(kind, target):
    X, new = np.split(np.random.default_rng(0).permutation(ALL_DIGITS)[:400], [200])
    model = NuMaxBudget(entries=kind, coverage=0.9, **target).fit(X)
    assert_of_its_kind(model, X)
    gaps = new[:, None] - X
    ratios = np.square(gaps @ model.components_.T).sum(axis=2) / np.square(gaps).sum(axis=2)
    assert model.guarantee_.delta < 0.95
    assert np.mean(np.abs(ratios - 1).max(axis=1) <= model.guarantee_.delta) > 0.85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 4, "entries": "int3"}, "entries"),
        ({"entries": "signs"}, "no budget"),
        ({"n_components": 4, "entries": "signs", "nested": True}, "cannot be combined"),
        ({"entries": "signs", "delta": 0.3, "max_trace": 4}, "need n_components"),
        ({"n_components": 4, "coverage": 0.9}, "needs entries"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        NuMaxBudget(**settings).fit(DIGITS)
