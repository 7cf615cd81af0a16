"""The distribution of any number of ratios, in a fixed amount of memory."""

from dataclasses import dataclass, field

import numpy as np

from numax.core.arrays import Floats, Indices

# Bins are even in asinh((ratio - 1) / LINEAR_RANGE): each is 0.1% as wide as its distance from 1,
# down to a distance of LINEAR_RANGE. The outermost start at a distortion of about 1e11.
LINEAR_RANGE, BIN_WIDTH, BINS_PER_SIDE = 1e-6, 1e-3, 40_000
SIGNED_BINS = np.arange(-BINS_PER_SIDE, BINS_PER_SIDE + 1)
DEVIATIONS = LINEAR_RANGE * np.sinh(BIN_WIDTH * SIGNED_BINS)


@dataclass(frozen=True)
class Histogram:
    """Counts of ratios around ``centres``, which lie symmetrically about 1."""

    counts: Indices = field(default_factory=lambda: np.zeros(len(DEVIATIONS), np.int64), repr=False)

    @property
    def centres(self) -> Floats:
        """The ratio in the middle of each bin."""
        return 1 + DEVIATIONS

    def add(self, deviations: Floats) -> None:
        """Count the ratios ``1 + deviations``."""
        signed_bins = np.rint(np.arcsinh(deviations / LINEAR_RANGE) / BIN_WIDTH)
        bins = signed_bins.clip(-BINS_PER_SIDE, BINS_PER_SIDE) + BINS_PER_SIDE
        self.counts[:] += np.bincount(bins.astype(np.intp), minlength=len(self.counts))

    def quantile(self, level: float) -> float:
        """Return the distortion ``|ratio - 1|`` that this fraction of the ratios stays within."""
        cumulative = np.bincount(np.abs(SIGNED_BINS), self.counts).cumsum()
        offset = np.searchsorted(cumulative, level * cumulative[-1])
        return float(DEVIATIONS[BINS_PER_SIDE + offset])
