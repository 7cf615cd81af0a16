import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest

import numax


@pytest.fixture
def model(table):
    model = numax.PCAEmbedding(0.3).fit(table)
    model.save("m.npz")
    return model


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_transform_keeps_identifiers(run, model, table):
    line = "transform m.npz data.csv --id-column id --id-column digit -o out.csv --json"
    assert run(line).report["n_samples"] == 60
    out = pd.read_csv("out.csv", dtype={"id": str})
    assert out["id"][7] == "007"
    assert np.allclose(out.iloc[:, 2:], model.transform(table))


def test_transform_agrees_with_python_for_a_float32_model(run, table):
    model = numax.PCAEmbedding(0.3).fit(table.to_numpy(np.float32))
    assert model.components_.dtype == np.float32
    model.save("m.npz")
    np.save("close.npy", X := table.to_numpy()[:1] + 1e-7 * table.to_numpy())
    run("transform m.npz close.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), model.transform(X), strict=True)


def test_faiss_reconstruct_agrees_with_inverse_transform(run, table):
    model = numax.GaussianEmbedding(n_components=8).fit(X := table.to_numpy(np.float32))
    model.save("m.npz")
    run("export m.npz -o m.faiss")
    index = faiss.read_index("m.faiss")
    index.add(X)
    expected = model.inverse_transform(model.transform(X))
    np.testing.assert_allclose(index.reconstruct_n(0, len(X)), expected, atol=1e-3)


def test_positional_column_matching_is_reported(run, model, table):
    shuffled = table.sample(frac=1, axis=1, random_state=0)
    shuffled.to_csv("shuffled.csv", index=False)
    assert "matched by name" in run("transform m.npz shuffled.csv -o out.npy").err
    assert np.allclose(np.load("out.npy"), model.transform(table))
    assert "Passed" in run("verify m.npz shuffled.csv").out

    table.rename(columns={"p5": "q"}).to_csv("renamed.csv", index=False)
    assert "lacks 'p5'" in run("transform m.npz renamed.csv -o out.npy", 1).err
    for data in ("renamed.csv --ignore-names", "data.npy"):
        assert "by position" in run(f"transform m.npz {data} -o out.npy").err


@pytest.mark.parametrize(
    ("line", "input_name"),
    [
        ("transform m.npz in.ids.csv --id-column id --id-column digit -o in.npy", "in.ids.csv"),
        ("transform m.mat data.npy -o m.mat", "m.mat"),
        ("export m.npz -o m.npz --format onnx", "m.npz"),
        ("export m.npz -o data.npy --sample data.npy", "data.npy"),
    ],
)
def test_no_output_replaces_an_input(run, model, line, input_name):
    model.save("m.mat")
    Path("data.csv").rename("in.ids.csv")
    before = Path(input_name).read_bytes()
    assert "would replace" in run(line, 1).err
    assert Path(input_name).read_bytes() == before


def test_exported_matrix_verifies(run, model):
    assert run("export m.npz -o map.npy --json").report["paths"][0] == "map.npy"
    report = run("verify map.npy data.npy --json").report
    assert report["delta"] == pytest.approx(model.certificate_.delta) and report["passed"] is None
    run("verify map.npy data.npy --delta 0.3")
    run("verify map.npy data.npy --delta 0.1", 3)
    np.save("int8.npy", np.rint(100 * model.components_).astype(np.int8).T)
    assert run("verify int8.npy data.npy --json").report["scale"] == pytest.approx(1e4, rel=0.02)
    report = run("verify m.npz data.npy --quantize int8 --sample 90 --delta 0.5 --json").report
    assert (report["exhaustive"], report["n_pairs"]) == (False, 90)


def test_deploying_imports_nothing_heavy(model):
    result = run_python("""
import sys
from numax.cli import main
for command in ["", "fit", "transform", "verify", "compare", "export"]:
    assert main([*command.split(), "--help"]) == 0
assert "numpy" not in sys.modules
assert main("transform m.npz data.npy -o out.npy".split()) == 0
assert main("export m.npz -o map.npy".split()) == 0
assert not {"numba", "sklearn", "cvxpy"} & sys.modules.keys()
""")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Examples:") == 6


@pytest.mark.parametrize(
    ("name", "handler", "code"),
    [
        ("SIGINT", "raise", 130),
        ("SIGINT", "time.sleep(600)", 130),
        ("SIGTERM", "signal.raise_signal(signal.SIGTERM); print('cleaned up'); raise", 143),
        ("SIGTERM", "time.sleep(600)", 143),
    ],
)
def test_signal_ends_the_run_and_leaves_only_the_old_output(model, name, handler, code):
    Path("out.npy").write_text("old")
    before = set(Path().iterdir())
    result = run_python(f"""
import signal, threading, time
import numax.io.writers
from numax.cli.program import main

def interrupted(*_):
    try:
        signal.raise_signal(signal.{name})
    except KeyboardInterrupt:
        {handler}

signal.signal(signal.SIGINT, signal.default_int_handler)
numax.io.writers.chain = interrupted
if {"sleep" in handler}:
    wait = threading.Event.wait
    threading.Event.wait = lambda event, timeout=None: wait(event, timeout and 0.1)
raise SystemExit(main("transform m.npz data.npy -o out.npy".split()))
""")
    assert result.returncode == code and result.stderr.endswith("Interrupted.\n")
    assert ("cleaned up" in result.stdout) == ("cleaned up" in handler)
    assert Path("out.npy").read_text() == "old" and set(Path().iterdir()) == before


def test_lossy_output_requires_an_option_and_reports_no_delta(run, table):
    X = np.vstack([table, table[:1] + 1e-8])
    np.save("close.npy", X)
    numax.PCAEmbedding(0.3).fit(X).save("m.npz")
    for line, option in [
        ("transform m.npz close.npy -o out.fvecs", "--dtype float32"),
        ("export m.npz -o m.faiss", "--allow-rounding"),
        ("export m.npz -o head --format sentence-transformers", "--allow-rounding"),
    ]:
        assert option in run(line, 1).err
        report = run(f"{line} {option} --json").report
        assert report["lossy"] and report["delta"] is None
    assert run("transform m.npz data.npy -o out.fvecs --json").report["delta"] <= 0.3
