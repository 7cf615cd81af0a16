"""Setting samples aside at random, so that no copy of one stays in the training set."""

from dataclasses import dataclass
from math import ceil, inf, sqrt
from typing import NamedTuple, Self

import numpy as np

from numax.calibration.copies import find_first_copies, list_distinct_rows
from numax.calibration.guarantee import CONFIDENCE, divide_confidence
from numax.core.arrays import Indices
from numax.core.statistics import compute_calibration_size
from numax.data.points import Points


class Split(NamedTuple):
    """The sorted training rows, the distinct calibration rows, and how many of those may fail."""

    training: Indices
    calibration: Indices
    allowance: int


@dataclass(frozen=True)
class ShuffledSamples:
    """The distinct samples in random order. Each stands for all of its copies.

    Attributes
    ----------
    first_copies : ndarray of shape (n_samples,)
        As :func:`find_first_copies` returns them.
    order : ndarray of shape (n_distinct,)
    """

    first_copies: Indices
    order: Indices

    @classmethod
    def draw(cls, points: Points, rng: np.random.Generator) -> Self:
        """Shuffle the distinct rows of ``points``."""
        first_copies = find_first_copies(points)
        return cls(first_copies, rng.permutation(list_distinct_rows(first_copies)))

    def add_copies(self, indices: Indices) -> Indices:
        """Return the sorted indices of these distinct samples and of their copies."""
        return np.flatnonzero(np.isin(self.first_copies, indices))

    def split(
        self, coverage: float, max_calibration: float, min_training: int, n_trials: int = 1
    ) -> Split:
        """Set aside the first samples: enough for the largest allowance within ``max_calibration``.

        An allowance of 0 is always given its samples. ``n_trials`` splits share the confidence.
        """
        n_distinct = len(self.order)
        if n_distinct < (
            n_needed := 2 * compute_calibration_size(coverage, CONFIDENCE) + min_training
        ):
            raise ValueError(
                f"coverage={coverage} needs at least {n_needed:,} distinct samples, since some are "
                f"set aside for calibration, but there are {n_distinct:,}."
            )

        def count_calibration(allowance: int) -> float:
            """Return n with ``n (1 - n / 2N)`` tests, since two samples may fail as one pair."""
            shared = compute_calibration_size(
                coverage, divide_confidence(CONFIDENCE, n_trials), allowance
            )
            spare = 1 - 2 * compute_calibration_size(coverage, CONFIDENCE, allowance) / n_distinct
            return max(n_distinct * (1 - sqrt(spare)), shared) if spare >= 0 else inf

        allowance = 0
        while count_calibration(allowance + 1) <= max_calibration:
            allowance += 1
        calibration, training = np.split(self.order, [ceil(count_calibration(allowance))])
        return Split(self.add_copies(training), np.sort(calibration), allowance)
