"""The CPU screen's kernel: a block of pairs, summed in vector registers until all are cleared.

With the notation of :mod:`quantization`, let ``low = (|s|^2 - b) / 2`` and ``high`` likewise. The
images' inner product Y comes first, in full. A pair's ratio is then inside (L, U), and its squared
distance above F, if the points' inner product G satisfies::

    G - t_i t_j  >  high_i + high_j - (y_low_i + y_low_j - Y) / L
    G + t_i t_j  <  low_i + low_j - max((y_high_i + y_high_j - Y) / U, F / 2)

That is tested after each segment, so far pairs cost a few principal coordinates, and only near
ones need all of them. A NaN fails the tests, so its pair is measured.
"""

from collections.abc import Callable
from functools import cache, reduce
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from numax.core.arrays import Floats, Indices
from numax.core.jit import intrinsic, kernel
from numax.scan import blocks, quantization, simd
from numax.scan.blocks import UNDERFLOW_BOUND
from numax.scan.quantization import BIAS, FIRST_SEGMENT, FIRST_WORD, HIGH, LOW, SCALE, TAIL, Codes
from numax.scan.simd import INT, DotProduct, VectorEmitter, count_trailing_zeros

# The lines of an operand's table, which has a column for each point. The right side has only the
# first two. ``LOWER`` and ``UPPER`` hold 1 / L and 1 / U or, with weights, L and U at width zero.
LABEL, WIDTH, DISTANCE, LOWER, UPPER, LOWER_SLOPE, UPPER_SLOPE = range(7)
# Ambiguous pairs come in bursts. One may use up the tolerance of this many more columns.
BURST_COLUMNS = 512


class KernelPlan(NamedTuple):
    """All that a compiled kernel depends on. Without images, only distances are tested."""

    product: DotProduct
    has_images: bool
    has_labels: bool
    has_widths: bool


class Operand(NamedTuple):
    """One side of a tile: codes, a float32 ``table`` as wide as the panels, and sample indices."""

    x: Codes
    y: Codes
    table: Floats
    samples: Indices


class KernelRange(NamedTuple):
    """The pairs ``(i, j)`` in these ranges with ``i + diagonal <= j``. The rows start on a panel.

    A fraction ``tolerance`` of them may be ambiguous: candidates only through quantization error.
    """

    first_row: int
    end_row: int
    first_column: int
    n_columns: int
    diagonal: int
    tolerance: float


_plans: dict[str, KernelPlan] = {}


@cache
def compile_screen_kernel(plan: KernelPlan) -> Callable[..., tuple[int, int, bool]]:
    """Return the kernel of a plan."""
    height, width = plan.product.shape
    modules = blocks, quantization, simd
    sources = (Path(module.__file__ or "").read_bytes() for module in modules)
    name = sha256(b"".join([repr(plan).encode(), *sources])).hexdigest()[:16]
    _plans[name] = plan

    def screen_range(
        left: Operand, right: Operand, span: KernelRange, out: Indices
    ) -> tuple[int, int, bool]:
        """Write the pairs that are not cleared to ``out``, until it may overflow.

        Returns their number, the column reached, and whether finer codes must continue from there.
        """
        count, excess, masks = 0, 0.0, np.empty(height, np.uint32)
        n_rows = span.end_row - span.first_row
        for j in range(span.first_column // width * width, span.n_columns, width):
            if count + n_rows * width > len(out):
                return count, j, False
            before = count
            for i in range(span.first_row, min(span.end_row, j + width - span.diagonal), height):
                n_ambiguous = _screen_block(name, left, right, i, j, masks)
                if n_ambiguous < 0:
                    continue
                excess += n_ambiguous
                for row in range(i, min(i + height, span.end_row)):
                    mask = np.int64(masks[row - i])
                    while mask:
                        column = j + count_trailing_zeros(mask)
                        mask &= mask - 1
                        if max(row + span.diagonal, span.first_column) <= column < span.n_columns:
                            out[count, 0], out[count, 1] = left.samples[row], right.samples[column]
                            count += 1
            excess = max(excess - span.tolerance * n_rows * width, 0)
            if excess > span.tolerance * n_rows * BURST_COLUMNS:
                return before, j, True
        return count, span.n_columns, False

    # Numba names its cache files after this, and all that depends on the plan is compiled into
    # this one function. So no cache can mix two shapes or layouts, whoever has written to it.
    screen_range.__qualname__ = f"screen_{name}"
    return kernel(screen_range)


@intrinsic(prefer_literal=True)
def _screen_block(typing: Any, name: Any, left: Any, right: Any, i: Any, j: Any, masks: Any) -> Any:
    """Return -1 if the block at ``(i, j)`` is cleared. Else write masks; count the ambiguous."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def get_array(numba_type: Any, value: Any, *path: int) -> Any:
            for step in path:
                numba_type, value = numba_type[step], builder.extract_value(value, step)
            return context.make_array(numba_type)(context, builder, value)

        x, y = (
            [
                get_array(left, values[1], n, 0),
                get_array(right, values[2], n, 0),
                get_array(left, values[1], n, 1),
            ]
            for n in range(2)
        )
        tables = get_array(left, values[1], 2), get_array(right, values[2], 2)
        block = _BlockEmitter(builder, _plans[name.literal_value], values[3], values[4], tables)
        return block.emit_tests(x, y, get_array(masks, values[5]).data)

    return types.int32(name, left, right, types.intp, types.intp, masks), emit


class _BlockEmitter(VectorEmitter):
    """Emits the work on the block at ``(i, j)``. A matrix is a list of its rows."""

    def __init__(self, builder: Any, plan: KernelPlan, i: Any, j: Any, tables: Any) -> None:
        super().__init__(builder, plan.product)
        self.plan, self.corner, self.tables = plan, (i, j), tables
        self.rows = range(plan.product.shape[0])

    def emit_tests(self, x: Any, y: Any, masks: Any) -> Any:
        """Emit :func:`_screen_block`. ``x`` and ``y`` hold two sides' panels and segment ends."""
        self.enable_instruction()
        builder, panels = self.builder, (self._locate_panels(x), self._locate_panels(y))
        y_dots = self._emit_dot_products(y, lambda *_: None) if self.plan.has_images else None
        windows = [self._emit_window(r, *panels, y_dots, (LOW, HIGH)) for r in self.rows]
        end, word = builder.append_basic_block("end"), ir.IntType(self.width)
        cleared = [cgutils.alloca_once(builder, word) for _ in self.rows]
        result = cgutils.alloca_once_value(builder, INT(-1))

        def test_window(dot: Any, error_bound: Any, minimum: Any, maximum: Any) -> Any:
            above = builder.fcmp_ordered(">", self.subtract(dot, error_bound), minimum)
            below = builder.fcmp_ordered("<", self.add(dot, error_bound), maximum)
            return builder.bitcast(builder.and_(above, below), word)

        def test_segment(head: Any, dots: list[Any]) -> None:
            for r in self.rows:
                error_bound = self.multiply(*self._load_line(head, TAIL, r))
                builder.store(test_window(dots[r], error_bound, *windows[r]), cleared[r])
            all_cleared = reduce(builder.and_, map(builder.load, cleared))
            with builder.if_then(builder.icmp_signed("==", all_cleared, word(-1))):
                builder.branch(end)

        count = INT(0)
        for r, dot in enumerate(self._emit_dot_products(x, test_segment)):
            flagged = builder.not_(builder.load(cleared[r]))
            builder.store(builder.zext(flagged, INT), cgutils.gep(builder, masks, r))
            # With the error bounds negated, the tests fail only for pairs that are truly outside.
            widened = self._emit_window(r, *panels, y_dots, (HIGH, LOW))
            ambiguous = builder.and_(flagged, test_window(dot, self.make_constant(0.0), *widened))
            count = builder.add(count, builder.ctpop(builder.zext(ambiguous, INT)))
        builder.store(count, result)
        builder.branch(end)
        builder.position_at_end(end)
        return builder.load(result)

    def _emit_dot_products(
        self, arrays: Any, test_segment: Callable[[Any, list[Any]], None]
    ) -> list[Any]:
        """Return the inner products, and call ``test_segment`` on the partial sums."""
        builder, ends, panels = self.builder, arrays[2], self._locate_panels(arrays)
        dots = [cgutils.alloca_once_value(builder, self.floats(None)) for _ in self.rows]
        sums = [cgutils.alloca_once(builder, self.sums) for _ in self.rows]
        done = cgutils.alloca_once_value(builder, ends.nitems.type(0))
        with cgutils.for_range(builder, ends.nitems) as segment:
            first, last = builder.load(done), builder.load(builder.gep(ends.data, [segment.index]))
            builder.store(last, done)
            skipped = builder.add(first, builder.mul(segment.index, first.type(FIRST_WORD)))
            head = self._advance_pointers(panels, builder.add(skipped, first.type(FIRST_SEGMENT)))
            for r in self.rows:
                builder.store(
                    builder.bitcast(self._load_line(head, BIAS, r)[1], self.sums), sums[r]
                )
            span = first.type(0), builder.sub(last, first), first.type(step := self.product.step)
            with cgutils.for_range_slice(builder, *span) as (word, _):
                line = self._advance_pointers(head, word)
                for r in self.rows:
                    words = [self._load_line(line, FIRST_WORD + each, r) for each in range(step)]
                    builder.store(self.accumulate(builder.load(sums[r]), words), sums[r])
            for r in self.rows:
                part = builder.load(sums[r])
                if self.product.bits < 32:
                    left_scale, right_scale = self._load_line(head, SCALE, r)
                    part = builder.sitofp(part, self.floats)
                    part = self.multiply(self.multiply(part, right_scale), left_scale)
                builder.store(self.add(builder.load(dots[r]), part), dots[r])
            test_segment(head, [builder.load(dot) for dot in dots])
        return [builder.load(dot) for dot in dots]

    def _emit_window(self, r: int, x: Any, y: Any, y_dots: Any, lines: Any) -> tuple[Any, Any]:
        """Return the right-hand sides of the two tests, for row ``r``."""
        builder, infinity = self.builder, self.make_constant(np.inf)
        min_distance, max_distance = self._load_entry(DISTANCE, r), infinity
        if self.plan.has_images:
            y_min, y_max = (
                self.subtract(self.add(*self._load_line(y, n, r)), y_dots[r]) for n in lines
            )
            max_distance = self.multiply(
                y_min, self._emit_inverse_limit(LOWER, LOWER_SLOPE, UNDERFLOW_BOUND, r)
            )
            required = self.multiply(y_max, self._emit_inverse_limit(UPPER, UPPER_SLOPE, 0.0, r))
            if self.plan.has_labels:
                labels = (
                    builder.bitcast(self._load_entry(LABEL, row), self.ints) for row in (r, None)
                )
                same = builder.icmp_signed("==", *labels)
                max_distance = builder.select(same, infinity, max_distance)
                required = builder.select(same, required, min_distance)
            min_distance = self.clamp(required, "<", min_distance)
        low, high = (self.add(*self._load_line(x, line, r)) for line in lines)
        return self.subtract(high, max_distance), self.subtract(low, min_distance)

    def _emit_inverse_limit(self, limit: int, slope: int, minimum: float, r: int) -> Any:
        if not self.plan.has_widths:
            return self._load_entry(limit, r)
        widths = self.clamp(self._load_entry(WIDTH), ">", self._load_entry(WIDTH, r))
        limits = self.add(
            self._load_entry(limit, r), self.multiply(self._load_entry(slope, r), widths)
        )
        limits = self.clamp(limits, "<=", self.make_constant(minimum))
        return self.builder.fdiv(self.make_constant(1.0), limits, flags=["contract"])

    def _load_entry(self, line: int, r: int | None = None) -> Any:
        """Return a table entry of the left point ``r``, broadcast, or else of the right points."""
        builder, table, first = self.builder, self.tables[r is None], self.corner[r is None]
        start = builder.mul(builder.extract_value(table.shape, 1), first.type(line))
        pointer = builder.gep(table.data, [builder.add(start, first)])
        if r is None:
            return self.load_row(pointer)
        return self.load_broadcast(cgutils.gep(builder, pointer, r))

    def _locate_panels(self, arrays: Any) -> list[Any]:
        """Return pointers to the first line of the block's first point, on each side."""
        builder, pointers = self.builder, []
        for array, first in zip(arrays, self.corner, strict=False):
            lane = builder.urem(first, first.type(self.width))
            start = builder.mul(builder.sub(first, lane), builder.extract_value(array.shape, 1))
            pointers.append(builder.gep(array.data, [builder.add(start, lane)]))
        return pointers

    def _advance_pointers(self, panels: Any, n_lines: Any) -> list[Any]:
        step = self.builder.mul(n_lines, n_lines.type(self.width))
        return [self.builder.gep(pointer, [step]) for pointer in panels]

    def _load_line(self, panels: Any, line: int, r: int) -> tuple[Any, Any]:
        """Return a line's value for the left point ``r``, broadcast, and for the right points."""
        left = cgutils.gep(self.builder, panels[0], line * self.width + r)
        right = cgutils.gep(self.builder, panels[1], line * self.width)
        return self.load_broadcast(left), self.load_row(right)
