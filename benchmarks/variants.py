"""Measure the class-aware, neighbour and importance fits on MNIST."""

from functools import partial
from typing import Any

from sklearn.decomposition import PCA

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
from numax.core.arrays import Matrix
from numax.datasets import load_mnist

DELTA, N_COMPONENTS, N_SAMPLES, QUICK_SAMPLES = 0.4, 52, 4000, 200


def load_subset(quick: bool, count: int | None = None, **options: Any) -> tuple[Matrix, Matrix]:
    X, y = load_mnist(**options)
    count = QUICK_SAMPLES if quick else count
    return X[:count], y[:count]


def measure_classes(quick: bool) -> Record:
    """Classify the test images by their nearest training image, after each map."""
    X, y = load_subset(quick, size=20)
    X_test, y_test = load_subset(quick, split="test", size=20)
    models = {
        "`NuMaxClass`": numax.NuMaxClass(DELTA, N_COMPONENTS).fit(X, y),
        "PCA": PCA(N_COMPONENTS).fit(X),
    }
    return {
        name: compute_error_percent(model.transform(X), y, model.transform(X_test), y_test)
        for name, model in models.items()
    }


def measure_bounds(quick: bool) -> Record:
    """Count the components when only neighbours are bounded, or one digit's band is halved."""
    X, y = load_subset(quick, N_SAMPLES)
    sizes = {
        f"`n_neighbors={count}`": numax.NuMax(DELTA, n_neighbors=count).fit(X).n_components_
        for count in (50, 5, 1)
    }
    weighted = numax.NuMax(DELTA).fit(X, importance=1 + (y == 0))
    return sizes | {"Importance 2 for the zeros": weighted.n_components_}


CASES = {"classes": measure_classes, "bounds": measure_bounds}


def format_case(case: str, title: str, quantity: str) -> str:
    figures = load_result(f"variants_{case}")["figures"]
    return format_table([title, *figures], [[quantity, *figures.values()]])


TABLES = {
    "classes": partial(format_case, "classes", f"{N_COMPONENTS} components", "1-NN error %"),
    "bounds": partial(format_case, "bounds", "Variant", "Components"),
}


def main() -> None:
    names, quick = parse_cases(__doc__, CASES)
    for name in names:
        print_figures(name, figures := CASES[name](quick))
        save_result(f"variants_{name}", {"figures": figures})


if __name__ == "__main__":
    main()
