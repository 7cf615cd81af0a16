"""Recall and worst distortion against size, under the cosine metric, for the glosses."""

from collections.abc import Callable

import numpy as np
from sklearn.preprocessing import normalize

import numax
from benchmarks.data import DATA
from benchmarks.harness import (
    Record,
    format_table,
    load_result,
    parse_cases,
    print_figures,
    save_result,
)
from benchmarks.search import compute_recall, find_nearest
from numax.core.arrays import Floats, Indices, Matrix

N_NEIGHBORS = 10
PREFIXES = "NuMax, with `prefixes`"
SIZES, QUICK_SIZES = (64, 128, 256), (8, 16, 32)
type Map = Callable[[Floats], Floats]


def fit_uncentred_svd(base: Floats, size: int) -> Map:
    axes = np.linalg.eigh(base.T @ base.astype(np.float64))[1][:, -size:].astype(np.float32)
    return lambda X: X @ axes


def draw_gaussian(base: Floats, size: int) -> Map:
    matrix = np.random.default_rng(0).standard_normal((base.shape[1], size), np.float32)
    return lambda X: X @ matrix


RIVALS: dict[str, Callable[[Floats, int], Map]] = {
    "Uncentred SVD": fit_uncentred_svd,
    "Gaussian": draw_gaussian,
    "Truncation": lambda base, size: lambda X: X[:, :size],
}


def measure_rival(
    embed: Map, base: Floats, queries: Floats, truth: Indices, min_distance: float
) -> Record:
    """Search a map's outputs in the best of three ways, and scan the outputs that were searched."""
    Y, query_outputs = embed(base), embed(queries)
    found = {
        "cosine": find_nearest(normalize(query_outputs), normalize(Y), N_NEIGHBORS),
        "distance": find_nearest(query_outputs, Y, N_NEIGHBORS),
        "inner product": find_nearest(query_outputs, Y, N_NEIGHBORS, inner_product=True),
    }
    best = max(found, key=lambda search: compute_recall(found[search], truth))
    ratios = numax.distortion(
        base, normalize(Y) if best == "cosine" else Y, min_distance=min_distance
    )
    delta = (ratios.upper - ratios.lower) / (ratios.upper + ratios.lower)
    return {"recall": compute_recall(found[best], truth), "delta": delta, "search": best}


def measure_sizes(X: Matrix, sizes: tuple[int, ...]) -> Record:
    n_base = len(X) - len(X) // 11
    base, queries = np.split(normalize(X.astype(np.float32)), [n_base])
    truth, runs = find_nearest(queries, base, N_NEIGHBORS), []
    nested = numax.NuMax(n_components=sizes[-1], prefixes=sizes[:-1], metric="cosine")
    nested.fit(X[:n_base])

    def measure_prefix(model: numax.NuMax, size: int) -> Record:
        outputs = (normalize(model.transform(side)[:, :size]) for side in (queries, base))
        certificate = model.prefix_certificates_.get(size, model.certificate_)
        recall = compute_recall(find_nearest(*outputs, N_NEIGHBORS), truth)
        return {"recall": recall, "delta": certificate.delta}

    for size in sizes:
        model = numax.NuMax(n_components=size, metric="cosine").fit(X[:n_base])
        methods = {"NuMax": measure_prefix(model, size), PREFIXES: measure_prefix(nested, size)}
        for name, fit_rival in RIVALS.items():
            methods[name] = measure_rival(
                fit_rival(base, size), base, queries, truth, model.certificate_.min_distance
            )
        runs.append({"components": size, **methods})
        print_figures(
            f"recall with {size} components",
            {name: each["recall"] for name, each in methods.items()},
        )
    return {"base": len(base), "queries": len(queries), "runs": runs}


def format_recall() -> str:
    names = ["NuMax", PREFIXES, *RIVALS]
    rows = [
        [
            run["components"],
            *(f"{run[name]['recall']:.3f} ({run[name]['delta']:.2f})" for name in names),
        ]
        for run in load_result("retrieval_glosses")["runs"]
    ]
    return format_table(["Components", *names], rows)


TABLES = {"retrieval": format_recall}


def main() -> None:
    X, quick = DATA["glosses"](), parse_cases(__doc__)[1]
    save_result(
        "retrieval_glosses",
        measure_sizes(X[:220], QUICK_SIZES) if quick else measure_sizes(X, SIZES),
    )


if __name__ == "__main__":
    main()
