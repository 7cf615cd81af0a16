import numpy as np
import pytest

from numax.sensing import Acquisition, MatchedFilter, acquire_until_stable


def test_acquisition_stops_at_the_first_stable_run():
    readings = iter([1, 1, -5, 9, 1, 1, 77])
    result = acquire_until_stable(readings, lambda y: y.sum() > 0)
    assert result == Acquisition(True, 6, stable=True)
    assert next(readings) == 77


def test_exhausted_readings_are_reported_as_unstable():
    assert acquire_until_stable([[0, 0], [0]], len) == Acquisition(3, 3, stable=False)


def test_a_longer_run_raises_accuracy_and_noise_raises_the_measurement_count():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((60, 60))
    noiseless = rng.standard_normal((3, 60)) @ A.T
    filters = {m: MatchedFilter(A[:m]).fit(noiseless[:, :m], range(3)) for m in range(4, 61, 4)}

    def run_trials(sigma, patience):
        results = [
            acquire_until_stable(
                np.split(noiseless[:1] + sigma * rng.standard_normal(60) @ A.T, 15, axis=1),
                lambda Y: filters[Y.shape[1]].predict(Y)[0],
                patience,
            )
            for _ in range(40)
        ]
        return np.mean([(r.decision == 0, r.n_measurements) for r in results], axis=0)

    assert run_trials(0.01, patience=3).tolist() == [1, 12]
    (short_run_accuracy, _), (long_run_accuracy, n_measurements) = (
        run_trials(2, patience=1),
        run_trials(2, patience=6),
    )
    assert long_run_accuracy > short_run_accuracy + 0.1
    assert 24 < n_measurements < 60


def test_invalid_input_raises():
    with pytest.raises(ValueError, match="empty"):
        acquire_until_stable([], len)
    with pytest.raises(ValueError, match="patience"):
        acquire_until_stable([1], len, patience=0)
