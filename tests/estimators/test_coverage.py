"""The guarantee for new points."""

import sys
import warnings
from itertools import pairwise, product, takewhile
from pathlib import Path

import numpy as np
import pytest
from core.brute import assert_meets_delta, draw_points
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import binom
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import numax
from numax import GaussianEmbedding, NuMax, NuMaxClass, PCAEmbedding
from numax.cli import main

sys.path.insert(0, str(Path(__file__).parents[2]))  # The benchmarks are not installed.

from benchmarks.coverage import SOURCES, run_trials

X, NEW = np.split(draw_points(1300, 16), [300])
# At a coverage of 0.9, a valid fit covers less than this once in a thousand times.
MIN_COVERAGE = 0.82


def measure_coverage(model, X=X, new=NEW, labels=None):
    """Return the fraction of new points that are in the guaranteed band."""
    metric = "cosine" if model.metric == "cosine" else "sqeuclidean"
    ratios = cdist(model.transform(new), model.transform(X), metric) / cdist(new, X, metric)
    errors = ratios / model.certificate_.scale - 1
    if labels:
        errors = np.where(labels(new)[:, None] == labels(X), errors, -errors).clip(0)
    return np.mean(np.abs(errors).max(axis=1) <= model.guarantee_.delta)


def find_first_calibration(method, y=None):
    """Return the samples that the first trial sets aside. An interrupted fit has no other trial."""
    with pytest.warns(ConvergenceWarning):
        return list(method(0.4, coverage=0.9, max_iter=1).fit(X, y).guarantee_.calibration_indices)


def test_few_fits_fall_short():
    """A method that falls short in a third of its fits passes this 3 times in 1,000."""
    results = [run_trials(source, n_draws=10, n_tested=1000) for source in SOURCES]
    assert sum(result["short"] for result in results) <= binom.ppf(0.995, 10 * len(SOURCES), 0.05)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("method", [NuMax, PCAEmbedding, GaussianEmbedding])
def test_every_method_holds_for_fitted_and_new_points(method, metric):
    model = method(0.4, coverage=0.9, metric=metric).fit(X)
    assert_meets_delta(model, X)
    assert (model.guarantee_.delta, model.guarantee_.coverage) == (0.4, 0.9)
    assert measure_coverage(model) >= MIN_COVERAGE
    assert model.n_components_ < 16 or method is GaussianEmbedding


@pytest.mark.parametrize(
    ("method", "size"), [(NuMax, 8), *product([PCAEmbedding, GaussianEmbedding], [None, 8])]
)
def test_the_map_does_not_depend_on_calibration_samples_that_pass(method, size):
    data = np.pad(X, ((0, 0), (0, 2)))  # These features leave a complement to the span.
    model = method(None if size else 0.4, size, coverage=0.9).fit(data)
    calibration = list(model.guarantee_.calibration_indices)
    assert f"but the {len(calibration)} set aside" in str(model.guarantee_)
    data[calibration] += 1e-7 * np.random.default_rng(0).standard_normal((len(calibration), 18))
    np.testing.assert_allclose(clone(model).fit(data).components_, model.components_, atol=1e-12)


def test_no_candidate_depends_on_a_calibration_sample_before_it_fails():
    def record_traces(data):
        """Return the traces until a calibration sample joins, or a second trial starts."""
        history = NuMax(0.4, coverage=0.9).fit(data).history_
        steps = takewhile(lambda s: s[0].n_points <= s[1].n_points <= n_training, pairwise(history))
        return [entry.trace for _, entry in steps]

    calibration = find_first_calibration(NuMax)
    n_training = len(X) - len(calibration)
    changed = X.copy()
    changed[calibration] = NEW[: len(calibration)]
    traces, other_traces = record_traces(X), record_traces(changed)
    count = min(len(traces), len(other_traces))
    assert count > 8 and traces[:count] == other_traces[:count]


def test_a_warm_start_is_not_used():
    model = NuMax(0.4, warm_start=True).fit(X).set_params(coverage=0.9)
    with warnings.catch_warnings(action="ignore"):  # The size changes.
        traces = [entry.trace for entry in model.fit(X).history_]
    assert traces == pytest.approx([entry.trace for entry in clone(model).fit(X).history_], 1e-3)


def test_a_checkpoint_replays_the_finished_candidates(tmp_path):
    whole = NuMax(0.4, coverage=0.9).fit(X)
    model = NuMax(0.4, coverage=0.9, checkpoint=tmp_path / "state.npz", max_iter=whole.n_iter_ - 1)
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        model.fit(X)
    model.set_params(max_iter=1000).fit(X)
    assert model.n_iter_ < whole.n_iter_ and model.n_components_ <= whole.n_components_ + 1
    assert_meets_delta(model, X)


def test_copies_are_set_aside_together_and_count_once():
    model = NuMax(0.3, coverage=0.9).fit(np.repeat(X, 3, axis=0))
    indices = np.reshape(model.guarantee_.calibration_indices, (-1, 3))
    assert len(indices) == model.guarantee_.n_calibration and (np.ptp(indices // 3, 1) == 0).all()
    assert measure_coverage(model) >= MIN_COVERAGE
    with pytest.raises(ValueError, match=r"90 distinct samples.* there are 40\."):
        NuMax(0.3, coverage=0.9).fit(np.repeat(X[:40], 3, axis=0))


def test_a_class_of_two_members_may_be_set_aside():
    calibration = find_first_calibration(NuMax)
    y = np.isin(np.arange(len(X)), calibration[:2])
    model = NuMaxClass(0.4, coverage=0.9).fit(X, y)
    assert find_first_calibration(NuMaxClass, y) == calibration
    assert model.certificate_.delta <= model.guarantee_.delta == 0.4


def test_pca_gives_all_spare_room_to_the_lower_side():
    certificate = PCAEmbedding(0.4, coverage=0.9).fit(X).certificate_
    assert 1.39 < certificate.upper <= 1.4


def test_classes():
    def labels(points):
        return (points[:, 0] > 0).astype(int)

    model = NuMaxClass(0.3, coverage=0.9).fit(X, labels(X))
    assert model.certificate_.delta <= 0.3 and model.n_components_ < 16
    assert measure_coverage(model, labels=labels) >= MIN_COVERAGE
    assert "above 1 - 0.3 between classes and below 1 + 0.3 within" in str(model.guarantee_)


def test_samples_sorted_by_class():
    def draw(count, seed):
        points = draw_points(count, 16, seed)
        points[count // 2 :] = points[count // 2 :, ::-1]
        return points

    assert (
        measure_coverage(NuMax(0.4, coverage=0.9).fit(draw(300, 1)), draw(300, 1), draw(999, 2))
        >= MIN_COVERAGE
    )


@pytest.mark.parametrize("method", [NuMax, PCAEmbedding, GaussianEmbedding])
def test_a_size_alone_reports_its_delta(method):
    model = method(n_components=7, coverage=0.9).fit(X)
    assert model.n_components_ == 7 and model.guarantee_.delta < model.certificate_.delta
    assert MIN_COVERAGE <= measure_coverage(model) < 0.995


def test_a_size_that_misses_delta_is_guaranteed_at_what_it_reached():
    with pytest.warns(ConvergenceWarning, match="No matrix"):
        model = NuMax(0.05, 4, coverage=0.9).fit(X)
    assert model.certificate_.delta > model.guarantee_.delta > 0.05


def test_prefixes():
    model = NuMax(n_components=9, prefixes=[6], coverage=0.9).fit(X)
    assert model.guarantee_.delta < model.prefix_certificates_[6].delta < 1


@pytest.mark.parametrize(
    "data",
    [
        sparse.csr_array(np.where(np.abs(X) > 0.05, X, 0)),
        X.astype(np.float16),
        np.repeat(X[:100], 3, axis=0),
        np.vstack([np.zeros((200, 16)), X[:100]]),
        X[:, :1],
        X[:, :3] @ X[:3],
        draw_points(120, 200),
    ],
    ids=["sparse", "float16", "repeats", "mostly one point", "a line", "a subspace", "wide"],
)
@pytest.mark.parametrize("method", [NuMax, PCAEmbedding])
def test_kinds_of_input(method, data):
    model = method(0.4, coverage=0.9).fit(data)
    assert model.certificate_.delta <= model.guarantee_.delta == 0.4


def test_on_wide_data_it_is_not_much_longer_than_a_gaussian_matrix():
    data, new = np.split(np.random.default_rng(0).standard_normal((420, 600)), [120])
    model = NuMax(0.5, coverage=0.9).fit(data)
    assert model.n_components_ <= 1.3 * GaussianEmbedding(0.5, coverage=0.9).fit(data).n_components_
    assert measure_coverage(model, data, new) >= MIN_COVERAGE


def test_the_identity_is_the_last_resort():
    points = np.random.default_rng(0).standard_normal((100, 400))
    assert NuMax(0.05, coverage=0.9).fit(points).n_components_ == 400


@pytest.mark.parametrize("limit", [{"max_time": 0}, {"max_iter": 3}, {"callback": lambda _: True}])
def test_a_fit_that_ends_early_keeps_its_guarantee(limit):
    with pytest.warns(ConvergenceWarning, match="ended early"):
        model = NuMax(0.4, coverage=0.9, **limit).fit(X)
    assert_meets_delta(model, X)
    assert measure_coverage(model) >= MIN_COVERAGE


def test_the_error_says_how_many_points_are_needed():
    with pytest.raises(ValueError, match="at least 90 distinct samples"):
        NuMax(0.4, coverage=0.9).fit(X[:89])
    assert NuMax(0.4, coverage=0.9).fit(X[:90]).guarantee_


def test_the_command_saves_the_guarantee(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", X)
    assert main(["fit", "data.npy", "--delta", "0.4", "--coverage", "0.9", "-o", "model.npz"]) == 0
    model = numax.load("model.npz")
    assert model.guarantee_ == NuMax(0.4, coverage=0.9).fit(X).guarantee_
    assert model.guarantee_.n_trials == 2
    assert "95% confidence" in capsys.readouterr().out and measure_coverage(model) >= MIN_COVERAGE


def test_constrained_entries():
    model = numax.NuMaxBudget(entries="int4", delta=0.5, coverage=0.9).fit(X)
    assert model.certificate_.delta <= model.guarantee_.delta == 0.5
    assert measure_coverage(model) >= MIN_COVERAGE
