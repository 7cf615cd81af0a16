"""The pairs of a dictionary's unit atoms d_i, in the linear form that an SDP solver takes.

Where its equalities hold, it is equivalent to a bound mu under the metric :class:`Coherence`::

    |Psi d_i|^2 = 1,     1 - mu <= |Psi (d_i - d_j)|^2 / 2 <= 1 + mu
"""

from dataclasses import replace
from typing import Any

import numpy as np

from numax.backend.cpu import CPU
from numax.core.arrays import Indices, Mask, is_tensor, to_host
from numax.core.pair_list import PairList
from numax.pairs.all_pairs import AllPairs
from numax.pairs.operator import PairOperator


class AtomPairs(AllPairs):
    """All pairs of atoms, and each atom paired with the origin, whose index is ``n_atoms``."""

    def get_norm_pairs(self) -> PairList:
        """Return the pairs with the origin. No scan returns these, so a start must contain them."""
        index = np.arange(len(self.points))
        return PairList(
            np.column_stack([index, np.full_like(index, len(index))]), np.ones(len(index))
        )

    def build_operator(  # noqa: D102
        self, pair_list: PairList, delta: float, *, exact: bool = False, n_axes: int | None = None
    ) -> PairOperator:
        backend = self.basis.backend if is_tensor(pair_list.pairs) else CPU
        half_widths = np.where(to_host(pair_list.pairs[:, 1]) == len(self.points), 0.0, delta)
        atoms = self.basis.get_coordinates(
            self.stages[-1], np.float64 if exact else np.float32, n_axes
        )
        atoms = np.pad(atoms, ((0, 1), (0, 0)))
        bounds = 1 - half_widths, 1 + half_widths, np.ones(len(half_widths))
        fields: list[Any] = [backend.to_device(each) for each in (atoms, *pair_list, *bounds)]
        return replace(PairOperator(*fields), backend=backend)

    def contains(self, pairs: Indices) -> Mask:  # noqa: D102
        return pairs[:, 1] <= len(self.points)
