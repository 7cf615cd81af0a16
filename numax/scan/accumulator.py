"""What a scan has found so far. Accumulators merge in any order to the same result.

A fitted map leaves hundreds of times as many pairs near its upper bound as near its lower one, and
they are largely redundant. So each side has its own threshold, and half of the capacity reserved.
Pairs stay on the device on which they were measured.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from numax.core.arrays import Array, Floats, Indices, find_nonzero, get_namespace, to_device_of
from numax.core.pair_list import (
    EMPTY_PAIR_LIST,
    PairList,
    encode_pairs,
    find_kth_largest,
    mark_first_occurrences,
)

NO_PAIR = (-1, -1)
# Batches are concatenated up to this length, so that millions of them leave few chunks.
CHUNK_SIZE = 8192
# The keys of pairs, their squared distances, and their distortions.
type Chunk = tuple[Indices, Floats, Floats]


class Extreme(NamedTuple):
    """A minimum and its pair. Tuple order breaks ties, whichever thread found them."""

    value: float = np.inf
    pair: tuple[int, int] = NO_PAIR


@dataclass
class Tail:
    """The pairs of one side whose distortion is at least ``threshold``."""

    threshold: float
    chunks: list[Chunk] = field(default_factory=list)
    size: int = 0

    def add_chunk(self, keys: Indices, distances: Floats, distortions: Floats) -> None:
        """Collect those of the pairs that reach the threshold."""
        if len(selected := find_nonzero(distortions >= self.threshold)):
            chunk = keys[selected], distances[selected], distortions[selected]
            if self.chunks and len(self.chunks[-1][0]) < CHUNK_SIZE:
                chunk = _concatenate_chunks([self.chunks.pop(), chunk])
            self.chunks.append(chunk)
            self.size += len(selected)

    def prune_pairs(self, count: int, slack: float) -> None:
        """Keep the ``count`` worst pairs, if there are more than ``slack`` times as many."""
        if self.size <= slack * count:
            return
        distortions = _concatenate([chunk[2] for chunk in self.chunks])
        self.threshold = max(self.threshold, find_kth_largest(distortions, count))
        previous, self.chunks, self.size = self.chunks, [], 0
        while previous:  # Only one chunk is copied at a time.
            self.add_chunk(*previous.pop())
        if self.size > count * (1 + slack) / 2:
            self._drop_ties(self.size - count)

    def _drop_ties(self, count: int) -> None:
        """Drop the ``count`` pairs with the largest keys among those at the threshold."""
        keys, distances, distortions = _concatenate_chunks(self.chunks)
        tied = distortions == self.threshold
        kept = ~tied | (keys < find_kth_largest(keys[tied], count))
        self.chunks, self.size = [], 0
        self.add_chunk(keys[kept], distances[kept], distortions[kept])


class ScanAccumulator:
    """The extreme ratios, the counts, and up to ``capacity`` pairs distorted beyond ``threshold``.

    Attributes
    ----------
    tails : list of Tail
        The most shrunk pairs, and the most stretched. Their thresholds rise as they fill.
    minimum, negated_maximum : Extreme
        The smallest ratio, and the negative of the largest.
    has_close_pair : bool
        Whether some pair that is not a duplicate is too close for float32 arithmetic.
    """

    def __init__(self, threshold: float = np.inf, capacity: int = 0) -> None:
        self.capacity, self.tails = capacity, [Tail(threshold), Tail(threshold)]
        self.minimum = self.negated_maximum = Extreme()
        self.n_skipped, self.has_close_pair = 0, False

    def get_limits(self) -> tuple[float, float]:
        """Return the ratios strictly between which a pair would not change the accumulator."""
        below, above = (tail.threshold for tail in self.tails)
        return max(1 - below, self.minimum.value), min(1 + above, -self.negated_maximum.value)

    def fork(self, capacity: int | None = None) -> ScanAccumulator:
        """Return an empty accumulator that starts from these limits."""
        child = ScanAccumulator(-np.inf, capacity or self.capacity)
        child.merge_limits(self)
        return child

    def merge_limits(self, other: ScanAccumulator) -> None:
        """Merge the extremes and thresholds of ``other``, which may have seen the same pairs."""
        self.minimum = min(self.minimum, other.minimum)
        self.negated_maximum = min(self.negated_maximum, other.negated_maximum)
        self.has_close_pair |= other.has_close_pair
        for tail, other_tail in zip(self.tails, other.tails, strict=True):
            tail.threshold = max(tail.threshold, other_tail.threshold)

    def add_pairs(self, pair_list: PairList, low: Floats, high: Floats) -> None:
        """Record measured pairs, with their ratios as the lower and the upper bound see them."""
        keys = encode_pairs(pair_list.pairs)
        self.minimum = min(self.minimum, _find_minimum(low, keys))
        self.negated_maximum = min(self.negated_maximum, _find_minimum(-high, keys))
        for tail, distortions in zip(self.tails, (1 - low, high - 1), strict=True):
            tail.add_chunk(keys, pair_list.distances, distortions)
        self.prune_tails(slack=2)

    def merge(self, other: ScanAccumulator) -> None:
        """Merge an accumulator of disjoint pairs."""
        self.merge_limits(other)
        self.n_skipped += other.n_skipped
        for tail, other_tail in zip(self.tails, other.tails, strict=True):
            for chunk in other_tail.chunks:
                tail.add_chunk(*chunk)
        self.prune_tails(slack=1.5)

    def prune_tails(self, slack: float = 1) -> None:
        """Limit each tail to half of the capacity, plus what the other leaves of its half."""
        reserved = [min(tail.size, self.capacity // 2) for tail in reversed(self.tails)]
        for tail, count in zip(self.tails, reserved, strict=True):
            tail.prune_pairs(self.capacity - count, slack)

    def build_pair_list(self, extra: PairList = EMPTY_PAIR_LIST) -> PairList:
        """Return the worst pairs of both sides and the ``extra`` ones, sorted and distinct."""
        self.prune_tails()
        chunks = [chunk for tail in self.tails for chunk in tail.chunks]
        keys = _concatenate([encode_pairs(extra.pairs), *(chunk[0] for chunk in chunks)])
        distances = _concatenate([extra.distances, *(chunk[1] for chunk in chunks)])
        order = keys.argsort()
        keys = keys[order]
        is_first = mark_first_occurrences(keys)
        return PairList(_decode_keys(keys[is_first]), distances[order[is_first]])


def _concatenate(parts: Sequence[Array]) -> Array:
    """Concatenate on the device of the last part."""
    return get_namespace(parts[-1]).concatenate([to_device_of(parts[-1], each) for each in parts])


def _concatenate_chunks(chunks: list[Chunk]) -> Chunk:
    keys, distances, distortions = map(_concatenate, zip(*chunks, strict=True))
    return keys, distances, distortions


def _decode_keys(keys: Indices) -> Indices:
    return get_namespace(keys).stack([keys >> 32, keys & 0xFFFFFFFF], axis=-1)


def _find_minimum(values: Floats, keys: Indices) -> Extreme:
    value = float(values.min()) if len(values) else np.inf
    if value == np.inf:
        return Extreme()
    return Extreme(value, divmod(int(keys[values == value].min()), 2**32))
