"""Limits, interruptions, and company: threads, processes and bare environments."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest
from core.brute import assert_certificate_is_exact, assert_meets_delta, draw_points
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import numax
from numax import NuMax, Status
from numax.core.threads import resolve_thread_count
from numax.datasets import load_digits

X, y = (part[:100] for part in load_digits())
MANY = draw_points(1250, 8)  # Two stages, and several tiles.


@pytest.mark.parametrize(
    "mode",
    [{}, {"n_components": 10}, {"delta": 0.2, "n_components": 14}, {"metric": "cosine"}],
    ids=str,
)
@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"max_iter": 1}, Status.ITERATION_LIMIT),
        ({"max_time": 0}, Status.TIME_LIMIT),
        ({"callback": lambda entry: not entry.scanned}, Status.STOPPED),
    ],
)
def test_a_limit_warns_and_leaves_a_true_certificate(mode, limit, status):
    with pytest.warns(ConvergenceWarning, match=status):
        model = NuMax(**mode, **limit).fit(X)
    assert model.status_ is status
    assert_certificate_is_exact(model, X)


def test_a_fit_stopped_in_an_early_stage_still_scans_every_pair():
    with pytest.warns(ConvergenceWarning):
        model = NuMax(max_time=0).fit(MANY)
    assert model.history_[0].n_points < len(MANY)
    assert_certificate_is_exact(model, MANY)


def test_a_fit_stopped_while_dropping_components_falls_back_to_a_certified_matrix():
    with pytest.warns(ConvergenceWarning, match="stopped"):
        model = NuMax(
            0.2, trace_slack=0.02, callback=lambda entry: entry.phase != "relaxation"
        ).fit(X)
    assert_meets_delta(model, X)


def test_the_callback_and_the_display_see_the_history(capsys):
    seen = []
    model = NuMax(0.4, callback=seen.append, verbose=True).fit(X)
    assert seen == model.history_
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", sum(entry.scanned for entry in seen))


def test_an_interrupted_fit_resumes_from_its_checkpoint(tmp_path):
    whole, seen = NuMax(0.2, trace_slack=0).fit(X), []

    def interrupt(entry):
        seen.append(entry)
        if len(seen) == len(whole.history_) - 2:
            raise KeyboardInterrupt

    model = NuMax(0.2, trace_slack=0, checkpoint=tmp_path / "state", callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.transform(X)
    assert_meets_delta(model.set_params(callback=None).fit(X), X)
    assert model.n_iter_ <= whole.n_iter_ / 2
    assert [file.name for file in tmp_path.iterdir()] == ["state"]


def test_a_checkpoint_is_kept_current_for_a_kill(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=count(0, 60).__next__)
    monkeypatch.setattr("numax.estimators.progress.time", clock)
    file, states = tmp_path / "state", []
    options = {"delta": 0.4, "trace_slack": 0, "checkpoint": file}
    whole = NuMax(**options, callback=lambda _: states.append(file.read_bytes())).fit(X)
    file.write_bytes(states[-1])
    assert NuMax(**options).fit(X).n_iter_ <= whole.n_iter_ / 4


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    file = tmp_path / "state"
    NuMax(0.4, checkpoint=file).fit(X[:20])
    saved = file.read_bytes()
    for delta, data in [(0.3, X[:20]), (0.4, X[1:21])]:
        with pytest.raises(ValueError, match="other data or settings"):
            NuMax(delta, checkpoint=file).fit(data)
    assert file.read_bytes() == saved


def test_an_interrupted_scan_leaves_no_threads_behind():
    def interrupt(done, total):
        raise KeyboardInterrupt

    before = threading.active_count(), resolve_thread_count(None)
    with pytest.raises(KeyboardInterrupt):
        numax.distortion(MANY, MANY[:, :3], n_jobs=2, progress=interrupt)
    assert (threading.active_count(), resolve_thread_count(None)) == before


def test_too_large_a_fit_is_refused_with_its_size(monkeypatch):
    with pytest.raises(ValueError, match="limit is 16,384"):
        NuMax().fit(sparse.eye(20_000, format="csr"))
    monkeypatch.setattr("numax.core.limits.get_available_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match=r"needs about [\d.]+ GB"):
        NuMax().fit(X)


def threaded_fit(_=None):
    return NuMax(0.5, trace_slack=0, n_jobs=2).fit(MANY).certificate_


def test_fits_in_several_threads():
    n_threads = resolve_thread_count(None)
    with ThreadPoolExecutor(3) as executor:
        certificates = list(executor.map(threaded_fit, range(3)))
    assert [each.delta for each in certificates] == pytest.approx([threaded_fit().delta] * 3, 0.01)
    assert resolve_thread_count(None) == n_threads


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fit_in_a_fork_of_a_process_that_has_fitted():
    expected, context = threaded_fit(), multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    child = context.Process(target=lambda: sender.send(threaded_fit()), daemon=True)
    child.start()
    assert receiver.poll(120)
    assert receiver.recv() == expected
    child.join()


def test_a_parallel_grid_search():
    pipeline = make_pipeline(NuMax(), KNeighborsClassifier(1))
    search = GridSearchCV(pipeline, {"numax__delta": [0.3, 0.6]}, cv=2, n_jobs=2).fit(X, y)
    assert search.cv_results_["mean_test_score"].min() > 0.6
    assert_meets_delta(search.best_estimator_[0], X)


def run(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def test_kernels_compile_where_no_directory_can_hold_a_cache():
    code = """
import tempfile

def read_only(*args, **kwargs):  # How numba tries each directory. Permissions would not stop root.
    raise PermissionError

tempfile.TemporaryFile = read_only
import numax
from numax.backend.cpu_distances import compute_dense_distances as kernel
print(numax.distortion([[0], [1], [3]], [[0], [1], [2]]).lower, kernel.stats.cache_path)
"""
    assert run(code) == "0.25 None"


def test_loading_and_transforming_compile_nothing_and_import_no_cvxpy(tmp_path):
    NuMax(0.4).fit(X[:20]).save(tmp_path / "model.npz")
    code = """
import gc, sys, numax
shape = numax.load(sys.argv[1]).transform([[1] * 64]).shape
kernels = [item for item in gc.get_objects() if type(item).__name__ == "CPUDispatcher"]
print(shape[0], "cvxpy" in sys.modules, sum(len(kernel.signatures) for kernel in kernels))
"""
    assert run(code, tmp_path / "model.npz") == "1 False 0"
