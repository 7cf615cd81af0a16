"""Time against samples for the three solvers, with and without column generation."""

import multiprocessing
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from matplotlib.figure import Figure

import numax
from benchmarks.harness import (
    Record,
    create_panels,
    load_result,
    parse_cases,
    print_figures,
    save_result,
    time_call,
)
from numax.datasets import load_digits
from numax.estimators.explicit import SecantSolution

DELTA = 0.2
SOLVERS = ("factored", "admm", "cvxpy")
# Each step about doubles the secants.
SIZES, QUICK_SIZES = (14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 448, 640), (8, 12, 16)
# In wall seconds: a curve ends after a solve longer than the first, and none outlasts the second.
MAX_CURVE_SECONDS, TIMEOUT_SECONDS = 2, 6
# Solves quicker than this are repeated, and the median is kept.
REPEAT_BELOW_SECONDS, REPEATS = 0.2, 3
WARM_UP_SAMPLES = 10
MODES = {True: "column generation", False: "all secants"}


def time_solver(solver: str, column_generation: bool, n_samples: int) -> Record:
    """Time the SDP for all pairs of the first digits, given as explicit secants."""
    X, (heads, tails) = load_digits()[0].astype(np.float64), np.triu_indices(n_samples, 1)
    secants = X[heads] - X[tails]

    def action() -> SecantSolution:
        return numax.solve(secants, DELTA, solver, column_generation=column_generation)

    solution, seconds = time_call(action)
    if seconds < REPEAT_BELOW_SECONDS:
        seconds = float(np.median([time_call(action)[1] for _ in range(REPEATS)]))
    return {
        "points": n_samples,
        "secants": len(secants),
        "seconds": seconds,
        "components": len(solution.components),
        "trace": solution.trace,
        "status": str(solution.status),
        "support": len(solution.support),
        "most_held": max(entry.n_secants for entry in solution.history),
    }


def measure_curve(solver: str, column_generation: bool, sizes: Sequence[int]) -> Iterator[Record]:
    """Solve ever larger problems, in a process that can be ended in the middle of one."""
    with multiprocessing.get_context("spawn").Pool(1) as process:
        process.apply(time_solver, (solver, column_generation, WARM_UP_SAMPLES))
        for size in sizes:
            try:
                run = process.apply_async(time_solver, (solver, column_generation, size)).get(
                    TIMEOUT_SECONDS
                )
            except multiprocessing.TimeoutError:
                return
            print_figures(f"{solver}, {MODES[column_generation]}", run)
            yield run
            if run["seconds"] > MAX_CURVE_SECONDS:
                return


def load_curves() -> dict[tuple[str, str], list[Record]]:
    """Return the runs that converged, by solver and mode."""
    return {
        (solver, mode): [
            run for run in load_result(f"solvers_{solver}")[mode] if run["status"] == "converged"
        ]
        for solver, mode in product(SOLVERS, MODES.values())
    }


def plot_curves() -> Figure:
    curves, (figure, (left, right)) = load_curves(), create_panels(2, sharex=True)
    figure.set_size_inches(10, 4.6)

    def get_series(runs: list[Record], key: str) -> tuple[list[int], list[float]]:
        return [run["points"] for run in runs], [run[key] for run in runs]

    for (solver, mode), runs in curves.items():
        style = f"C{SOLVERS.index(solver)}{'o-' if mode == MODES[True] else 'x--'}"
        left.loglog(*get_series(runs, "seconds"), style, label=f"{solver}, {mode}")
    runs = curves["factored", MODES[True]]
    right.loglog(*get_series(runs, "secants"), "k-", label="all secants")
    right.loglog(*get_series(runs, "most_held"), "C4s:", label="most held at once")
    right.loglog(*get_series(runs, "support"), "C3o-", label="support secants")
    ticks = [run["points"] for run in runs][::2]
    left.set_xticks(ticks, map(str, ticks))
    left.set_xticks([], minor=True)
    left.set(xlabel="samples", ylabel="wall seconds")
    right.set(xlabel="samples", ylabel="secants")
    right.legend()
    figure.legend(handles=left.lines, loc="outside lower center", ncols=3, frameon=False)
    return figure


FIGURES = {"solvers": plot_curves}


def main() -> None:
    names, quick = parse_cases(__doc__, SOLVERS)
    for solver in names:
        results = {}
        for column_generation, mode in MODES.items():
            results[mode] = list(
                measure_curve(solver, column_generation, QUICK_SIZES if quick else SIZES)
            )
        save_result(f"solvers_{solver}", results)


if __name__ == "__main__":
    main()
