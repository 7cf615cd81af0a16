"""The matched filter's error against compression and noise, beside its bound.

Three templates in 1,000 dimensions stand at distance 1 from one another, and the signal-to-noise
ratio is 1 / sigma^2.
"""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import (
    Record,
    create_panels,
    load_result,
    parse_cases,
    save_result,
)
from numax.sensing import MatchedFilter

N_FEATURES, N_CLASSES = 1000, 3
SIZES = [10, 25, 50, 100, 200, 300, 450, 600, 800]
SNR_DB = [10, 15, 20, 25]


def run_experiment(quick: bool) -> Record:
    rng = np.random.default_rng(0)
    n_matrices, n_signals = (1, 300) if quick else (10, 3000)
    labels = np.arange(n_signals) % N_CLASSES
    rates = np.empty((3, len(SNR_DB), len(SIZES), n_matrices))
    for trial in range(n_matrices):
        templates = np.linalg.qr(rng.standard_normal((N_FEATURES, N_CLASSES))).Q.T / np.sqrt(2)
        A = rng.standard_normal((max(SIZES), N_FEATURES))
        clean, noise = templates @ A.T, rng.standard_normal((n_signals, N_FEATURES)) @ A.T
        for j, m in enumerate(SIZES):
            model = MatchedFilter(A[:m]).fit(clean[:, :m], np.arange(N_CLASSES))
            for i, sigma in enumerate(10 ** (-np.array(SNR_DB) / 20)):
                rates[:, i, j, trial] = (
                    1 - model.score(clean[labels, :m] + sigma * noise[:, :m], labels),
                    model.pairwise_error(sigma).sum(axis=1).mean(),
                    model.error_bound(sigma),
                )
    error, pairwise_sum, bound = rates.mean(axis=-1)
    return {
        "n_decisions": n_matrices * n_signals,
        "compression": np.array(SIZES) / N_FEATURES,
        "snr_db": SNR_DB,
        "error": error,
        "pairwise_sum": pairwise_sum,
        "bound": bound,
        "settings_above_bound": (error > bound).sum(),
    }


def plot_results() -> Figure:
    results = load_result("matched_filter")
    figure, axes = create_panels(1)
    figure.set_size_inches(7.5, 4)
    x = results["compression"]
    for i, snr_db in enumerate(SNR_DB):
        seen = [error or np.nan for error in results["error"][i]]
        axes.semilogy(x, seen, "o", color=f"C{i}", label=f"{snr_db} dB, simulated")
        axes.semilogy(x, results["pairwise_sum"][i], "-", color=f"C{i}", linewidth=1)
        axes.semilogy(x, results["bound"][i], "--", color=f"C{i}", linewidth=1)
    axes.plot([], "k-", linewidth=1, label="sum of pairwise errors")
    axes.plot([], "k--", linewidth=1, label="bound")
    axes.set(
        xlabel="components / features", ylabel="error rate", ylim=(0.5 / results["n_decisions"], 1)
    )
    axes.set_title("Matched filter: 3 templates, 1,000 features")
    figure.legend(loc="outside right center", frameon=False)
    return figure


FIGURES = {"matched_filter": plot_results}


def main() -> None:
    save_result("matched_filter", run_experiment(quick=parse_cases(__doc__)[1]))


if __name__ == "__main__":
    main()
