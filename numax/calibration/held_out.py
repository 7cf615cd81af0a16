"""A guarantee for a finished map, by an order statistic of held-out scores.

The map and the reference samples are fixed, so the scores of n independent points are independent
draws. The probability that a new score exceeds the (k + 1)-th largest is then at most a
Beta(k + 1, n - k) variable (Wilks's tolerance limit). The allowance k is the largest for which that
variable is below ``1 - coverage`` with the required confidence.
"""

from math import ceil

import numpy as np

from numax.calibration.copies import find_first_copies
from numax.calibration.guarantee import CONFIDENCE, Guarantee, get_terms
from numax.calibration.scores import build_joint_evaluator, compute_scores
from numax.calibration.signature import DataSignature
from numax.core.arrays import Floats, Indices, Matrix
from numax.core.statistics import compute_allowance, compute_calibration_size
from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap
from numax.scan.runner import ScanRunner

# A guaranteed delta is rounded up to this many decimals. It then prints exactly, and scores that
# tie but for rounding lie on the same side of it.
DELTA_DECIMALS = 5


def calibrate_map(
    linear_map: LinearMap,
    certificate: Certificate,
    X_held_out: Matrix,
    X_reference: Matrix,
    labels: Indices | None,
    coverage: float,
    runner: ScanRunner,
) -> Guarantee:
    """Return the least delta that ``X_held_out`` proves against all rows of ``X_reference``.

    ``labels`` are the class indices of the reference samples followed by the held-out ones.
    """
    evaluator = build_joint_evaluator(
        linear_map, X_reference, X_held_out, certificate.duplicate_rule, labels, certificate.scale
    )
    n_reference = X_reference.shape[0]
    distinct = np.unique(find_first_copies(evaluator.points))
    held_out = distinct[distinct >= n_reference]
    if (allowance := compute_allowance(len(held_out), coverage, CONFIDENCE)) < 0:
        raise ValueError(
            f"coverage={coverage} needs at least {compute_calibration_size(coverage, CONFIDENCE):,}"
            f" held-out samples that repeat neither each other nor a row of against, but there are "
            f"{len(held_out):,}."
        )
    scores = compute_scores(evaluator, held_out, np.arange(n_reference), runner)
    return Guarantee(
        compute_tolerance_limit(scores, allowance),
        coverage,
        CONFIDENCE,
        len(held_out),
        allowance,
        by_class=labels is not None,
        calibration_indices=(),
        reference=DataSignature.compute(linear_map, X_reference),
        **get_terms(linear_map, certificate),
    )


def compute_tolerance_limit(scores: Floats, allowance: int) -> float:
    """Return the least delta that at most ``allowance`` of the ``scores`` exceed."""
    steps = 10**DELTA_DECIMALS
    return ceil(float(np.sort(scores)[-1 - allowance]) * steps + 0.1) / steps
