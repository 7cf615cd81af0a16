"""New points: the guarantee's validity and size, ``calibrate``, and the measured risk."""

from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.metrics.pairwise import euclidean_distances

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
from numax.core.arrays import Floats, iter_row_blocks
from numax.estimators.base import Embedding

COVERAGE, N_SEEDS, N_NEW = 0.99, 8, 5000
METHODS = {"NuMax": numax.NuMax, "PCA": numax.PCAEmbedding, "Gaussian": numax.GaussianEmbedding}
# The title, the data, the slice of it that is fitted, and delta.
CASES = {
    "digits": ("1,100 digits", "digits", slice(1100), 0.3),
    "mnist-700": ("MNIST[:700]", "mnist", slice(700), 0.4),
    "mnist": ("MNIST[:4000]", "mnist", slice(4000), 0.4),
    "mnist-other": ("MNIST[30000:34000]", "mnist", slice(30_000, 34_000), 0.4),
}
# Each trial of validity fits so many independent draws.
N_DRAWS, TRIAL_COVERAGE, TRIAL_DELTA = 200, 0.9, 0.4
N_FEATURES = 24
# Fits whose risk is checked: the data, the number of samples, and the estimator.
RISKS: list[tuple[str, int, Embedding]] = [
    ("digits", 1000, numax.NuMax(0.25)),
    ("mnist20", 5000, numax.NuMax(0.4, trace_slack=0)),
    ("glosses", 2500, numax.NuMax(0.5)),
    ("mnist20", 5000, numax.NuMax(n_components=16)),
    ("digits", 1000, numax.NuMax(n_components=16)),
    ("mnist20", 3000, numax.NuMax(0.3, 64)),
    ("mnist20", 1500, numax.NuMax(n_components=32, metric="cosine")),
    ("glosses", 5000, numax.NuMax(n_components=96, metric="cosine")),
    ("digits", 1000, numax.NuMax(0.2, metric="cosine")),
    ("mnist20", 3000, numax.NuMaxBudget(48, entries="int8", delta=0.4)),
]


def draw_manifold(count: int, rng: np.random.Generator) -> Floats:
    """Draw sampled pulses of random position and width."""
    position, width = rng.uniform([0, 0.05], [1, 0.15], (count, 2)).T[:, :, None]
    return np.exp(-np.square((np.linspace(0, 1, N_FEATURES) - position) / width))


def draw_heavy_tails(count: int, rng: np.random.Generator) -> Floats:
    """Draw Student's t, with three degrees of freedom, along decaying axes."""
    return rng.standard_t(3, (count, N_FEATURES)) * 0.75 ** np.arange(N_FEATURES)


def draw_clusters(count: int, rng: np.random.Generator) -> Floats:
    """Draw from common and rare clusters, each spread along decaying axes of its own."""
    labels = rng.choice(4, (count, 1), p=[0.55, 0.3, 0.12, 0.03])
    spreads = 0.5 ** ((np.arange(N_FEATURES) - 3 * labels) % N_FEATURES)
    return spreads * (3 + rng.standard_normal((count, N_FEATURES)))


def draw_rare_features(count: int, rng: np.random.Generator) -> Floats:
    """Draw 5 normal features and 200 rare flags, many of which a training set never shows."""
    return np.hstack([rng.standard_normal((count, 5)), rng.random((count, 200)) < 0.0005])


# How each source draws, its number of samples, and how many times each is repeated. From 400
# samples, a calibration sample may fail and be corrected.
SOURCES = {
    "manifold": (draw_manifold, 120, 1),
    "heavy-tails": (draw_heavy_tails, 400, 1),
    "clusters": (draw_clusters, 400, 1),
    "rare-features": (draw_rare_features, 120, 1),
    "repeated-rows": (draw_heavy_tails, 120, 3),
}


def measure_coverage(model: Embedding, X: Floats, X_new: Floats) -> float:
    """Return the fraction of ``X_new`` in the guaranteed band against every row of ``X``."""
    assert model.guarantee_
    X, X_new = X.astype(np.float64), X_new.astype(np.float64)
    compute_squares = partial(euclidean_distances, squared=True)
    images, n_inside = model.transform(X), 0
    for block in iter_row_blocks(len(X_new), len(X), 2**24):
        before = compute_squares(X_new[block], X)
        after = compute_squares(model.transform(X_new[block]), images)
        # The tolerance is for rounding, where a new point repeats a fitted one.
        limits = (model.guarantee_.delta + 1e-6) * before + 1e-9 * before[0].mean()
        n_inside += int((np.abs(after - before) <= limits).all(axis=1).sum())
    return n_inside / len(X_new)


def run_trials(source: str, n_draws: int, n_tested: int = 4000) -> Record:
    """Fit independent draws, and count the fits whose coverage is less than was guaranteed."""
    (draw, n_samples, n_repeats), sizes, coverages = SOURCES[source], [], []
    for seed in range(n_draws):
        rng = np.random.default_rng(seed)
        X, model = draw(n_samples, rng), numax.NuMax(TRIAL_DELTA, coverage=TRIAL_COVERAGE)
        model.set_params(random_state=seed).fit(np.repeat(X, n_repeats, axis=0))
        sizes.append(model.n_components_)
        coverages.append(measure_coverage(model, X, draw(n_tested, rng)))
    n_short = int((np.array(coverages) < TRIAL_COVERAGE).sum())
    medians = {"size": np.median(sizes), "coverage": np.median(coverages)}
    return {"samples": n_samples, "draws": n_draws, "short": n_short} | medians


def load_shuffled(source: str) -> Floats:
    return np.random.default_rng(1).permutation(DATA[source]())


def measure_sizes(name: str, quick: bool) -> Record:
    """Fit every method at each seed, and check the fit of median size on other points."""
    _, source, fitted, delta = CASES[name]
    # The digits come in order of their writers.
    data, record = load_shuffled(source) if source == "digits" else DATA[source](), {}
    X, X_new = data[fitted][: 200 if quick else None], data[fitted.stop :][-N_NEW:]
    params = {"delta": delta, "coverage": TRIAL_COVERAGE if quick else COVERAGE}
    for title, method in METHODS.items():
        models = [
            method(**params, random_state=seed).fit(X) for seed in range(1 if quick else N_SEEDS)
        ]
        sizes = [getattr(model, "n_rows_needed_", model.n_components_) for model in models]
        median = models[np.argsort(sizes)[(len(sizes) - 1) // 2]]
        record[title] = {"sizes": sizes, "coverage": measure_coverage(median, X, X_new)}
        print_figures(f"{name}, {title}", record[title])
    return record


def measure_calibration(quick: bool) -> Record:
    """At one size, compare ``calibrate`` on held-out samples with ``coverage`` in the fit."""
    source, counts, size = ("digits", [700, 1200], 16) if quick else ("mnist", [5000, 10_000], 48)
    X, X_held_out, X_new = np.split(load_shuffled(source)[:30_000], counts)
    X_both = np.vstack([X, X_held_out])
    plain, covered = (numax.NuMax(n_components=size, coverage=each) for each in (None, COVERAGE))
    models = [
        ("`calibrate`", X, plain.fit(X).calibrate(X_held_out, against=X)),
        *(("`coverage`", each, clone(covered).fit(each)) for each in (X, X_both)),
    ]
    lines = []
    for title, fitted, model in models:
        assert model.guarantee_
        figures = model.guarantee_.n_calibration, model.guarantee_.delta, model.certificate_.delta
        lines.append(
            [title, len(fitted), *figures, f"{measure_coverage(model, fitted, X_new):.2%}"]
        )
    return {"lines": lines}


def measure_risks(quick: bool) -> Record:
    """Set each fit's risk beside the fraction of other points that leave its band."""
    lines = []
    for source, n_samples, estimator in RISKS[:1] if quick else RISKS:
        X, X_new = np.split(load_shuffled(source)[: n_samples + N_NEW], [n_samples])
        model = clone(estimator).fit(X)
        report = numax.evaluation.held_out(model, X_new, against=X).new_points
        risks = (f"{risk:.0%}" for risk in (model.new_point_risk_, report.share_outside))
        lines.append([f"{n_samples:,} of {source}", f"`{estimator}`", *risks])
    return {"lines": lines}


def build_size_table() -> str:
    def format_cell(record: Record) -> str:
        sizes = sorted(record["sizes"])
        return (
            f"{sizes[(len(sizes) - 1) // 2]} ({sizes[0]} to {sizes[-1]}), {record['coverage']:.2%}"
        )

    rows = [
        [title, delta, *(format_cell(load_result(f"coverage_{name}")[each]) for each in METHODS)]
        for name, (title, _, _, delta) in CASES.items()
    ]
    return format_table(["Fitted samples", "delta", *METHODS], rows)


def build_validity_table() -> str:
    rows = []
    for name in SOURCES:
        run = load_result(f"coverage_{name}")
        counts = run["samples"], run["draws"], run["short"]
        rows.append([name.replace("-", " ").capitalize(), *counts, f"{run['coverage']:.1%}"])
    return format_table(
        ["Source", "Distinct samples", "Fits", "Fell short", "Median coverage"], rows
    )


TABLES = {
    "coverage-sizes": build_size_table,
    "coverage-validity": build_validity_table,
    "calibration": lambda: format_table(
        ["Method", "Fitted", "Calibrating", "Guaranteed delta", "Certified delta", "True coverage"],
        load_result("coverage_calibration")["lines"],
    ),
    "risks": lambda: format_table(
        ["Fitted samples", "Estimator", "`new_point_risk_`", "Other points"],
        load_result("coverage_risks")["lines"],
    ),
}


def main() -> None:
    measurements = {"calibration": measure_calibration, "risks": measure_risks}
    measurements |= {name: partial(measure_sizes, name) for name in CASES}
    names, quick = parse_cases(__doc__, [*SOURCES, *measurements])
    for name in names:
        if name in SOURCES:
            record = run_trials(name, 2 if quick else N_DRAWS)
        else:
            record = measurements[name](quick)
        print_figures(name, record)
        save_result(f"coverage_{name}", record)


if __name__ == "__main__":
    main()
