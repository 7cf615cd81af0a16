"""Triton kernels over a pair list. They gather rows without writing the differences to memory."""

import torch
import triton
import triton.language as tl

# The pairs, or segments, and the columns that one program holds in registers.
BLOCK_PAIRS, BLOCK_FLOAT64_PAIRS, BLOCK_SEGMENTS, BLOCK_COLUMNS = 64, 32, 16, 64
# Triton warns if the use of fused multiply-adds is left to its default.
OPTIONS = {"enable_fp_fusion": True}


def compute_distances(
    rows: torch.Tensor, gains: torch.Tensor, pairs: torch.Tensor, out: torch.Tensor
) -> None:
    """Write ``|gain_i row_i - gain_j row_j|^2`` in float64. All tensors are contiguous."""
    grid = (triton.cdiv(len(pairs), BLOCK_FLOAT64_PAIRS),)
    tensors = rows, gains, pairs, out
    _compute_distances[grid](
        *tensors, len(pairs), rows.shape[1], BLOCK_FLOAT64_PAIRS, BLOCK_COLUMNS, **OPTIONS
    )


def compute_ratios(
    rows: torch.Tensor, pairs: torch.Tensor, distances: torch.Tensor, out: torch.Tensor
) -> None:
    """Write ``|row_i - row_j|^2 / distance``. All tensors are contiguous."""
    grid = (triton.cdiv(len(pairs), BLOCK_PAIRS),)
    _compute_ratios[grid](
        rows,
        pairs,
        distances,
        out,
        len(pairs),
        rows.shape[1],
        BLOCK_PAIRS,
        BLOCK_COLUMNS,
        **OPTIONS,
    )


def sum_edges(
    rows: torch.Tensor,
    weights: torch.Tensor,
    sources: torch.Tensor,
    targets: torch.Tensor,
    edges: torch.Tensor,
    offsets: torch.Tensor,
    out: torch.Tensor,
    segment_length: int,
) -> None:
    """Write the sum of ``weight * (rows[source] - rows[target])`` over each adjacency segment."""
    grid = triton.cdiv(len(out), BLOCK_SEGMENTS), triton.cdiv(out.shape[1], BLOCK_COLUMNS)
    tensors = rows, weights, sources, targets, edges, offsets, out
    _sum_edges[grid](*tensors, *out.shape, segment_length, BLOCK_SEGMENTS, BLOCK_COLUMNS, **OPTIONS)


@triton.jit(do_not_specialize=["n_pairs"])
def _compute_distances(
    rows: tl.tensor,
    gains: tl.tensor,
    pairs: tl.tensor,
    out: tl.tensor,
    n_pairs: tl.tensor,
    width: tl.tensor,
    block_pairs: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * block_pairs + tl.arange(0, block_pairs)
    is_pair = index < n_pairs
    heads = tl.load(pairs + 2 * index, mask=is_pair, other=0)[:, None]
    tails = tl.load(pairs + 2 * index + 1, mask=is_pair, other=0)[:, None]
    head_gains, tail_gains = tl.load(gains + heads), tl.load(gains + tails)
    squares = tl.zeros((block_pairs, block_columns), tl.float64)
    first = 0
    while first < width:
        columns = tl.multiple_of(first, block_columns) + tl.arange(0, block_columns)[None, :]
        head = tl.load(rows + width * heads + columns, mask=columns < width, other=0)
        tail = tl.load(rows + width * tails + columns, mask=columns < width, other=0)
        head, tail = head.to(tl.float64), tail.to(tl.float64)
        step = tl.where(
            head_gains == tail_gains,  # Scaled first, a large offset could overflow.
            (head - tail) * head_gains,
            head * head_gains - tail * tail_gains,
        )
        squares += step * step
        first += block_columns
    tl.store(out + index, tl.sum(squares, 1), mask=is_pair)


@triton.jit(do_not_specialize=["n_pairs"])
def _compute_ratios(
    rows: tl.tensor,
    pairs: tl.tensor,
    distances: tl.tensor,
    out: tl.tensor,
    n_pairs: tl.tensor,
    width: tl.tensor,
    block_pairs: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * block_pairs + tl.arange(0, block_pairs)
    is_pair = index < n_pairs
    heads = rows + width * tl.load(pairs + 2 * index, mask=is_pair, other=0)[:, None]
    tails = rows + width * tl.load(pairs + 2 * index + 1, mask=is_pair, other=0)[:, None]
    squares = tl.zeros((block_pairs, block_columns), rows.dtype.element_ty)
    first = 0
    while first < width:
        columns = tl.multiple_of(first, block_columns) + tl.arange(0, block_columns)[None, :]
        head = tl.load(heads + columns, mask=columns < width, other=0)
        step = head - tl.load(tails + columns, mask=columns < width, other=0)
        squares += step * step
        first += block_columns
    ratios = tl.sum(squares, 1).to(tl.float64) / tl.load(distances + index, mask=is_pair, other=1)
    tl.store(out + index, ratios, mask=is_pair)


@triton.jit(do_not_specialize=["n_segments"])
def _sum_edges(
    rows: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    edges: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    n_segments: tl.tensor,
    width: tl.tensor,
    segment_length: tl.constexpr,
    block_segments: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    segments = tl.program_id(0).to(tl.int64) * block_segments + tl.arange(0, block_segments)
    columns = tl.program_id(1) * block_columns + tl.arange(0, block_columns)[None, :]
    is_segment, is_column = segments < n_segments, columns < width
    starts = tl.load(offsets + segments, mask=is_segment, other=0)
    stops = tl.load(offsets + segments + 1, mask=is_segment, other=0)
    source = tl.load(sources + starts, mask=is_segment, other=0).to(tl.int64)
    origin = tl.load(rows + width * source[:, None] + columns, mask=is_column, other=0)
    total = tl.zeros((block_segments, block_columns), rows.dtype.element_ty)
    for step in tl.range(segment_length, loop_unroll_factor=4):
        is_entry = starts + step < stops
        edge = tl.load(edges + starts + step, mask=is_entry, other=0)
        target = tl.load(targets + starts + step, mask=is_entry, other=0).to(tl.int64)
        weight = tl.load(weights + edge, mask=is_entry, other=0)[:, None]
        is_needed = is_column & (weight != 0)
        row = tl.load(rows + width * target[:, None] + columns, mask=is_needed, other=0)
        total += weight * (origin - row)
    is_output = is_segment[:, None] & is_column
    tl.store(out + width * segments[:, None] + columns, total, mask=is_output)
