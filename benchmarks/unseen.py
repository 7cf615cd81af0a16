"""How often pairs of test images leave the band, against the number of training images."""

from math import comb

import numpy as np

import numax
from benchmarks.harness import (
    Record,
    format_table,
    load_result,
    parse_cases,
    print_figures,
    save_result,
)
from numax.core.arrays import Matrix
from numax.datasets import load_mnist
from numax.estimators.base import Embedding

DELTA, N_UNSEEN = 0.4, 4000
SIZES, QUICK_SIZES = (250, 1000, 4000, 16000), (50, 100)
SDP, DEFAULT = "NuMax, as published", "NuMax, default"


def measure_model(model: Embedding, unseen: Matrix) -> Record:
    report = numax.evaluation.held_out(model, unseen, max_pairs=comb(len(unseen), 2))
    return {"components": model.n_components_, "fraction_outside": report.share_outside}


def measure_methods(X: Matrix, unseen: Matrix) -> Record:
    models = {
        SDP: numax.NuMax(DELTA, trace_slack=0),
        DEFAULT: numax.NuMax(DELTA),
        "PCA": numax.PCAEmbedding(DELTA),
        "Gaussian": numax.GaussianEmbedding(DELTA),
    }
    methods = {name: measure_model(model.fit(X), unseen) for name, model in models.items()}
    return {"n_samples": len(X), "support": len(models[SDP].support_pairs_), "methods": methods}


def format_runs() -> str:
    def format_method(figures: Record) -> str:
        percent = 100 * figures["fraction_outside"]
        digits = np.format_float_positional(percent, 2, fractional=False, trim="-")
        return f"{digits}% ({figures['components']})"

    runs = load_result("unseen")["runs"]
    rows = [
        [run["n_samples"], *map(format_method, run["methods"].values()), run["support"]]
        for run in runs
    ]
    return format_table(["Training images", *runs[0]["methods"], "The SDP's support secants"], rows)


TABLES = {"unseen": format_runs}


def main() -> None:
    quick, X, runs = parse_cases(__doc__)[1], load_mnist()[0], []
    unseen = load_mnist("test")[0][: 150 if quick else N_UNSEEN]
    for size in QUICK_SIZES if quick else SIZES:
        runs.append(measure_methods(X[:size], unseen))
        print_figures(f"{size} images", runs[-1]["methods"])
    save_result("unseen", {"delta": DELTA, "runs": runs})


if __name__ == "__main__":
    main()
