"""Time one scan of all of MNIST on two one-thread Dask workers, and on two threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

import numax
from benchmarks.harness import (
    format_table,
    load_result,
    parse_cases,
    print_figures,
    save_result,
    time_call,
)
from numax.core.arrays import Matrix
from numax.datasets import load_mnist

N_WORKERS = 2
N_COMPONENTS = 48
# Just enough samples to reach the workers.
FEW_SAMPLES = 15_000


@contextmanager
def start_workers() -> Iterator[Any]:
    """Yield the client of a cluster on loopback."""
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    quiet = {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False}}
    with (
        LocalCluster(n_workers=N_WORKERS, threads_per_worker=1, **loopback, **quiet) as cluster,
        Client(cluster) as client,
    ):
        yield client


def time_scan(X: Matrix, Y: Matrix, **runner: Any) -> tuple[numax.Certificate, float]:
    numax.distortion(X[:FEW_SAMPLES], Y[:FEW_SAMPLES], **runner)  # Loads the kernels.
    return time_call(lambda: numax.distortion(X, Y, **runner))


def format_result() -> str:
    run = load_result("cluster")
    threads, workers = run["threads_seconds"], run["workers_seconds"]
    row = [threads, workers, workers / threads, "yes" if run["is_same_certificate"] else "no"]
    return format_table(["Two threads (s)", "Two workers (s)", "Ratio", "Same certificate"], [row])


TABLES = {"cluster": format_result}


def main() -> None:
    quick, X = parse_cases(__doc__)[1], load_mnist()[0]
    X = X[:FEW_SAMPLES, ::13] if quick else X
    Y = PCA(N_COMPONENTS).fit_transform(X.astype(np.float32))
    local, threads_seconds = time_scan(X, Y, n_jobs=N_WORKERS)
    with start_workers() as client:
        remote, workers_seconds = time_scan(X, Y, n_jobs=N_WORKERS, client=client)
    figures = {
        "threads_seconds": threads_seconds,
        "workers_seconds": workers_seconds,
        "is_same_certificate": remote == local,
    }
    print_figures("cluster", figures)
    save_result("cluster", figures)


if __name__ == "__main__":
    main()
