"""What is compared before and after a map: distances, or angles.

A metric defines the points' working units, the exact difference of two points, and how images are
normalised before their distances are measured.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numax.core.arrays import (
    CACHE_ELEMENTS,
    Array,
    Floats,
    Matrix,
    build_zero_row_error,
    compute_squared_norms,
    get_namespace,
    is_sparse,
    is_tensor,
    iter_row_blocks,
    map_row_blocks,
    subtract_origin,
    to_dense,
    to_host,
)

# The smallest squared norm that is normalised to one.
MIN_SQUARED_NORM = float(np.finfo(np.float32).tiny)

# Wider data gets larger blocks, so that their column summaries stay small beside them.
MAX_SUMMARY_WIDTH = 256

# Maps the gradient with respect to a function's result to that with respect to its argument.
type PullBack = Callable[[Array], Array]


class Units(NamedTuple):
    """Working units, in which row ``i`` is ``(x_i - mean) * gains[i]``.

    ``unit`` is the working units in one unit of distance: a power of two, so scaling is exact.
    """

    mean: Floats
    unit: float
    gains: Floats


class Metric(ABC):
    """A way to compare pairs of points.

    Attributes
    ----------
    name : str
    unit_outputs : bool
        Whether the map's outputs are normalised. The matrix then cannot absorb the common scale
        of the ratios, and the certificate records it.
    is_orthogonal_reference : bool
        Whether output distances are compared with those of orthonormal vectors, and not with
        the input distances.
    """

    name: str
    unit_outputs: bool
    is_orthogonal_reference: bool = False

    @abstractmethod
    def compute_units(self, data: Matrix, centre: bool) -> Units:
        """Return the working units of ``data``, which may be a tensor."""

    @abstractmethod
    def subtract_rows(self, heads: Matrix, tails: Matrix, unit: float) -> Floats:
        """Subtract dense input rows in working units, without cancellation in close pairs."""

    @abstractmethod
    def normalize_outputs(self, images: Array) -> tuple[Array, PullBack]:
        """Return the rows whose distances are compared. It and the pull-back work in place."""


class Euclidean(Metric):
    """Squared distances. Points are centred, and scaled to a radius of about one."""

    name, unit_outputs = "euclidean", False

    def compute_units(self, data: Matrix, centre: bool) -> Units:  # noqa: D102
        xp = get_namespace(data)

        def summarize(rows: Matrix) -> list[Floats]:
            columns = xp.amin(rows, 0), xp.amax(rows, 0), rows.sum(axis=0, dtype=xp.float64)
            return [np.asarray(to_host(to_dense(each)), np.float64).ravel() for each in columns]

        width = min(data.shape[1], MAX_SUMMARY_WIDTH)
        summaries = (
            [summarize(data)]
            if is_sparse(data)
            else map_row_blocks(lambda block: summarize(data[block]), data, width)
        )
        lows, highs, sums = np.stack(summaries, axis=1)
        low, high, mean = lows.min(axis=0), highs.max(axis=0), np.zeros(data.shape[1])
        if centre:  # Clipping gives a constant column its exact value, so that it centres to zero.
            mean = np.clip(np.nan_to_num(sums.sum(axis=0)) / data.shape[0], low, high)
        extent = np.maximum(high - mean, mean - low).max()
        unit = float(np.ldexp(1.0, -np.clip(np.frexp(extent)[1], -1000, 1000)))
        return Units(mean, unit, np.full(data.shape[0], unit))

    def subtract_rows(self, heads: Matrix, tails: Matrix, unit: float) -> Floats:  # noqa: D102
        origin = heads.astype(np.float64)
        return (subtract_origin(heads, origin) - subtract_origin(tails, origin)) * unit

    def normalize_outputs(self, images: Array) -> tuple[Array, PullBack]:  # noqa: D102
        return images, lambda gradient: gradient


class Cosine(Metric):
    """Squared distances between uncentred unit vectors, which are ``2 - 2 cos``."""

    name, unit_outputs = "cosine", True

    def compute_units(self, data: Matrix, centre: bool) -> Units:  # noqa: D102
        xp = get_namespace(data)

        def compute_gains(block: slice) -> Floats:
            rows = xp.asarray(to_dense(data[block]), dtype=xp.float64, copy=True)
            peaks = xp.maximum(xp.amax(rows, 1), -xp.amin(rows, 1))
            if not peaks.all():
                raise build_zero_row_error(block.start + int(peaks.argmin()))
            rows /= peaks[:, None]  # So that the squares neither overflow nor underflow.
            return to_host(1 / (peaks * xp.sqrt(compute_squared_norms(rows))))

        gains = np.concatenate(map_row_blocks(compute_gains, data))
        return Units(np.zeros(data.shape[1]), 1.0, gains)

    def subtract_rows(self, heads: Matrix, tails: Matrix, unit: float) -> Floats:
        """Subtract unit vectors, without rounding either to unit length.

        For any t, the part of ``a - t b`` orthogonal to ``b`` is that of ``a``. With 24 bits in t
        and in the leading parts of the rows, the products that cancel are exact.
        """
        (a, a_rest), (b, b_rest) = _split_mantissas(heads), _split_mantissas(tails)
        a_norm, b_norm = (
            np.sqrt(compute_squared_norms(x))[:, None] for x in (a + a_rest, b + b_rest)
        )
        t, direction = (a_norm / b_norm).astype(np.float32), (b + b_rest) / b_norm
        orthogonal = ((a - t * b) + (a_rest - t * b_rest)) / a_norm
        orthogonal -= direction * np.vecdot(orthogonal, direction)[:, None]
        cosines = np.vecdot(a + a_rest, direction)[:, None] / a_norm
        # 1 - cos would cancel.
        versines = compute_squared_norms(orthogonal)[:, None] / (1 + np.abs(cosines))
        return orthogonal - direction * np.where(cosines > 0, versines, 1 - cosines)

    def normalize_outputs(self, images: Array) -> tuple[Array, PullBack]:  # noqa: D102
        gains = compute_squared_norms(images).clip(MIN_SQUARED_NORM)[:, None] ** -0.5
        images *= gains

        def pull_back(gradient: Array) -> Array:
            """Project each row onto the sphere's tangent space."""
            vecdot, (n_rows, width) = get_namespace(images).linalg.vecdot, images.shape
            blocks = (
                [slice(None)]
                if is_tensor(images)
                else iter_row_blocks(n_rows, width, CACHE_ELEMENTS)
            )
            for rows in blocks:
                part = gradient[rows]
                part -= images[rows] * vecdot(part, images[rows])[:, None]
                part *= gains[rows]
            return gradient

        return images, pull_back


class Coherence(Cosine):
    """Cosines between the images of atoms, which should be orthogonal.

    Unit images at a cosine g have the squared distance 2 - 2g, and orthogonal ones 2. So with 2 as
    every pair's denominator, its ratio is 1 - g, and the distortion is the coherence.
    """

    name, is_orthogonal_reference = "coherence", True


EUCLIDEAN, COSINE, COHERENCE = Euclidean(), Cosine(), Coherence()
METRICS = {metric.name: metric for metric in (EUCLIDEAN, COSINE)}


def _split_mantissas(rows: Matrix) -> tuple[Floats, Floats]:
    """Return the leading 24 bits of each value and the remainder, with each row's peak near one."""
    fractions, exponents = np.frexp(rows.astype(np.float64))
    leading = np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
    shifts = -np.frexp(np.abs(leading).max(axis=1, keepdims=True))[1]
    return np.ldexp(leading, shifts), np.ldexp(subtract_origin(rows, leading), shifts)
