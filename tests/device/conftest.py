import os
from contextlib import nullcontext
from dataclasses import replace

import pytest

from numax.backend.factory import open_backend


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gpu_rules(torch, monkeypatch):
    from device.strict import GpuRules

    from numax.scan.device import DeviceRunner

    # A torch mode applies to one thread, so scans run on the caller's.
    monkeypatch.setattr(DeviceRunner, "run_tasks", lambda _, tasks, *__: ([t()] for t in tasks))
    with GpuRules() as rules:
        yield rules


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    """A device name. On the CPU, a GPU's rules are enforced."""
    if request.param == "cpu":
        request.getfixturevalue("gpu_rules")
    elif not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return request.param


@pytest.fixture(params=["numba", "torch-cpu", "triton-cpu", "torch-cuda", "triton-cuda"])
def backend(request):
    kernels, _, device = request.param.partition("-")
    if device:
        torch = pytest.importorskip("torch")
        if device == "cuda" and not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")
    if request.param == "torch-cpu":
        request.getfixturevalue("gpu_rules")
    if kernels == "triton":
        pytest.importorskip("triton")
        if (device == "cpu") != (os.environ.get("TRITON_INTERPRET") == "1"):
            pytest.skip("Triton runs either on CUDA or in its interpreter")
    with open_backend(device or None, n_jobs=2) as opened:
        # Small blocks, so that every blocked loop runs several times.
        changes = {"uses_triton": kernels == "triton", "block_elements": 2**12}
        yield replace(opened, **changes) if device else opened


@pytest.fixture(params=["medium", "allow_tf32", "fp32_precision", "autocast"])
def reduce_precision(request, torch, device):
    """A function that allows reduced-precision products in one way, and returns a context."""
    libraries = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    original = [library.fp32_precision for library in libraries]

    def enable():
        if request.param == "medium":
            torch.set_float32_matmul_precision("medium")
        elif request.param == "allow_tf32":
            libraries[0].allow_tf32 = True
        elif request.param == "fp32_precision":
            libraries[0].fp32_precision, libraries[1].fp32_precision = "tf32", "bf16"
        is_autocast = request.param == "autocast"
        return torch.autocast(device, torch.bfloat16) if is_autocast else nullcontext()

    yield enable
    torch.set_float32_matmul_precision("highest")
    for library, precision in zip(libraries, original, strict=True):
        library.fp32_precision = precision
