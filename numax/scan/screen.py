"""The CPU screen: which pairs between two blocks of points have to be measured.

A screen only clears pairs, and only those that lie strictly inside the limits for every possible
rounding error. This one tries the coarsest codes first. Where they leave too many pairs ambiguous
it tries finer ones; then float32 about a center among a few near points, which resolves tight
clusters; and finally float64, which resolves the ratios of a near isometry.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from numax.core.arrays import Floats, Indices, iter_row_blocks
from numax.scan import kernel
from numax.scan.blocks import FLOAT32_EPSILON, UNDERFLOW_BOUND, Block, Limits, LimitsGetter
from numax.scan.dense import screen_in_float64
from numax.scan.kernel import KernelPlan, KernelRange, Operand, compile_screen_kernel
from numax.scan.quantization import Quantizer
from numax.scan.settings import ScanSettings
from numax.scan.simd import DotProduct, detect_dot_products
from numax.scan.tiling import Tile, Tiling

# The coarsest precisions, which nearly every scan uses. Tiles may share their codes.
N_SHARED_PRECISIONS = 2


class CpuScreen:
    """Screens tiles of ``tiling`` on the calling thread.

    With ``shared_side``, the side of its tiles, they share the coarsest codes, and later scans of
    the same points with that side reuse them. Otherwise each tile quantizes its own.
    """

    def __init__(
        self, tiling: Tiling, settings: ScanSettings, shared_side: int | None = None
    ) -> None:
        self._tiling, self._settings = tiling, settings
        if (known := tiling.left.x.cache).get("side") != shared_side:
            known.clear()
            known["side"] = shared_side
        shared = detect_dot_products()[:N_SHARED_PRECISIONS] if shared_side else ()
        self._shared = {product: build_quantizers(tiling, product) for product in shared}

    def find_candidates(self, tile: Tile, get_limits: LimitsGetter) -> Iterator[Indices]:
        """Yield the pairs that may be outside the limits, as sample indices, the left one first."""
        pairs, products = self._tiling.take(tile), detect_dot_products()
        settings, band_size = self._settings, self._settings.band_size

        @cache
        def quantize_tile(level: int) -> QuantizedTile:
            if (product := products[level]) in self._shared:
                return QuantizedTile(self._tiling, tile, product, settings, self._shared[product])
            return QuantizedTile(pairs, pairs.whole, product, settings)

        for band in iter_row_blocks(len(pairs.left), 1, band_size):
            column, level = max(band.start + tile.diagonal, 0), 0
            while column < len(pairs.right):
                if level < len(products):
                    found, end, needs_finer = quantize_tile(level).screen_band(
                        band, column, tile.diagonal, get_limits
                    )
                else:
                    left = pairs.left.take(band)
                    local = Tiling(left, pairs.right.take(slice(column, column + band_size)))
                    diagonal = band.start + tile.diagonal - column
                    if level == len(products):
                        recentered = QuantizedTile(local, local.whole, products[-1], settings)
                        found, end, needs_finer = recentered.screen_band(
                            local.whole.rows, 0, diagonal, get_limits
                        )
                    else:
                        found = np.concatenate([*screen_in_float64(local, diagonal, get_limits)])
                        end, needs_finer = len(local.right), False
                    end += column
                column, level = max(column, end), level + 1 if needs_finer else 0
                yield found


def build_quantizers(tiling: Tiling, product: DotProduct) -> list[Quantizer]:
    """Return the quantizer of the points and, if there are images, that of the images."""
    left, right = tiling.left, tiling.right
    known = left.x.cache if left is right else {}
    if product not in known:
        known[product] = Quantizer(left.x, right.x, product, drop_tail=True)
    if left.y is None or right.y is None:
        return [known[product]]
    return [known[product], Quantizer(left.y, right.y, product, drop_tail=False)]


class QuantizedTile:
    """The kernel's two operands for one tile, in one precision."""

    def __init__(
        self,
        tiling: Tiling,
        tile: Tile,
        product: DotProduct,
        settings: ScanSettings,
        quantizers: list[Quantizer] | None = None,
    ) -> None:
        quantizers, left = quantizers or build_quantizers(tiling, product), tiling.left
        options = (option is not None for option in (left.y, left.labels, left.widths))
        self._plan, self._settings = KernelPlan(product, *options), settings
        self._left = _build_operand(left, tile.rows, quantizers, is_left=True)
        self._right = _build_operand(tiling.right, tile.columns, quantizers, is_left=False)

    def screen_band(
        self, rows: slice, column: int, diagonal: int, get_limits: LimitsGetter
    ) -> tuple[Indices, int, bool]:
        """Run the kernel from ``column`` on. Return its result, with the pairs for their count."""
        limits = get_limits(self._left.samples[rows])
        for line, values in _convert_limits(limits, self._plan.has_widths).items():
            self._left.table[line, rows] = values
        tolerance = self._settings.get_tolerance(self._plan.product.bits)
        n_columns = len(self._right.samples)
        span = KernelRange(rows.start, rows.stop, column, n_columns, diagonal, tolerance)
        out = np.empty(((rows.stop - rows.start) * self._settings.buffer_columns, 2), np.int64)
        screen_range = compile_screen_kernel(self._plan)
        count, end, needs_finer = screen_range(self._left, self._right, span, out)
        return out[:count], end, needs_finer


def _build_operand(
    block: Block, span: slice, quantizers: list[Quantizer], *, is_left: bool
) -> Operand:
    codes = [quantizer.get_codes(span, is_left=is_left) for quantizer in quantizers]
    index = np.ascontiguousarray(block.index[span], np.int64)
    table = np.zeros((kernel.UPPER_SLOPE + 1, codes[0].panels[:, 0].size), np.float32)
    if block.labels is not None:
        table.view(np.int32)[kernel.LABEL, : len(index)] = block.labels[span]
    table[kernel.WIDTH, : len(index)] = 1 if block.widths is None else block.widths[span]
    return Operand(codes[0], codes[-1], table, index)


def _convert_limits(limits: Limits, has_widths: bool) -> dict[int, Floats]:
    """Return the lines of the kernel's table, rounded so that they clear fewer pairs."""
    distance, lower, upper, unit = map(np.asarray, limits)
    margin, huge = 8 * FLOAT32_EPSILON, 1 / UNDERFLOW_BOUND
    with np.errstate(all="ignore"):
        if has_widths:  # A limit l allows a pair of width w the ratio 1 + (l - 1) w.
            lines = {
                kernel.LOWER: (1 + margin) / unit,
                kernel.UPPER: np.minimum((1 - margin) / unit - UNDERFLOW_BOUND, huge),
                kernel.LOWER_SLOPE: np.maximum((lower - 1 + margin * abs(lower - 1)) / unit, -huge),
                kernel.UPPER_SLOPE: np.minimum((upper - 1 - margin * abs(upper - 1)) / unit, huge),
            }
        else:
            lines = {
                kernel.LOWER: np.where(lower > 0, np.minimum(unit / lower, huge), huge),
                kernel.UPPER: np.where(upper > 0, unit / upper, np.inf),
            }
        lines[kernel.DISTANCE] = distance * (0.5 + margin)
        return {line: values.astype(np.float32) for line, values in lines.items()}
