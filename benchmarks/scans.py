"""Time single scans and searches for neighbours."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

import numax
from benchmarks.data import DATA
from benchmarks.harness import (
    Record,
    format_table,
    is_quick,
    load_result,
    parse_cases,
    print_figures,
    save_result,
    time_call,
)
from numax.core.arrays import Floats, iter_row_blocks
from numax.data.basis import compute_principal_basis
from numax.data.points import Points
from numax.datasets import load_mnist
from numax.pairs.neighbors import find_neighbor_pairs
from numax.scan.runner import ScanRunner
from numax.scan.simd import detect_dot_products

N_ANCHORS, N_NEIGHBORS, PLAIN_TILE = 5000, 50, 2048
N_HARD_SAMPLES = 6000


def normalize_rows(X: Floats) -> Floats:
    X = X.astype(np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


# Each collection, and how many of its leading principal axes are its images.
COLLECTIONS: dict[str, tuple[Callable[[], Floats], int]] = {
    "mnist": (lambda: load_mnist()[0], 72),
    "glosses": (lambda: normalize_rows(DATA["glosses"]()[:20_000]), 128),
}


def multiply_all_pairs(*sides: Floats) -> None:
    """Multiply all pairs of samples once, in float32 and a tile at a time, and keep nothing."""
    spans = list(iter_row_blocks(len(sides[0]), 1, PLAIN_TILE))
    out = np.empty(PLAIN_TILE**2, np.float32)
    for index, rows in enumerate(spans):
        for columns in spans[index:]:
            for side in sides:
                left, right = side[rows], side[columns].copy()  # A copy, so never BLAS's syrk.
                np.matmul(left, right.T, out=out[: len(left) * len(right)].reshape(len(left), -1))


def warm_up(X: Floats) -> None:
    """Load the kernels of every precision, which distances that tie all reach."""
    indices = np.arange(min(len(X), 600))
    for few in (X[indices], np.eye(len(indices), dtype=X.dtype)):
        numax.distortion(few, few[:, 1:].astype(np.float32))
        find_neighbor_pairs(
            compute_principal_basis(Points(few)), 5, indices, indices, runner=ScanRunner()
        )


def measure_collection(name: str, quick: bool) -> Record:
    """Time `distortion` from the arrays on, and a search for neighbours from a stored basis."""
    load, width = COLLECTIONS[name]
    X = np.random.default_rng(0).random((300, 20), np.float32) if quick else load()
    basis, indices = compute_principal_basis(Points(X)), np.arange(len(X))
    basis.store()
    floats, anchors = X.astype(np.float32), indices[:N_ANCHORS]
    Y = floats @ basis.to_feature_space(np.eye(basis.n_dims)[:, :width]).T.astype(np.float32)
    warm_up(X)
    search = NearestNeighbors(n_neighbors=N_NEIGHBORS + 1, algorithm="brute").fit(floats)
    actions: dict[str, Callable[[], Any]] = {
        "plain": lambda: multiply_all_pairs(floats, Y),
        "distortion": lambda: numax.distortion(X, Y),
        "neighbors": lambda: find_neighbor_pairs(
            basis, N_NEIGHBORS, anchors, indices, runner=ScanRunner()
        ),
        "scikit-learn": lambda: search.kneighbors(floats[anchors]),
    }
    sizes = {"points": len(X), "features": X.shape[1], "width": Y.shape[1]}
    return sizes | {key: time_call(action)[1] for key, action in actions.items()}


def measure_best_time(action: Callable[[], Any]) -> float:
    """Return the least wall seconds of as many runs as start within one second, or two runs."""
    times = [time_call(action)[1], time_call(action)[1]]
    while sum(times) < 1 and not is_quick():
        times.append(time_call(action)[1])
    return min(times)


def measure_hard_inputs(n_samples: int) -> Record:
    """Time `distortion` of 8 normal features under one random map, with various faults."""
    rng, indices = np.random.default_rng(0), np.arange(n_samples)
    X, matrix = rng.standard_normal((n_samples, 8)), rng.standard_normal((8, 6))
    with_outlier, grid = X.copy(), rng.integers(4, size=X.shape).astype(float)
    with_outlier[5, 3] = 1e7
    inputs = {
        "Clean": X,
        "One cell of 1e7": with_outlier,
        "30 clusters, 1e7 apart": X + 1e7 * X[indices % 30],
    }
    cases = {name: (points, points @ matrix) for name, points in inputs.items()}
    cases["Five of eight small integers: 1.5% of pairs tie"] = grid, grid[:, :5]
    cases["A rotation, rounded to float32"] = X, (X @ np.linalg.qr(X[:8])[0]).astype(np.float32)
    cases["The identity: all pairs tie"] = X, X
    return {
        name: measure_best_time(partial(numax.distortion, *case)) for name, case in cases.items()
    }


def format_scans() -> str:
    rows = []
    for name in COLLECTIONS:
        run = load_result(f"scans_{name}")
        shape = "{name}, {points:,} x {features}, to {width}".format(name=name, **run)
        scan = run["distortion"], run["distortion"] / run["plain"]
        rows.append([shape, *scan, run["neighbors"], run["neighbors"] / run["scikit-learn"]])
    header = ["Data", "`distortion` (s)", "Over plain products"]
    return format_table([*header, "Neighbours (s)", "Over scikit-learn"], rows)


def format_hard_inputs() -> str:
    seconds = load_result("scans_hard-inputs")["seconds"]
    rows = [[name, 1000 * each, each / seconds["Clean"]] for name, each in seconds.items()]
    return format_table(["Input", "`distortion` (ms)", "Over the clean one"], rows)


TABLES = {"scans": format_scans, "scans-hard-inputs": format_hard_inputs}


def main() -> None:
    names, quick = parse_cases(__doc__, [*COLLECTIONS, "hard-inputs"])
    for name in names:
        if name in COLLECTIONS:
            run = measure_collection(name, quick)
        else:
            run = {"seconds": measure_hard_inputs(300 if quick else N_HARD_SAMPLES)}
        print_figures(name, run)
        save_result(f"scans_{name}", run | {"instruction": detect_dot_products()[0].instruction})


if __name__ == "__main__":
    main()
