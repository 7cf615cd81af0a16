"""The input of a screen: blocks of points, and the limits on their pairs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from numax.core.arrays import Array, Floats, Indices, Mask, to_device_of, to_host
from numax.data.basis import NULL_EXTENT, Axes
from numax.data.points import Points

FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
# Added to every bound on a squared distance, in working units. It covers float32 underflow.
UNDERFLOW_BOUND = 1e-30
# The points from which a block's center and spectrum are estimated.
SAMPLE_SIZE = 64


class CoordinateError(NamedTuple):
    """A point x is stored within ``relative * |x| + absolute`` of its true position.

    Inner products of points have the further absolute error ``products``.
    """

    relative: float
    absolute: float
    products: float

    @classmethod
    def compute(cls, points: Points, axes: Axes, dtype: type[np.floating[Any]]) -> Self:
        """Bound the error of a float64 rotation onto ``axes``, rounded once to ``dtype``."""
        rotation = points.n_features * np.sqrt(axes.n_dims) * FLOAT64_EPSILON
        dropped = NULL_EXTENT**2 * max(points.n_features - axes.n_dims, 0)
        absolute = np.sqrt(dropped * points.norms.max()) if dropped else 0.0
        return cls(float(np.finfo(dtype).eps + rotation), float(absolute), float(axes.error_bound))

    def combine(self, other: Self) -> Self:
        """Return a bound that holds for the points of both sets."""
        return type(self)(*(max(terms) for terms in zip(self, other, strict=True)))


def compute_error_bound(
    error: CoordinateError, norms: Any, center_length: float, arithmetic: float
) -> Any:
    """Return each point's term b in ``| |x_i - x_j|^2 - |s_i - s_j|^2 | <= b_i + b_j``.

    s is a stored point minus a center, ``norms`` its squared length, and ``arithmetic`` the
    relative error of the inner products that give ``|s_i - s_j|^2``. With displacements e and
    lengths l, the difference is at most ``2 (e_i + e_j) (l_i + l_j) + (e_i + e_j)^2``. Its cross
    terms obey ``e_i l_j + e_j l_i <= e_i l_i + e_j l_j`` only if e is one increasing function of l
    for both points. So ``error`` must be the combined error of both sides of a tile.
    """
    lengths = norms**0.5
    displacement = error.absolute + error.relative * (center_length + lengths)
    stored = displacement * (4 * lengths + 2 * displacement) + 2 * error.products
    return arithmetic * norms + stored + UNDERFLOW_BOUND


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Some ``rows`` of ``values``, which holds points along orthonormal axes, in working units.

    Attributes
    ----------
    values : ndarray or torch.Tensor of shape (n_stored, n_dims)
        A tensor only in the blocks of a device runner.
    cache : dict
        What a screen has derived from exactly these rows, for later scans of them.
    """

    values: Array
    rows: Indices
    error: CoordinateError
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    def take(self, selection: slice | Indices | Mask) -> Self:
        """Select some of the rows, without copying them."""
        return replace(self, rows=self.rows[selection])

    def gather_values(self, selection: slice = slice(None)) -> Array:
        """Return a copy of some of the rows, on the device of ``values``."""
        return self.values[to_device_of(self.values, self.rows[selection])]

    def estimate_median(self) -> Floats:
        """Return each coordinate's median over a sample of the rows. Outliers do not move it."""
        sample = to_host(self.gather_sample())
        return np.sort(sample.T.copy())[:, len(sample) // 2].copy()

    def gather_sample(self) -> Array:
        """Return up to ``SAMPLE_SIZE`` evenly spaced rows."""
        return self.gather_values(slice(None, None, len(self.rows) // SAMPLE_SIZE + 1))


@dataclass(frozen=True)
class Block:
    """Some points as a screen sees them.

    Attributes
    ----------
    index : ndarray of shape (n_points,)
        Their sample indices.
    x, y : Coordinates
        The points and their images. Without images, only distances are screened.
    labels, widths : ndarray of shape (n_points,), optional
        As in :class:`PairBounds`.
    """

    index: Indices
    x: Coordinates
    y: Coordinates | None = None
    labels: Indices | None = None
    widths: Floats | None = None

    def __len__(self) -> int:
        return len(self.index)

    @property
    def spaces(self) -> list[Coordinates]:
        """The points, and their images if there are any."""
        return [self.x] if self.y is None else [self.x, self.y]

    @property
    def n_dims(self) -> int:
        """The number of coordinates of a point and its image together."""
        return sum(space.values.shape[1] for space in self.spaces)

    def take(self, selection: slice | Indices | Mask) -> Self:
        """Select some of the points, without copying their coordinates."""
        labels = None if self.labels is None else self.labels[selection]
        widths = None if self.widths is None else self.widths[selection]
        y = self.y and self.y.take(selection)
        return type(self)(self.index[selection], self.x.take(selection), y, labels, widths)


class Limits(NamedTuple):
    """What a pair must satisfy to be cleared: scalars, or arrays with one value per left point.

    Attributes
    ----------
    distance
        Its squared distance exceeds this, in working units.
    lower, upper
        Its ratio, weighted as in :class:`PairBounds`, is strictly between these.
    unit : float
        The ratio of a pair whose two squared distances are equal in working units.
    """

    distance: Floats | float
    lower: Floats | float = -np.inf
    upper: Floats | float = np.inf
    unit: float = 1.0

    def take(self, rows: Indices | slice) -> Limits:
        """Return the limits of some of the left points."""
        values: Any = self
        return Limits(*(value[rows] if np.ndim(value) else value for value in values))


# Returns the current limits of some left points, given their sample indices.
type LimitsGetter = Callable[[Indices], Limits]
