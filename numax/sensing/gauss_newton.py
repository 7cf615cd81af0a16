"""Multiscale Gauss-Newton: the point of a manifold nearest to each of many measurements.

With J the derivative of ``A f`` at the current pose, by finite differences, a step solves

    minimise |y - A f(pose) - J step|,

and is clipped to a trust region that shrinks when the residual does not decrease. All measurements
are iterated together, so the manifold is rendered in batches.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from numax.core.arrays import Floats, compute_squared_norms
from numax.core.warning import warn
from numax.data.containers import as_array

type Manifold = Callable[[Floats], Floats]

# Lengths in pose space are fractions of the grid's extent, so the poses' units do not matter.
DIFFERENCE_STEP = 1e-5  # Above single-precision rounding, far below a pixel.
MAX_STEP = 0.05  # A nearly singular Jacobian must not move a pose to another basin.
MIN_STEP = 1e-5  # A pose has converged after a step this short,
MIN_DECREASE = 1e-4  # or a predicted relative decrease this small.


def estimate_poses(
    manifold: Manifold, blocks: list[Floats], Y: Floats, grid: Floats, n_starts: int, max_iter: int
) -> tuple[Floats, Floats]:
    """Return the best pose found for each row of ``Y``, and the norm of its residual.

    The arguments are those of :func:`~numax.sensing.smashed_filter`, for one class.
    """
    A, extent = np.vstack(blocks), np.ptp(grid, axis=0)
    grid, n_starts = grid / extent, min(n_starts, len(grid))

    def measure_poses(n_components: int, poses: Floats) -> Floats:
        signals = np.asarray(as_array(manifold(poses * extent)))
        if signals.shape != (len(poses), A.shape[1]) or not np.isfinite(signals).all():
            raise ValueError(
                f"A manifold must return finite signals of shape {(len(poses), A.shape[1])} for "
                f"{len(poses)} poses; it returned shape {signals.shape}."
            )
        return signals @ A[:n_components].T

    nearest = cdist(Y, measure_poses(len(A), grid)).argsort(axis=1)[:, :n_starts]
    poses, targets = grid[nearest.ravel()], np.repeat(Y, n_starts, axis=0)
    for n_components in np.cumsum([len(block) for block in blocks]):
        costs, n_unconverged = _run_gauss_newton(
            partial(measure_poses, n_components), targets[:, :n_components], poses, max_iter
        )
    if n_unconverged:
        message = f"{n_unconverged} poses had not converged after max_iter={max_iter} steps."
        warn(message, ConvergenceWarning)
    best = costs.reshape(len(Y), n_starts).argmin(axis=1) + n_starts * np.arange(len(Y))
    return poses[best] * extent, np.sqrt(costs[best])


def _run_gauss_newton(
    measure_poses: Manifold, targets: Floats, poses: Floats, max_iter: int
) -> tuple[Floats, int]:
    """Update ``poses`` in place. Return their squared residuals and the unconverged count."""
    residuals = targets - measure_poses(poses)
    costs, radii = compute_squared_norms(residuals), np.full(len(poses), MAX_STEP)
    active = np.arange(len(poses))
    for _ in range(max_iter):
        current, current_residuals = poses[active], residuals[active]
        offsets = DIFFERENCE_STEP * np.eye(poses.shape[1])
        perturbed = np.dstack([measure_poses(current + offset) for offset in offsets])
        jacobians = (perturbed - (targets[active] - current_residuals)[..., None]) / DIFFERENCE_STEP
        steps = (np.linalg.pinv(jacobians) @ current_residuals[..., None])[..., 0]
        steps /= np.maximum(np.linalg.norm(steps, axis=1) / radii[active], 1)[:, None]
        step_norms = np.linalg.norm(steps, axis=1)

        trial_residuals = targets[active] - measure_poses(current + steps)
        decreases = costs[active] - compute_squared_norms(trial_residuals)
        predicted = costs[active] - compute_squared_norms(
            current_residuals - (jacobians @ steps[..., None])[..., 0]
        )
        improved = decreases > 0
        poses[active[improved]] += steps[improved]
        residuals[active[improved]] = trial_residuals[improved]
        costs = compute_squared_norms(residuals)
        is_model_accurate = decreases > predicted / 4
        radii[active] = np.where(
            is_model_accurate, np.minimum(2 * radii[active], MAX_STEP), step_norms / 3
        )
        active = active[(step_norms > MIN_STEP) & (predicted > MIN_DECREASE * costs[active])]
        if not active.size:
            break
    return costs, len(active)
