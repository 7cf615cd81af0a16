"""Recognising a data set in any row order, dtype or file format, from a few numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from numax.core.arrays import Floats, Matrix, iter_row_blocks
from numax.core.threads import map_in_threads
from numax.data.linear_map import LinearMap

# Moments agree to this fraction of the outputs' root mean square. Rounding to float16 moves them
# less, and a second sample of up to a million points moves them more.
SIGNATURE_RTOL = 3e-4


@dataclass(frozen=True, eq=False)
class DataSignature:
    """The number of samples, and the first two moments of their outputs under a map.

    Attributes
    ----------
    moments : ndarray of shape (2, n_components)
        The mean of each output, and its root mean square.
    """

    n_samples: int
    moments: Floats

    @classmethod
    def compute(cls, linear_map: LinearMap, X: Matrix) -> Self:
        """Summarise ``X``, one block of rows at a time."""
        n_samples, n_components = X.shape[0], len(linear_map.components)

        def summarize_block(block: slice) -> tuple[Floats, Floats]:
            Y = linear_map(X[block]).astype(np.float64)
            peak = np.abs(Y).max() or 1.0  # The squares themselves could overflow.
            return Y.sum(axis=0) / n_samples, peak * np.linalg.norm(Y / peak, axis=0)

        blocks = iter_row_blocks(n_samples, max(X.size // n_samples, n_components))
        means, block_norms = np.stack(map_in_threads(summarize_block, blocks, uses_blas=True), 1)
        mean, norms = means.sum(axis=0), np.hypot.reduce(block_norms, axis=0)
        return cls(n_samples, np.stack([mean, norms / np.sqrt(n_samples)]))

    def matches(self, linear_map: LinearMap, X: Matrix) -> bool:
        """Tell whether ``X`` is the data that was summarised under ``linear_map``."""
        if X.shape[0] != self.n_samples:
            return False
        error = np.abs(self.compute(linear_map, X).moments - self.moments).max()
        return bool(error <= SIGNATURE_RTOL * self.moments[1].max())
