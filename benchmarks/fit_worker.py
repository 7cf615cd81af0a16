"""Time one fit, and print its figures as JSON: ``fit_worker.py DIRECTORY PARAMETERS``.

It imports only numax's public names, and nothing of the benchmarks, so it runs under any commit.
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

import numax

WARM_UP_SAMPLES, BLOCK_SAMPLES = 2000, 2000


def compute_squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    left, right = left.astype(np.float64), right.astype(np.float64)
    return np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T


def measure_fraction_outside(
    model: numax.NuMax, X: np.ndarray, unseen: np.ndarray, delta: float
) -> float:
    """Return the fraction of ``unseen`` that leaves the band against some sample of ``X``."""
    unseen_outputs, is_outside = model.transform(unseen), np.zeros(len(unseen), bool)
    for start in range(0, len(X), BLOCK_SAMPLES):
        block = X[start : start + BLOCK_SAMPLES]
        before = compute_squared_distances(unseen, block)
        after = compute_squared_distances(unseen_outputs, model.transform(block))
        is_distinct = before > 1e-9 * before.mean()
        is_outside |= (is_distinct & (np.abs(after - before) > delta * before)).any(axis=1)
    return float(is_outside.mean())


def get_peak_megabytes() -> float:
    """Return this program's peak resident memory. On Linux, ``ru_maxrss`` includes the parent's."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    X, unseen = (np.load(Path(sys.argv[1], f"{name}.npy")) for name in ("training", "unseen"))
    parameters = json.loads(sys.argv[2])
    # Compile or load the kernels. Ratios that all tie reach the scan's every precision.
    numax.NuMax(**parameters).fit(X[:WARM_UP_SAMPLES])
    points = np.random.default_rng(0).random((600, 3))
    numax.distortion(points, points)

    start = time.perf_counter()
    model = numax.NuMax(**parameters).fit(X)
    seconds = time.perf_counter() - start
    n_samples = max(entry.n_points for entry in model.history_)
    figures = {
        "components": model.n_components_,
        "seconds": seconds,
        "trace": model.trace_,
        "full_scans": sum(each.scanned and each.n_points == n_samples for each in model.history_),
        "peak_megabytes": get_peak_megabytes(),
        "fraction_outside": measure_fraction_outside(model, X, unseen, parameters["delta"]),
        "distortion": model.certificate_.delta,
        "status": str(model.status_),
        "package": str(Path(numax.__file__).parent.resolve()),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
