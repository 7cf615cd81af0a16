import json
import pickle
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import psutil
import pytest
from sklearn.base import clone

import numax
from numax.cli import main
from numax.data.basis import compute_principal_basis
from numax.data.points import Points
from numax.pairs.neighbors import find_neighbor_pairs
from numax.scan.distortion import build_evaluator, compute_certificate
from numax.scan.factory import open_runner
from numax.scan.per_point import find_point_extremes
from numax.scan.runner import ScanRunner
from numax.scan.settings import ScanSettings

distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
# With default settings, a cluster gets only scans of at least 14,143 points.
LARGE_X = RNG.normal(size=(14_200, 12)) * 0.6 ** np.arange(12)
X = LARGE_X[:4500].copy()
# Near duplicates are counted tile by tile, so they show one that is lost or merged twice.
X[-50:] = np.nextafter(X[:50], 0)
Y = X[:, :6]
LABELS = (LARGE_X[:, 0] > 0).astype(int)
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
}


def open_cluster_runner(client, device=None, **overrides):
    return open_runner(client, None, device, ScanSettings(cluster_min_pairs=4 * 10**6, **overrides))


def certify(client, n_left=None, progress=None, **overrides):
    with open_cluster_runner(client, **overrides) as runner:
        evaluator = build_evaluator(X, Y, "euclidean", 1.0, None)
        return compute_certificate(evaluator, runner, progress, n_left)


@pytest.fixture(scope="module")
def client():
    numax.distortion(X, Y)  # Compile once, and let the workers load the kernels.
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def scattered_sizes(monkeypatch):
    """The number of points in each block that is scattered."""
    sizes, scatter = [], distributed.Client.scatter

    def count_and_scatter(self, blocks, **options):
        sizes.extend(len(arrays[0]) for arrays in blocks)
        return scatter(self, blocks, **options)

    monkeypatch.setattr(distributed.Client, "scatter", count_and_scatter)
    return sizes


def wait_until_no_tasks(client):
    deadline = time.monotonic() + 30
    while client.cluster.scheduler.tasks and time.monotonic() < deadline:
        time.sleep(0.05)
    return not client.cluster.scheduler.tasks


def count_screen_tasks(client):
    def count(dask_worker):
        return sum(
            "screen_blocks" in str(e[0]) and e[1] == "put-in-memory" for e in dask_worker.state.log
        )

    return client.run(count)


@pytest.mark.parametrize("by_address", [False, True])
def test_distortion_is_the_local_one_and_every_worker_helps(client, by_address):
    client.run(lambda dask_worker: dask_worker.state.log.clear())
    for _ in range(3):  # One scan is so short that Dask may give it all to the quicker worker.
        found = certify(client.scheduler.address if by_address else client)
        assert found == numax.distortion(X, Y)
    assert all(count_screen_tasks(client).values())


@pytest.mark.parametrize("kind", [numax.NuMax, numax.NuMaxClass])
def test_a_fit_is_the_local_one_and_sends_its_data_in_blocks(client, scattered_sizes, kind):
    remote, local = (
        kind(0.4, trace_slack=0, client=c).fit(LARGE_X, LABELS) for c in (client, None)
    )
    assert remote.certificate_ == local.certificate_
    np.testing.assert_array_equal(remote.components_, local.components_)
    assert (
        scattered_sizes
        and sum(scattered_sizes) % len(LARGE_X) == 0
        and 2 * max(scattered_sizes) < len(LARGE_X)
    )
    assert wait_until_no_tasks(client)


def test_pairs_between_two_sets_are_distributed(client, scattered_sizes):
    assert certify(client, n_left=2000) == certify(None, n_left=2000)
    assert scattered_sizes


def test_workers_screen_on_their_own_device(client):
    pytest.importorskip("torch")
    assert certify(client, device="cpu") == numax.distortion(X, Y)
    with pytest.raises(ValueError, match="'cuda:99' is not available"):
        certify(client, device="cuda:99")


def test_per_point_scans_are_distributed(client, scattered_sizes):
    evaluator, index = build_evaluator(X, Y, "euclidean", 1.0, None), np.arange(len(X))
    basis = compute_principal_basis(Points(X))

    def scan(runner):
        extremes = find_point_extremes(evaluator, index[:1000], index, runner=runner)
        return extremes, find_neighbor_pairs(basis, 3, index[:1000], index, runner=runner)

    with open_cluster_runner(client, first_round_size=512) as runner:
        np.testing.assert_equal(scan(runner), scan(ScanRunner()))
    assert scattered_sizes


def test_the_client_screens_a_tile_with_too_many_candidates(client):
    assert certify(client, cluster_max_candidates=0) == numax.distortion(X, Y)


def set_worker_status(client, name):
    def set_status(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # It would resume the worker.
        dask_worker.status = distributed.core.Status[name]

    client.run(set_status)


@pytest.mark.parametrize("resumes", [True, False])
def test_a_scan_waits_for_paused_workers_until_the_timeout(client, monkeypatch, resumes):
    scatter, calls = distributed.Client.scatter, []

    def pause_and_scatter(self, blocks, **options):
        calls.append(len(calls))
        if len(calls) == 1:
            set_worker_status(client, "paused")
            while client.cluster.scheduler.running:
                time.sleep(0.01)
        try:
            return scatter(self, blocks, **options)
        finally:
            if resumes and len(calls) == 1:
                set_worker_status(client, "running")

    monkeypatch.setattr(distributed.Client, "scatter", pause_and_scatter)
    try:
        if resumes:  # The first scatter times out, which must not count as a lost attempt.
            assert certify(client, max_attempts=1) == numax.distortion(X, Y)
        else:
            with pytest.raises(TimeoutError, match="2 paused for memory"):
                certify(client, worker_timeout_seconds=0.1)
    finally:
        set_worker_status(client, "running")


def test_a_tile_that_is_always_lost_is_an_error(client, monkeypatch):
    def cancel_result(*_, **__):
        raise CancelledError

    monkeypatch.setattr(distributed.Future, "result", cancel_result)
    with pytest.raises(ConnectionError, match="5 times"):
        certify(client)


def test_a_callback_that_raises_ends_the_scan_and_frees_the_cluster(client):
    def stop(done, total):
        assert done < total
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        certify(client, progress=stop)
    assert not [each for each in threading.enumerate() if "ThreadPoolExecutor" in each.name]
    assert wait_until_no_tasks(client)


@pytest.mark.parametrize("when", ["before", "during"])
def test_the_wait_for_workers_times_out(when):
    options = LOOPBACK | {"processes": False, "protocol": "tcp"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):

        def close_workers(*_):
            for worker in local.workers.values():
                local.sync(worker.close)

        if when == "before":
            close_workers()
        with pytest.raises(TimeoutError, match="no workers"):
            certify(client, progress=close_workers, worker_timeout_seconds=0.1)


def test_the_estimator_clones_pickles_and_saves(client, tmp_path):
    model = numax.NuMax(0.4, client=client).fit(X[:50])
    cloned = clone(model)
    assert cloned.client is model.client is client and not hasattr(cloned, "components_")
    unpickled = pickle.loads(pickle.dumps(model))
    assert (unpickled.client, unpickled.certificate_) == (
        client.scheduler.address,
        model.certificate_,
    )
    unpickled.save(tmp_path / "model.npz")
    assert numax.load(tmp_path / "model.npz").client is None


def test_the_command_line_takes_a_scheduler(client, scattered_sizes, tmp_path, capsys):
    np.save(tmp_path / "data.npy", LARGE_X)
    line = ["fit", str(tmp_path / "data.npy"), "--delta", "0.4", "--trace-slack", "0", "--json"]
    assert main([*line, "--scheduler", client.scheduler.address]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (
        numax.Certificate.from_dict(report)
        == numax.NuMax(0.4, trace_slack=0).fit(LARGE_X).certificate_
    )
    assert scattered_sizes


@pytest.mark.parametrize("bad", ["", 8786])
def test_other_clients_are_refused(bad):
    with pytest.raises(ValueError, match="scheduler's address"):
        numax.distortion(X, Y, client=bad)


@pytest.mark.parametrize("n_killed", [1, 2])
def test_workers_killed_during_a_scan_change_nothing(client, n_killed):
    client.wait_for_workers(2)
    processes = [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()][:n_killed]

    def kill(done, total):
        while processes and done:
            assert done < total / 2
            processes.pop().kill()

    assert certify(client, progress=kill) == numax.distortion(X, Y)
    assert not processes
