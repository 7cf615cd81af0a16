import os
from contextlib import ExitStack
from dataclasses import replace

import pytest

from numax.scan.runner import ScanRunner
from numax.scan.settings import KernelShape, ScanSettings

# A hundred points then fill several tiles, bands, buffers and batches, and reach every fallback.
SMALL_TILES = ScanSettings(
    band_size=32,
    max_tile_side=50,
    buffer_columns=40,
    batch_size=64,
    pilot_extra_pairs=1,
    device_tile_side=75,
    device_max_candidates=500,
    device_leaf_side=50,
    device_matrix_pairs=4000,
)
# Each launch and each round of the interpreter takes milliseconds, so it gets few.
INTERPRETED = replace(
    SMALL_TILES,
    device_tile_side=1024,
    device_max_candidates=700,
    device_leaf_side=256,
    kernel_shape=KernelShape(rows=256, columns=128),
)


@pytest.fixture
def open_device_backend():
    """Opens "torch" or "triton": on a GPU if there is one, else on the CPU or the interpreter."""
    from numax.backend.factory import open_backend

    def open_named(name, **overrides):
        device = "cuda" if pytest.importorskip("torch").cuda.is_available() else "cpu"
        if name == "triton":
            pytest.importorskip("triton")
            if device == "cpu" and not os.environ.get("TRITON_INTERPRET"):
                pytest.skip("there is neither a CUDA device nor TRITON_INTERPRET=1")
        backend = stack.enter_context(open_backend(device))
        return replace(backend, uses_triton=name == "triton", **overrides)

    with ExitStack() as stack:
        yield open_named


@pytest.fixture(params=["numba", "torch", "triton"])
def create_runner(request, open_device_backend):
    """A factory of each back end's runners, with small tiles unless settings are overridden."""
    if request.param == "numba":
        return lambda n_jobs=1, **overrides: ScanRunner(n_jobs, replace(SMALL_TILES, **overrides))
    backend = open_device_backend(request.param)
    is_interpreted = backend.uses_triton and backend.device.type == "cpu"

    def create_device_runner(n_jobs=1, **overrides):
        from numax.scan.device import DeviceRunner

        settings = replace(INTERPRETED if is_interpreted else SMALL_TILES, **overrides)
        return DeviceRunner(1 if is_interpreted else n_jobs, settings, backend=backend)

    return create_device_runner
