import logging
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import numax
from numax.cli import main
from numax.estimators import forecast
from numax.optimize import monitor

X = np.random.default_rng(0).normal(size=(6144, 6)) * 0.5 ** np.arange(6)
# The timed stage has 2,048 points in three tiles. On one thread and a clock that gains 40 s a
# tile, its last 1,572,352 pairs take 80 s, and so all pairs take 16 minutes.
EXPECTED = "18,871,296 pairs will take about 16 min, so expect this fit to take 48 min or more"


def slow_down_clocks(monkeypatch):
    for module in (forecast, monitor):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=count(1e9, 40).__next__))
    monkeypatch.setattr(
        "numax.scan.runner.wait", lambda running, **_: SimpleNamespace(done=list(running)[:1])
    )


@pytest.fixture
def slow(monkeypatch):
    slow_down_clocks(monkeypatch)


def fit(**params):
    return numax.NuMax(0.4, trace_slack=0, n_jobs=1, **params).fit(X)


def test_a_long_fit_logs_its_time_once_before_any_full_scan(slow, caplog):
    logged = []
    fit(callback=lambda entry: logged.append((entry.n_points, len(caplog.records))))
    assert {n_records for n_points, n_records in logged if n_points == len(X)} == {1}
    assert EXPECTED in caplog.text and "max_pairs" in caplog.text


def test_verbose_prints_it(slow, caplog, capsys):
    fit(verbose=True)
    assert EXPECTED in capsys.readouterr().err and "pairs will take" not in caplog.text


def test_the_command_line_prints_it_without_progress(slow, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(logging.getLogger("numax"), "propagate", False)  # Past pytest's handlers.
    np.save(tmp_path / "data.npy", X)
    main(["fit", str(tmp_path / "data.npy"), "--delta", "0.4", "--trace-slack", "0"])
    assert "--max-pairs" in capsys.readouterr().err


def test_a_short_fit_is_silent_and_the_timing_changes_no_result(monkeypatch, caplog):
    quiet = fit()
    assert "pairs will take" not in caplog.text
    slow_down_clocks(monkeypatch)
    np.testing.assert_array_equal(fit().components_, quiet.components_)
    assert "pairs will take" in caplog.text


def test_durations():
    spelled = map(forecast.format_duration, (90, 600, 3 * 3600, 5 * 86_400))
    assert list(spelled) == ["90 s", "10 min", "3 h", "5 days"]
