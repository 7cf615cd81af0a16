"""The operations that touch every point or every pair of a list.

Arrays with one entry for each point or pair live on the back end's device. So do a factor and its
gradient during a descent. Between descents a factor is a NumPy array.

Images are *padded*: zero columns extend each row to a whole number of cache lines.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from numax.core.arrays import Array, Floats, to_host
from numax.core.memory import CACHE_LINE_BYTES

# A pair whose weight in a power sum is below this fraction of the largest has no gradient.
NEGLIGIBLE_WEIGHT = 1e-6
# The floor on the largest distortion, by which a power sum divides.
MIN_DISTORTION = 1e-30

# Maps padded rows and one coefficient for each pair to padded rows.
type Laplacian = Callable[[Array, Array], Array]


class PowerSum(NamedTuple):
    """The p-norm of distortions ``d``, in a form that cannot overflow.

    Attributes
    ----------
    worst : float
        The largest ``d``.
    total : float
        ``sum((d / worst)^p)``.
    gradient : array of shape (n_pairs,)
        Of ``log(sum(d^p)) / p`` with respect to the ratios, for bounds at 1.
    """

    worst: float
    total: float
    gradient: Array


class Backend(Protocol):
    """Storage and kernels on one device. Every result is reproducible on that device.

    Attributes
    ----------
    xp : module
        ``numpy`` or ``torch``.
    device : str or torch.device
    block_elements : int
        The size of the blocks in which large arrays are processed.
    """

    xp: Any
    device: Any
    block_elements: int

    def to_device(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """Return an array or a tensor on this device, cast to ``dtype``. It may share memory."""

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return zeros."""

    def can_cache(self, n_bytes: int) -> bool:
        """Return whether an array of this size may stay on the device throughout a fit."""

    def multiply(self, points: Array, factor: Array) -> Array:
        """Return the padded images ``points @ factor``, in the dtype of ``points``."""

    def multiply_transposed(self, points: Array, images: Array) -> Array:
        """Return ``points.T @ images``, for padded ``images``."""

    def compute_distances(self, rows: Array, gains: Array, pairs: Array) -> Array:
        """Return ``|gain_i row_i - gain_j row_j|^2``, by subtraction in float64."""

    def compute_ratios(self, images: Array, pairs: Array, distances: Array) -> Array:
        """Return ``|y_i - y_j|^2 / distance`` in float64, summed in the dtype of ``images``."""

    def build_laplacian(self, pairs: Array, distances: Array, n_points: int) -> Laplacian:
        """Return the graph Laplacian whose edge weights are ``coefficient / distance``."""

    def compute_power_sum(
        self, ratios: Array, lower: Array, upper: Array, widths: Array, power: int
    ) -> PowerSum:
        """Sum ``d^power`` for ``d = dist(ratio, [lower, upper]) / width``. ``power`` is ``2^k``."""


def compute_eigenpairs(matrix: Array, backend: Backend) -> tuple[Floats, Floats]:
    """Decompose a symmetric matrix on ``backend``, in float64. The largest eigenvalue is first."""
    values, vectors = map(to_host, backend.xp.linalg.eigh(backend.to_device(matrix, np.float64)))
    return values[::-1], vectors[:, ::-1]


def get_padded_width(n_columns: int, dtype: DTypeLike) -> int:
    """Round ``n_columns`` up to whole cache lines."""
    lanes = CACHE_LINE_BYTES // np.dtype(dtype).itemsize
    return -(-n_columns // lanes) * lanes


def get_float_dtype(array: Array) -> np.dtype:
    """Return the NumPy dtype of a floating-point array or tensor."""
    return np.dtype(f"f{array.itemsize}")
