"""Components against delta, for the blurred squares and for secants of MNIST's digit 8.

The baseline estimators take samples, not secants, so their recipes are applied here directly.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

import numax
from benchmarks.harness import (
    Record,
    create_panels,
    format_table,
    load_result,
    parse_cases,
    print_figures,
    save_result,
)
from numax.core.arrays import Floats, Indices
from numax.datasets import load_mnist, load_squares

CASES = {"squares": "Squares", "digit-8": "Digit 8"}
DIGIT_DELTAS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
SQUARE_DELTAS = (0.01, 0.02, *DIGIT_DELTAS)
QUICK_DELTAS = (0.2, 0.4)
N_SECANTS, QUICK_SECANTS, N_SEEDS = 3000, 200, 5
# Gaussian components are counted up to here, which is well past the number of features.
MAX_COMPONENTS = 2048


def draw_pairs(case: str, quick: bool) -> tuple[Floats, Indices]:
    """Return the squares and all their pairs, or one digit's images and random pairs of them."""
    if case == "squares":
        X, count = load_squares(), None
    else:
        images, labels = load_mnist(size=20)
        X, count = images[labels == int(case[-1])], N_SECANTS
    heads, tails = np.triu_indices(len(X), 1)
    count = QUICK_SECANTS if quick else count or len(heads)
    chosen = np.random.default_rng(0).choice(len(heads), count, replace=False)
    return X.astype(np.float64), np.column_stack([heads[chosen], tails[chosen]])


def iter_prefix_lengths(secants: Floats, matrix: Floats) -> Iterator[Floats]:
    """Yield the secants' squared lengths under the first 1, 2, ... components."""
    lengths = np.zeros(len(secants))
    for coordinates in matrix.astype(np.float32) @ secants.T.astype(np.float32):
        lengths = lengths + np.square(coordinates)
        yield lengths


def iter_adagio_lengths(secants: Floats, axes: Floats, seed: int) -> Iterator[Floats]:
    """Yield the same for ADAGIO: half principal axes, and half random signs on what they miss."""
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], axes.shape)
    residuals, kept = (signs @ secants.T).astype(np.float32), np.zeros(len(secants))
    for count, axis in enumerate(axes, start=1):
        yield kept + np.square(residuals[:count]).mean(axis=0)
        coordinates = secants @ axis
        kept = kept + np.square(coordinates)
        residuals -= np.outer((signs @ axis).astype(np.float32), coordinates.astype(np.float32))
        yield kept + np.square(residuals[:count]).mean(axis=0)


def find_fewest_components(lengths_by_size: Iterable[Floats], deltas: Sequence[float]) -> Floats:
    """Return the first size that meets each delta at its best scale, or infinity."""
    components = np.full(len(deltas), np.inf)
    for size, lengths in enumerate(lengths_by_size, start=1):
        met = np.ptp(lengths) <= np.multiply(deltas, lengths.max() + lengths.min())
        components[met] = np.minimum(components[met], size)
        if met.all():
            break
    return components


def measure_baselines(
    differences: Floats, deltas: Sequence[float], n_seeds: int
) -> dict[str, Floats]:
    """Give PCA and ADAGIO the better of two sets of axes, and random components their median."""
    secants, seeds = normalize(differences), range(n_seeds)
    choices = [np.linalg.svd(side, full_matrices=False).Vh for side in (differences, secants)]
    pca = [find_fewest_components(iter_prefix_lengths(secants, axes), deltas) for axes in choices]
    adagio = [
        [find_fewest_components(iter_adagio_lengths(secants, axes, seed), deltas) for seed in seeds]
        for axes in choices
    ]
    draws = np.random.default_rng(0).standard_normal(
        (n_seeds, MAX_COMPONENTS, differences.shape[1])
    )
    gaussian = [
        find_fewest_components(iter_prefix_lengths(secants, matrix), deltas) for matrix in draws
    ]
    return {
        "PCA": np.min(pca, axis=0),
        "ADAGIO": np.median(adagio, axis=1).min(axis=0),
        "Gaussian": np.median(gaussian, axis=0),
    }


def measure_case(case: str, quick: bool) -> Record:
    X, pairs = draw_pairs(case, quick)
    differences = X[pairs[:, 0]] - X[pairs[:, 1]]
    deltas = QUICK_DELTAS if quick else SQUARE_DELTAS if case == "squares" else DIGIT_DELTAS
    solutions = [numax.solve(differences, delta) for delta in deltas]
    models = [numax.NuMax(delta).fit(X, pairs=pairs) for delta in deltas]
    for delta, solution, model in zip(deltas, solutions, models, strict=True):
        if max(solution.certificate.delta, model.certificate_.delta) > delta:
            raise RuntimeError(f"A fit to {case} missed delta={delta}.")
    components: Record = {
        "NuMax, as published": [len(solution.components) for solution in solutions],
        "NuMax, default": [model.n_components_ for model in models],
    }
    for name, sizes in measure_baselines(differences, deltas, 1 if quick else N_SEEDS).items():
        components[name] = [int(size) if size < np.inf else None for size in sizes]
    print_figures(case, components)
    return {
        "n_secants": len(differences),
        "n_features": differences.shape[1],
        "deltas": deltas,
        "components": components,
    }


def format_cases() -> str:
    rows = []
    for case, title in CASES.items():
        results = load_result(f"components_{case}")
        for name, sizes in results["components"].items():
            cells = [size or f"over {MAX_COMPONENTS:,}" for size in sizes]
            by_delta = dict(zip(results["deltas"], cells, strict=True))
            rows.append([title, name, *map(by_delta.get, SQUARE_DELTAS)])
    return format_table(["Data", "Components, at delta", *SQUARE_DELTAS], rows)


def plot_cases() -> Figure:
    figure, grid = create_panels(2, sharex=True, sharey=True)
    for (case, title), axes in zip(CASES.items(), grid.flat, strict=True):
        results = load_result(f"components_{case}")
        for (name, sizes), marker in zip(results["components"].items(), "o.sx^", strict=False):
            axes.semilogy(results["deltas"], np.array(sizes, float), marker=marker, label=name)
        axes.axhline(results["n_features"], color="gray", linestyle=":", label="no compression")
        axes.set(
            title=f"{title}, {results['n_secants']:,} secants", xlabel="delta", ylabel="components"
        )
        axes.label_outer()
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=3, frameon=False)
    return figure


TABLES = {"components": format_cases}
FIGURES = {"components_against_delta": plot_cases}


def main() -> None:
    names, quick = parse_cases(__doc__, CASES)
    for name in names:
        save_result(f"components_{name}", measure_case(name, quick))


if __name__ == "__main__":
    main()
