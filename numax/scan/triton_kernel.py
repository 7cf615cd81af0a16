"""The test of :func:`dense.flag_pairs`, fused into a float16 matrix product.

A program holds one block of inner products in registers, tests it, and appends only the flagged
pairs to a buffer. No matrix of pairs ever reaches memory.
"""

from threading import Lock
from typing import Any

import torch
import triton
import triton.language as tl

from numax.scan.dense import DenseBlock
from numax.scan.half import PADDING
from numax.scan.settings import KernelShape
from numax.scan.tiling import Tile

# Neither Triton's compiler nor its interpreter is thread-safe. A launch does not wait for the GPU.
_launch_lock = Lock()


class FusedKernel:
    """Screens tiles between two blocks of float16 codes."""

    def __init__(self, left: DenseBlock, right: DenseBlock, shape: KernelShape) -> None:
        self._operands = _pack_operand(left, shape.columns)
        self._operands += self._operands if right is left else _pack_operand(right, shape.columns)
        y_scale = left.y.scale * right.y.scale if left.y and right.y else 1.0
        self._scales, self._shape = (left.x.scale * right.x.scale, y_scale), shape
        self._options = {
            "x_dims": left.x.values.shape[1],
            "y_dims": left.y.values.shape[1] if left.y else 0,
            "has_labels": left.labels is not None,
            "has_widths": left.widths is not None,
            "block_rows": shape.rows,
            "block_columns": shape.columns,
            "block_depth": PADDING,
            "num_warps": shape.n_warps,
            "num_stages": shape.n_stages,
            "enable_fp_fusion": True,
        }

    def find_flagged(self, tile: Tile, table: torch.Tensor, capacity: int) -> torch.Tensor | None:
        """Return the flagged positions within ``tile``, or None if there are over ``capacity``."""
        shape, (n_rows, n_columns) = self._shape, tile.shape
        out = torch.empty((capacity, 2), dtype=torch.int32, device=table.device)
        counter = torch.zeros(1, dtype=torch.int32, device=table.device)
        # Consecutive programs share their columns within a group of rows, for the L2 cache.
        group = min(shape.group_size, triton.cdiv(n_rows, shape.rows))
        grid = group, triton.cdiv(n_columns, shape.columns), triton.cdiv(n_rows, group * shape.rows)
        ranges = tile.rows.start, tile.columns.start, n_rows, n_columns, tile.diagonal
        with _launch_lock:
            _screen_tile[grid](
                *self._operands,
                *self._scales,
                table,
                *ranges,
                out,
                counter,
                capacity,
                **self._options,
            )
        count = int(counter)
        return out[:count] if count <= capacity else None


def _pack_operand(block: DenseBlock, padding: int) -> tuple[Any, ...]:
    """Return the codes, a table with a line for each of the points' scalars, and its width."""
    x, y = block.x, block.y or block.x
    widths = x.low if block.widths is None else block.widths
    labels = x.low if block.labels is None else block.labels.view(torch.float32)
    # With these lines each bound overwrites the last, and the block fits in the registers.
    scalars = torch.stack([x.low, x.high - x.low, y.high - y.low, y.high, widths, labels])
    return x.values, y.values, torch.nn.functional.pad(scalars, (0, padding)), len(x.low) + padding


@triton.jit
def _multiply_rows(
    left: tl.tensor,
    right: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    n_dims: tl.constexpr,
    depth: tl.constexpr,
) -> tl.tensor:
    """Return the float32 inner products of some left rows and some right rows."""
    left += rows[:, None] * n_dims + tl.arange(0, depth)[None, :]
    right += columns[None, :] * n_dims + tl.arange(0, depth)[:, None]
    dots = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for first in range(0, n_dims, depth):
        dots = tl.dot(tl.load(left + first), tl.load(right + first), dots)
    return dots


@triton.jit(
    do_not_specialize=[
        *("left_stride", "right_stride", "first_row", "first_column"),
        *("n_rows", "n_columns", "diagonal", "capacity"),
    ]
)
def _screen_tile(
    left_x: tl.tensor,
    left_y: tl.tensor,
    left_scalars: tl.tensor,
    left_stride: tl.tensor,
    right_x: tl.tensor,
    right_y: tl.tensor,
    right_scalars: tl.tensor,
    right_stride: tl.tensor,
    x_scale: tl.tensor,
    y_scale: tl.tensor,
    table: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    n_rows: tl.tensor,
    n_columns: tl.tensor,
    diagonal: tl.tensor,
    out: tl.tensor,
    counter: tl.tensor,
    capacity: tl.tensor,
    x_dims: tl.constexpr,
    y_dims: tl.constexpr,
    has_labels: tl.constexpr,
    has_widths: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
    block_depth: tl.constexpr,
) -> None:
    row_start = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * block_rows
    column_start = tl.program_id(1) * block_columns
    if (row_start >= n_rows) | (row_start + diagonal >= column_start + block_columns):
        return
    rows, columns = row_start + tl.arange(0, block_rows), column_start + tl.arange(0, block_columns)
    # Past the tile's edge, codes repeat its last point and scalars are padded: no load is masked.
    i = (first_row + tl.minimum(rows, n_rows - 1)).to(tl.int64)
    j = (first_column + tl.minimum(columns, n_columns - 1)).to(tl.int64)
    left = left_scalars + i[:, None]
    right = right_scalars + (first_column + column_start) + tl.arange(0, block_columns)[None, :]
    limits = table + tl.minimum(rows, n_rows - 1)[:, None]

    x_dots = _multiply_rows(left_x, right_x, i, j, x_dims, block_depth)
    x_min = tl.load(left) - x_scale * x_dots + tl.load(right)
    if y_dims > 0:
        y_dots = _multiply_rows(left_y, right_y, i, j, y_dims, block_depth)
        y_max = tl.load(left + 3 * left_stride) - y_scale * y_dots
        y_max += tl.load(right + 3 * right_stride)
    cleared = x_min > tl.load(limits)
    if y_dims > 0:
        lower, upper = tl.load(limits + 2 * n_rows), tl.load(limits + 4 * n_rows)
        if has_widths:
            widths = tl.minimum(tl.load(left + 4 * left_stride), tl.load(right + 4 * right_stride))
            lower = tl.load(limits + n_rows) + lower * widths
            upper = tl.load(limits + 3 * n_rows) + upper * widths
        below_upper = y_max < upper * x_min
        x_max = x_min + tl.load(left + left_stride) + tl.load(right + right_stride)
        y_min = y_max - tl.load(left + 2 * left_stride) - tl.load(right + 2 * right_stride)
        above_lower = y_min > lower * x_max
        if has_labels:
            left_labels = tl.load(left + 5 * left_stride).to(tl.int32, bitcast=True)
            same_class = left_labels == tl.load(right + 5 * right_stride).to(tl.int32, bitcast=True)
            cleared &= tl.where(same_class, below_upper, above_lower)
        else:
            cleared &= above_lower & below_upper

    flagged = tl.where(cleared, n_columns, columns[None, :])
    if tl.min(tl.min(flagged, 1), 0) < n_columns:
        # Each round appends the next flagged column of every row.
        column = tl.min(tl.where(flagged >= rows[:, None] + diagonal, flagged, n_columns), 1)
        pending = (column < n_columns) & (rows < n_rows)
        while tl.max(pending.to(tl.int32), 0) > 0:
            slots = tl.atomic_add(counter + tl.zeros_like(rows), 1, mask=pending, sem="relaxed")
            pending &= slots < capacity
            tl.store(out + 2 * slots, rows, mask=pending)
            tl.store(out + 2 * slots + 1, column, mask=pending)
            column = tl.min(tl.where(flagged > column[:, None], flagged, n_columns), 1)
            pending &= column < n_columns
