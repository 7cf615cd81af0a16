"""The README's picture: what matrices of one size do to every pair, and the size they need."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

import numax
from benchmarks.harness import Record, load_result, parse_cases, print_figures, save_result

N_SAMPLES, DELTA, N_BINS = 4000, 0.4, 80
COLOURS = {"NuMax": "#1f6fb4", "PCA": "#e08214", "Gaussian": "#6b6b6b"}
BAND, BAND_TEXT = "#e3f1df", "#2d6a27"


def main() -> None:
    _, quick = parse_cases(__doc__)
    X = (
        numax.datasets.load_digits()[0][:200]
        if quick
        else numax.datasets.load_mnist()[0][:N_SAMPLES]
    )
    before = pdist(X, "sqeuclidean")
    model = numax.NuMax(DELTA).fit(X)
    size = model.n_components_
    # For each method, a matrix of NuMax's size, and one that meets delta.
    models = {"NuMax": (model, model)} | {
        name: (estimator_class(n_components=size).fit(X), estimator_class(DELTA).fit(X))
        for name, estimator_class in (
            ("PCA", numax.PCAEmbedding),
            ("Gaussian", numax.GaussianEmbedding),
        )
    }
    methods = {}
    for name, (sized, certified) in models.items():
        ratios = pdist(sized.transform(X), "sqeuclidean") / before
        figures = {
            "components_needed": getattr(certified, "n_rows_needed_", certified.n_components_),
            "lower": float(ratios.min()),
            "upper": float(ratios.max()),
        }
        print_figures(name, figures)
        methods[name] = figures | {"counts": np.histogram(ratios, N_BINS)[0]}
    data = {"data": "digit" if quick else "MNIST", "n_samples": len(X), "n_features": X.shape[1]}
    save_result("picture", data | {"delta": DELTA, "components": size, "methods": methods})


def draw_ratios(ax: Axes, result: Record) -> None:
    delta, methods = result["delta"], result["methods"]
    ax.axvspan(1 - delta, 1 + delta, color=BAND, linewidth=0)
    ax.text(1, -0.68, f"asked for: 1 ± {delta}", color=BAND_TEXT, ha="center", va="center")
    for index, (name, method) in enumerate(methods.items()):
        colour, lower, upper = COLOURS[name], method["lower"], method["upper"]
        heights = 0.38 * np.divide(method["counts"], max(method["counts"]))
        ratios = np.linspace(lower, upper, 2 * len(heights) + 1)[1::2]
        ax.fill_between(ratios, index - heights, index + heights, color=colour, linewidth=0)
        ax.plot([lower, upper], [index, index], "|-", color=colour, markersize=13, mew=2)
        ax.text(lower - 0.03, index, f"{lower:.2f}", color=colour, ha="right", va="center")
        ax.text(upper + 0.03, index, f"{upper:.2f}", color=colour, ha="left", va="center")
    n_pairs = sum(methods["NuMax"]["counts"])
    ax.set(xlim=(-0.2, 2.2), xticks=[0, 0.5, 1, 1.5, 2])
    ax.set_xlabel(
        f"squared distance after / before: all {n_pairs:,} pairs, each map at its best scale"
    )
    ax.set_title(
        f"{result['n_samples']:,} {result['data']} images, from {result['n_features']} "
        f"dimensions to {result['components']}",
        fontweight="bold",
    )


def draw_sizes(ax: Axes, result: Record) -> None:
    methods = result["methods"]
    sizes = [method["components_needed"] for method in methods.values()]
    bars = ax.barh(range(len(sizes)), sizes, 0.55, color=[COLOURS[name] for name in methods])
    ax.bar_label(bars, padding=4, fontsize="large")
    ax.set(xlim=(0, 1.18 * max(sizes)), xlabel=f"to keep every pair within 1 ± {result['delta']}")
    ax.set_title("Dimensions needed", fontweight="bold")


def plot_readme() -> Figure:
    result = load_result("picture")
    figure = Figure(figsize=(9.6, 2.7), layout="constrained")
    left, right = figure.subplots(
        1, 2, sharey=True, width_ratios=(2.1, 1), gridspec_kw={"wspace": 0.05}
    )
    draw_ratios(left, result)
    draw_sizes(right, result)
    names = list(result["methods"])
    left.set_yticks(range(len(names)), names, fontsize="large")
    left.set_ylim(len(names) - 0.45, -0.9)
    for ax in (left, right):
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(left=False)
    return figure


FIGURES = {"readme": plot_readme}

if __name__ == "__main__":
    main()
