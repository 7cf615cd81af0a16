"""Recovering blurred squares from noisy measurements by NuMax, a Gaussian matrix and PCA.

NuMax and PCA are fitted to the 169 images that they then measure. The SDP's rank at each delta sets
the size of all matrices, which have equal energy. The error is the mean squared error over the
images' mean square.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from benchmarks.harness import (
    Record,
    create_panels,
    load_result,
    parse_cases,
    save_result,
)
from numax import NuMax
from numax.core.arrays import Floats
from numax.datasets import load_squares
from numax.sensing import basis_pursuit, measure, nearest_signal, noise_level, pseudo_inverse

SNR_DB = [20, 6, 0]
METHODS = ["NuMax, as published", "NuMax, default", "Gaussian", "PCA"]
DECODERS = ["nearest signal", "basis pursuit", "pseudo-inverse"]


def measure_recovery_errors(
    A: Floats, X: Floats, snr_db: float, rng: np.random.Generator
) -> Floats:
    """Return the error of each of ``DECODERS``. The images are also the dictionary."""
    Y, mean = measure(A, X, snr_db, random_state=rng), X.mean(axis=0)
    noise_norm = noise_level(A, X, snr_db) * np.sqrt(len(A))
    recovered = np.array(
        [
            nearest_signal(A, Y, X),
            basis_pursuit(A, Y, X, noise_norm=noise_norm).signals,
            mean + pseudo_inverse(A, Y - A @ mean),
        ]
    )
    return np.mean((recovered - X) ** 2, axis=(1, 2)) / np.mean(X**2)


def run_experiment(quick: bool) -> Record:
    rng, X = np.random.default_rng(0), load_squares()
    deltas, n_trials = ([0.5, 0.2], 1) if quick else ([0.3, 0.2, 0.1, 0.05, 0.02, 0.01], 10)
    fits = [NuMax(delta, trace_slack=0).fit(X).components_ for delta in deltas]
    errors = np.zeros((len(DECODERS), len(METHODS), len(SNR_DB), len(fits)))
    for k, learned in enumerate(fits):
        principal = PCA(len(learned), svd_solver="full").fit(X).components_
        default = NuMax(n_components=len(learned)).fit(X).components_
        for _ in range(n_trials):
            matrices = (learned, default, rng.standard_normal(principal.shape), principal)
            for i, j in np.ndindex(len(METHODS), len(SNR_DB)):
                errors[:, i, j, k] += (
                    measure_recovery_errors(matrices[i], X, SNR_DB[j], rng) / n_trials
                )
    return {
        "n_recoveries": n_trials * len(X),
        "delta": deltas,
        "components": [len(learned) for learned in fits],
        "snr_db": SNR_DB,
        "errors": {
            decoder: dict(zip(METHODS, by_method, strict=True))
            for decoder, by_method in zip(DECODERS, errors, strict=True)
        },
    }


def plot_results() -> Figure:
    results = load_result("squares_recovery")
    figure, grid = create_panels(len(SNR_DB), len(DECODERS), sharex=True, sharey="row")
    figure.set_size_inches(10, 8)
    for (i, j), axes in np.ndenumerate(grid):
        for method, style in zip(METHODS, ("o-", ".-", "s-", "x:"), strict=True):
            errors = results["errors"][DECODERS[i]][method][j]
            axes.plot(results["components"], errors, style, label=method, clip_on=False)
        axes.set_title(f"{DECODERS[i].capitalize()}, {SNR_DB[j]} dB")
    # The nearest signal is often exact, so its axis must reach zero.
    grid[0, 0].set_yscale("symlog", linthresh=1e-4)
    grid[0, 0].set_ylim(0, 1)
    grid[1, 0].set(yscale="log", ylim=(2e-4, 1))
    grid[2, 0].set_ylim(0, 1)
    grid[0, 0].legend()
    figure.supxlabel("components")
    figure.supylabel("relative squared error")
    return figure


FIGURES = {"squares_recovery": plot_results}


def main() -> None:
    save_result("squares_recovery", run_experiment(quick=parse_cases(__doc__)[1]))


if __name__ == "__main__":
    main()
