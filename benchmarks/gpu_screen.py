"""The rate of the screen alone, for :mod:`benchmarks.gpu`."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Record, time_call
from numax.core.arrays import Indices, Matrix
from numax.scan.blocks import Limits
from numax.scan.distortion import build_evaluator, compute_certificate
from numax.scan.factory import open_runner
from numax.scan.runner import scan_tiles
from numax.scan.tiling import Tiling


class DiscardingCollector(NamedTuple):
    """Gives a scan fixed limits, and ignores its candidates."""

    limits: Limits

    def get_limits(self, index: Indices) -> Limits:
        """Return the fixed limits."""
        return self.limits

    def record_pairs(self, pairs: Indices) -> None:
        """Measure nothing."""


def time_screen(X: Matrix, device: str | None, n_components: int) -> Record:
    """Time the screen of all pairs against the extreme ratios of a Gaussian projection.

    The coordinates are already on the device. Their quantization is timed.
    """
    matrix = np.random.default_rng(0).standard_normal((X.shape[1], n_components), np.float32)
    with open_runner(None, None, device) as runner:
        evaluator = build_evaluator(
            X, X @ (matrix / n_components**0.5), "euclidean", 1.0, None, runner.backend
        )
        points, certificate = evaluator.points, compute_certificate(evaluator, runner)
        axes, index = runner.choose_axes(points, certificate.n_pairs), np.arange(len(X))
        (block,) = runner.build_blocks(points, axes, [index], evaluator.images)
        limits = Limits(0.0, certificate.lower, certificate.upper, evaluator.unit)
        tiling, collector = Tiling(block, block), DiscardingCollector(limits)
        seconds = time_call(lambda: scan_tiles(tiling, runner, lambda: collector, lambda _: None))[
            1
        ]
    return {
        "seconds": seconds,
        "components": n_components,
        "delta": certificate.delta,
        "tflops": 2 * certificate.n_pairs * (X.shape[1] + n_components) / seconds / 1e12,
        "gemm_tflops": device and measure_gemm_tflops(device, min(len(X), 8192)),
    }


def measure_gemm_tflops(device: str, size: int, n_repeats: int = 20) -> float:
    """Return the rate of torch's float16 product of two random square matrices."""
    import torch

    left, right = torch.randn((2, size, size), dtype=torch.float16, device=device)

    def multiply_repeatedly() -> Any:
        for _ in range(n_repeats):
            product = left @ right
        return product[0, 0].item()  # Waits for the device.

    multiply_repeatedly()
    return 2 * size**3 * n_repeats / time_call(multiply_repeatedly)[1] / 1e12
