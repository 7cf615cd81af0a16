"""The trial of candidates: what uses up its allowance, and what ends it."""

from itertools import starmap, takewhile
from unittest.mock import Mock

import numpy as np
import pytest
from core.brute import assert_meets_delta, draw_points
from scipy.stats import binom

from numax import NuMax, PCAEmbedding, load
from numax.calibration.coverage import find_shortest_fit
from numax.calibration.split import ShuffledSamples
from numax.calibration.trial import CalibrationTrial, Candidate
from numax.core.bounds import PairBounds
from numax.data.metric import EUCLIDEAN
from numax.estimators.training import TrainingSet
from numax.optimize.map_builder import MapBuilder
from numax.optimize.monitor import Monitor
from numax.optimize.problem import Problem
from numax.scan.runner import ScanRunner

INDICES = np.arange(40)


def run_trial(X, sizes, allowance):
    """Test the first few features as maps, with the last ten samples set aside."""
    resources = ScanRunner(), Monitor(), np.random.default_rng(0)
    training = TrainingSet(X, EUCLIDEAN, None, PairBounds(), None, *resources, 0)
    whole = Problem(
        training.build_pair_set(0.5, None, None),
        MapBuilder(np.float64),
        Monitor(),
        0.01,
        training.rng,
    )
    samples = ShuffledSamples(INDICES, INDICES[::-1])
    trial = CalibrationTrial(whole, samples, 0.5, INDICES[:30], INDICES[30:], allowance)
    for size in takewhile(lambda _: not trial.has_ended, sizes):
        trial.test(Candidate(np.eye(size, X.shape[1]), 1.0, size))
    return [each.size for each in trial.passed], trial.training[30:].tolist()


def build_line():
    return np.pad(INDICES[:, None] * 1.0, ((0, 0), (0, 4)))


@pytest.mark.parametrize(
    ("allowance", "passed", "joined"),
    [(0, [5], [30]), (1, [5, 4], [30, 31]), (2, [5, 4, 2], [30, 31])],
)
def test_each_failing_sample_joins_the_training_samples_and_counts_once(allowance, passed, joined):
    X = build_line()
    X[30, 4] = X[31, 3] = 2
    X[31, 0], X[30, 0] = -1, -50
    X[0, 0], X[1, 0] = -0.5, -50.5  # Each of the two is flattened against one training sample.
    assert run_trial(X, [5, 4, 4, 3, 2], allowance) == (passed, joined)


def test_a_failing_pair_of_calibration_samples_ends_the_trial():
    X = build_line()
    X[39, [0, 4]] = 38, 0.1
    assert run_trial(X, [5, 4, 5], allowance=3) == ([5], [])


@pytest.mark.parametrize("n_samples", [630, 4000, 60_000])
@pytest.mark.parametrize("fraction", [0, 0.25])
@pytest.mark.parametrize("n_trials", [1, 2])
def test_the_split_proves_its_coverage(n_samples, fraction, n_trials):
    samples = ShuffledSamples(np.arange(n_samples), np.random.default_rng(0).permutation(n_samples))
    training, calibration, allowance = samples.split(0.99, fraction * n_samples, 32, n_trials)
    assert np.array_equal(np.sort(np.concatenate([training, calibration])), np.arange(n_samples))
    assert n_trials * binom.cdf(allowance, len(calibration), 0.01) <= 0.05
    assert (allowance > 0) == (fraction * n_samples >= 1000)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([(9, 0.4, False), (5, 0.4, False)], 9),
        ([(9, 0.4, True), (5, 0.3, False)], 5),
        ([(9, 0.4, True), (12, 0.4, True)], 9),
        ([(9, 0.4, True), (5, 0.5, False)], 9),
    ],
)
def test_only_an_early_end_is_retried_and_the_shortest_fit_within_delta_wins(outcomes, expected):
    def build_trial(size, delta, has_ended_early):
        fit = Mock(size=size, delta=delta, has_ended_early=has_ended_early)
        return Mock(fit_delta=Mock(return_value=(Mock(monitor=Monitor()), fit)))

    assert find_shortest_fit(starmap(build_trial, outcomes), None, 0.4)[1].size == expected


def test_corrected_samples_are_certified_and_the_allowance_is_saved(tmp_path):
    X = draw_points(1200, 16)
    model = NuMax(0.3, coverage=0.9).fit(X)
    assert_meets_delta(model, X)
    model.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").guarantee_ == model.guarantee_
    assert model.guarantee_.allowance > PCAEmbedding(0.3, coverage=0.9).fit(X).guarantee_.allowance
