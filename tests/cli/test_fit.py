from pathlib import Path

import numpy as np
import pytest

import numax
from numax.cli.methods import METHODS

NAMED = "--id-column id --label-column digit"
warned = pytest.mark.filterwarnings("always::sklearn.exceptions.ConvergenceWarning")


# A budget and a dictionary are asked other questions, in test_methods.py.
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"budget", "dictionary"}))
def test_every_method_fits_saves_and_verifies(run, method):
    result = run(f"fit data.csv {NAMED} --method {method} --delta 0.4 -o m.npz --json")
    model = numax.load("m.npz")
    assert type(model).__name__ == METHODS[method].estimator
    assert numax.Certificate.from_dict(result.report) == model.certificate_
    assert result.report["delta"] <= result.report["requested_delta"] == 0.4
    assert "60 rows of 64 features" in result.err and "p0" in result.err
    assert run(f"verify m.npz data.csv {NAMED} --json").report["passed"]


def test_options_reach_the_estimator(run):
    run(
        "fit data.npy -o m.npz --delta 0.3 --trace-slack 0 --solver admm --neighbours 2 --tol 0.02 "
        "--min-distance 0.5 --max-iter 500 --time-limit 600 --seed 7 --threads 1 --first 20"
    )
    expected = numax.NuMax(0.3, trace_slack=0, solver="admm", n_neighbors=2, tol=0.02)
    expected.set_params(min_distance=0.5, max_iter=500, max_time=600, random_state=7, n_jobs=1)
    assert numax.load("m.npz").get_params() == expected.get_params()


def test_pairs_and_importance_are_part_of_the_promise(run, table):
    table.assign(w=np.linspace(1, 2, 60)).to_csv("weighted.csv", index=False)
    Path("pairs.csv").write_text("0,1\n2,3\n4,50\n")
    terms = "weighted.csv --importance-column w --pairs pairs.csv --json"
    report = run(f"fit {terms} -o m.npz").report
    assert (report["n_pairs"], report["weighted"], report["n_features"]) == (3, True, 64)
    assert run(f"verify m.npz {terms}").report["passed"]
    assert "not tested" in run("verify m.npz data.npy", 4).out


def test_held_out_points_are_reported(run, table):
    np.savez("both.npz", train=table[:40], test=table[40:])
    report = run("fit both.npz --key train --held-out-key test --json").report
    spread = report["held_out"]["distribution"]
    assert (report["n_samples"], spread["n_measured"]) == (40, 190)
    assert 0 < spread["share_outside"] < spread["share_bound"]


def test_json_has_null_for_a_missing_gap(run):
    assert run("fit data.npy --size 64 --json").report["gap"] is None


@warned
def test_a_missed_delta_is_saved_with_exit_code_3(run):
    result = run("fit data.npy --method pca --size 2 --delta 0.1 -o m.npz", 3)
    assert "NOT met" in result.out and result.err.splitlines()[1].startswith("Warning: ")
    assert numax.load("m.npz").certificate_.delta > 0.1


@warned
def test_a_fit_cut_short_has_exit_code_4(run):
    assert run("fit data.npy --size 5 --time-limit 0 --json", 4).report["status"] == "time limit"


@warned
def test_a_checkpoint_goes_only_once_a_finished_model_is_saved(run, monkeypatch):
    line, state = "fit data.npy --checkpoint state.npz -o m.npz", Path("state.npz")
    assert "Kept state.npz" in run(f"{line} --max-iter 1", 3).err
    with monkeypatch.context() as patch:
        patch.setattr(numax.NuMax, "save", lambda *_: Path("full/disk").touch())
        run(line, 1)
    assert state.exists()
    run(line)
    assert not state.exists() and numax.load("m.npz").checkpoint is None


def test_a_warm_start_keeps_the_settings_that_are_not_given(run):
    run("fit data.npy --delta 0.35 --trace-slack 0 -o cold.npz")
    run("fit data.npy --warm-start cold.npz -o warm.npz")
    cold, warm = numax.load("cold.npz"), numax.load("warm.npz")
    assert warm.get_params() == cold.get_params() and warm.n_iter_ < cold.n_iter_
    assert run("fit data.npy --warm-start cold.npz --size 60 --json").report["meets_delta"] is None
    assert "--method numax" in run("fit data.npy --warm-start cold.npz --method pca", 2).err


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("fit data.npy -o data.npy", 1, "would replace"),
        ("fit data.npy -o m.npz --checkpoint m.npz", 1, "would replace"),
        ("fit data.npy -o nowhere/m.npz", 1, "does not exist"),
        ("compare data.npy --report ./data.npy", 1, "would replace"),
        ("fit data.npy --held-out squares", 1, "256 features"),
        ("fit data.npy --held-out data.npy", 2, "is the training data"),
        ("fit missing.npy", 1, "missing.npy: No such file"),
        ("fit digit", 1, "one of digits"),
        ("fit data.csv", 1, "--id-column"),
        ("fit digits --key x", 2, "--key does not apply"),
        ("fit data.npy --delta 2", 2, "--delta"),
        ("fit data.npy --method pca --solver admm", 2, "--solver does not apply to pca"),
        ("fit data.csv --id-column id --importance-column digit --method pca", 2, "--importance"),
        ("compare data.npy --method pca --time-limit 1", 2, "--time-limit does not apply"),
        ("fit data.npy --method class-aware", 2, "--label-column"),
    ],
)
def test_faults_get_one_line_before_any_fit(run, monkeypatch, line, code, cause):
    monkeypatch.setattr(numax.NuMax, "_solve", lambda *_: pytest.fail("It began to fit."))
    result = run(line, code)
    (message,) = [each for each in result.err.splitlines() if not each.startswith("Read ")]
    assert message.startswith("Error: ") and cause in message and not result.out


def test_compare_prints_each_method_and_writes_a_page(run):
    lines = run("compare digits --first 80 --trace-slack 0 --report page.html").out.splitlines()
    assert [line.split()[0] for line in lines[4:8]] == ["method", "NuMax", "PCA", "Gaussian"]
    assert "Gaussian" in Path("page.html").read_text("utf-8")


def test_compare_reports_a_missed_delta(run):
    report = run("compare data.npy --method pca --size 3 --delta 0.1 --json", 3).report
    assert report["delta"] == report["methods"][0]["delta"] > report["requested_delta"]
