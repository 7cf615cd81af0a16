"""Time the first things that a user does: help, the first comparison, and one sample."""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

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


def time_command(arguments: str, caches: Path, repeats: int) -> float:
    """Return the least wall time of a command, with its kernels and bytecode kept in ``caches``."""
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(caches / "numba"),
        "PYTHONPYCACHEPREFIX": str(caches / "python"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, "-m", "numax", *arguments.split()]
    run = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
    return min(time_call(run)[1] for _ in range(repeats))


def time_one_sample(repeats: int) -> dict[str, float]:
    """Time one sample through a model, and through scikit-learn's PCA of the same size."""
    X = numax.datasets.load_digits()[0]
    model, sample = numax.NuMax().fit(X), X[:1]
    return {
        name: 1e3 * min(timeit.repeat(lambda f=f: f.transform(sample), number=1000, repeat=repeats))
        for name, f in {"numax": model, "pca": PCA(model.n_components_).fit(X)}.items()
    }


def format_commands() -> str:
    results = load_result("commands")
    labels = {
        "help": "`numax --help`",
        "compare_cold": "`numax compare digits`, compiling included",
        "compare_warm": "the same, again",
    }
    rows = [[label, f"{results[name]['seconds']:.3g} s"] for name, label in labels.items()]
    ours, pca = (f"{results['one_sample_microseconds'][name]:.0f} µs" for name in ("numax", "pca"))
    rows.append(["One sample through `transform`", f"{ours}; scikit-learn's PCA takes {pca}"])
    return format_table(["Case", "Wall time"], rows)


TABLES = {"commands": format_commands}


def main() -> None:
    repeats = 1 if parse_cases(__doc__)[1] else 3
    with tempfile.TemporaryDirectory() as directory:
        # The first run finds no cache at all, as after an install that compiles no bytecode.
        seconds = {
            "compare_cold": time_command("compare digits", Path(directory), 1),
            "compare_warm": time_command("compare digits", Path(directory), repeats),
            "help": time_command("--help", Path(directory), repeats),
        }
    commands = {name: {"seconds": wall} for name, wall in seconds.items()}
    results = {**commands, "one_sample_microseconds": time_one_sample(repeats)}
    for name, figures in results.items():
        print_figures(name, figures)
    save_result("commands", results)


if __name__ == "__main__":
    main()
