"""Measure the default fit, alone or back to back with that of another commit.

Each fit runs in a subprocess of its own (see ``fit_worker.py``), on the same files.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.data import DATA, draw_shifted_mnist
from benchmarks.harness import (
    REPOSITORY,
    MissingResultError,
    Record,
    format_table,
    get_commit,
    load_result,
    print_figures,
    save_result,
)
from numax.core.arrays import Matrix
from numax.datasets import load_mnist

N_UNSEEN, QUICK_SAMPLES = 2000, 200
WORKER = Path(__file__).with_name("fit_worker.py")


def split_mnist(n_samples: int) -> tuple[Matrix, Matrix]:
    return load_mnist()[0][:n_samples], load_mnist("test")[0][:N_UNSEEN]


def split_glosses(n_samples: int) -> tuple[Matrix, Matrix]:
    X = DATA["glosses"]()
    return X[:n_samples], X[-N_UNSEEN:]


def split_shifted_digits(n_samples: int) -> tuple[Matrix, Matrix]:
    X = draw_shifted_mnist(n_samples + N_UNSEEN, 128)
    return X[:n_samples], X[n_samples:]


class Case(NamedTuple):
    """A label, a source of training and unseen samples, and the parameters of ``NuMax``."""

    label: str
    split: Callable[[int], tuple[Matrix, Matrix]]
    n_samples: int
    parameters: Record


CASES = {
    "mnist-4000": Case("MNIST[:4000]", split_mnist, 4000, {"delta": 0.4}),
    "mnist-4000-sdp": Case(
        "MNIST[:4000], `trace_slack=0`", split_mnist, 4000, {"delta": 0.4, "trace_slack": 0}
    ),
    "mnist-4000-tight": Case("MNIST[:4000]", split_mnist, 4000, {"delta": 0.1}),
    "mnist-15000": Case("MNIST[:15000]", split_mnist, 15_000, {"delta": 0.4}),
    "mnist": Case("MNIST", split_mnist, 60_000, {"delta": 0.4}),
    "glosses-8000": Case("glosses[:8000]", split_glosses, 8000, {"delta": 0.4}),
    "million": Case("A million shifted digits", split_shifted_digits, 10**6, {"delta": 0.4}),
}


def run_worker(checkout: Path, data_directory: str, parameters: Record) -> Record:
    """Fit with the numax of ``checkout``, and return the worker's figures."""
    process = subprocess.run(
        [sys.executable, "-P", WORKER, data_directory, json.dumps(parameters)],
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.PIPE,
        check=True,
    )
    figures = json.loads(process.stdout)
    if (package := Path(figures.pop("package"))) != checkout / "numax":
        raise RuntimeError(f"The worker imported {package}, not the numax of {checkout}.")
    return figures | {"commit": get_commit(checkout)}


def measure_case(name: str, baseline: Path | None, quick: bool) -> Record:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as data_directory:
        X, unseen = case.split(QUICK_SAMPLES if quick else case.n_samples)
        np.save(Path(data_directory, "training.npy"), X)
        np.save(Path(data_directory, "unseen.npy"), unseen)
        del X
        run = partial(run_worker, data_directory=data_directory, parameters=case.parameters)
        print_figures(name, figures := run(REPOSITORY))
        if baseline is None:
            return figures
        other = run(baseline.resolve())
    time_ratio = figures["seconds"] / other["seconds"]
    print_figures(f"{name}, baseline", other | {"time_ratio": time_ratio})
    return figures | {"baseline": other, "time_ratio": time_ratio}


def format_cases() -> str:
    runs = load_result("default_fit")["cases"]
    rows = [
        [
            case.label,
            case.parameters["delta"],
            *map(run.get, ("components", "trace", "full_scans", "seconds", "peak_megabytes")),
            f"{run['fraction_outside']:.1%}",
        ]
        for name, case in CASES.items()
        if (run := runs.get(name))
    ]
    header = ["Data", "Delta", "Components", "Trace", "Full scans", "Wall s", "Peak MB"]
    return format_table([*header, "Unseen samples outside"], rows)


TABLES = {"default-fit": format_cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "cases",
        nargs="*",
        choices=list(CASES),
        metavar="CASE",
        help=f"of {', '.join(CASES)}; by default all but million",
    )
    parser.add_argument("--baseline", type=Path, metavar="DIRECTORY", help="another checkout")
    parser.add_argument("--quick", action="store_true", help="run small, and store nothing")
    arguments = parser.parse_args()
    for name in arguments.cases or [name for name in CASES if name != "million"]:
        figures = measure_case(name, arguments.baseline, arguments.quick)
        try:
            runs = load_result("default_fit")["cases"]
        except MissingResultError:
            runs = {}
        save_result("default_fit", {"cases": runs | {name: figures}})


if __name__ == "__main__":
    main()
