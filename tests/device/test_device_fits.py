"""Whole fits on a device, and the validation of `device`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from core.brute import (
    assert_certificate_holds,
    assert_certificate_is_exact,
    assert_certificates_agree,
    assert_meets_delta,
    draw_points,
)
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning

import numax
from numax.cli import main
from numax.core.tensor_matrix import TensorMatrix, wrap_device_tensor

X = draw_points(40, 8)
FITS = {
    "default": ({"delta": 0.3}, X),
    "float64": ({"delta": 0.3, "trace_slack": 0, "tol": 5e-4}, X[:12]),
    "close pair": ({"delta": 0.3, "trace_slack": 0}, np.vstack([X, X[0] + 1e-6 * X[1]])),
    "sparse": ({"delta": 0.3, "trace_slack": 0}, sparse.csr_array(X * (X > 0))),
    "admm": ({"delta": 0.3, "trace_slack": 0, "solver": "admm"}, X[:15]),
    "trace slack": ({"delta": 0.3, "trace_slack": 0.1}, X),
    "cosine": ({"delta": 0.5, "n_components": 6, "metric": "cosine"}, X),
}


@pytest.mark.parametrize(("settings", "data"), FITS.values(), ids=FITS)
def test_a_fit_meets_delta_and_matches_the_host(device, settings, data):
    model, host = (numax.NuMax(**settings, device=name).fit(data) for name in (device, None))
    assert_meets_delta(model, data, tol=1e-6)
    assert abs(model.n_components_ - host.n_components_) <= 1
    if settings.get("trace_slack") == 0:
        assert model.trace_ == pytest.approx(host.trace_, rel=0.03)
        assert 0 <= model.gap_ <= model.tol


def test_a_seed_repeats_a_fit_whatever_the_callers_precision(torch, device, reduce_precision):
    def get_settings():
        libraries = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
        return [each.fp32_precision for each in libraries], torch.is_autocast_enabled(device)

    expected = numax.NuMax(0.3, device=device).fit(X[:20])
    with reduce_precision():
        settings = get_settings()
        model = numax.NuMax(0.3, device=device).fit(X[:20])
        assert get_settings() == settings
    np.testing.assert_array_equal(model.components_, expected.components_)
    assert model.certificate_ == expected.certificate_


def test_data_larger_than_the_device_is_streamed(device, monkeypatch):
    from numax.backend.torch_backend import TorchBackend

    data, create = draw_points(40, 30), TorchBackend.from_name
    small = {"memory_bytes": 4 * 4 * data.size - 1, "block_elements": 2**10}
    monkeypatch.setattr(TorchBackend, "from_name", lambda name: replace(create(name), **small))
    assert not TorchBackend.from_name(device).can_cache(4 * data.size)
    with pytest.warns(ConvergenceWarning):
        model = numax.NuMax(0.3, trace_slack=0, max_iter=1, n_jobs=1, device=device).fit(data)
    assert_certificate_is_exact(model, data)


@pytest.fixture
def place_on_device(torch, device):
    """Return a CUDA tensor, or on the CPU the wrapper that a CUDA tensor gets."""

    def place_array(array, dtype="float64"):
        tensor = torch.tensor(array, device=device).to(getattr(torch, dtype))
        return tensor.requires_grad_() if tensor.is_cuda else TensorMatrix(tensor)

    return place_array


@pytest.mark.parametrize(("dtype", "metric"), [("bfloat16", "euclidean"), ("float32", "cosine")])
def test_a_tensor_is_fitted_where_it_lies(
    torch, device, place_on_device, monkeypatch, dtype, metric
):
    tensor, uploads, upload = place_on_device(X, dtype), [], torch.tensor
    monkeypatch.setattr(torch, "tensor", lambda a, **k: uploads.append(a.shape) or upload(a, **k))
    options = {"metric": metric, "device": None if device == "cuda" else device}
    model = numax.NuMax(0.5, n_components=6, **options).fit(tensor)
    assert uploads and not {X.shape, (len(X), 6)} & set(uploads)
    rows, Y = np.asarray(wrap_device_tensor(tensor)), model.transform(tensor)
    assert_certificate_holds(model.certificate_, rows, Y, metric == "cosine")
    np.testing.assert_allclose(Y, model.transform(rows), atol=1e-5)


def test_the_distortion_between_tensors_equals_the_hosts(device, place_on_device):
    parts = X[:15], X[:15, :3], X[15:], X[15:, :3]
    found, expected = (
        numax.distortion(A, B, against=(C, D), device=name)
        for name, (A, B, C, D) in [(device, map(place_on_device, parts)), (None, parts)]
    )
    assert_certificates_agree(found, expected)


def test_faults_of_a_tensor_are_named(torch, device, place_on_device):
    model = numax.NuMax(n_components=8, metric="cosine").fit(X)
    with pytest.raises(ValueError, match="Row 3 is all zeros"):
        model.transform(place_on_device(X * (np.arange(len(X)) != 3)[:, None]))
    with pytest.raises(ValueError, match="has 7 features"):
        model.transform(place_on_device(X[:, :7]))
    with pytest.raises(ValueError, match="NaN in row 5"):
        numax.NuMax().fit(torch.tensor(np.where(X[5, 2] == X, np.nan, X), device=device))


def test_a_fit_of_fixed_size_has_a_true_certificate(device):
    model = numax.NuMax(n_components=6, tol=0.05, device=device).fit(X)
    assert np.abs(assert_certificate_is_exact(model, X) - 1).max() < 0.5


def test_classes_keep_their_one_sided_bounds(device):
    y = np.arange(len(X)) % 3
    model = numax.NuMaxClass(0.3, trace_slack=0, device=device).fit(X, y)
    ratios = pdist(model.transform(X), "sqeuclidean") / pdist(X, "sqeuclidean")
    same = pdist(y[:, None]) == 0
    assert 0.7 <= ratios[~same].min() == pytest.approx(model.certificate_.lower)
    assert 1.3 >= ratios[same].max() == pytest.approx(model.certificate_.upper)


def test_a_checkpoint_and_a_model_need_neither_the_device_nor_torch(device, tmp_path):
    settings = {"delta": 0.3, "trace_slack": 0, "checkpoint": tmp_path / "state.npz"}
    model = numax.NuMax(**settings, device=device).fit(X)
    assert numax.NuMax(**settings).fit(X).n_iter_ < model.n_iter_
    model.set_params(device="cuda:7").save(tmp_path / "model.npz")
    np.save(tmp_path / "X.npy", X)
    script = (
        "import sys, numpy as np, numax\n"
        "X = np.load(sys.argv[1] + '/X.npy')\n"
        "np.save(sys.argv[1] + '/Y.npy', numax.load(sys.argv[1] + '/model.npz').transform(X))\n"
        "numax.NuMax(0.3, trace_slack=0).fit(X)\n"
        "assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    np.testing.assert_allclose(np.load(tmp_path / "Y.npy"), model.transform(X), atol=1e-10)


def test_the_command_line_takes_a_device_and_does_not_save_it(gpu_rules, tmp_path, capsys):
    np.save(tmp_path / "X.npy", X)
    line = ["fit", str(tmp_path / "X.npy"), "--trace-slack", "0", "-o", str(tmp_path / "m.npz")]
    assert main([*line, "--device", "cpu"]) == 0
    assert numax.load(tmp_path / "m.npz").device is None
    assert main([*line, "--device", "gpu"]) == 1
    assert "must name a torch device" in capsys.readouterr().err
    assert main([*line, "--device", "cpu", "--method", "pca"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "must name a torch device.*'gpu'"),
        ({"device": ""}, "must name a torch device"),
        ({"device": True}, "must name a torch device"),
        ({"device": "cuda:99"}, "'cuda:99' is not available"),
        ({"device": "meta"}, "'meta' is not available"),
    ],
)
def test_unusable_devices_are_refused(torch, options, message):
    with pytest.raises(ValueError, match=message):
        numax.NuMax(**options).fit(X)
    with pytest.raises(ValueError, match=message):
        numax.distortion(X, X, **options)


def test_a_device_without_float64_is_refused(torch, monkeypatch):
    def ones(size, dtype, device):
        if dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64")
        return torch.zeros(size)

    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(ValueError, match="'mps' has no float64"):
        numax.distortion(X, X, device=torch.device("mps"))


def test_a_full_device_is_a_memory_error(torch, monkeypatch):
    def raise_out_of_memory(*args, **kwargs):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "tensor", raise_out_of_memory)
    with pytest.raises(MemoryError, match="'cpu' has too little memory"):
        numax.NuMax(device="cpu").fit(X)


def test_a_missing_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "numax.scan.device", raising=False)
    monkeypatch.delitem(sys.modules, "numax.backend.torch_backend", raising=False)
    with pytest.raises(ImportError, match=r"numax\[torch\]"):
        numax.distortion(X, X, device="cuda")
