"""Threads and memory on machines unlike this one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import joblib
import pytest

from numax.core import limits, threads


class PerThreadBlas:
    """A stub of threadpoolctl's controller of MKL, or with no libraries for Accelerate."""

    def __init__(self, libraries):
        self.libraries, self.local = libraries, threading.local()

    def count(self):
        return getattr(self.local, "count", 4)

    def info(self):
        entry = {"filepath": "blas", "num_threads": self.count()}
        return [entry | library for library in self.libraries]

    def select(self, filepath):
        return self if filepath else PerThreadBlas([])

    def limit(self, limits):
        restore = ExitStack()
        restore.callback(setattr, self.local, "count", self.count())
        self.local.count = limits
        return restore


@pytest.fixture
def blas(monkeypatch):
    def install(*libraries):
        controller = PerThreadBlas(libraries)
        monkeypatch.setattr(threads, "_get_blas", lambda: controller)
        monkeypatch.setattr(
            threads, "_get_per_thread_blas", threads._get_per_thread_blas.__wrapped__
        )
        return controller

    return install


@pytest.mark.parametrize(
    "library", [{"internal_api": "mkl"}, {"internal_api": "openblas", "threading_layer": "openmp"}]
)
def test_a_limit_per_thread_reaches_every_thread(blas, library):
    controller = blas(library)

    def get_counts_inside_and_after():
        with threads.limit_blas_threads():
            inside = controller.count()
        return inside, controller.count()

    with threads.open_thread_pool(2) as executor, ThreadPoolExecutor(1) as other:
        assert executor.submit(controller.count).result() == 1
        assert other.submit(get_counts_inside_and_after).result() == (1, 4)
    assert controller.count() == 4


def test_an_undetected_blas_gets_every_core_or_the_limit_that_joblib_sets(blas, monkeypatch):
    blas()
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    assert threads.resolve_thread_count(None) == joblib.cpu_count()
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert threads.resolve_thread_count(None) == 3


def build_v2_files(directory, limit):
    stat = "anon 300\nactive_file 50\ninactive_file 150\n"
    files = {"memory.max": limit, "memory.current": 500, "memory.stat": stat}
    return {f"sys/fs/cgroup/{directory}/{name}": value for name, value in files.items()}


VERSION_1 = {
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 1000,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 500,
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
}


@pytest.mark.parametrize(
    ("membership", "files", "limited"),
    [
        ("0::/", build_v2_files(".", 1000), True),
        ("0::/job/step", build_v2_files("job", 1000) | build_v2_files("job/step", "max"), True),
        ("0::/job/step", build_v2_files("job", 2000) | build_v2_files("job/step", 1000), True),
        ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/", VERSION_1, True),
        ("0::/", build_v2_files(".", "max"), False),
        (None, {}, False),
    ],
)
def test_free_memory_respects_a_cgroup_limit(tmp_path, membership, files, limited):
    for name, value in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}".strip() + "\n")
    free = limits.get_available_bytes(tmp_path)
    assert free == 700 if limited else free > 10**6
