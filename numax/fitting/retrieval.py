"""The matrix that best keeps each point's neighbours in order, before any bound is imposed.

Its loss is the variance of the log ratio over pairs of neighbours. That is minimised once, and the
fit is given a quadratic model of it.
"""

from typing import Self

import numpy as np

from numax.core.arrays import Floats, Indices, compute_squared_norms, to_host
from numax.core.pair_list import PairList
from numax.optimize.lbfgs import minimize
from numax.optimize.leading_axes import build_principal_factor
from numax.optimize.problem import Problem
from numax.optimize.regularizers import QuadraticPenalty
from numax.pairs.neighbors import find_neighbor_pairs
from numax.pairs.operator import PairOperator

# Errors in a top ten come from the next few dozen neighbours, so their distances matter too.
N_NEIGHBORS = 40
# The neighbours of at most this many points, found among at most this many.
MAX_ANCHORS, MAX_SEARCHED = 20_000, 100_000
# A factor common to one point's list does not change its ranking, but it does let points from
# outside the list in. This fraction of it is not penalized.
COMMON_FACTOR_DISCOUNT = 0.5
# Shrinkage towards the principal axes, in units of the loss's curvature. The matrix has enough
# entries to overfit the training pairs, at the cost of unseen queries.
SHRINKAGE = 0.3
N_STEPS = 12
# The curvature is the whole of the quadratic model, so it is estimated from many pairs.
CURVATURE_SAMPLE = 8000
# Keeps the logarithm of a vanished length, or loss, finite.
LOG_EPSILON = 1e-3
# A unit point with less than this squared length on the leading axes has no direction there, and
# no usable gradient. The start then gains a random part, which gives every point about this much.
MIN_ENERGY, RANDOM_ENERGY = 1e-4, 0.01


def sample_neighbors(problem: Problem, n_anchors: int = MAX_ANCHORS) -> PairList:
    """Pair ``n_anchors`` random samples with their nearest neighbours."""
    pair_set = problem.pair_set
    order = problem.rng.permutation(len(pair_set.points))
    anchors, among = np.sort(order[:n_anchors]), np.sort(order[:MAX_SEARCHED])
    pairs = find_neighbor_pairs(pair_set.basis, N_NEIGHBORS, anchors, among, runner=pair_set.runner)
    pair_list = pair_set.points.build_pair_list(pairs)
    if len(pair_list.pairs):
        return pair_list
    # Every neighbour is a duplicate, so any distinct pairs take their place.
    result = problem.scan(problem.build_components(np.eye(pair_set.basis.n_dims, 1)))
    return result.pair_list.to_host()


class NeighborSpread:
    """How unevenly the first components of a factor, at each of ``sizes``, scale near distances."""

    def __init__(self, neighbors: PairOperator, lists: Indices, sizes: list[int]) -> None:
        self._neighbors, self._sizes = neighbors, sizes
        self._lists = np.unique(lists, return_inverse=True)[1]
        # A neighbour far nearer than the others keeps its rank whatever its ratio.
        distances = to_host(neighbors.distances)
        weights = np.minimum(distances / np.median(distances), 1) ** 2
        self._weights = weights / len(weights)
        self._list_weights = np.bincount(self._lists, self._weights)
        self._gains: Floats = np.ones(len(sizes))

    @classmethod
    def from_pairs(cls, problem: Problem, neighbors: PairList, sizes: list[int]) -> Self:
        """Build the loss over ``neighbors``, less the pairs of held-out samples if any remain."""
        is_training = ~problem.is_held_out(neighbors.pairs)
        neighbors = neighbors.take(is_training) if is_training.any() else neighbors
        operator = problem.pair_set.build_operator(problem.pair_set.to_device(neighbors), 0.0)
        return cls(operator, neighbors.pairs[:, 0], sizes)

    def __call__(self, factor: Floats) -> tuple[float, Floats]:
        """Return the loss and its gradient."""
        parts = [(size, slice(None)) for size in self._sizes]
        ratios, pull_back = self._neighbors.measure_prefixes(factor, parts)
        spreads, gradients = zip(*map(self._compute_spread, ratios), strict=True)
        weighted = [2 * gain * each for gain, each in zip(self._gains, gradients, strict=True)]
        return float(self._gains @ spreads), pull_back(weighted)

    def _compute_spread(self, ratios: Floats) -> tuple[float, Floats]:
        ratios = to_host(ratios)
        errors = np.log(ratios + LOG_EPSILON)
        errors -= self._weights @ errors / self._list_weights.sum()
        shared = np.bincount(self._lists, self._weights * errors) / self._list_weights
        gradients = self._weights * (errors - COMMON_FACTOR_DISCOUNT * shared[self._lists])
        return float(gradients @ errors), 2 * gradients / (ratios + LOG_EPSILON)

    def _compute_losses(self, factor: Floats) -> Floats:
        ratios = (self._neighbors.measure(factor[:, :size]).ratios for size in self._sizes)
        return np.array([self._compute_spread(each)[0] + LOG_EPSILON**2 for each in ratios])

    def estimate_curvature(self, factor: Floats) -> Floats:
        """Estimate the Hessian's diagonal."""
        total = np.zeros(factor.shape, self._neighbors.dtype)
        even = np.full(len(self._lists), 2 / len(self._lists))
        for size, gain in zip(self._sizes, self._gains, strict=True):
            total[:, :size] += gain * self._neighbors.estimate_gauss_newton_diagonal(
                factor[:, :size], even, CURVATURE_SAMPLE
            )
        return total + 1e-3 * total.mean() + 1e-12

    def build_penalty(self, minimizer: Floats, weight: float) -> QuadraticPenalty:
        """Model ``weight`` times the loss's relative rise, taking ``minimizer`` as its minimum."""
        self._gains = np.full(len(self._sizes), 1 / self._compute_losses(minimizer)[0])
        return QuadraticPenalty(minimizer, self.estimate_curvature(minimizer) * weight)

    def find_minimizer(self, problem: Problem) -> Floats:
        """Descend from the principal axes."""
        neighbors, rank = self._neighbors, self._sizes[-1]
        axes = build_principal_factor(problem, rank, random_ratio=0).astype(neighbors.dtype)
        if not neighbors.metric.unit_outputs:
            axes /= np.sqrt(to_host(neighbors.measure(axes).ratios).mean() + LOG_EPSILON)
        elif compute_squared_norms(neighbors.points[:, : self._sizes[0]]).min() < MIN_ENERGY:
            axes += np.random.default_rng(0).normal(0, np.sqrt(RANDOM_ENERGY / rank), axes.shape)
        if len(self._sizes) > 1:  # Each size's loss as a fraction of its start, so all count alike.
            self._gains = 1 / self._compute_losses(axes)
        step = self.estimate_curvature(axes) ** -0.5

        def compute_shrunk_loss(x: Floats) -> tuple[float, Floats]:
            value, gradient = self(axes + step * x.reshape(step.shape))
            return value + SHRINKAGE * float(x @ x) / 2, (gradient * step).ravel() + SHRINKAGE * x

        return axes + step * minimize(
            compute_shrunk_loss, np.zeros(step.size, step.dtype), N_STEPS
        ).reshape(step.shape)
