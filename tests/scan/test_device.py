"""What only a device's screen does: streaming, torch's settings, and its self-check."""

from dataclasses import replace

import numpy as np
import pytest
from core.brute import assert_certificate_holds, assert_certificates_agree, draw_points

import numax
from numax.data.basis import FeatureAxes
from numax.scan.blocks import Limits
from numax.scan.distortion import build_evaluator, compute_certificate
from numax.scan.settings import KernelShape, ScanSettings
from numax.scan.tiling import Tile, Tiling

torch = pytest.importorskip("torch")
from numax.scan import device_screen  # noqa: E402
from numax.scan.device import DeviceRunner, verify_screen  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "scale": 1.2, "min_distance": 0.5}])
def test_the_certificate_equals_the_hosts(options):
    X = draw_points(400)[::-1]
    X.flags.writeable = False
    Y = (X + np.sin(X))[:, :4]
    found, expected = (numax.distortion(X, Y, device=name, **options) for name in (DEVICE, None))
    assert_certificates_agree(found, expected)


def test_data_beyond_the_devices_memory_streams_in_blocks(open_device_backend, monkeypatch):
    backend, uploads = open_device_backend("torch"), []
    verify_screen(backend)
    backend, X = replace(backend, memory_bytes=2**16), draw_points(200)
    to_device = backend.to_device

    def count_upload(array, dtype=None):
        if isinstance(array, np.ndarray) and array.shape[1:] == X.shape[1:]:
            uploads.append(len(array))
        return to_device(array, dtype)

    monkeypatch.setattr(backend, "to_device", count_upload)
    evaluator = build_evaluator(X, X[:, :5], "euclidean", 1.0, None, backend)
    assert_certificate_holds(
        compute_certificate(evaluator, DeviceRunner(1, backend=backend)), X, X[:, :5]
    )
    assert 0 < max(uploads) < len(X) / 2


def test_running_out_of_memory_is_a_memory_error(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(device_screen.DeviceScreen, "find_candidates", fail)
    with pytest.raises(MemoryError, match="too little memory"):
        numax.distortion(draw_points(50), draw_points(50), device=DEVICE)


@pytest.mark.parametrize("name", ["torch", "triton"])
@pytest.mark.parametrize("setting", ["medium", "autocast", "float16 sums"])
def test_reduced_precision_settings_do_not_enter_the_bound(open_device_backend, name, setting):
    backend, matmul = open_device_backend(name), torch.backends.cuda.matmul
    # Near pairs are closer than the error of a bfloat16 or TF32 inner product.
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 64))[np.arange(100) % 50] + rng.normal(0, 0.01, (100, 64))
    Y = X[:, :32] + rng.normal(0, 0.002, (100, 32))
    evaluator = build_evaluator(X, Y, "euclidean", 1.0, None)
    precisions = [(each, each.fp32_precision) for each in (matmul, torch.backends.mkldnn.matmul)]
    try:
        matmul.allow_fp16_accumulation = setting == "float16 sums"
        torch.set_float32_matmul_precision("medium" if setting == "medium" else "highest")
        with torch.autocast(DEVICE, torch.bfloat16, enabled=setting == "autocast"):
            verify_screen(backend)
            certificate = compute_certificate(evaluator, DeviceRunner(1, backend=backend))
    finally:
        matmul.allow_fp16_accumulation = False
        torch.set_float32_matmul_precision("highest")
        for library, precision in precisions:
            library.fp32_precision = precision
    assert_certificate_holds(certificate, X, Y)


def test_the_self_check_detects_inaccurate_products(open_device_backend, monkeypatch):
    def multiply_in_bfloat16(left, right):
        return (left.float() @ right.float()).bfloat16().float()

    monkeypatch.setattr(device_screen, "multiply_half", multiply_in_bfloat16)
    with pytest.raises(RuntimeError, match="less accurate"):
        verify_screen(open_device_backend("torch"))


@pytest.mark.parametrize(
    "tile", [Tile(slice(7, 150), slice(7, 150), True), Tile(slice(3, 90), slice(90, 157))]
)
def test_the_fused_kernel_flags_what_plain_torch_does(open_device_backend, tile):
    X, found = draw_points(160, 70), []
    evaluator = build_evaluator(X, X[:, :6], "euclidean", 1.0, None)
    limits = Limits(0.0, 0.8, 1.5, evaluator.unit)
    # Several groups of several blocks, the last of them incomplete.
    settings = ScanSettings(kernel_shape=KernelShape(rows=32, columns=64, n_warps=4, group_size=2))
    for name in ("torch", "triton"):
        runner = DeviceRunner(1, settings, backend=open_device_backend(name))
        points, images = evaluator.points, evaluator.images
        (block,) = runner.build_blocks(points, FeatureAxes(points), [np.arange(160)], images)
        screen = device_screen.DeviceScreen(Tiling(block, block), runner.backend, settings)
        found.append(sorted(screen.screen_in_float16(tile, limits.take).tolist()))
    assert found[0] == found[1] and 0 < len(found[0]) < tile.n_pairs / 10
