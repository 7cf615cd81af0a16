"""The smashed filter: classify by the nearest of several known manifolds, from measurements.

Each class renders a signal ``f(pose)``, and its residual is ``min |y - A f(pose)|`` over poses.
Sharp edges give that objective many local minima, so the rows of A come in blocks ``Phi_k G_k``
with ever narrower smoothing kernels G_k. A grid search starts a damped Gauss-Newton descent on the
smoothest block, and one more block is added each time it converges.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter

from numax.core.arrays import Floats, Matrix, iter_row_blocks
from numax.sensing.gauss_newton import Manifold, estimate_poses
from numax.sensing.validation import check_dense_matrix, check_sensing_matrix


def multiscale_matrices(
    shape: tuple[int, ...],
    n_components: int,
    widths: Sequence[float] = (8, 4, 2, 1, 0),
    *,
    random_state: int | np.random.Generator | None = None,
) -> list[Floats]:
    """Draw random sign patterns, and smooth one block of them with each Gaussian kernel.

    Parameters
    ----------
    shape : tuple of int
        Of one signal before it is flattened, such as (height, width).
    n_components : int
        The total, split evenly between the blocks. Rows have unit norm, hence equal sensor noise.
    widths : sequence of float
        The kernels' standard deviations in samples, coarse to fine. Zero does not smooth.
    random_state : int or Generator, optional

    Returns
    -------
    list of ndarray of shape (about n_components / len(widths), prod(shape))
    """
    if not 0 < len(widths) <= n_components or min(widths) < 0:
        raise ValueError(
            f"widths must hold 1 to n_components={n_components} non-negative values, got {widths}."
        )
    signs = np.random.default_rng(random_state).choice([-1.0, 1.0], (n_components, *shape))
    blocks = [
        gaussian_filter(block, [0] + [width] * len(shape), mode="constant").reshape(len(block), -1)
        for block, width in zip(np.array_split(signs, len(widths)), widths, strict=True)
    ]
    return [block / np.linalg.norm(block, axis=1, keepdims=True) for block in blocks]


@dataclass(frozen=True)
class Match:
    """The result of :func:`smashed_filter`.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
    poses : ndarray of shape (n_samples, n_parameters)
        On the chosen class's manifold. Angles are not wrapped.
    residuals : ndarray of shape (n_samples, n_classes)
        The distance to each class's measured manifold, in the order that they were given.
    """

    labels: NDArray[Any]
    poses: Floats
    residuals: Floats


def smashed_filter(
    matrices: Matrix | Sequence[Matrix],
    Y: Matrix,
    manifolds: Mapping[Any, Manifold],
    grid: ArrayLike,
    *,
    n_starts: int = 3,
    max_iter: int = 200,
) -> Match:
    """Estimate each class's pose from the measurements, and choose the class that fits best.

    Parameters
    ----------
    matrices : array of shape (n_components, n_features), or a list of blocks of its rows
        Blocks run from coarse to fine, as :func:`multiscale_matrices` gives them.
    Y : array of shape (n_samples, n_components)
        Measurements by all the blocks, stacked in that order.
    manifolds : mapping from label to callable
        Each maps poses (n_poses, n_parameters) to signals (n_poses, n_features), continuously.
        Poses may lie outside the grid.
    grid : array of shape (n_poses, n_parameters), or (n_poses,) for one parameter
        Coarse samples of the poses, varying in every parameter.
    n_starts : int
        How many of the best grid poses to descend from. The search is local: raise this, or
        refine the grid, if residuals stay above the noise.
    max_iter : int
        Gauss-Newton steps allowed at each scale. Reaching it emits a ``ConvergenceWarning``.
    """
    is_blocks = isinstance(matrices, Sequence) and len(matrices) and np.ndim(matrices[0]) == 2
    blocks = [check_sensing_matrix(block) for block in (matrices if is_blocks else [matrices])]
    Y = check_dense_matrix(Y, "Y", sum(len(block) for block in blocks))
    starts = check_dense_matrix(np.reshape(grid, (-1, 1)) if np.ndim(grid) == 1 else grid, "grid")
    if not np.ptp(starts, axis=0).all():
        raise ValueError("grid must vary in every parameter.")
    if not manifolds or min(n_starts, max_iter) < 1:
        raise ValueError(
            "Expected at least one manifold, n_starts >= 1 and max_iter >= 1; got "
            f"{len(manifolds)} manifolds, n_starts={n_starts} and max_iter={max_iter}."
        )

    poses = np.empty((len(Y), len(manifolds), starts.shape[1]))
    residuals = np.empty((len(Y), len(manifolds)))
    for k, manifold in enumerate(manifolds.values()):
        for batch in iter_row_blocks(len(Y), n_starts * blocks[0].shape[1]):
            poses[batch, k], residuals[batch, k] = estimate_poses(
                manifold, blocks, Y[batch], starts, n_starts, max_iter
            )
    best = residuals.argmin(axis=1)
    return Match(np.array([*manifolds])[best], poses[np.arange(len(Y)), best], residuals)
