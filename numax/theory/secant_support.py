"""The support function of a secant set, from the points alone.

    max |<g, x_i - x_j>| / |x_i - x_j|

The numerator is a difference of two projections, and the denominator comes from a block of the
Gram matrix. Nothing else in the theory needs Numba, so this module is imported on demand.
"""

import numpy as np

from numax.core.arrays import Floats, compute_squared_norms, iter_row_blocks
from numax.core.jit import kernel

# Below this fraction of the two squared norms, a Gram distance has under ten correct digits.
CANCELLATION_THRESHOLD = 1e-6


def compute_secant_support(X: Floats, directions: Floats, min_distance: float) -> Floats:
    """Return each direction's largest inner product with a unit secant of the rows of ``X``."""
    # A power of two is exact, and keeps the squares inside the floating-point range.
    exponent = np.frexp(np.abs(X).max())[1]
    X, min_squared = np.ldexp(X, -exponent), np.ldexp(float(min_distance), -exponent) ** 2
    centred = X - X.mean(axis=0)
    norms, projections = compute_squared_norms(centred), centred @ directions.T
    maxima = np.full(len(directions), -1.0)
    for block in iter_row_blocks(len(X), len(X)):
        remaining = slice(block.start, None)
        gram = centred[block] @ centred[remaining].T
        _update_maxima(
            maxima,
            gram,
            X[remaining],
            norms[remaining],
            projections[remaining],
            directions,
            min_squared,
        )
    if maxima[0] < 0:
        raise ValueError(
            f"X has no secants: no pair is farther apart than min_distance={min_distance:g}."
        )
    return maxima


@kernel
def _update_maxima(
    maxima: Floats,
    gram: Floats,
    X: Floats,
    norms: Floats,
    projections: Floats,
    directions: Floats,
    min_squared: float,
) -> None:
    """Update ``maxima`` with the pairs above the diagonal of ``gram``."""
    for i in range(gram.shape[0]):
        for j in range(i + 1, gram.shape[1]):
            squared = norms[i] + norms[j] - 2 * gram[i, j]
            if squared <= CANCELLATION_THRESHOLD * (norms[i] + norms[j]):
                secant = X[i] - X[j]
                squared = secant @ secant
                if squared > min_squared:
                    products = directions @ secant
                    for k in range(len(maxima)):
                        maxima[k] = max(maxima[k], abs(products[k]) / np.sqrt(squared))
            elif squared > min_squared:
                inverse = 1 / np.sqrt(squared)
                for k in range(len(maxima)):
                    maxima[k] = max(maxima[k], abs(projections[i, k] - projections[j, k]) * inverse)
