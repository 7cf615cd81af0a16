"""Ellipsoids: their images, an exact test of overlap, and the width of their difference cone."""

from math import inf, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Floats
from numax.theory.validation import check_dense_matrix, check_nonnegative, check_vector

# Relative to the longest axis or the offset, anything shorter is rounding error.
ZERO_TOLERANCE = 1e-12


class Ellipsoid:
    """The points ``center + axes @ u`` with ``|u| <= 1``.

    Parameters
    ----------
    center : array of shape (n_features,)
    axes : array of shape (n_features, n_axes), or float
        Of any rank. A number is the radius of a ball.
    """

    def __init__(self, center: ArrayLike, axes: ArrayLike) -> None:
        self.center = check_vector(center, "center")
        if np.ndim(axes) == 0:
            radius = float(np.asarray(axes))
            check_nonnegative(radius=radius)
            axes = radius * np.eye(len(self.center))
        self.axes = check_dense_matrix(axes, "axes")
        if len(self.axes) != len(self.center):
            raise ValueError(f"axes has {len(self.axes)} rows for {len(self.center)} features.")

    def project(self, matrix: ArrayLike) -> Ellipsoid:
        """Return the image under a ``matrix`` of shape (n_components, n_features)."""
        A = check_dense_matrix(matrix, "matrix")
        if A.shape[1] != len(self.center):
            raise ValueError(f"matrix has {A.shape[1]} columns for {len(self.center)} features.")
        return Ellipsoid(A @ self.center, A @ self.axes)


def separation(first: Ellipsoid, second: Ellipsoid) -> float:
    """Return the scale factor at which the two ellipsoids touch. Above 1, they are disjoint.

    With ``S = axes @ axes.T`` and d between the centres, its square is the maximum over
    0 < s < 1 of the concave function ``d' inverse(S_1 / s + S_2 / (1 - s)) d``. It is infinite
    for degenerate ellipsoids that do not intersect at any scale.
    """
    from scipy.optimize import minimize_scalar

    offset = _compute_offset(first, second)
    U, singular_values, Vt = np.linalg.svd(
        np.hstack([first.axes, second.axes]), full_matrices=False
    )
    spanned = singular_values > ZERO_TOLERANCE * singular_values[0]
    coordinates = offset @ U[:, spanned]
    if np.linalg.norm(offset - U[:, spanned] @ coordinates) > ZERO_TOLERANCE * np.linalg.norm(
        offset
    ):
        return inf
    # Whitened so that S_1 + S_2 = I, the two matrices share their eigenvectors.
    whitened = Vt[spanned, : first.axes.shape[1]]
    eigenvalues, basis = np.linalg.eigh(whitened @ whitened.T)
    eigenvalues, weights = (
        eigenvalues.clip(0, 1),
        (coordinates / singular_values[spanned] @ basis) ** 2,
    )
    result = minimize_scalar(
        lambda s: -np.sum(weights / (eigenvalues / s + (1 - eigenvalues) / (1 - s))),
        bounds=(0, 1),
        options={"xatol": ZERO_TOLERANCE},
    )
    return sqrt(abs(result.fun))


def cone_width_bound(first: Ellipsoid, second: Ellipsoid) -> float:
    """Bound the Gaussian width of two ellipsoids' difference cone, for :func:`eclipse_rows`.

    With e the unit vector between the centres and G the axes, the bound is
    ``(|G_1|_F + |G_2|_F) / (distance - |G_1' e| - |G_2' e|) + 1 / sqrt(2 pi)``.

    Raises
    ------
    ValueError
        Unless the denominator is positive: a plane normal to e must separate the two.
    """
    offset = _compute_offset(first, second)
    distance = np.linalg.norm(offset)
    axial_extent = sum(np.linalg.norm(offset @ ellipsoid.axes) for ellipsoid in (first, second))
    if axial_extent >= distance**2:
        raise ValueError("The ellipsoids overlap or touch along the line through their centres.")
    total_norm = np.linalg.norm(first.axes) + np.linalg.norm(second.axes)
    return float(total_norm / (distance - axial_extent / distance)) + 1 / sqrt(2 * pi)


def _compute_offset(first: Ellipsoid, second: Ellipsoid) -> Floats:
    if len(first.center) != len(second.center):
        raise ValueError(
            f"The ellipsoids have {len(first.center)} and {len(second.center)} features."
        )
    return first.center - second.center
