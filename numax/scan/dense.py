"""The screen as plain matrix products, in operations that NumPy and torch share.

In float64 it is every screen's last resort. In float16 it is a device's screen without Triton.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from operator import matmul
from typing import Any, NamedTuple

import numpy as np

from numax.core.arrays import Indices, iter_row_blocks
from numax.scan.blocks import (
    FLOAT64_EPSILON,
    Block,
    Coordinates,
    Limits,
    LimitsGetter,
    compute_error_bound,
)
from numax.scan.tiling import Tiling


class ArrayLibrary(NamedTuple):
    """What the dense screen needs of NumPy or torch.

    Attributes
    ----------
    convert : callable
        Turns an array into one of the library's own, in the precision of the tests.
    find_true : callable
        Returns the indices of a matrix's true entries, as a NumPy array of shape (n_true, 2).
    n_pairs : int
        The pairs to screen at a time. On a CPU, the temporaries should stay in cache.
    """

    convert: Callable[[Any], Any]
    find_true: Callable[[Any], Indices]
    n_pairs: int = 2**14


NUMPY = ArrayLibrary(partial(np.asarray, dtype=np.float64), np.argwhere)


class Vectors(NamedTuple):
    """Centered points whose half squared distances are bounded through an inner product.

    With ``g = scale_i scale_j <values_i, values_j>``, that of points i and j lies between
    ``low_i + low_j - g`` and ``high_i + high_j - g``.
    """

    values: Any
    low: Any
    high: Any
    scale: float = 1.0

    def take(self, rows: slice) -> Vectors:
        """Select a range of the points."""
        return Vectors(self.values[rows], self.low[rows], self.high[rows], self.scale)


class DenseBlock(NamedTuple):
    """The counterpart of a :class:`Block`, in an array library."""

    x: Vectors
    y: Vectors | None
    labels: Any
    widths: Any

    def take(self, rows: slice) -> DenseBlock:
        """Select a range of the points."""
        labels, widths = (None if array is None else array[rows] for array in self[2:])
        return DenseBlock(self.x.take(rows), self.y and self.y.take(rows), labels, widths)


class LimitTable(NamedTuple):
    """The limits of each left point in working units, with a margin for rounding.

    A pair of width w is cleared if half of its squared distance exceeds ``distance``, and its
    ratio is between ``lower_base + lower_slope * w`` and ``upper_base + upper_slope * w``.
    """

    distance: Any
    lower_base: Any
    lower_slope: Any
    upper_base: Any
    upper_slope: Any


def tabulate_limits(limits: Limits, n_rows: int, has_widths: bool, margin: float) -> Any:
    """Return the lines of a :class:`LimitTable`, each tightened by the relative ``margin``."""
    # A limit l allows a pair of width w the ratio 1 + (l - 1) w. Without widths, that is l.
    base = float(has_widths)
    terms = limits.distance / 2, base, limits.lower - base, base, limits.upper - base
    table = np.empty((len(terms), n_rows))
    for line, (term, direction) in enumerate(zip(terms, (1, 1, 1, -1, -1), strict=True)):
        table[line] = term * (1 + direction * margin * np.sign(term)) / (limits.unit if line else 1)
    return table


def flag_pairs(left: DenseBlock, right: DenseBlock, table: Any, multiply: Any) -> Any:
    """Return a matrix that marks the pairs which may be outside the limits in ``table``."""

    def bound_distances(rows: Vectors, columns: Vectors) -> tuple[Any, Any]:
        dots = multiply(rows.values, columns.values.T) * (rows.scale * columns.scale)
        return rows.low[:, None] - dots + columns.low, rows.high[:, None] - dots + columns.high

    limits = LimitTable(*table[:, :, None])
    x_min, x_max = bound_distances(left.x, right.x)
    cleared = x_min > limits.distance
    if left.y is None or right.y is None:
        return ~cleared
    y_min, y_max = bound_distances(left.y, right.y)
    widths = 1 if left.widths is None else left.widths[:, None].clip(max=right.widths)
    # An infinite limit may give NaN, which fails its comparison and so clears nothing.
    above_lower = y_min > (limits.lower_base + limits.lower_slope * widths) * x_max
    below_upper = y_max < (limits.upper_base + limits.upper_slope * widths) * x_min
    if left.labels is not None:
        same_class = left.labels[:, None] == right.labels
        above_lower, below_upper = above_lower | same_class, below_upper | ~same_class
    return ~(cleared & above_lower & below_upper)


def screen_in_float64(
    tiling: Tiling, diagonal: int, get_limits: LimitsGetter, library: ArrayLibrary = NUMPY
) -> Iterator[Indices]:
    """Yield the sample indices of the candidates among positions ``i + diagonal <= j``."""
    left, right = (_center_block(block, tiling, library) for block in (tiling.left, tiling.right))
    for band in iter_row_blocks(len(tiling.left), len(tiling.right), library.n_pairs):
        index, has_widths = tiling.left.index[band], left.widths is not None
        with np.errstate(all="ignore"):
            table = tabulate_limits(get_limits(index), len(index), has_widths, 8 * FLOAT64_EPSILON)
            flags = flag_pairs(left.take(band), right, library.convert(table), matmul)
        rows, columns = library.find_true(flags).T
        pairs = np.column_stack([index[rows], tiling.right.index[columns]])
        yield pairs[band.start + rows + diagonal <= columns]


def _center_block(block: Block, tiling: Tiling, library: ArrayLibrary) -> DenseBlock:
    """Center one side of ``tiling`` on the median of its left side."""

    def center_space(space: Coordinates, left: Coordinates, right: Coordinates) -> Vectors:
        center = library.convert(left.estimate_median())
        values = library.convert(space.gather_values()) - center
        norms, center_length = (values * values).sum(1), float((center * center).sum()) ** 0.5
        error, arithmetic = (
            left.error.combine(right.error),
            (2 * len(center) + 32) * FLOAT64_EPSILON,
        )
        error_bound = compute_error_bound(error, norms, center_length, arithmetic)
        return Vectors(values, (norms - error_bound) / 2, (norms + error_bound) / 2)

    spaces = zip(block.spaces, tiling.left.spaces, tiling.right.spaces, strict=True)
    x, *y = starmap(center_space, spaces)
    labels, widths = (
        None if array is None else library.convert(array) for array in (block.labels, block.widths)
    )
    return DenseBlock(x, y[0] if y else None, labels, widths)
