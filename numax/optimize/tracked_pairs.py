"""The worst pairs that scans have found for one prefix of a factor, on the fit's device."""

import numpy as np

from numax.core.arrays import Floats
from numax.core.pair_list import EMPTY_PAIR_LIST, PairList
from numax.optimize.problem import Problem
from numax.pairs.operator import FINEST_WIDTH


class TrackedPairs:
    """A pair list, with its distortions under the first ``size`` components at ``scale``.

    Attributes
    ----------
    is_scale_free : bool
        Whether ``scale`` is a variable of the loss.
    withheld : PairList or None
        The pairs that involve a held-out sample, which no descent sees. None once they have joined.
    n_found : int
        How many of the last scan's pairs the list took.
    worst : float
        The greatest distortion in the list.
    """

    def __init__(self, problem: Problem, size: int, *, is_scale_free: bool) -> None:
        self.problem, self.size, self.is_scale_free, self.scale = problem, size, is_scale_free, 1.0
        self.pair_list = problem.pair_set.to_device(EMPTY_PAIR_LIST)
        self.withheld = self.pair_list if len(problem.held_out) else None
        self.distortions: Floats = np.empty(0)
        self.worst, self.n_found = FINEST_WIDTH, 0

    def __len__(self) -> int:
        return len(self.pair_list.pairs)

    def add(self, pair_list: PairList) -> None:
        """Merge pairs into the list, except those of held-out samples."""
        pair_list = self.problem.pair_set.to_device(pair_list)
        if self.withheld is not None:
            is_held_out = self.problem.is_held_out(pair_list.pairs)
            self.withheld = self.withheld.union(pair_list.take(is_held_out))
            pair_list = pair_list.take(~is_held_out)
        self.pair_list = self.pair_list.union(pair_list)

    def add_scan(self, pair_list: PairList, n_retained: int) -> None:
        """Merge in the pairs of a scan, and retain only so many of the earlier ones."""
        self.pair_list = self.select_worst(n_retained)
        self.withheld = None if self.withheld is None else self.withheld.take(slice(0))
        self.add(pair_list)
        self.n_found = len(pair_list.pairs) - (len(self.withheld.pairs) if self.withheld else 0)

    def release(self) -> None:
        """Let the pairs of held-out samples join the list."""
        self.pair_list, self.withheld = self.get_all_pairs(), None

    def get_all_pairs(self) -> PairList:
        """Return the list together with the withheld pairs."""
        return self.pair_list if self.withheld is None else self.pair_list.union(self.withheld)

    def select_worst(self, count: int) -> PairList:
        """Return the ``count`` most distorted pairs."""
        return self.pair_list.select_worst(self.distortions, count)

    def count_above(self, distortion: float) -> int:
        """Count the pairs whose distortion is greater than this."""
        return int((self.distortions > distortion).sum())

    def find_best_scale(self, factor: Floats, stage: int) -> float:
        """Return the scale that puts the list's extreme ratios about equally far from 1."""
        ratios = self.problem.compute_ratios(self.pair_list, factor[:, : self.size], stage)
        return self.problem.pair_set.bounds.compute_best_scale(self.pair_list.pairs, ratios)

    def measure(self, factor: Floats, stage: int) -> None:
        """Recompute the distortions under ``factor``."""
        columns = factor[:, : self.size]
        self.distortions = self.problem.compute_distortions(
            self.pair_list, columns, stage, self.scale
        )
        self.worst = max(float(self.distortions.max()) if len(self) else 0.0, FINEST_WIDTH)
