from pathlib import Path

import numpy as np
import pytest

import numax
from numax.cli import verify
from numax.evaluation.encoding import QUANTIZATIONS

DIGITS = numax.datasets.load_digits()[0]


def test_new_data_is_tested_against_the_fitted_data(run):
    numax.PCAEmbedding(0.3).fit(DIGITS[:80]).save("m.npz")
    np.save("new.npy", DIGITS[80:130])
    line = "verify m.npz new.npy --against digits --against-first 80 --json"
    report = run(line).report
    assert (report["new_points"]["n_points"], report["new_points"]["n_fitted"]) == (50, 80)
    assert report["new_points"]["n_outside"] > 0 and not report["notes"]
    assert run(f"{line} --delta 0.9").report["passed"]
    assert "Not promised" in run("verify m.npz new.npy", 3).out
    assert "float16" in run("verify m.npz digits --first 80 --dtype float16 --delta 0.31").out


def test_every_kind_of_rounding_is_offered():
    assert verify.QUANTIZATIONS == QUANTIZATIONS


def test_repeated_sizes_make_a_sweep_and_its_plot(run):
    line = "compare digits --first 60 --method gaussian --size 4 --size 8 --seeds 2"
    runs = run(f"{line} --plot sweep.png --json").report["runs"]
    assert [(each["rows"], each["seed"]) for each in runs] == [(4, 0), (4, 1), (8, 0), (8, 1)]
    assert Path("sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_codec_is_measured_behind_each_map_and_alone(run):
    pytest.importorskip("faiss")
    report = run("compare digits --first 100 --method pca --size 8 --codec SQ8 --json").report
    assert [each["bytes_per_vector"] for each in report["codec"]["results"]] == [8, 64]


def test_a_matrix_and_noisy_recovery_are_compared(run):
    np.save("mine.npy", 5 * numax.PCAEmbedding(n_components=8).fit(DIGITS[:60]).components_)
    np.save("new.npy", DIGITS[60:80])
    line = "compare data.npy --held-out new.npy --method pca --size 8 --matrix mine.npy --snr 20"
    pca, mine = run(f"{line} --json").report["methods"]
    assert mine["recovery_snr"] == pytest.approx(pca["recovery_snr"]) and mine["name"] == "mine.npy"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare digits --size 4 --delta 0.1 --delta 0.2", "at most one --delta"),
        ("compare digits --seeds 3", "needs a sweep"),
        ("compare digits --plot sweep.txt", ".png"),
        ("verify m.npz digits --against-first 9", "need --against"),
    ],
)
def test_options_that_do_not_combine_are_refused(run, line, cause):
    assert cause in run(line, 2).err
