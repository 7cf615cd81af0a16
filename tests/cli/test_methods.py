import numpy as np
import pytest

import numax

BASELINES = ["bernoulli", "sparse", "fourier", "orthoprojector", "adagio"]


def test_designs_and_baselines_are_compared(run):
    methods = " ".join(f"--method {name}" for name in ["orthonormal", "budget", *BASELINES])
    out = run(f"compare data.npy --size 6 --max-nonzeros 20 {methods}").out.lower()
    assert all(name in out for name in ["orthonormal", "budget", *BASELINES])
    run("compare data.npy --method dictionary", code=2)


@pytest.mark.filterwarnings("default::sklearn.exceptions.ConvergenceWarning")
def test_orthonormal_components_report_their_bound(run):
    report = run("fit data.npy --method orthonormal --size 6 --delta 0.2 --json", code=3).report
    assert 0.2 < report["delta_bound"] <= report["delta"]
    run("fit data.npy --method orthonormal --metric cosine", code=2)


def test_an_energy_budget_promises_only_what_it_reached(run):
    report = run("fit data.npy --method budget --max-trace 5 -o model.npz --json").report
    assert report["requested_delta"] is None
    assert report["trace"] <= 5 and report["delta"] > 0.2
    run("verify model.npz data.npy")
    assert "no budget" in run("fit data.npy --method budget", code=1).err
    run("fit data.npy --max-trace 5", code=2)


def test_sparse_nested_components(run):
    line = "fit data.npy --first 20 --method budget --size 5 --max-nonzeros 16 --nested"
    report = run(f"{line} -o model.npz --json").report
    model = numax.load("model.npz")
    assert np.count_nonzero(model.components_, axis=1).max() <= 16
    assert report["prefix_deltas"] == model.prefix_deltas_.tolist()


def test_a_dictionary_is_fitted_and_not_verified_as_distances(run):
    out = run("fit data.npy --first 12 --method dictionary --size 8 -o model.npz").out
    assert "coherence" in out
    assert "coherence of atoms" in run("verify model.npz data.npy", code=4).out
