"""Batched basis pursuit against a loop of CVXPY solves: CPU time, and agreement."""

from time import process_time

import cvxpy as cp
import numpy as np

from benchmarks.harness import Record, format_table, load_result, parse_cases, save_result
from numax.core.arrays import Floats
from numax.sensing import basis_pursuit, measure, noise_level

N_FEATURES, N_COMPONENTS, SPARSITY = 256, 64, 10


def solve_with_cvxpy(A: Floats, Y: Floats, noise_norm: float) -> Floats:
    """Solve one signal at a time, compiling the problem only once."""
    x, y = cp.Variable(A.shape[1]), cp.Parameter(len(A))
    fit = cp.norm2(A @ x - y) <= noise_norm if noise_norm else A @ x == y
    problem = cp.Problem(cp.Minimize(cp.norm1(x)), [fit])
    signals = []
    for y.value in Y:
        problem.solve(solver=cp.CLARABEL)
        signals.append(x.value)
    return np.array(signals)


def run_experiment(quick: bool) -> Record:
    rng = np.random.default_rng(0)
    A = rng.standard_normal((N_COMPONENTS, N_FEATURES)) / np.sqrt(N_COMPONENTS)
    X = rng.standard_normal((10 if quick else 200, N_FEATURES))
    X = rng.permuted(X * (np.arange(N_FEATURES) < SPARSITY), axis=1)
    basis_pursuit(A, X[:1] @ A.T)  # Compile the kernels outside the timing.

    results: Record = {"n_signals": len(X), "matrix": A.shape, "sparsity": SPARSITY}
    for case, snr_db in (("exact", np.inf), ("20 dB", 20)):
        Y = measure(A, X, snr_db, random_state=rng)
        noise_norm = noise_level(A, X, snr_db) * np.sqrt(N_COMPONENTS)
        start = process_time()
        ours = basis_pursuit(A, Y, noise_norm=noise_norm)
        middle = process_time()
        theirs = solve_with_cvxpy(A, Y, noise_norm)
        end = process_time()
        differences = np.linalg.norm(ours.signals - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
        l1_ratios = np.abs(ours.signals).sum(axis=1) / np.abs(theirs).sum(axis=1)
        results[case] = {
            "cpu_seconds": {"basis_pursuit": middle - start, "cvxpy": end - middle},
            "speedup": (end - middle) / (middle - start),
            "largest_signal_difference": differences.max(),
            "largest_l1_difference": np.abs(l1_ratios - 1).max(),
            "largest_gap": ours.gap.max(),
        }
    return results


def format_speeds() -> str:
    results = load_result("pursuit_speed")
    keys = ("largest_signal_difference", "largest_l1_difference")
    rows = [
        [case, results[case]["speedup"], *(f"{results[case][key]:.0e}" for key in keys)]
        for case in ("exact", "20 dB")
    ]
    header = ["Measurements", "CVXPY's CPU time over ours", "Largest relative difference: signal"]
    return format_table([*header, "l1 norm"], rows)


TABLES = {"pursuit-speed": format_speeds}


def main() -> None:
    save_result("pursuit_speed", run_experiment(quick=parse_cases(__doc__)[1]))


if __name__ == "__main__":
    main()
