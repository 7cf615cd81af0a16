import json
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from core.brute import assert_meets_delta, draw_points

import numax
from numax.cli import main
from numax.core import memory
from numax.core.limits import limit_memory
from numax.data.basis import needs_implicit_axes


def is_on_disk(array):
    return isinstance(array.base, np.memmap)


def test_arrays_go_to_disk_while_the_budget_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with limit_memory(10e6):
        first, second = (memory.allocate((10**6,), np.float32) for _ in range(2))
        assert (is_on_disk(first), is_on_disk(second)) == (False, True)
        assert not second.any() and not list(tmp_path.iterdir())
        del first
        assert not is_on_disk(memory.allocate((10**6,), np.float32))
    assert not is_on_disk(memory.allocate((10**7,), np.float32))


def test_a_full_disk_is_refused(monkeypatch):
    monkeypatch.setattr(memory.shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with limit_memory(1), pytest.raises(MemoryError, match="TMPDIR"):
        memory.allocate((10**6,), np.float32)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_fit_with_every_array_on_disk_is_the_same(tmp_path, dtype, metric):
    np.save(tmp_path / "X.npy", draw_points(200).astype(dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    plain = numax.NuMax(0.4, metric=metric).fit(X)
    with limit_memory(1e8, spillable_fraction=0):
        spilled = numax.NuMax(0.4, metric=metric).fit(X)
    np.testing.assert_array_equal(spilled.components_, plain.components_)
    assert spilled.certificate_ == plain.certificate_
    assert not is_on_disk(spilled.components_) and not is_on_disk(spilled.transform(X))


def test_a_budget_that_is_too_small_is_refused_with_the_required_size():
    with pytest.raises(MemoryError, match=r"needs about [\d.]+ GB, .* max_memory"):
        numax.NuMax(max_memory=1000).fit(draw_points())
    with pytest.raises(MemoryError, match=r"Fitting this data .* max_memory"):
        numax.path(draw_points(), deltas=[0.2, 0.4], max_memory=1000)
    with pytest.raises(ValueError, match="max_memory"):
        numax.NuMax(max_memory="2GB").fit(draw_points())


def test_the_command_line_takes_gigabytes(capsys):
    line = ["fit", "digits", "--first", "50", "--json", "--max-memory"]
    assert main([*line, "0.1"]) == 0
    assert json.loads(capsys.readouterr().out)["exhaustive"]
    assert main([*line, "0.0001"]) != 0


@pytest.mark.parametrize("spread", [0, 1e7])
def test_wide_dense_data_needs_no_stored_axes(spread):
    X = draw_points(40, 6) @ np.random.default_rng(0).normal(size=(6, 3000))
    X += spread * np.eye(2, 3000)[np.arange(40) % 2]
    stored = numax.NuMax(0.3, trace_slack=0).fit(X)
    assert not needs_implicit_axes(X)
    with limit_memory(1e7):
        assert needs_implicit_axes(X)
        implicit = numax.NuMax(0.3, trace_slack=0).fit(X)
    assert_meets_delta(implicit, X, tol=1e-7)
    assert implicit.trace_ == pytest.approx(stored.trace_, rel=0.01)
