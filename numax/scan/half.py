"""Points rounded to float16 for tensor cores, with a bound on every resulting error.

A point minus a center is divided by a power of two, which puts the block's largest coordinate
below 2^15, and is rounded to float16. So nothing overflows. Subnormal results are set to zero, in
case the hardware flushes them. Let q be the result, scaled back.

*Rounding and underflow.* The distance e from q to the true point is at most its measured distance
from the stored point, plus the stored point's own error. So a true distance d differs from
``r = |q_i - q_j|`` by at most ``e_i + e_j``. For 0 < k < 1, Young's inequality gives::

    (1 - k) (r^2 - E)  <=  d^2  <=  (1 + k) (r^2 + E),      E = 2 (e_i^2 + e_j^2) / k

No term mixes the two points, so the two sides of a tile may differ in scale and in precision.

*Accumulation.* Products of float16 values are exact in float32. Tensor cores align each group of
products to its largest term and truncate, which loses at most 2^-23 of the sum of magnitudes for
each product, and for each group twice that. With groups of at least four, an inner product over D
coordinates is therefore off by at most ``g |q_i| |q_j| <= g (|q_i|^2 + |q_j|^2) / 2``, where
``g = exp(D 2^-22) - 1``. IEEE float32 sums, in any order, are within that too.

Each point thus has the error bound ``b = 2 e^2 / k + g |q|^2``, plus terms for the few float32
operations of the test itself. The factors ``1 +- k`` tighten the limits instead.
"""

from math import expm1, frexp

import numpy as np
import torch

from numax.backend.torch_backend import TorchBackend
from numax.core.arrays import Floats, iter_row_blocks
from numax.scan.blocks import (
    FLOAT32_EPSILON,
    FLOAT64_EPSILON,
    UNDERFLOW_BOUND,
    Block,
    Coordinates,
    Limits,
)
from numax.scan.dense import DenseBlock, LimitTable, Vectors, tabulate_limits
from numax.scan.tiling import Tiling

# The k above. Typically e = 2e-4 |q|, and this value then balances k against E for near pairs.
RELATIVE_SLACK = 2.0**-11
# The relative error of an inner product for each coordinate.
ACCUMULATION_ERROR = 2.0**-22
# Rows are padded with zeros to a multiple of this, which is the depth of one kernel step.
PADDING = 64
# The product of two scales must be a normal float32.
MIN_SCALE_EXPONENT = -60


def quantize_tiling(tiling: Tiling, backend: TorchBackend) -> tuple[DenseBlock, DenseBlock]:
    """Round both sides about the left side's median. Their coordinates are on the device."""
    centers = [
        backend.to_device(space.estimate_median(), np.float64) for space in tiling.left.spaces
    ]

    def quantize_block(block: Block) -> DenseBlock:
        x, *y = (
            _quantize_space(*each, backend) for each in zip(block.spaces, centers, strict=True)
        )
        labels = None if block.labels is None else backend.to_device(block.labels, np.int32)
        widths = None if block.widths is None else backend.to_device(block.widths, np.float32)
        return DenseBlock(x, y[0] if y else None, labels, widths)

    left = quantize_block(tiling.left)
    return left, left if tiling.whole.is_triangle else quantize_block(tiling.right)


def tabulate_half_limits(limits: Limits, n_rows: int, has_widths: bool) -> Floats:
    """Return a float32 :class:`LimitTable` that allows for the factors ``1 +- k``."""
    margin = 2 * RELATIVE_SLACK / (1 - RELATIVE_SLACK) + 8 * FLOAT32_EPSILON
    with np.errstate(all="ignore"):
        lines = tabulate_limits(limits, n_rows, has_widths, margin)
        table, huge = LimitTable(*lines), 1 / UNDERFLOW_BOUND
        # An overflow may only tighten a limit.
        table.lower_slope.clip(min=-huge, out=table.lower_slope)
        table.upper_slope.clip(max=huge, out=table.upper_slope)
        table.upper_base.clip(max=huge, out=table.upper_base)
        return lines.astype(np.float32)


def multiply_half(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Multiply float16 matrices with sums in float32 or better, whatever torch's settings."""
    if left.is_cuda and not torch.backends.cuda.matmul.allow_fp16_accumulation:
        with torch.autocast("cuda", enabled=False):
            return torch.mm(left, right, out_dtype=torch.float32)
    return (left.double() @ right.double()).float()


def _quantize_space(space: Coordinates, center: torch.Tensor, backend: TorchBackend) -> Vectors:
    rows, n_dims, error = backend.to_device(space.rows), len(center), space.error
    chunks = list(iter_row_blocks(len(rows), n_dims, backend.block_elements))
    codes = backend.allocate((len(rows), (max(n_dims - 1, 0) // PADDING + 1) * PADDING), np.float16)
    norms, residuals = backend.allocate((2, len(rows)), np.float64)
    peaks = [(space.values[rows[chunk]] - center).abs_().max() for chunk in chunks if n_dims]
    peak = float(torch.stack(peaks).max()) if peaks else 0.0
    scale = 2.0 ** max(frexp(peak)[1] - 15, MIN_SCALE_EXPONENT)
    for chunk in chunks:
        scaled = (space.values[rows[chunk]] - center).div_(scale)
        rounded = scaled.half()
        rounded.masked_fill_(rounded.abs() < torch.finfo(torch.float16).smallest_normal, 0)
        codes[chunk, :n_dims] = rounded
        norms[chunk] = torch.linalg.vector_norm(rounded, dim=1, dtype=torch.float64)
        residuals[chunk] = torch.linalg.vector_norm(scaled.sub_(rounded), dim=1)
    lengths, residuals = norms * scale, residuals * scale
    # The epsilon covers the subtraction of the center.
    stored_length = torch.linalg.vector_norm(center) + lengths + residuals
    displacement = residuals + error.absolute + (error.relative + FLOAT64_EPSILON) * stored_length
    arithmetic = expm1(codes.shape[1] * ACCUMULATION_ERROR) + 16 * FLOAT32_EPSILON
    norms = lengths.square()
    error_bound = 2 / RELATIVE_SLACK * displacement.square() + arithmetic * norms
    # The bound itself is rounded, and enters the test's float32 sums.
    error_bound = (error_bound + 4 * error.products + UNDERFLOW_BOUND) * (1 + 16 * FLOAT32_EPSILON)
    low, high = (((norms + sign * error_bound) / 2).float() for sign in (-1, 1))
    return Vectors(codes, low, high, scale)
