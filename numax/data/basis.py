"""Coordinates along the principal axes of the points, with the null space dropped.

Solvers work in this basis because it has no null dimensions and nearly diagonalises the secants'
covariance. The scan uses it because a few leading coordinates decide most pairs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import iadd
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from numax.backend.cpu import CPU
from numax.backend.protocol import Backend, compute_eigenpairs, get_padded_width
from numax.core.arrays import (
    BLOCK_ELEMENTS,
    Array,
    Floats,
    Indices,
    Matrix,
    is_sparse,
    iter_row_blocks,
    to_host,
    to_slice,
)
from numax.core.limits import get_memory_budget
from numax.data.duplicates import RESOLUTION
from numax.data.metric import COSINE
from numax.data.points import Points

# Variances below this fraction of the largest are within an eigendecomposition's rounding error.
NOISE_VARIANCE = 1e-13
# An axis is null if no coordinate along it reaches this fraction of the radius. Variance cannot
# decide that: it misses the axes within tight clusters that are far apart.
NULL_EXTENT = RESOLUTION / 32
# A first-order rotation by at most this angle keeps the axes orthonormal to rounding.
MAX_REFINEMENT_ANGLE = 1e-7
# The error of centring after a product, for each feature and relative to the mean's norm.
CANCELLATION = 2.0**-48
# Bytes that a decomposition and its workspace take for each element of the decomposed matrix.
DECOMPOSITION_BYTES = 32
# Explicit axes of wide data are more precise than implicit ones. They are used if their
# decomposition takes at most this many bytes, and this fraction of `max_memory`.
MAX_EXPLICIT_BYTES, MAX_EXPLICIT_FRACTION = 2**28, 0.25


class Axes(Protocol):
    """What a scan needs of a basis: coordinates along orthonormal axes, ideally principal ones."""

    error_bound: float

    @property
    def n_dims(self) -> int:
        """The number of axes."""

    def get_coordinates(
        self,
        index: Indices,
        dtype: DTypeLike = np.float32,
        n_dims: int | None = None,
        backend: Backend = CPU,
    ) -> Array:
        """Return the leading ``n_dims`` coordinates (None: all) of the points ``index``.

        They are computed in float64, rounded once to ``dtype``, and returned on ``backend``.
        """


@dataclass
class FeatureAxes:
    """The input's own axes, for scans too small to amortise a rotation."""

    points: Points
    error_bound: float = 0.0

    @property
    def n_dims(self) -> int:  # noqa: D102
        return self.points.n_features

    def get_coordinates(  # noqa: D102
        self,
        index: Indices,
        dtype: DTypeLike = np.float32,
        n_dims: int | None = None,
        backend: Backend = CPU,
    ) -> Array:
        out = backend.allocate((len(index), self.n_dims), dtype)
        for block in iter_row_blocks(len(index), self.n_dims, backend.block_elements):
            out[block] = backend.to_device(self.points.get_rows(index[block], backend), dtype)
        return out[:, :n_dims]


def get_screening_axes(points: Points, axes: Axes) -> Axes:
    """Return coordinates whose squared differences are ``points.compute_distances``."""
    if not points.metric.is_orthogonal_reference:
        return axes
    from scipy.sparse import eye_array

    return FeatureAxes(Points(eye_array(len(points)), COSINE))


class PrincipalBasis(ABC):
    """An orthonormal basis of the points' span, in order of decreasing variance.

    A factor with fewer than ``n_dims`` rows refers to the leading axes.

    Attributes
    ----------
    backend : Backend
        Where coordinates are computed and stored.
    variances : ndarray of shape (n_dims,)
        The points' mean square along each axis, in working units.
    error_bound : float
        A bound on the absolute error in inner products of coordinates, beyond their rounding.
    """

    variances: Floats
    error_bound: float = 0.0

    def __init__(self, points: Points, backend: Backend = CPU) -> None:
        self.points, self.backend = points, backend
        self._stored: Array | None = None

    @property
    def n_dims(self) -> int:
        """The rank of the points."""
        return len(self.variances)

    @abstractmethod
    def to_feature_space(self, factor: Floats) -> Floats:
        """Convert a factor (n_dims, n_components) to components (n_components, n_features)."""

    @abstractmethod
    def to_basis(self, components: Floats) -> Floats:
        """Invert :meth:`to_feature_space`, dropping the part outside the span."""

    @abstractmethod
    def _rotate(self, index: Indices, n_dims: int) -> Array:
        """Compute the leading float64 coordinates of the points ``index``, on any device."""

    def get_coordinates(
        self,
        index: Indices,
        dtype: DTypeLike = np.float32,
        n_dims: int | None = None,
        backend: Backend = CPU,
    ) -> Array:
        """See :meth:`Axes.get_coordinates`. The result may be a view of the stored coordinates."""
        n_dims = self.n_dims if n_dims is None else min(n_dims, self.n_dims)
        if dtype == np.float32 and self._stored is not None:
            return backend.to_device(self._stored[_locate_rows(index, self.backend), :n_dims])
        out = backend.allocate((len(index), n_dims), dtype)
        for block in iter_row_blocks(len(index), self.n_dims, self.backend.block_elements):
            out[block] = backend.to_device(self._rotate(index[block], n_dims), dtype)
        return out

    def project(self, index: Indices, factor: Floats) -> Array:
        """Return padded images of all points, in the dtype of ``factor``.

        They are on ``self.backend`` if it has room for them, and else on the host. Only the rows
        ``index`` are computed. The others are zero.
        """
        backend, (n_dims, rank), dtype = self.backend, factor.shape, factor.dtype
        shape = len(self.points), get_padded_width(rank, dtype)
        storage = backend if backend.can_cache(prod(shape) * dtype.itemsize) else CPU
        images = storage.allocate(shape, dtype)
        blocks = iter_row_blocks(len(index), max(factor.shape), backend.block_elements)
        if dtype == np.float32 and self._stored is not None:
            for rows in (index[block] for block in blocks):
                part = backend.multiply(self._stored[_locate_rows(rows, backend), :n_dims], factor)
                images[_locate_rows(rows, storage)] = storage.to_device(part)
            return images
        matrix = np.ascontiguousarray(self.to_feature_space(factor).T)
        for rows in (index[block] for block in blocks):
            part = self.points.project(rows, matrix, backend)
            images[_locate_rows(rows, storage), :rank] = storage.to_device(part, dtype)
        return images

    def store(self) -> None:
        """Cache all float32 coordinates on the back end, unless they are too large for it."""
        if self._stored is None and self.backend.can_cache(4 * len(self.points) * self.n_dims):
            self._stored = self.get_coordinates(np.arange(len(self.points)), backend=self.backend)


def _locate_rows(index: Indices, backend: Backend) -> Array | slice:
    rows = to_slice(index)
    return rows if isinstance(rows, slice) else backend.to_device(rows)


class ExplicitBasis(PrincipalBasis):
    """A basis whose axes are stored as a matrix."""

    def __init__(self, points: Points, backend: Backend = CPU) -> None:
        super().__init__(points, backend)
        if len(points) < points.n_features:
            rows = points.get_rows(slice(None), backend)
            axes, singular_values, _ = map(to_host, backend.xp.linalg.svd(rows.T, False))
            energies = singular_values**2
        else:
            scatter = reduce(iadd, (block.T @ block for block in points.iter_blocks(backend)))
            energies, axes = compute_eigenpairs(scatter, backend)
        null = np.flatnonzero(energies <= NOISE_VARIANCE * energies[0])
        if len(null):
            axes = _refine_null_axes(points, energies, axes, null, backend)
            candidates = backend.to_device(np.ascontiguousarray(axes[:, null]))
            extents = [
                backend.xp.amax(abs(block @ candidates), 0) for block in points.iter_blocks(backend)
            ]
            extent = to_host(reduce(backend.xp.maximum, extents))
            null = null[extent <= NULL_EXTENT * np.sqrt(points.norms.max())]
        self._axes = np.delete(axes, null, axis=1)
        self.variances = np.delete(energies, null).clip(0) / len(points)
        if is_sparse(points.data):  # Sparse rows are centred after their product, which cancels.
            scale = np.linalg.norm(points.mean * points.unit) * np.sqrt(points.norms.max())
            self.error_bound = CANCELLATION * points.n_features * float(scale)

    def to_feature_space(self, factor: Floats) -> Floats:  # noqa: D102
        return factor.T @ self._axes[:, : len(factor)].T

    def to_basis(self, components: Floats) -> Floats:  # noqa: D102
        return self._axes.T @ components.T

    def _rotate(self, index: Indices, n_dims: int) -> Array:
        return self.points.project(index, self._axes[:, :n_dims], self.backend)


def _refine_null_axes(
    points: Points, energies: Floats, axes: Floats, null: Indices, backend: Backend
) -> Floats:
    """Rotate the axes ``null`` out of the span, by first-order perturbation theory.

    The rounding of the scatter matrix tilts them towards the weak axes, so that a direction in
    which no point varies would pass for one of the span.
    """
    candidates = backend.to_device(np.ascontiguousarray(axes[:, null]))
    products = (block.T @ (block @ candidates) for block in points.iter_blocks(backend))
    spanning = np.delete(np.arange(len(energies)), null)
    angles = axes[:, spanning].T @ to_host(reduce(iadd, products)) / energies[spanning, None]
    angles[:, np.linalg.norm(angles, axis=0) > MAX_REFINEMENT_ANGLE] = 0
    refined = axes.copy()
    refined[:, null] -= axes[:, spanning] @ angles
    refined[:, spanning] += axes[:, null] @ angles.T
    return refined


class GramBasis(PrincipalBasis):
    """A basis for wide data, whose axes are implicit linear combinations of the points."""

    def __init__(self, points: Points, backend: Backend = CPU) -> None:
        super().__init__(points, backend)
        gram, magnitude = _compute_gram(points, backend)
        noise = NOISE_VARIANCE * magnitude
        energies, vectors = compute_eigenpairs(gram, backend)
        kept = energies > noise
        radius = np.sqrt(points.norms.max())
        if self._exceeds_extent(vectors[:, ~kept], RESOLUTION * radius):
            energies, vectors = self._decompose_by_qr()
            kept = np.abs(vectors).max(axis=0) * np.sqrt(energies) > NULL_EXTENT * radius
            noise = NOISE_VARIANCE * float(energies.sum())
        self._coordinates = vectors[:, kept] * np.sqrt(energies[kept])
        self._energies = energies[kept]
        self.variances = self._energies / len(points)
        self.error_bound = noise

    def to_feature_space(self, factor: Floats) -> Floats:  # noqa: D102
        leading = slice(len(factor))
        weights = self._coordinates[:, leading] @ (factor / self._energies[leading, None])
        return self.points.combine_rows(weights.T)

    def to_basis(self, components: Floats) -> Floats:  # noqa: D102
        images = self.points.project(np.arange(len(self.points)), components.T)
        return self._coordinates.T @ images / self._energies[:, None]

    def _rotate(self, index: Indices, n_dims: int) -> Floats:
        return self._coordinates[index, :n_dims]

    def _exceeds_extent(self, null_vectors: Floats, extent: float) -> bool:
        """Return whether a random combination of apparent null vectors exceeds ``extent``."""
        probe = null_vectors @ np.random.default_rng(0).standard_normal(null_vectors.shape[1])
        return bool(np.linalg.norm(self.points.combine_rows(probe[None])) > extent)

    def _decompose_by_qr(self) -> tuple[Floats, Floats]:
        """Return the Gram matrix's eigenpairs to twice the digits, by a slow, blockwise QR."""
        points, n_samples = self.points, len(self.points)
        sparse = is_sparse(points.data)
        used = np.unique(points.data.indices) if sparse else np.arange(points.n_features)
        triangle: Matrix = np.zeros((0, n_samples))
        for block in iter_row_blocks(len(used), n_samples, max(BLOCK_ELEMENTS, n_samples**2)):
            part = points.get_columns(used[block]).T
            if points.mean.any():  # The mean's rounding error would appear as one more axis.
                part -= part.mean(axis=1, keepdims=True)
            triangle = np.linalg.qr(np.vstack([triangle, part]), mode="r")
        vectors, singular_values, _ = np.linalg.svd(triangle.T, full_matrices=False)
        return singular_values**2, vectors


def needs_implicit_axes(data: Matrix) -> bool:
    """Return whether the axes of ``data`` are too large to store."""
    n_samples, n_features = data.shape
    limit = min(MAX_EXPLICIT_BYTES, MAX_EXPLICIT_FRACTION * get_memory_budget().limit)
    is_large = DECOMPOSITION_BYTES * n_samples * n_features > limit
    return n_samples < n_features and (is_sparse(data) or is_large)


def estimate_basis_bytes(data: Matrix) -> int:
    """Return the memory that :func:`compute_principal_basis` takes."""
    rank = min(data.shape)
    return DECOMPOSITION_BYTES * rank * (rank if needs_implicit_axes(data) else data.shape[1])


def compute_principal_basis(points: Points, backend: Backend = CPU) -> PrincipalBasis:
    """Compute the principal axes, with no square matrix on the larger side of the data."""
    return (GramBasis if needs_implicit_axes(points.data) else ExplicitBasis)(points, backend)


def _compute_gram(points: Points, backend: Backend) -> tuple[Array, float]:
    """Return the points' inner products, and the magnitude that their rounding is relative to."""
    if not is_sparse(points.data):
        columns = iter_row_blocks(points.n_features, len(points), 4 * BLOCK_ELEMENTS)
        blocks = (backend.to_device(points.get_columns(each)) for each in columns)
        return reduce(iadd, (block @ block.T for block in blocks)), float(points.norms.sum())
    rows, mean = points.data.multiply(points.gains[:, None]).tocsr(), points.mean * points.unit
    gram, overlaps = (rows @ rows.T).toarray(), rows @ mean
    magnitude = np.trace(gram)  # Centring afterwards cancels.
    gram += mean @ mean - overlaps - overlaps[:, None]
    return gram, magnitude
