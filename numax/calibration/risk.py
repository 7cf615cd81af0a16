"""The fraction of new points that leave the band, measured on samples that a fit held out.

The driver leaves them out until its last step, and records the map that has not seen them. That map
is not the final one, so the result is an estimate, and never a guarantee.
"""

from dataclasses import replace

import numpy as np

from numax.calibration.scores import compute_scores
from numax.calibration.split import ShuffledSamples
from numax.core.arrays import Floats
from numax.data.basis import NOISE_VARIANCE
from numax.optimize.problem import Problem
from numax.optimize.state import HeldOutMap
from numax.pairs.neighbors import find_neighbor_pairs

# This fraction of the distinct samples is held out, within these counts. The standard error of the
# risk is at most 9 points at the first count, and 3 at the second.
HELD_OUT_FRACTION, MIN_HELD_OUT, MAX_HELD_OUT = 0.2, 30, 300
# A fold of the training samples is then about as large as the greatest held-out fraction.
N_FOLDS = 5
# Distortions below this are rounding, and so is a leverage this near to 1.
ROUNDING = 1e-6


def hold_out_samples(problem: Problem) -> Problem:
    """Return the problem with some random samples, and their copies, held out if it has enough."""
    points = problem.pair_set.points
    if HELD_OUT_FRACTION * len(points) < MIN_HELD_OUT:
        return problem
    samples = ShuffledSamples.draw(points, problem.rng)
    count = min(int(HELD_OUT_FRACTION * len(samples.order)), MAX_HELD_OUT)
    held_out = samples.add_copies(samples.order[: count if count >= MIN_HELD_OUT else 0])
    return replace(problem, held_out=held_out)


def measure_risk(
    problem: Problem, held_out_map: HeldOutMap, delta: float, n_neighbors: int | None
) -> float:
    """Return the fraction of the held-out samples with a distance that misses ``delta``."""
    pair_set, held_out, delta = problem.pair_set, problem.held_out, max(delta, ROUNDING)
    linear_map = problem.build_linear_map(
        _forget_held_out_directions(problem, held_out_map.components)
    )
    evaluator = pair_set.build_evaluator(linear_map, held_out_map.scale)
    n_samples, runner, axes = len(pair_set.points), pair_set.runner, pair_set.basis
    if n_neighbors is None:
        # Pairs of two unseen samples miss delta more often, so only training samples are compared.
        training = np.random.default_rng(0).permutation(problem.get_training_indices())
        n_failed_folds = np.count_nonzero(
            [
                compute_scores(evaluator, held_out, fold, runner, floor=delta, axes=axes)
                for fold in np.array_split(training, N_FOLDS)
            ],
            axis=0,
        )
        # The samples that fail in one fold only tell what those pairs would add (Good and Turing).
        missed = np.mean(n_failed_folds == 1) * len(held_out) / n_samples
        return min(float(np.mean(n_failed_folds > 0) + missed), 1.0)
    pairs = find_neighbor_pairs(axes, n_neighbors, held_out, np.arange(n_samples), runner=runner)
    pair_list, ratios = evaluator.measure_pairs(pairs)
    is_outside = pair_set.bounds.compute_distortions(pair_list.pairs, ratios) > delta
    return len(np.unique(pair_list.pairs[is_outside, 0])) / len(held_out)


def _forget_held_out_directions(problem: Problem, components: Floats) -> Floats:
    """Map the directions that only held-out samples span as a fit without them would have.

    They are the null space of the other samples' scatter: in whitened coordinates, the right
    singular vectors of the held-out samples whose leverage is 1.
    """
    basis, n_samples = problem.basis, len(problem.pair_set.points)
    if problem.map_builder.complement_seed is None:
        return components
    held_out = basis.get_coordinates(problem.held_out, np.float64)
    if not basis.points.metric.unit_outputs:  # The other samples have a mean of their own.
        held_out = np.vstack([held_out, held_out.sum(axis=0) / np.sqrt(n_samples - len(held_out))])
    whitening = (n_samples * basis.variances.clip(NOISE_VARIANCE * basis.variances[0])) ** -0.5
    _, singular_values, vectors = np.linalg.svd(held_out * whitening, full_matrices=False)
    directions = np.linalg.qr((vectors[singular_values > 1 - ROUNDING] * whitening).T).Q
    factor = basis.to_basis(components)
    gaussian = problem.map_builder.draw_complement(basis, factor, directions.shape[1]).T
    return components + basis.to_feature_space(directions @ (gaussian - directions.T @ factor))
