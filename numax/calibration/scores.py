"""The score of a point: its worst distortion against a set of reference points."""

import numpy as np

from numax.core.arrays import Floats, Indices, Matrix, stack_rows
from numax.core.bounds import PairBounds
from numax.data.basis import Axes
from numax.data.duplicates import DuplicateRule
from numax.data.linear_map import LinearMap
from numax.data.points import Points
from numax.scan.evaluator import ExactEvaluator
from numax.scan.per_point import find_point_extremes
from numax.scan.runner import ScanRunner


def compute_scores(
    evaluator: ExactEvaluator,
    indices: Indices,
    reference: Indices,
    runner: ScanRunner,
    *,
    floor: float = 0.0,
    axes: Axes | None = None,
) -> Floats:
    """Return the least delta that each of ``indices`` meets against all of ``reference``.

    A score below ``floor`` is returned as 0, which is much faster.
    """
    band = 1 - floor, 1 + floor
    lower, upper = find_point_extremes(
        evaluator, indices, reference, axes=axes, runner=runner, within=band
    )
    return np.where((lower < band[0]) | (upper > band[1]), np.maximum(1 - lower, upper - 1), 0.0)


def build_joint_evaluator(
    linear_map: LinearMap,
    X: Matrix,
    X_new: Matrix,
    rule: DuplicateRule | None = None,
    labels: Indices | None = None,
    scale: float = 1.0,
) -> ExactEvaluator:
    """Prepare to measure the rows of ``X`` followed by those of ``X_new``, each in its dtype."""
    points = Points(stack_rows(X, X_new), linear_map.metric, min_distance=rule)
    images = Points(stack_rows(linear_map(X), linear_map(X_new)))
    return ExactEvaluator(points, images, PairBounds(labels), scale)
