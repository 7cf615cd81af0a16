"""Recovery in closed form: by the dual frame, and by the nearest training signal."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from numax.core.arrays import Floats, Indices, Matrix
from numax.sensing.validation import check_dense_matrix, check_sensing_matrix

# Singular values below this fraction of the largest count as zero. Rounding a rank-deficient matrix
# to float32 leaves some near 1e-8, and inverting those would only amplify the rounding.
RANK_TOLERANCE = 1e-7


def compute_compact_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Return ``U, s, Vt`` without the singular values that count as zero."""
    U, s, Vt = np.linalg.svd(matrix, full_matrices=False)
    kept = s > RANK_TOLERANCE * s[0]
    return U[:, kept], s[kept], Vt[kept]


def frame_bounds(matrix: Matrix, *, on_span: bool = False) -> tuple[float, float]:
    """Return the tightest ``lower, upper`` for ``|matrix @ x|^2 / |x|^2``.

    Parameters
    ----------
    matrix : array of shape (n_components, n_features)
        The frame vectors, one per row.
    on_span : bool
        Take x only from the span of the rows. Otherwise ``lower`` is 0 unless they span the
        whole space, which the rows of a compressive matrix never do.
    """
    _, s, Vt = compute_compact_svd(check_sensing_matrix(matrix))
    spans = on_span or len(s) == Vt.shape[1]
    return float(s[-1] ** 2) if spans else 0.0, float(s[0] ** 2)


def dual_frame(matrix: Matrix) -> Floats:
    """Return the canonical dual frame, shaped like ``matrix``: its pseudo-inverse, transposed."""
    U, s, Vt = compute_compact_svd(check_sensing_matrix(matrix))
    return U / s @ Vt


def pseudo_inverse(matrix: Matrix, Y: Matrix) -> Floats:
    """Recover the minimum-norm least-squares signals.

    Parameters
    ----------
    matrix : array of shape (n_components, n_features)
        Of any rank.
    Y : array of shape (n_samples, n_components)

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        Without noise, each signal's projection onto the span of the rows.
    """
    dual = dual_frame(matrix)
    return check_dense_matrix(Y, "Y", len(dual)) @ dual


def nearest_signal(matrix: Matrix, Y: Matrix, training: Matrix) -> Floats:
    """Recover the training signals whose measurements are nearest to the ones given.

    Parameters
    ----------
    matrix : array of shape (n_components, n_features)
    Y : array of shape (n_samples, n_components)
    training : array of shape (n_training, n_features)

    Returns
    -------
    ndarray of shape (n_samples, n_features)
    """
    A = check_sensing_matrix(matrix)
    training = check_dense_matrix(training, "training", A.shape[1])
    return training[find_nearest_indices(check_dense_matrix(Y, "Y", len(A)), training @ A.T)]


def find_nearest_indices(queries: Floats, candidates: Floats) -> Indices:
    """Return the index of the candidate nearest to each query."""
    # Distances come from inner products, which a large common offset would cancel catastrophically.
    center = candidates.mean(axis=0)
    return pairwise_distances_argmin(queries - center, candidates - center)
