"""Exact squared distances and norms, computed from rows in their own dtype."""

import numpy as np

from numax.core.arrays import Floats, Indices
from numax.core.jit import kernel, prefetch
from numax.core.memory import CACHE_LINE_BYTES

# The sum of this many squared byte differences fits in int32.
MAX_BYTE_FEATURES = 2**15
# Rows are at random addresses, so their first lines are prefetched this many pairs in advance.
# The hardware prefetches the rest.
PREFETCH_DISTANCE, PREFETCH_LINES = 4, 16


@kernel
def compute_dense_norms(rows: Floats, mean: Floats, gains: Floats, out: Floats) -> None:
    """Write ``|gain_i (row_i - mean)|^2`` in float64."""
    for i in range(len(rows)):
        row, gain, total = rows[i], gains[i], 0.0
        for c in range(len(row)):
            value = (np.float64(row[c]) - mean[c]) * gain
            total += value * value
        out[i] = total


@kernel
def compute_dense_distances(rows: Floats, gains: Floats, pairs: Indices, out: Floats) -> None:
    """Write ``|gain_i row_i - gain_j row_j|^2`` by direct subtraction in float64."""
    for k in range(len(pairs)):
        i, j = pairs[k, 0], pairs[k, 1]
        _prefetch_rows(rows, pairs, k)
        head, tail, head_gain, tail_gain = rows[i], rows[j], gains[i], gains[j]
        total = 0.0
        if head_gain == tail_gain:  # A fused multiply-add would give equal rows a distance.
            for c in range(len(head)):
                difference = (np.float64(head[c]) - np.float64(tail[c])) * head_gain
                total += difference * difference
        else:
            for c in range(len(head)):
                difference = np.float64(head[c]) * head_gain - np.float64(tail[c]) * tail_gain
                total += difference * difference
        out[k] = total


@kernel
def compute_byte_distances(rows: Indices, pairs: Indices, out: Floats) -> None:
    """Write ``|row_i - row_j|^2`` for rows of bytes: exactly, and several times as fast."""
    for k in range(len(pairs)):
        _prefetch_rows(rows, pairs, k)
        head, tail = rows[pairs[k, 0]], rows[pairs[k, 1]]
        total = np.int32(0)
        for c in range(len(head)):
            difference = np.int32(head[c]) - np.int32(tail[c])
            total = np.int32(total + difference * difference)
        out[k] = total


@kernel
def compute_sparse_distances(
    starts: Indices, columns: Indices, values: Floats, gains: Floats, pairs: Indices, out: Floats
) -> None:
    """Do as :func:`compute_dense_distances` for CSR rows, whose columns are sorted and distinct."""
    for k in range(len(pairs)):
        i, j = pairs[k, 0], pairs[k, 1]
        a, b, a_stop, b_stop = starts[i], starts[j], starts[i + 1], starts[j + 1]
        total = 0.0
        while a < a_stop or b < b_stop:
            in_head = b == b_stop or (a < a_stop and columns[a] <= columns[b])
            in_tail = a == a_stop or (b < b_stop and columns[b] <= columns[a])
            head, tail = values[a] if in_head else 0.0, values[b] if in_tail else 0.0
            if gains[i] == gains[j]:
                difference = (head - tail) * gains[i]
            else:
                difference = head * gains[i] - tail * gains[j]
            total += difference * difference
            a, b = a + in_head, b + in_tail
        out[k] = total


@kernel
def _prefetch_rows(rows: Floats, pairs: Indices, current: int) -> None:
    upcoming, width = min(current + PREFETCH_DISTANCE, len(pairs) - 1), rows.shape[1]
    lanes = CACHE_LINE_BYTES // rows.itemsize
    for column in range(0, min(width, PREFETCH_LINES * lanes), lanes):
        prefetch(rows, pairs[upcoming, 0] * width + column)
        prefetch(rows, pairs[upcoming, 1] * width + column)
