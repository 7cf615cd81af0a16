"""What labelled points spend spare components on: a map under which neighbours share a class.

Each point i lets every other j vote with the weight ``|y_i - y_j|^(-2 * SHARPNESS)``, and p_i is
the fraction that its own class wins. The loss is the sum of ``-log(p_i + LOG_EPSILON)``. That is
neighbourhood components analysis, with a power law for the Gaussian so that it has no width.

Lists of neighbours would make that loss cheap enough for the solver, but it then learns to push
away just the listed pairs, and classifies worse than it began. So the loss is descended first,
without bounds, on fresh samples, and the fit then stays as near to the result as the bounds allow.
"""

import numpy as np

from numax.core.arrays import Floats, Indices, compute_squared_norms
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.problem import Problem
from numax.optimize.regularizers import QuadraticPenalty

# Below half of the data's local dimension, far points outvote near ones and the map collapses.
SHARPNESS = 16
# It caps the gradient of a point that no map would classify, such as one with a wrong label.
LOG_EPSILON = 0.1
# A step draws this many voters, and classifies this many of them.
N_VOTERS, N_QUERIES = 4096, 512
# Every point is classified about this often, within a range of steps.
PASSES, STEP_RANGE = 4, (30, 300)
# Steps shrink linearly to nothing, and add up to this fraction of the factor's norm (before
# momentum). This early stopping is what keeps the map from overfitting.
PATH_LENGTH, MOMENTUM = 0.25, 0.9
# Neighbours differ less along the leading axes than the points at large do: about as this power of
# the variances.
AXIS_POWER = 0.5
# A relative distance e from the minimizer is taken to raise the loss by this many times e^2.
SENSITIVITY = 100
# Float32 products do not resolve squared distances below this fraction of the squared lengths.
RESOLUTION = 1e-6
# Votes are rounded up to this fraction of the nearest point's, clear of slow subnormal numbers.
MIN_VOTE = 1e-12


def build_classification_penalty(
    problem: Problem, sizes: list[int], weight: float
) -> QuadraticPenalty:
    """Build the objective that keeps a fit near the best classifier at each of these sizes."""
    basis, labels = problem.basis, problem.pair_set.bounds.labels
    assert labels is not None
    minimizer = fit_classifier(problem, labels, sizes)
    importance = basis.variances[:, None] ** AXIS_POWER
    importance += 1e-3 * importance.mean()  # So that steps along the weakest axes stay bounded.
    hessian = importance * (2 * SENSITIVITY * weight / (importance * minimizer**2).sum())
    return QuadraticPenalty(minimizer, np.broadcast_to(hessian.astype(np.float32), minimizer.shape))


def fit_classifier(problem: Problem, labels: Indices, sizes: list[int]) -> Floats:
    """Descend the loss from the principal axes, by stochastic gradients with momentum."""
    basis, rng, training, rank = (
        problem.basis,
        problem.rng,
        problem.get_training_indices(),
        sizes[-1],
    )
    factor = build_principal_factor(problem, rank, random_ratio=0).astype(np.float32)
    velocity = np.zeros_like(factor)
    n_steps = int(np.clip(PASSES * len(labels) // N_QUERIES, *STEP_RANGE))
    for length in np.linspace(2 * PATH_LENGTH * rank**0.5 / n_steps, 0, n_steps, endpoint=False):
        voters = np.sort(rng.choice(training, min(N_VOTERS, len(training)), replace=False))
        queries = rng.permutation(len(voters))[:N_QUERIES]
        points = basis.get_coordinates(voters)
        gradient = np.zeros_like(factor)
        for size in sizes:
            images, pull_back = basis.points.metric.normalize_outputs(points @ factor[:, :size])
            gradient[:, :size] += points.T @ pull_back(
                compute_vote_gradient(images, labels[voters], queries)
            )
        velocity = MOMENTUM * velocity + gradient / (np.linalg.norm(gradient) or 1)
        factor -= length * velocity
    return factor


def compute_vote_gradient(images: Floats, labels: Indices, queries: Indices) -> Floats:
    """Return the gradient, in every image, of the loss of the ``queries``."""
    centres, norms = images[queries], compute_squared_norms(images)
    distances = centres @ (-2 * images.T)
    distances += norms
    distances += norms[queries, None]
    np.maximum(distances, RESOLUTION * norms.mean() + np.finfo(np.float32).tiny, out=distances)
    distances[np.arange(len(queries)), queries] = np.inf

    votes = distances.min(axis=1, keepdims=True) / distances
    np.maximum(votes, MIN_VOTE ** (1 / SHARPNESS), out=votes)
    votes **= SHARPNESS
    same = labels[queries, None] == labels
    total = votes.sum(axis=1, keepdims=True)
    fraction = (votes * same).sum(axis=1, keepdims=True) / total

    weights = votes  # Twice the loss's slope in each squared distance.
    weights *= same - fraction
    weights *= 2 * SHARPNESS / (total * (fraction + LOG_EPSILON))
    weights /= distances
    gradient = weights.sum(axis=0)[:, None] * images - weights.T @ centres
    gradient[queries] += weights.sum(axis=1)[:, None] * centres - weights @ images
    return gradient
