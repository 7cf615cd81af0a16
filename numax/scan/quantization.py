"""Points quantized for the CPU screen, with a bound on the quantization error.

Let s be a point minus a center that both sides of a tile share. Its coordinates are cut into
segments, and each is rounded to integers with its own scale, which leaves an error of length e.
With G the inner product of two quantized points over some leading segments, t the lengths of the
remaining coordinates, and b each point's error bound::

    | |x_i - x_j|^2 - (|s_i|^2 + |s_j|^2 - 2 G) |  <=  2 t_i t_j + b_i + b_j

Integer codes add ``(2 + 1 / k) e^2 + k |s|^2`` to b, for any k > 0 that both sides share, since
``2 e_i |s_j| <= e_i^2 / k + k |s_j|^2``. The rest of b, from :func:`compute_error_bound`, covers
float32 arithmetic and the error of the stored coordinates.
"""

from typing import NamedTuple, Self

import numpy as np

from numax.core.arrays import Floats, Indices
from numax.core.jit import kernel, prefetch
from numax.core.memory import CACHE_LINE_BYTES, allocate_aligned
from numax.scan.blocks import (
    FLOAT32_EPSILON,
    UNDERFLOW_BOUND,
    CoordinateError,
    Coordinates,
    compute_error_bound,
)
from numax.scan.simd import DotProduct

# Segments double in length. The test after each costs about as much as 30 coordinates of 8 bits.
MIN_SEGMENT_LENGTH, MAX_SEGMENT_LENGTH = 64, 256
# The lines of a panel: ``(|s|^2 - b) / 2`` and ``(|s|^2 + b) / 2``; then for each segment its
# scale, the sum that cancels ``DotProduct.offset``, the length of the tail after it, and its words.
LOW, HIGH, FIRST_SEGMENT = range(3)
SCALE, BIAS, TAIL, FIRST_WORD = range(4)

_compute_error_bound = kernel(compute_error_bound)


class Codes(NamedTuple):
    """Quantized points.

    Attributes
    ----------
    panels : float32 ndarray of shape (n_panels, n_lines, width)
        Points side by side, each along the middle axis. Integers are stored as their bits.
    ends : ndarray of shape (n_segments,)
        The number of words up to the end of each segment.
    """

    panels: Floats
    ends: Indices


class Quantizer:
    """Quantizes ranges of ``left`` and ``right`` with one center and one error, and caches them.

    The center is the median of ``left``. With ``drop_tail``, the last coordinates get no codes if
    their length bounds them more tightly than quantization would.
    """

    def __init__(
        self, left: Coordinates, right: Coordinates, product: DotProduct, *, drop_tail: bool
    ) -> None:
        # Copies, since ``left.cache`` may hold this object and a cycle would delay freeing both.
        self._sides = {True: left.take(slice(None)), False: right.take(slice(None))}
        self._product, self._error = product, left.error.combine(right.error)
        self._codes: dict[tuple[bool, int, int], Codes] = {}
        self._center = left.estimate_median()
        self._ends = _choose_segment_ends(left.gather_sample() - self._center, product, drop_tail)

    def get_codes(self, span: slice, *, is_left: bool) -> Codes:
        """Return the codes of a range of one side's points."""
        key = is_left, span.start, span.stop
        if key not in self._codes:
            self._codes[key] = self._quantize(self._sides[is_left].take(span), is_left)
        return self._codes[key]

    def _quantize(self, points: Coordinates, is_left: bool) -> Codes:
        product, ends, center = self._product, self._ends, self._center
        values, rows, width = points.values, points.rows, product.shape[1]
        n_lines = int(FIRST_SEGMENT + FIRST_WORD * len(ends) + ends[-1])
        panels = allocate_aligned((-(-len(rows) // width), n_lines, width), np.float32)
        center_length = float(np.linalg.norm(center.astype(np.float64)))
        if values.dtype != np.float32 or center.dtype != np.float32:  # Too rare to compile for.
            values, rows = (values[rows] - center).astype(np.float32), np.arange(len(rows))
            center = np.zeros_like(values[0])
        offsets = (product.offset, 0) if is_left else (0, product.offset)
        views = _Views.build(panels, max(len(center), ends[-1] * 32 // product.bits), product.bits)
        code_format = product.bits, product.max_code, *offsets
        _fill_panels(values, rows, center, center_length, self._error, ends, code_format, views)
        return Codes(panels, ends)


def _choose_segment_ends(sample: Floats, product: DotProduct, drop_tail: bool) -> Indices:
    """Return ``Codes.ends`` for points like the centered ``sample``."""
    n_dims, ends = sample.shape[1], [MIN_SEGMENT_LENGTH]
    while ends[-1] < n_dims:
        ends.append(ends[-1] + min(ends[-1], MAX_SEGMENT_LENGTH))
    if drop_tail and product.max_code:
        squares = np.square(sample, dtype=float)
        negligible = 2 * squares.sum(axis=1) / product.max_code
        while len(ends) > 1 and (squares[:, ends[-2] :].sum(axis=1) < negligible).mean() > 0.75:
            ends.pop()
    n_steps = -(-np.minimum(ends, n_dims) // (product.step * 32 // product.bits))
    return n_steps * product.step


class _Views(NamedTuple):
    """The panels, one centered point and its packed codes, each in every type that it is used in.

    Numba would take a sixth of a second to compile each of these views.
    """

    panels: Floats
    lines: Indices
    row: Floats
    row_bits: Indices
    codes: Indices
    codes_int8: Indices
    codes_int16: Indices
    words: Indices

    @classmethod
    def build(cls, panels: Floats, n_dims: int, bits: int) -> Self:
        row_bits, codes, packed = np.zeros((3, n_dims), np.int32)
        typed_codes = codes, packed.view(np.int8), packed.view(np.int16)
        words = packed if bits < 32 else row_bits
        row = row_bits.view(np.float32)
        return cls(panels, panels.view(np.int32), row, row_bits, *typed_codes, words)


@kernel
def _fill_panels(
    values: Floats,
    rows: Indices,
    center: Floats,
    center_length: float,
    error: CoordinateError,
    ends: Indices,
    code_format: tuple[int, int, int, int],
    views: _Views,
) -> None:
    """Quantize ``values[rows] - center`` into ``views.panels``."""
    panels, lines, row, row_bits, codes, codes_int8, codes_int16, words = views
    bits, max_code, own_offset, other_offset = code_format
    width, per_word = panels.shape[2], 32 // bits
    # Roundings in a segment's sums, between segments, and in the kernel's few other steps.
    arithmetic = (2 * min(len(row), MAX_SEGMENT_LENGTH) + 2 * len(ends) + 32) * FLOAT32_EPSILON
    for position in range(len(rows)):
        source, panel, lane = rows[position], position // width, position % width
        for c in range(
            0, len(center), CACHE_LINE_BYTES // values.itemsize
        ):  # Rows are scattered in memory.
            prefetch(values, rows[min(position + 2, len(rows) - 1)] * len(center) + c)
        for c in range(len(center)):
            row[c] = values[source, c] - center[c]
        norm, residual = 0.0, np.float32(0)
        for c in range(np.uint64(ends[-1] * per_word), np.uint64(len(row))):
            norm += row[c] * row[c]
        for segment in range(len(ends) - 1, -1, -1):
            first, last = ends[segment - 1] if segment else 0, ends[segment]
            # Unsigned indices need no wraparound check, so these loops vectorize.
            start, stop = np.uint64(first * per_word), np.uint64(last * per_word)
            peak, segment_norm, code_sum = np.int32(0), np.float32(0), np.int32(0)
            for c in range(start, stop):
                peak = max(peak, np.int32(row_bits[c] & 0x7FFFFFFF))  # Magnitudes sort as bits do.
                segment_norm += row[c] * row[c]
            scale = np.float32(np.int32(peak).view(np.float32) / max(max_code, 1) + UNDERFLOW_BOUND)
            inverse = np.float32(1) / scale
            for c in range(start, stop if max_code else start):
                code = np.rint(row[c] * inverse)
                codes[c] = np.int32(code) + own_offset
                code_sum = np.int32(code_sum + np.int32(code))
                residual += (row[c] - code * scale) ** 2
            for c in range(start, stop if bits == 8 else start):
                codes_int8[c] = codes[c]
            for c in range(start, stop if bits == 16 else start):
                codes_int16[c] = codes[c]
            line = FIRST_SEGMENT + FIRST_WORD * segment + first
            panels[panel, line + SCALE, lane] = scale
            lines[panel, line + BIAS, lane] = -other_offset * code_sum
            panels[panel, line + TAIL, lane] = np.sqrt(norm)
            target = np.uint64(line + FIRST_WORD - first)
            for word in range(np.uint64(first), np.uint64(last)):
                lines[panel, target + word, lane] = words[word]
            norm += float(segment_norm)
        error_bound = _compute_error_bound(error, norm, center_length, arithmetic)
        if max_code:  # The best k is e / |s|, which is typically 0.75 / max_code.
            error_bound += (2 + max_code / 0.75) * residual + 0.75 / max_code * norm
        panels[panel, LOW, lane] = (norm - error_bound) / 2
        panels[panel, HIGH, lane] = (norm + error_bound) / 2
