"""When projected balls and ellipsoids stay disjoint, and PCA against Gaussian for mixtures."""

from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import (
    Record,
    create_panels,
    load_result,
    parse_cases,
    save_result,
)
from numax.core.arrays import Floats
from numax.theory import BallPair, Ellipsoid, cone_width_bound, eclipse_rows, separation

N_FEATURES, N_CLASSES = 60, 5
SIZES = np.arange(1, N_FEATURES + 1)
MIXTURE_SIZES = np.arange(1, 21)
BALL_DISTANCES = np.linspace(2.05, 6, 40)
ELLIPSOID_DISTANCES = np.linspace(1.4, 5, 37)
# Semi-axes fall off geometrically from 1, so the enclosing balls are a poor guide.
SEMI_AXES = 0.95 ** np.arange(N_FEATURES)


def draw_axes(rng: np.random.Generator, lengths: Floats) -> Floats:
    return np.linalg.qr(rng.standard_normal((N_FEATURES, N_FEATURES))).Q * lengths


def build_pair(distance: float, axes: list) -> tuple[Ellipsoid, Ellipsoid]:
    center = distance * np.eye(N_FEATURES)[0]
    return Ellipsoid(center, axes[0]), Ellipsoid(0 * center, axes[1])


def find_transition(
    axes: list, distances: Floats, n_trials: int, rng: np.random.Generator
) -> Floats:
    """Return the fraction of matrices that keep a pair apart, by components and distance."""
    first, second = build_pair(1, axes)
    separations = [
        [separation(first.project(A[:m]), second.project(A[:m])) for m in SIZES]
        for A in rng.standard_normal((n_trials, N_FEATURES, N_FEATURES))
    ]
    # Separation is proportional to the distance, so one solve serves every distance.
    return (np.multiply.outer(separations, distances) > 1).mean(axis=0)


def find_fewest_components(bodies: list[Ellipsoid], A: Floats) -> int:
    """Return the length of the shortest prefix of ``A`` that keeps all the bodies apart."""
    for m in SIZES:
        images = [body.project(A[:m]) for body in bodies]
        if all(separation(*pair) > 1 for pair in combinations(images, 2)):
            return m
    raise ValueError("The mixture overlaps before projection.")


def measure_mixture(lengths: Floats, n_trials: int, rng: np.random.Generator) -> Record:
    """Compare PCA with Gaussian components on ellipsoids whose centres are about 4 apart."""
    components: Record = {"PCA": [], "Gaussian": []}
    for _ in range(n_trials):
        centers = rng.standard_normal((N_CLASSES, N_FEATURES)) * 4 / np.sqrt(2 * N_FEATURES)
        bodies = [Ellipsoid(center, draw_axes(rng, lengths)) for center in centers]
        # The covariance of a point drawn uniformly from a random one of the bodies.
        within = np.mean([body.axes @ body.axes.T for body in bodies], axis=0) / (N_FEATURES + 2)
        _, directions = np.linalg.eigh(np.cov(centers.T, bias=True) + within)
        components["PCA"].append(find_fewest_components(bodies, directions.T[::-1]))
        components["Gaussian"].append(
            find_fewest_components(bodies, rng.standard_normal(directions.shape))
        )
    return {method: {"components": needed} for method, needed in components.items()}


def run_experiment(quick: bool) -> Record:
    rng = np.random.default_rng(0)
    n_trials = 3 if quick else 100
    pairs = [BallPair(N_FEATURES, distance) for distance in BALL_DISTANCES]
    balls = find_transition([1, 1], BALL_DISTANCES, n_trials, rng)
    exact = np.array([[pair.disjoint_probability(m) for pair in pairs] for m in SIZES])
    axes = [draw_axes(rng, SEMI_AXES) for _ in range(2)]
    ellipsoids = find_transition(axes, ELLIPSOID_DISTANCES, n_trials, rng)
    widths = np.array([cone_width_bound(*build_pair(d, axes)) for d in ELLIPSOID_DISTANCES])
    return {
        "n_trials": n_trials,
        "balls": {
            "distance": BALL_DISTANCES,
            "fractions": balls,
            "rms_from_exact_law": np.sqrt(np.mean((balls - exact) ** 2)),
            "statistical dimension": [pair.statistical_dimension for pair in pairs],
            "exact, 95%": [pair.rows() for pair in pairs],
            "Gordon, 95%": [eclipse_rows(pair.width) for pair in pairs],
        },
        "ellipsoids": {
            "distance": ELLIPSOID_DISTANCES,
            "fractions": ellipsoids,
            "width bound, squared": widths**2,
            "Gordon, 95%": [eclipse_rows(width) for width in widths],
        },
        "mixtures": {
            "Five small ellipsoids": measure_mixture(SEMI_AXES, n_trials, rng),
            "Five needles, 200 long": measure_mixture(
                np.r_[100, np.full(N_FEATURES - 1, 0.1)], n_trials, rng
            ),
        },
    }


def plot_results() -> Figure:
    results = load_result("rare_eclipse")
    figure, (top, bottom) = create_panels(2, 2)
    styles = {
        "statistical dimension": "C3-",
        "width bound, squared": "C3-",
        "exact, 95%": "C2-",
        "Gordon, 95%": "C0--",
    }
    for axes, name in zip(top, ("balls", "ellipsoids"), strict=True):
        case = results[name]
        mesh = axes.pcolormesh(
            case["distance"], SIZES, case["fractions"], cmap="gray", vmin=0, vmax=1
        )
        for curve in filter(case.__contains__, styles):
            axes.plot(case["distance"], case[curve], styles[curve], label=curve)
        axes.set(title=f"Two {name}, {N_FEATURES} features", xlabel="distance between centres")
        axes.set(ylabel="components", ylim=(0.5, N_FEATURES + 0.5))
        axes.legend(loc="upper right", fontsize="small")
    figure.colorbar(mesh, ax=top, label="fraction still disjoint")
    for axes, (title, methods) in zip(bottom, results["mixtures"].items(), strict=True):
        for method, needed in methods.items():
            fractions = np.less_equal.outer(needed["components"], MIXTURE_SIZES).mean(axis=0)
            axes.plot(MIXTURE_SIZES, fractions, ".-", label=method)
        axes.set(title=title, xlabel="components", ylabel="fraction with all pairs disjoint")
        axes.legend(loc="lower right")
    return figure


FIGURES = {"rare_eclipse": plot_results}


def main() -> None:
    save_result("rare_eclipse", run_experiment(quick=parse_cases(__doc__)[1]))


if __name__ == "__main__":
    main()
