"""Whether a hyperplane still separates two classes after projection.

In coordinates that whiten all points, one linear programme finds the largest margin:

    maximise t   subject to   side_i (w'x_i + b) >= t,   |w|_inf <= 1.

It is positive exactly when the two convex hulls are disjoint.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog

from numax.core.arrays import Floats, Matrix
from numax.sensing.validation import check_dense_matrix, check_sensing_matrix

# A singular value or a margin below this, relative to the data's scale, is rounding error.
ZERO_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Hyperplane:
    """The plane ``y @ normal + offset = 0``, with each class at least ``margin`` to one side.

    Attributes
    ----------
    normal : ndarray of shape (n_components,)
        Of unit length, pointing to the first class.
    offset : float
    margin : float
        Positive, and measured on every point. Another plane may have a larger one.
    """

    normal: Floats
    offset: float
    margin: float


def separating_hyperplane(
    first: Matrix, second: Matrix, matrix: Matrix | None = None
) -> Hyperplane | None:
    """Return a hyperplane strictly between two classes, or None if they are not separable.

    Parameters
    ----------
    first, second : arrays of shape (n_first, n_features) and (n_second, n_features)
    matrix : array of shape (n_components, n_features), optional
        Project by this first. The hyperplane then lies in the measurement space.
    """
    A = None if matrix is None else check_sensing_matrix(matrix)
    first = check_dense_matrix(first, "first", None if A is None else A.shape[1])
    X = np.vstack([first, check_dense_matrix(second, "second", first.shape[1])])
    Y = X if A is None else X @ A.T
    sides = np.where(np.arange(len(Y)) < len(first), 1.0, -1.0)

    # A column's scale is the magnitude of the terms summed in it, which sets its rounding error.
    scales = (np.abs(X) if A is None else np.abs(X) @ np.abs(A.T)).max(axis=0)
    scales[scales == 0] = 1
    U, s, Vt = np.linalg.svd((Y - Y.mean(axis=0)) / scales, full_matrices=False)
    rank = np.count_nonzero(s > ZERO_TOLERANCE * np.sqrt(len(Y)))
    design_matrix = np.c_[U[:, :rank] * np.sqrt(len(Y)), np.ones(len(Y))]
    result = linprog(
        c=np.r_[np.zeros(rank + 1), -1],
        A_ub=np.c_[-sides[:, None] * design_matrix, np.ones(len(Y))],
        b_ub=np.zeros(len(Y)),
        bounds=[(-1, 1)] * rank + [(None, None)] * 2,
    )
    if not result.success:
        raise RuntimeError(f"The separability programme failed: {result.message}")

    normal = result.x[:rank] / s[:rank] @ Vt[:rank] / scales
    normal /= np.linalg.norm(normal) or 1
    scores = Y @ normal
    high, low = scores[sides > 0].min(), scores[sides < 0].max()
    if high - low <= ZERO_TOLERANCE * (scales @ np.abs(normal)):
        return None
    return Hyperplane(normal, float(-(high + low) / 2), float((high - low) / 2))
