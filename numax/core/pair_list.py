"""Lists of pairs: int64 arrays of shape (n_pairs, 2), with the smaller sample index first.

A ``PairList`` holds NumPy arrays or torch tensors, and its methods keep it on its device.
"""

from typing import NamedTuple

import numpy as np

from numax.core.arrays import (
    Array,
    Floats,
    Indices,
    Mask,
    get_namespace,
    is_tensor,
    iter_row_blocks,
    take_rows,
    to_device_of,
    to_host,
)
from numax.core.memory import allocate


class PairList(NamedTuple):
    """Pairs, with their exact squared distances in working units."""

    pairs: Indices
    distances: Floats

    def take(self, index: Indices | Mask | slice) -> PairList:
        """Select the pairs at ``index``."""
        return PairList(take_rows(self.pairs, index), take_rows(self.distances, index))

    def select_worst(self, distortions: Floats, count: int) -> PairList:
        """Select the ``count`` pairs with the largest ``distortions``, keeping their order."""
        return self if len(distortions) <= count else self.take(find_largest(distortions, count))

    def join(self, other: PairList) -> PairList:
        """Append the pairs of ``other``, which may be on another device."""
        xp = get_namespace(self.pairs)
        parts = zip(self, other, strict=True)
        return PairList(*(xp.concatenate([own, to_device_of(own, more)]) for own, more in parts))

    def union(self, other: PairList) -> PairList:
        """Return the distinct pairs of both lists, sorted."""
        both, xp = self.join(other), get_namespace(self.pairs)
        keys = encode_pairs(both.pairs)
        order = xp.argsort(keys, stable=True)  # Timsort merges two sorted lists in linear time.
        return both.take(order[mark_first_occurrences(keys[order])])

    def to_host(self) -> PairList:
        """Return the list as NumPy arrays."""
        return PairList(to_host(self.pairs), to_host(self.distances))


EMPTY_PAIR_LIST = PairList(np.empty((0, 2), np.int64), np.empty(0))


def find_kth_largest(values: Array, k: int) -> float:
    """Return the ``k``-th largest of ``values``, counting from 1."""
    # On a GPU a radix sort is faster than selection.
    ordered = values.sort().values if is_tensor(values) else np.partition(values, -k)
    return ordered[-k].item()


def find_largest(values: Floats, count: int) -> Indices:
    """Return the sorted indices of the ``count`` largest values. Lower indices win ties."""
    xp = get_namespace(values)
    if len(values) <= count:
        return xp.arange(len(values), device=values.device)
    threshold = find_kth_largest(values, count)
    selected = values > threshold
    selected[xp.where(values == threshold)[0][: count - int(xp.count_nonzero(selected))]] = True
    return xp.where(selected)[0]


def mark_first_occurrences(keys: Indices) -> Mask:
    """Return which of the sorted ``keys`` differ from their predecessor."""
    xp = get_namespace(keys)
    is_first = xp.ones_like(keys, dtype=xp.bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return is_first


def encode_pairs(pairs: Indices) -> Indices:
    """Return one int64 key for each pair. Keys sort as the pairs do."""
    return (pairs[:, 0] << 32) | pairs[:, 1]


def order_pairs(pairs: Indices) -> Indices:
    """Put the smaller index of each pair first."""
    xp, (heads, tails) = get_namespace(pairs), pairs.T
    return xp.stack([xp.minimum(heads, tails), xp.maximum(heads, tails)], axis=1)


def deduplicate_pairs(pairs: Indices) -> Indices:
    """Order, sort and deduplicate host pairs, with large temporaries spilled to disk."""
    keys, blocks = allocate((len(pairs),), np.int64), list(iter_row_blocks(len(pairs), 8))
    for block in blocks:
        keys[block] = encode_pairs(order_pairs(pairs[block]))
    keys.sort()
    is_first = mark_first_occurrences(keys)
    out, start = allocate((int(is_first.sum()), 2), np.int64), 0
    for block in blocks:
        kept = keys[block][is_first[block]]
        out[start : start + len(kept)] = np.column_stack(np.divmod(kept, 2**32))
        start += len(kept)
    return out
