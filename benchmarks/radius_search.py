"""Radius search, deduplication and clustering after each map, and the time of the search."""

from collections.abc import Callable
from copy import copy
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors, radius_neighbors_graph

import numax
from benchmarks.data import DATA
from benchmarks.harness import (
    Record,
    format_table,
    load_result,
    parse_cases,
    print_figures,
    save_result,
    time_call,
)
from numax.core.arrays import Floats
from numax.core.pair_list import encode_pairs
from numax.data.points import Points
from numax.estimators.base import Embedding
from numax.evaluation.experiment import DEFAULT_METHODS
from numax.evaluation.thresholds import CLUSTER_PAIRS_PER_SAMPLE, ThresholdJobs
from numax.search.summary import OutputSummary

N_SAMPLES, QUICK_SAMPLES = 4000, 200
# The title and the number of components of each data set.
JOBS = {
    "mnist": ("MNIST", 32),
    "glosses": ("Sentence embeddings", 64),
    "gpt2": ("GPT-2 tokens", 128),
}
SEARCH_COMPONENTS = 48
# The timed search's radius gives a point this many neighbours on average.
SEARCH_NEIGHBORS = 10


def draw_sample(X: Floats, count: int) -> Floats:
    return X[np.sort(np.random.default_rng(0).permutation(len(X))[:count])]


def measure_jobs(name: str, quick: bool) -> Record:
    X = draw_sample(DATA[name](), QUICK_SAMPLES if quick else N_SAMPLES)
    size, jobs = 4 if quick else JOBS[name][1], ThresholdJobs(Points(X), np.arange(len(X)))
    eps = float(np.sort(pdist(X))[int(CLUSTER_PAIRS_PER_SAMPLE * len(X))])
    clusters = DBSCAN(eps).fit_predict(X.astype(np.float64))

    def count_candidates(model: Embedding, dtype: str) -> float:
        found = numax.find_pairs(model, model.transform(X, dtype), jobs.radius * (1 + 1e-9), X)
        assert len(found.pairs) == jobs.n_true_pairs
        return found.n_candidates / jobs.n_true_pairs

    def score_dbscan(Y: Floats, eps: float) -> float:
        return adjusted_rand_score(clusters, DBSCAN(eps).fit_predict(Y))

    methods = {}
    for method, estimator_class in DEFAULT_METHODS.items():
        model = estimator_class(n_components=size).fit(X)
        Y = model.transform(X)
        methods[method] = {
            "delta": model.certificate_.delta,
            "float32": count_candidates(model, "float32"),
            "int8": count_candidates(model, "int8"),
            "precision": (scores := jobs.score(Y, model.certificate_)).precision,
            "matched_eps": scores.cluster_agreement,
            "converted_eps": score_dbscan(Y, model.convert_radius(eps)),
            "original_eps": score_dbscan(Y, eps),
        }
        print_figures(f"{name}, {method}", methods[method])
    counts = {"n_samples": len(X), "n_features": X.shape[1], "n_components": size}
    return counts | {"n_true_pairs": jobs.n_true_pairs, "methods": methods}


def certify(model: Embedding, X: Floats) -> Embedding:
    """Return a copy of a model that was fitted to a subset, certified on all pairs of ``X``."""
    model = copy(model)
    model.certificate_ = numax.distortion(X, model.transform(X))
    model.output_summary_ = OutputSummary.measure(model.linear_map_, model.certificate_, Points(X))
    return model


def measure_speed(X: Floats, n_fitted: int) -> Record:
    estimator = numax.NuMax(n_components=SEARCH_COMPONENTS)
    model, fit_seconds = time_call(lambda: estimator.fit(X[:n_fitted]))
    model, scan_seconds = time_call(partial(certify, model, X))
    Y, probes = model.transform(X), draw_sample(X, 500)
    index = NearestNeighbors(algorithm="brute").fit(X)
    nearest = index.kneighbors(probes, min(20 * SEARCH_NEIGHBORS, len(X)))[0][:, 1:]
    # Squared distances between images are whole numbers, so no pair lies at this radius.
    radius = (
        float(np.rint(np.sort(nearest, None)[SEARCH_NEIGHBORS * len(probes)] ** 2) + 0.5) ** 0.5
    )

    numax.find_pairs(model, Y, 0.0)  # Loads the kernels.
    unrefined_seconds = time_call(lambda: numax.find_pairs(model, Y, radius).to_graph())[1]
    found, seconds = time_call(lambda: numax.find_pairs(model, Y, radius, X))
    seconds += time_call(found.to_graph)[1]
    graph, baseline_seconds = time_call(lambda: radius_neighbors_graph(X, radius, mode="distance"))
    expected = np.column_stack(graph.tocoo().coords).astype(np.int64)
    expected = expected[expected[:, 0] < expected[:, 1]]
    return {
        "n_samples": len(X),
        "n_features": X.shape[1],
        "n_fitted": n_fitted,
        "delta": model.certificate_.delta,
        "radius": radius,
        "n_pairs": len(found.pairs),
        "n_candidates": found.n_candidates,
        "n_different": len(np.setxor1d(encode_pairs(found.pairs), encode_pairs(expected))),
        "fit_seconds": fit_seconds + scan_seconds,
        "unrefined_seconds": unrefined_seconds,
        "seconds": seconds,
        "baseline_seconds": baseline_seconds,
    }


def measure_mnist_speed(quick: bool) -> Record:
    X = DATA["mnist"]()[: QUICK_SAMPLES if quick else None]
    return measure_speed(X.astype(np.float32), len(X) // (2 if quick else 6))


CASES: dict[str, Callable[[bool], Record]] = {name: partial(measure_jobs, name) for name in JOBS}
CASES["speed"] = measure_mnist_speed


def build_jobs_table(figures: dict[str, tuple[str, str]]) -> str:
    """Tabulate ``figures``, which maps a line's title to its key and its format."""
    runs = {title: load_result(f"radius_search_{name}") for name, (title, _) in JOBS.items()}
    header = [
        f"{title}, {run['n_features']} to {run['n_components']}" for title, run in runs.items()
    ]
    lines = [
        [
            title,
            *(
                " / ".join(format_figure(each[key], spec) for each in run["methods"].values())
                for run in runs.values()
            ),
        ]
        for title, (key, spec) in figures.items()
    ]
    return format_table([" / ".join(DEFAULT_METHODS), *header], lines)


def format_figure(value: float, spec: str) -> str:
    return format(value, ",.0f" if value >= 10 else spec)


def build_speed_table() -> str:
    run = load_result("radius_search_speed")
    counts = [run[key] for key in ("n_candidates", "n_pairs", "n_different")]
    times = [run[f"{key}seconds"] for key in ("fit_", "unrefined_", "", "baseline_")]
    header = ["Candidates", "Pairs", "Differing", "Fit (s)", "Outputs alone (s)", "Exact (s)"]
    ratio = run["baseline_seconds"] / run["seconds"]
    return format_table([*header, "scikit-learn (s)", "Ratio"], [[*counts, *times, ratio]])


HEADLINE_FIGURES = {
    "Exact radius search: candidates for each true pair": ("int8", ".1f"),
    "Near-duplicate precision, without the originals": ("precision", ".2f"),
    "DBSCAN's agreement with the original clusters": ("converted_eps", ".2f"),
}
FURTHER_FIGURES = {
    "Certified delta": ("delta", ".2f"),
    "Candidates, in float32": ("float32", ".1f"),
    "DBSCAN's agreement, at the original `eps`": ("original_eps", ".2f"),
    "DBSCAN's agreement, at an `eps` matched on all pairs": ("matched_eps", ".2f"),
}
TABLES = {
    "jobs": partial(build_jobs_table, HEADLINE_FIGURES),
    "jobs-details": partial(build_jobs_table, FURTHER_FIGURES),
    "jobs-speed": build_speed_table,
}


def main() -> None:
    names, quick = parse_cases(__doc__, CASES)
    for name in names:
        record = CASES[name](quick)
        print_figures(name, {key: value for key, value in record.items() if key != "methods"})
        save_result(f"radius_search_{name}", record)


if __name__ == "__main__":
    main()
