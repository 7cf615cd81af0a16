"""Time a cosine fit to GPT-2's token table, and warm starts beside cold fits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import numax
from benchmarks.data import DATA
from benchmarks.harness import (
    Record,
    format_table,
    load_result,
    parse_cases,
    print_figures,
    save_result,
    time_call,
)
from numax.core.arrays import Matrix

QUICK_SAMPLES = 150


def warm_up(X: Matrix) -> None:
    """Compile the kernels that a fit to ``X`` uses, or load them."""
    numax.NuMax(0.5).fit(X[:200])
    points = np.random.default_rng(0).random((600, 3))
    numax.distortion(points, points)  # Ratios that all tie reach every precision.


def measure_warm_start(X: Matrix, **settings: Any) -> Record:
    """Time a warm start on a tenth more samples, against a cold fit to them all."""
    model = numax.NuMax(**settings, warm_start=True).fit(X[: len(X) * 10 // 11])
    return {
        "seconds": time_call(lambda: model.fit(X))[1],
        "cold_seconds": time_call(lambda: numax.NuMax(**settings).fit(X))[1],
    }


def measure_path(X: Matrix, deltas: list[float]) -> Record:
    """Time a path against the same fits made separately."""
    return {
        "seconds": time_call(lambda: numax.path(X, deltas=deltas))[1],
        "cold_seconds": time_call(lambda: [numax.NuMax(delta).fit(X) for delta in deltas])[1],
    }


def measure_cosine_fit(X: Matrix, size: int) -> Record:
    settings = {"n_components": min(size, len(X) // 2), "metric": "cosine"}
    model, seconds = time_call(lambda: numax.NuMax(**settings).fit(X))
    return {
        "seconds": seconds,
        "distortion": model.certificate_.delta,
        "pca_distortion": numax.PCAEmbedding(**settings).fit(X).certificate_.delta,
    }


# For each name: the data, how many of its samples, and the measurement.
CASES: dict[str, tuple[str, int | None, Callable[[Matrix], Record]]] = {
    "path": ("mnist", 2000, partial(measure_path, deltas=[0.2, 0.25, 0.3, 0.35, 0.4])),
    "warm-start": ("mnist", 11_000, partial(measure_warm_start, delta=0.4)),
    "warm-start-cosine": (
        "glosses",
        5500,
        partial(measure_warm_start, n_components=64, metric="cosine"),
    ),
    "gpt2": ("gpt2", None, partial(measure_cosine_fit, size=256)),
}
WARM_START_LABELS = {
    "path": "`path`: five deltas from 0.2 to 0.4, MNIST[:2000]",
    "warm-start": "MNIST[:10000], then 1,000 more, delta 0.4",
    "warm-start-cosine": "5,000 glosses, then 500 more, cosine, 64 components",
}


def format_warm_starts() -> str:
    rows = []
    for case, label in WARM_START_LABELS.items():
        warm, cold = map(load_result(f"fits_{case}").get, ("seconds", "cold_seconds"))
        rows.append([label, warm, cold, warm / cold])
    return format_table(["Fit", "Warm (s)", "Cold (s)", "Ratio"], rows)


TABLES = {"warm-starts": format_warm_starts}


def main() -> None:
    names, quick = parse_cases(__doc__, CASES)
    for name in names:
        data, n_samples, measure = CASES[name]
        X = DATA[data]()[: QUICK_SAMPLES if quick else n_samples]
        warm_up(X)
        print_figures(name, figures := measure(X))
        save_result(f"fits_{name}", figures)


if __name__ == "__main__":
    main()
