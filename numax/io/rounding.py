"""The error that float32 rounding causes in the distances between a map's outputs.

The absolute error is similar for all samples, so the closest pairs have the largest relative error.
A KD-tree finds them in a random sketch, which needs no scan of all pairs and no compiler.
"""

from functools import cache

import numpy as np

from numax.core.arrays import Floats, Matrix, compute_squared_norms, iter_row_blocks
from numax.core.threads import get_thread_count, map_in_threads
from numax.data.linear_map import LinearMap

# The relative change in a squared distance up to which a certificate keeps four digits.
TOLERANCE = 1e-4
# Enough dimensions to keep distant samples apart, and few enough for a KD-tree.
_SKETCH_SIZE = 8
# Equal inputs give outputs that differ by up to this many ulps of their largest entry.
_MAX_ROUNDING_ULPS = 64
# One large column inflates min_distance. Duplicates must also be within this fraction of the
# distance between consecutive sorted samples, which such a column does not affect.
_MAX_DUPLICATE_FRACTION = 2.0**-10


@cache
def _get_projection(width: int) -> Floats:
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((width, _SKETCH_SIZE)))[0]
    return basis * np.sqrt(width / basis.shape[1])


def compute_sketch(exact: Floats, rounded: Floats) -> Floats:
    """Return, for each sample, its error bound, its sketch, and that of its rounding error."""
    projection = _get_projection(exact.shape[1])
    noise = (
        _MAX_ROUNDING_ULPS * np.finfo(exact.dtype).eps * np.abs(exact).max(axis=1, keepdims=True)
    )
    with np.errstate(invalid="ignore"):
        return np.hstack([noise, exact @ projection, (rounded - exact) @ projection])


def estimate_max_change(sketches: list[Floats], min_distance: float) -> float:
    """Estimate the largest relative change in a squared distance, if it is above ``TOLERANCE``."""
    from scipy.spatial import KDTree

    table = np.concatenate(sketches)
    if not np.isfinite(table).all():
        return np.inf
    scale = np.abs(table).max() or 1.0
    table = table[np.argsort(table[:, 1])] / scale
    rows, errors = np.hsplit(table[:, 1:], 2)
    gaps = np.sqrt(compute_squared_norms(np.diff(rows, axis=0, prepend=rows[:1])))
    thresholds = np.maximum(
        table[:, 0], min(min_distance / scale, _MAX_DUPLICATE_FRACTION * np.quantile(gaps, 0.9))
    )
    # A duplicate would hide the nearest distinct row.
    is_distinct = np.r_[True, gaps[1:] > thresholds[1:]]
    rows, errors, thresholds = rows[is_distinct], errors[is_distinct], thresholds[is_distinct]
    radius = 4 * np.sqrt(compute_squared_norms(errors).max()) / TOLERANCE
    tree = KDTree(rows, balanced_tree=False)
    # A neighbour within three times the least distance is sufficient, and much quicker to find.
    distances, nearest = tree.query(
        rows, [2], eps=2, distance_upper_bound=radius, workers=get_thread_count()
    )
    left = np.flatnonzero(np.isfinite(distances[:, 0]) & (distances[:, 0] > thresholds))
    right = nearest[left, 0]
    secants = rows[left] - rows[right]
    rounded = secants + errors[left] - errors[right]
    ratios = compute_squared_norms(rounded) / compute_squared_norms(secants)
    return float(np.abs(ratios - 1).max(initial=0))


def cast_to_float32(linear_map: LinearMap) -> tuple[Floats, Floats, Floats]:
    """Return the components, the mean, and the bias that can replace the mean, in float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        bias = -(linear_map.components.astype(np.float64) @ linear_map.mean)
        components = np.ascontiguousarray(linear_map.components, np.float32)
        return components, linear_map.mean.astype(np.float32), bias.astype(np.float32)


def estimate_float32_error(linear_map: LinearMap, X: Matrix, min_distance: float) -> float:
    """Estimate the largest change if ``X`` is embedded in float32, with the mean as a bias."""
    components, mean, bias = cast_to_float32(linear_map)
    if linear_map.get_output_dtype(X.dtype) == np.float32 and not mean.any():
        return 0.0
    float32_map = LinearMap(components, np.zeros_like(mean), linear_map.normalize)

    def sketch_block(block: slice) -> Floats:
        exact = linear_map(X[block], block.start)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                rounded = float32_map(X[block].astype(np.float32)) + bias
        except ValueError:  # A value left the range of float32.
            rounded = np.full_like(exact, np.inf)
        return compute_sketch(exact, rounded)

    blocks = iter_row_blocks(X.shape[0], max(X.size // X.shape[0], len(components)))
    sketches = map_in_threads(sketch_block, blocks, uses_blas=True)
    return estimate_max_change(sketches, min_distance)
