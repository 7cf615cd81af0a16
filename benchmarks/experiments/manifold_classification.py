"""Classifying images from few measurements, with a model of their manifolds and without one."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import (
    Record,
    create_panels,
    load_result,
    parse_cases,
    save_result,
)
from numax.datasets.poses import ROTATING_OBJECTS, rotated_objects, shifted_discs, shifted_squares
from numax.sensing import IsomapClassifier, measure, multiscale_matrices, smashed_filter

SHAPE, SMASHED_SNR_DB, BLIND_SNR_DB = (32, 32), 12, 20
SMASHED_SIZES, BLIND_SIZES = [5, 10, 15, 20, 30], [3, 5, 10, 20, 40, 80]
ANGLES, COARSE_ANGLES = np.arange(2, 361, 2), np.arange(0, 360, 45)
# Each method's smoothing kernels, and whether it takes them in one at a time.
METHODS = {
    "five kernels, coarse to fine": ((8, 4, 2, 1, 0), True),
    "five kernels, all at once": ((8, 4, 2, 1, 0), False),
    "no smoothing": ((0,), False),
}
MAX_SHIFT, GRID_SIDE, BATCH_SIZE = 4, 6, 100


def measure_rotations(n_trials: int) -> Record:
    """Find which of three objects was measured, and its angle, with and without smoothing."""
    manifolds = {name: partial(rotated_objects, name) for name in ROTATING_OBJECTS}
    results: Record = {}
    for method, (widths, in_turn) in METHODS.items():
        rng = np.random.default_rng(0)  # Every method meets the same signs, angles and noise.
        is_correct, errors = np.empty((2, len(SMASHED_SIZES), n_trials, 3 * 10))
        for i, trial in np.ndindex(is_correct.shape[:2]):
            angles = rng.choice(ANGLES, (3, 10))
            X = np.vstack([*map(rotated_objects, ROTATING_OBJECTS, angles, strict=True)])
            blocks = multiscale_matrices(SHAPE, SMASHED_SIZES[i], widths, random_state=rng)
            A = np.vstack(blocks)
            Y = measure(A, X, SMASHED_SNR_DB, random_state=rng)
            match = smashed_filter(blocks if in_turn else A, Y, manifolds, COARSE_ANGLES)
            is_correct[i, trial] = match.labels == np.repeat(ROTATING_OBJECTS, 10)
            errors[i, trial] = np.abs((match.poses[:, 0] - angles.ravel() + 180) % 360 - 180)
        results[method] = {
            "n_images": is_correct[0].size,
            "accuracy": is_correct.mean(axis=(1, 2)),
            "within_2_degrees": (errors <= 2).mean(axis=(1, 2)),
        }
    return results


def measure_shifts(n_trials: int) -> Record:
    """Tell a batch of shifted discs from one of squares, given a coarse grid of each."""
    rng = np.random.default_rng(0)
    draw = (shifted_discs, shifted_squares)
    side = np.linspace(-MAX_SHIFT, MAX_SHIFT, GRID_SIDE)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    training, labels = np.vstack([shape(grid) for shape in draw]), np.repeat([0, 1], len(grid))
    isomap, nearest = np.empty((2, len(BLIND_SIZES), n_trials))
    for i, trial in np.ndindex(isomap.shape):
        A, truth = rng.standard_normal((BLIND_SIZES[i], training.shape[1])), trial % 2
        batch = draw[truth](rng.uniform(-MAX_SHIFT, MAX_SHIFT, (BATCH_SIZE, 2)))
        known, Y = measure(A, training), measure(A, batch, BLIND_SNR_DB, random_state=rng)
        isomap[i, trial] = IsomapClassifier().fit(known, labels).predict(Y)[0] == truth
        nearest[i, trial] = KNeighborsClassifier(1).fit(known, labels).score(Y, [truth] * len(Y))
    return {
        "Isomap, whole batch": isomap.mean(axis=1),
        "nearest neighbour, each image": nearest.mean(axis=1),
        "nearest neighbour, batch vote": (nearest > 0.5).mean(axis=1),
    }


def run_experiment(quick: bool) -> Record:
    n_matrices, n_batches = (1, 2) if quick else (8, 60)
    return {
        "snr_db": {"rotations": SMASHED_SNR_DB, "shifts": BLIND_SNR_DB},
        "rotation_components": SMASHED_SIZES,
        "rotations": measure_rotations(n_matrices),
        "shift_components": BLIND_SIZES,
        "n_batches": n_batches,
        "shifts": measure_shifts(n_batches),
    }


def plot_results() -> Figure:
    results = load_result("manifold_classification")
    figure, (classes, angles, blind) = create_panels(3, sharey=True)
    for method, style in zip(METHODS, ("o-", "x:", "s-"), strict=True):
        scores = results["rotations"][method]
        classes.plot(SMASHED_SIZES, scores["accuracy"], style, label=method)
        angles.plot(SMASHED_SIZES, scores["within_2_degrees"], style, label=method)
    for color, (method, accuracy) in enumerate(results["shifts"].items(), start=3):
        blind.semilogx(BLIND_SIZES, accuracy, "o-", color=f"C{color}", label=method)
    blind.set_xticks(BLIND_SIZES, map(str, BLIND_SIZES))
    blind.minorticks_off()
    classes.set(title="Smashed filter: object", ylabel="accuracy", ylim=(0, 1.03))
    angles.set_title("Smashed filter: angle within 2 degrees")
    blind.set_title("Model-blind: disc or square")
    for axes in figure.axes:
        axes.set_xlabel("components")
        axes.legend(loc="lower right")
    return figure


FIGURES = {"manifold_classification": plot_results}


def main() -> None:
    save_result("manifold_classification", run_experiment(quick=parse_cases(__doc__)[1]))


if __name__ == "__main__":
    main()
