"""Exact tests of whether new points come from the source of the fitted ones.

Each counts the new points whose score exceeds a limit, and compares the count with the most that
the same source produces at the test's confidence. Copies of a row count once.

A guarantee supplies its own limit and distribution. Without one, the model's scores cannot be
tested: it has seen every fitted sample, so none is comparable with a new point. A probe stands in
for it: as many principal axes, computed from some of the fitted samples. Under the probe the other
fitted samples and the new points are exchangeable, so the count is beta-binomial whatever the
source is, and the drift that it detects is the kind that harms a short linear map.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import betabinom, binom

from numax.calibration.copies import find_first_copies
from numax.calibration.guarantee import CONFIDENCE, Guarantee, divide_confidence
from numax.calibration.scores import build_joint_evaluator, compute_scores
from numax.core.arrays import Floats, Mask, Matrix, stack_rows
from numax.core.statistics import compute_max_failures
from numax.data.basis import compute_principal_basis
from numax.data.linear_map import LinearMap
from numax.data.points import Points
from numax.evaluation.new_points import format_percent
from numax.scan.runner import ScanRunner

# At most this many fitted samples define the probe, and at most this many are its controls.
MAX_PROBE_SAMPLES, MAX_CONTROLS = 4000, 1000
# The fraction of controls beyond the limit. It is below 1 - CONFIDENCE, so one point can fail.
TAIL_FRACTION = 0.04
# Lower scores are rounding error, which differs between dtypes.
SCORE_FLOOR = 1e-3


@dataclass(frozen=True)
class DriftTest:
    """A count of new points, the most that is allowed, and the words that report them."""

    n_distinct: int
    n_exceeding: int
    n_allowed: int
    event: str
    basis: str
    confidence: float = CONFIDENCE

    @property
    def passed(self) -> bool:
        """Whether the same source explains the count."""
        return self.n_exceeding <= self.n_allowed

    def __str__(self) -> str:
        counts = (
            f"{self.n_exceeding:,} of {self.n_distinct:,} distinct new points {self.event}, and "
            f"{self.basis} allows {self.n_allowed:,}."
        )
        if self.passed:
            return f"Passed: {counts}"
        confidence = format_percent(self.confidence)
        return f"Failed: {counts} Data from the same source passes with {confidence} confidence."


def run_drift_test(
    linear_map: LinearMap,
    guarantee: Guarantee | None,
    X_fitted: Matrix,
    X_new: Matrix,
    is_outside: Mask,
    runner: ScanRunner,
) -> DriftTest:
    """Test ``X_new``, whose rows ``is_outside`` left the model's band against ``X_fitted``."""
    n_fitted = X_fitted.shape[0]
    distinct = np.unique(find_first_copies(Points(stack_rows(X_fitted, X_new), linear_map.metric)))
    fitted, new = distinct[distinct < n_fitted], distinct[distinct >= n_fitted] - n_fitted
    n_outside = int(is_outside[new].sum())
    if guarantee is not None:
        basis = f"the guarantee of {format_percent(guarantee.coverage)}"
        n_allowed = _compute_guaranteed_failures(guarantee, len(new))
        return DriftTest(
            len(new), n_outside, n_allowed, "left the band", basis, guarantee.confidence
        )
    n_controls = min(len(fitted) // 2, MAX_CONTROLS)
    if not n_outside or n_controls < 2:  # No evidence is possible.
        return DriftTest(len(new), n_outside, len(new), "left the band", "the same source")
    controls, others = np.split(np.random.default_rng(0).permutation(fitted), [n_controls])
    X_probe = X_fitted[np.sort(others[:MAX_PROBE_SAMPLES])]
    probe = _build_probe(X_probe, linear_map)
    limit_rank = max(int(TAIL_FRACTION * n_controls), 1)
    limit = np.sort(_score_points(probe, X_probe, X_fitted[controls], runner))[-limit_rank]
    return DriftTest(
        len(new),
        int((_score_points(probe, X_probe, X_new[new], runner) > limit).sum()),
        int(betabinom.ppf(CONFIDENCE, len(new), limit_rank, n_controls + 1 - limit_rank)),
        f"are outliers from the {len(probe.components):,} principal axes of the fitted samples",
        "the same source",
    )


def _compute_guaranteed_failures(guarantee: Guarantee, n_new: int) -> int:
    """Return how many of ``n_new`` points from the same source may leave a guaranteed band."""
    n, k, confidence = guarantee.n_calibration, guarantee.allowance, guarantee.confidence
    if guarantee.reference is None:
        by_chance = compute_max_failures(
            n_new, n, k, divide_confidence(confidence, guarantee.n_trials)
        )
    else:
        by_chance = betabinom.ppf(confidence, n_new, k + 1, n - k)
    # A count that the guarantee itself permits is no evidence against it.
    return int(max(by_chance, binom.ppf(confidence, n_new, 1 - guarantee.coverage)))


def _build_probe(X: Matrix, linear_map: LinearMap) -> LinearMap:
    """Return the projection on the leading principal axes of ``X``, as many as the map has."""
    basis = compute_principal_basis(Points(X, linear_map.metric))
    axes = np.eye(basis.n_dims, min(len(linear_map.components), basis.n_dims))
    return LinearMap(basis.to_feature_space(axes), basis.points.mean, linear_map.normalize)


def _score_points(probe: LinearMap, X_probe: Matrix, X: Matrix, runner: ScanRunner) -> Floats:
    evaluator = build_joint_evaluator(probe, X_probe, X)
    reference, indices = np.split(np.arange(len(evaluator.points)), [X_probe.shape[0]])
    return compute_scores(evaluator, indices, reference, runner, floor=SCORE_FLOOR)
