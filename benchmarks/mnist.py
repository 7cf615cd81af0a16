"""The talk's table for MNIST-20: components and nearest-neighbour error, at three deltas.

A case such as ``0.4`` measures the talk's methods, and ``default-0.4`` the default fit.
"""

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
from benchmarks.search import compute_error_percent
from benchmarks.variants import load_subset

N_SEEDS = 5
SDP, DEFAULT, CLASSES = "NuMax, as published", "NuMax, default", "Class-aware"
# By delta and method: the talk's components, and its error in percent.
PUBLISHED = {
    "0.4": {SDP: (72, 2.99), CLASSES: (52, 2.68), "Gaussian": (72, 5.79), "PCA": (72, 4.40)},
    "0.25": {SDP: (97, 3.11), CLASSES: (69, 2.72), "Gaussian": (97, 4.51), "PCA": (97, 4.38)},
    "0.1": {SDP: (167, 3.31), CLASSES: (116, 3.09), "Gaussian": (167, 3.88), "PCA": (167, 4.41)},
}
PUBLISHED_PIXELS = (400, 3.63)
CASES = [*PUBLISHED, *(f"default-{delta}" for delta in PUBLISHED)]


def measure_case(case: str, quick: bool) -> Record:
    delta = float(case.removeprefix("default-"))
    X, y = load_subset(quick, size=20)
    X_test, y_test = load_subset(quick, split="test", size=20)
    train, test = X.astype(np.float32), X_test.astype(np.float32)
    axes = np.linalg.eigh(np.cov(train.T))[1].T[::-1]

    def measure_error(matrix: np.ndarray) -> float:
        columns = matrix.T.astype(np.float32)
        return compute_error_percent(train @ columns, y, test @ columns, y_test)

    def measure_model(model: numax.NuMax) -> Record:
        if model.fit(X, y).status_ is not numax.Status.CONVERGED:
            raise RuntimeError(f"{model} ended with the status {model.status_}.")
        figures = {"components": model.n_components_, "error": measure_error(model.components_)}
        print_figures(case, figures)
        return figures | {"pca_error": measure_error(axes[: model.n_components_])}

    if case not in PUBLISHED:
        return {DEFAULT: measure_model(numax.NuMax(delta))}
    sdp = measure_model(numax.NuMax(delta, trace_slack=0))
    draws = np.random.default_rng(0).standard_normal((N_SEEDS, sdp["components"], X.shape[1]))
    return {
        SDP: sdp,
        CLASSES: measure_model(numax.NuMaxClass(delta, trace_slack=0)),
        "gaussian_errors": [measure_error(matrix) for matrix in draws],
        "pixels_error": compute_error_percent(train, y, test, y_test),
    }


def format_column(delta: str) -> dict[str, str]:
    """Return each method's components and error, with the talk's in brackets."""
    results, talk = (
        load_result(f"mnist_{delta}"),
        PUBLISHED[delta] | {"All pixels": PUBLISHED_PIXELS},
    )
    size = results[SDP]["components"]
    figures = {
        name: (results[name]["components"], results[name]["error"]) for name in (SDP, CLASSES)
    }
    figures["Gaussian"] = size, np.mean(results["gaussian_errors"])
    figures["PCA"] = size, results[SDP]["pca_error"]
    figures["All pixels"] = PUBLISHED_PIXELS[0], results["pixels_error"]
    cells = {
        name: "{}: {:.2f}% ({}: {:.2f}%)".format(*ours, *talk[name])
        for name, ours in figures.items()
    }
    default = load_result(f"mnist_default-{delta}")[DEFAULT]
    return cells | {DEFAULT: "{components}: {error:.2f}%".format(**default)}


def format_methods() -> str:
    columns = [format_column(delta) for delta in PUBLISHED]
    rows = [
        [name, *(column[name] for column in columns)]
        for name in (SDP, DEFAULT, CLASSES, "Gaussian", "PCA", "All pixels")
    ]
    return format_table(["Method", *(f"Delta {delta}" for delta in PUBLISHED)], rows)


TABLES = {"mnist": format_methods}


def main() -> None:
    names, quick = parse_cases(__doc__, CASES)
    for name in names:
        save_result(f"mnist_{name}", measure_case(name, quick))


if __name__ == "__main__":
    main()
