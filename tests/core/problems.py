"""The problem that a fit poses, for tests of what solves it."""

import numpy as np

from numax.core.bounds import PairBounds
from numax.data.metric import EUCLIDEAN
from numax.estimators.training import build_training_basis
from numax.optimize.map_builder import MapBuilder
from numax.optimize.monitor import Monitor
from numax.optimize.problem import Problem
from numax.pairs.all_pairs import AllPairs
from numax.scan.runner import ScanRunner


def build_problem(X, metric=EUCLIDEAN, pair_bounds=None):
    rng, basis = np.random.default_rng(0), build_training_basis(X, metric, None)
    secants = AllPairs.from_basis(basis, pair_bounds or PairBounds(), rng, ScanRunner(1))
    return Problem(secants, MapBuilder(np.float64), Monitor(), 0.01, rng)
