"""Which pairs of rows differ only by rounding. Their secants are noise, and are not bounded.

A pair is a duplicate if it is no more than ``min_distance`` apart and, unless the user chose that
distance, rounding explains its difference in every column c::

    |a_c - b_c|  <=  min(noise * max(|a_c|, |b_c|, s_c, s), visible * s_c)

where s_c is the column's spread and s the median of the spreads. The first test alone would let
one large column hide all the others. Different integers are never rounding, and a column that
repeats its values may also hold the residue of arithmetic in the others.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from numax.core.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    is_sparse,
    iter_row_blocks,
    to_dense,
)

# The fraction of a row's norm that rounding explains. The 16-bit types are storage formats, off by
# two roundings at most; the others come from arithmetic. Integers are exact.
ROUNDING = {
    "bfloat16": 2 * 2.0**-7,
    "float16": 2 * 2.0**-10,
    "float32": 8 * 2.0**-23,
    "float64": 8 * 2.0**-52,
}
# Below this fraction of the data's radius, a float64 matrix product no longer resolves a pair.
RESOLUTION = 2.0**-40
# Noise is not uniform: one value may carry this many times its part of the row's.
NOISE_CONCENTRATION = 32
# In any type, a difference below this fraction of its column's spread is not visible.
MIN_VISIBLE_FRACTION = 2.0**-10
# Every type holds the integers whose rounding is below about this.
MAX_INTEGER_ROUNDING = 16
# Spreads are measured on this many random pairs. Their lower quartile ignores outliers and the
# gaps between a few clusters.
SPREAD_PAIRS = 256
# A column is tied if at least this fraction of those pairs agree in it.
MIN_TIED_FRACTION = 0.1


def get_rounding(dtype: np.dtype) -> float:
    """Return the fraction of a row's norm that rounding explains in this type."""
    return ROUNDING.get(dtype.name, ROUNDING["float64"] if dtype.kind == "f" else 0.0)


def get_visible_fraction(rounding: float) -> float:
    """Return the fraction of a spread above which a difference is significant: half the digits."""
    return max((2 * rounding) ** 0.5, MIN_VISIBLE_FRACTION)


@dataclass(frozen=True)
class DuplicateRule:
    """What makes a pair a duplicate. A certificate records it.

    Attributes
    ----------
    min_distance : float
        No duplicates are further apart, in the units of the input.
    rounding : float, optional
        The fraction of a row's norm that rounding explains, by which each column is judged.
        Without it, ``min_distance`` alone decides.
    """

    min_distance: float
    rounding: float | None = None


@dataclass(frozen=True)
class Tolerances:
    """What rounding explains in each column, in working units.

    Attributes
    ----------
    rounding : float
        As in :class:`DuplicateRule`.
    spreads : ndarray of shape (n_features,)
        The lower quartile of the differences that are not zero, or in a tied column not residue.
    tied : ndarray of shape (n_features,)
        Whether the column repeats its values, as a blank pixel does.
    median : float
        The lower median of the spreads.
    """

    rounding: float
    spreads: Floats
    tied: Mask
    median: float

    @classmethod
    def estimate(cls, data: Matrix, gains: Floats, rounding: float) -> Self:
        """Measure a sample of pairs, with each row of ``data`` multiplied by its gain."""
        pairs = sample_pair_indices(len(gains))
        spreads, counts = _compute_quartiles(data, gains, pairs, np.zeros(data.shape[1]))
        median = np.quantile(spreads[counts > 0], 0.5, method="lower") if counts.any() else 0.0
        first = cls(rounding, spreads, counts < (1 - MIN_TIED_FRACTION) * len(pairs), float(median))
        return replace(
            first, spreads=_compute_quartiles(data, gains, pairs, first.residue * first.tied)[0]
        )

    @property
    def noise(self) -> float:
        """The fraction of a value that rounding explains."""
        return NOISE_CONCENTRATION * max(self.rounding, RESOLUTION)

    @property
    def residue(self) -> float:
        """What arithmetic leaves in a value that should be zero. 16-bit types only store."""
        return min(self.noise, NOISE_CONCENTRATION * ROUNDING["float32"]) * self.median

    def is_exceeded(self, heads: Floats, tails: Floats, differences: Floats, unit: float) -> Mask:
        """Return where the absolute ``differences`` of two sets of rows exceed their rounding.

        ``unit`` is the working units in one of the input's.
        """
        magnitudes = np.maximum(np.abs(heads), np.abs(tails))
        explained = differences <= np.minimum(
            self.noise * np.maximum(magnitudes, np.maximum(self.spreads, self.median)),
            get_visible_fraction(self.rounding) * self.spreads,
        )
        # Rows that agree exactly in their large columns show no sign of arithmetic, unless it was
        # in float64. Then a small column is not noise, but in other units.
        evidence = np.maximum(
            (differences * explained).max(axis=1), NOISE_CONCENTRATION * RESOLUTION * self.median
        )
        explained |= self.tied & (differences <= np.minimum(self.residue, evidence)[:, None])
        # Counts, flags and dates are exact, up to the size at which the type skips integers.
        is_integer = (heads % unit == 0) & (tails % unit == 0)
        is_integer &= magnitudes * self.rounding < MAX_INTEGER_ROUNDING * unit
        return ~explained | (is_integer & (differences > 0))


def sample_pair_indices(n_samples: int) -> Indices:
    """Return the fixed random pairs on which spreads and norms are estimated."""
    return np.random.default_rng(0).integers(n_samples, size=(SPREAD_PAIRS, 2))


def _compute_quartiles(
    data: Matrix, gains: Floats, pairs: Indices, floors: Floats
) -> tuple[Floats, Indices]:
    """Return each column's lower quartile of the differences above its floor, and their number."""
    n_pairs, rows = len(pairs), pairs.T.ravel()
    sample = data[rows] if is_sparse(data) else None
    used = np.arange(len(floors)) if sample is None else np.unique(sample.indices)
    quartiles, counts = np.zeros(len(floors)), np.zeros(len(floors), int)
    for block in iter_row_blocks(len(used), len(rows)):
        columns = used[block]
        part = data[rows, block] if sample is None else to_dense(sample[:, columns])
        heads, tails = np.split(part * gains[rows, None], 2)
        differences = np.sort(np.abs(heads - tails), axis=0)
        counts[columns] = count = (differences > floors[columns]).sum(axis=0)
        ranks = np.minimum(n_pairs - count + count // 4, n_pairs - 1)
        quartiles[columns] = differences[ranks, np.arange(len(count))] * (count > 0)
    return quartiles, counts
