import json
from dataclasses import replace
from pathlib import Path

import faiss
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap
from numax.io import export_map, read_matrix
from numax.io.rounding import estimate_float32_error

CERTIFICATE = Certificate(0.8, 1.2, (0, 1), (2, 3), 190, 0)


def build_map(dtype="f4", offset=1.0, normalize=False, scale=1.0):
    rng = np.random.default_rng(0)
    X = (offset + scale * rng.normal(size=(20, 8))).astype(dtype)
    mean = np.zeros(8, dtype) if normalize else X.mean(axis=0)
    return LinearMap(rng.normal(size=(3, 8)).astype(dtype), mean, normalize), X


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("format", ["npy", "csv"])
def test_npy_and_csv_hold_the_exact_map_and_an_executable_formula(
    tmp_path, format, dtype, normalize
):
    linear_map, X = build_map(dtype, 1e4, normalize)
    matrix, mean, metadata = export_map(
        linear_map, tmp_path / f"m.{format}", None, CERTIFICATE
    ).paths
    load = np.load if format == "npy" else lambda path: np.loadtxt(path, delimiter=",")
    assert_array_equal(read_matrix(matrix, 8), linear_map.components)
    assert_array_equal(load(mean), linear_map.mean)
    metadata = json.loads(metadata.read_text())
    assert Certificate.from_dict(metadata["certificate"]) == CERTIFICATE
    names = {"x": X[0], "mean": load(mean), "components": load(matrix), "norm": np.linalg.norm}
    exec(metadata["formula"], names)
    assert_allclose(names["y"], linear_map(X)[0], rtol=1e-5)


def test_mat_holds_the_exact_map(tmp_path):
    linear_map, X = build_map("f8", 1e8)
    export_map(linear_map, tmp_path / "m.mat", certificate=CERTIFICATE)
    file = loadmat(tmp_path / "m.mat")
    assert_allclose((X - file["mu"]) @ file["components"].T, linear_map(X), rtol=1e-12)
    assert file["formula"].item() == "Y = (X - mu) * components.';"
    assert json.loads(file["certificate"].item())["n_pairs"] == 190
    assert_array_equal(read_matrix(tmp_path / "m.mat", 8), linear_map.components)


@pytest.mark.parametrize(
    "settings",
    [("f4", 1e4), ("f8", 1e8), ("f8", 1, True), ("f4", 0, True, 1e-25), ("f4", 0, True, 1e25)],
)
def test_onnx_matches(tmp_path, settings):
    linear_map, X = build_map(*settings)
    export_map(linear_map, tmp_path / "m.onnx", certificate=CERTIFICATE)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    (Y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["Y"], {"X": X})
    assert_allclose(Y, linear_map(X), atol=50 * np.finfo(X.dtype).eps, strict=True)


def export_index(tmp_path, linear_map, **options):
    export_map(linear_map, tmp_path / "m.faiss", **options)
    return faiss.read_index(str(tmp_path / "m.faiss"))


@pytest.mark.parametrize(
    ("settings", "transform_count"),
    [(("f4", 1e4), 5), (("f4", 1), 4), (("f8", 1), 4), (("f4", 1, True), 5)],
)
def test_faiss_matches_and_clones(tmp_path, settings, transform_count):
    linear_map, X = build_map(*settings)
    index = export_index(tmp_path, linear_map, sample=X)
    assert index.chain.size() == transform_count
    index = index if linear_map.normalize else faiss.clone_index(index)
    index.add(X)
    assert_allclose(index.index.reconstruct_n(0, len(X)), linear_map(X), atol=1e-5)
    assert_array_equal(index.search(X, 1)[1].ravel(), range(len(X)))


@pytest.mark.parametrize("has_decoder", [False, True])
@pytest.mark.parametrize("settings", [("f4", 1e4), ("f4", 1), ("f8", 1), ("f4", 1, True)])
def test_faiss_reconstruct_applies_the_decoder(tmp_path, settings, has_decoder):
    linear_map, X = build_map(*settings)
    Y = linear_map(X).astype(float)
    expected = Y @ np.linalg.pinv(linear_map.components).T + linear_map.mean
    if has_decoder:
        inputs = X / np.linalg.norm(X, axis=1, keepdims=True) if linear_map.normalize else X
        centre = inputs.mean(axis=0, dtype=float)
        centred = Y - (centre - linear_map.mean) @ linear_map.components.T
        decoder = np.linalg.lstsq(centred, inputs - centre)[0]
        linear_map = replace(linear_map, decoder=decoder, centre=centre)
        expected = centred @ decoder + centre
    index = export_index(tmp_path, linear_map, sample=X)
    index = index if linear_map.normalize else faiss.clone_index(index)
    index.add(X)
    assert_allclose(index.reconstruct_n(0, len(X)), expected, rtol=1e-6, atol=1e-5)


def test_faiss_outputs_do_not_depend_on_the_decoder(tmp_path):
    linear_map, X = build_map()
    outputs = []
    for scale in (1, 1e9):
        decoder = scale * np.random.default_rng(1).normal(size=(3, 8))
        index = export_index(tmp_path, replace(linear_map, decoder=decoder), sample=X)
        index.add(X)
        outputs.append(index.index.reconstruct_n(0, len(X)))
    assert_array_equal(*outputs)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("codec", ["SQ8", "RR,SQ8", "IVF2,SQ8"])
def test_codec_is_trained_on_outputs_and_bare_index_clones(tmp_path, codec, normalize):
    linear_map, X = build_map(offset=5, normalize=normalize)
    whole = export_index(tmp_path, linear_map, sample=X, codec=codec)
    bare = export_index(tmp_path, linear_map, sample=X, codec=codec, bare=True)
    for index, rows in [(whole, X), (faiss.clone_index(bare), linear_map(X))]:
        assert index.is_trained and index.ntotal == 0
        index.add(rows)
        assert_array_equal(index.search(rows, 1)[1].ravel(), range(len(X)))


def test_only_unit_outputs_are_searched_by_inner_product(tmp_path):
    linear_map, X = build_map(normalize=True)
    index = export_index(tmp_path, linear_map, inner_product=True)
    index.add(X)
    assert_allclose(index.search(X, 1)[0], 1, atol=1e-5)
    with pytest.raises(ValueError, match="cosine"):
        export_index(tmp_path, build_map()[0], inner_product=True)


def test_invalid_codec_is_refused(tmp_path):
    linear_map, X = build_map()
    for name, codec, sample, cause in [
        ("m.faiss", "SQ8", None, "--sample"),
        ("m.faiss", "PQ2", X, "multiple"),
        ("m.faiss", "PQ3", X, "training points"),
        ("m.onnx", "SQ8", X, "only to faiss"),
    ]:
        with pytest.raises(ValueError, match=cause):
            export_map(linear_map, tmp_path / name, sample=sample, codec=codec)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("normalize", "dtype", "tolerance"),
    [(False, "float32", 1e-5), (True, "float32", 1e-5), (False, "float16", 1e-2)],
)
def test_sentence_transformers_recipe_keeps_prompts_and_sets_the_metric(
    tmp_path, monkeypatch, normalize, dtype, tolerance
):
    library = pytest.importorskip("sentence_transformers")
    tokenizers = pytest.importorskip("tokenizers")
    vocabulary = {word: index for index, word in enumerate("abcdefgh")}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "h"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    modules = pytest.importorskip("sentence_transformers.models")
    embedding = modules.StaticEmbedding(tokenizer, embedding_weights=np.eye(8, dtype=dtype))
    monkeypatch.chdir(tmp_path)
    library.SentenceTransformer(modules=[embedding], prompts={"query": "a "}).save("encoder")
    linear_map, X = build_map(normalize=normalize)
    export_map(linear_map, "head", "sentence-transformers", sample=X)
    page = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    exec(page.split("```py\n")[1].split("```")[0].replace("all-MiniLM-L6-v2", "encoder"), {})

    encoder = library.SentenceTransformer("short")
    Y = encoder.encode(["c d d", "b b h"], prompt_name="query", convert_to_tensor=True)
    expected = linear_map(np.array([[1, 0, 1, 2, 0, 0, 0, 0], [1, 2, 0, 0, 0, 0, 0, 1]]) / 4)
    assert str(Y.dtype) == f"torch.{dtype}"
    assert_allclose(Y.float().cpu(), expected, atol=tolerance)
    first, second = expected
    similarity = first @ second if normalize else -np.linalg.norm(first - second)
    assert encoder.similarity(Y, Y)[0, 1].item() == pytest.approx(similarity, abs=tolerance)


@pytest.mark.parametrize(
    ("format", "settings"), [("faiss", ("f8", 1e7)), ("sentence-transformers", ("f4", 1e5))]
)
def test_loss_of_precision_is_refused_unless_allowed(tmp_path, format, settings):
    linear_map, X = build_map(*settings)
    measured = replace(linear_map, float32_error=estimate_float32_error(linear_map, X, 0.0))
    for each, sample, cause in [
        (linear_map, X, "changes a squared distance"),
        (measured, None, "changes a squared distance"),
        (measured, X * np.arange(20)[:, None], "changes a squared distance"),  # This sample passes.
        (linear_map, None, "untested for this map without --sample"),
    ]:
        with pytest.raises(ValueError, match=cause):
            export_map(each, tmp_path / "m", format, sample=sample)
    assert not list(tmp_path.iterdir())
    written = export_map(measured, tmp_path / "m", format, CERTIFICATE, allow_rounding=True)
    assert written.lossy and "certificate does not apply" in str(written)
    for metadata in tmp_path.glob("m/formula.json"):
        assert json.loads(metadata.read_text())["certificate"] is None


def test_saved_float32_error_replaces_a_sample(tmp_path):
    linear_map, X = build_map("f8")
    measured = replace(linear_map, float32_error=estimate_float32_error(linear_map, X, 0.0))
    assert export_index(tmp_path, measured).chain.size() == 4
    assert export_index(tmp_path, build_map("f4")[0]).chain.size() == 5  # It centres first.


def test_exports_share_only_an_identical_formula_file(tmp_path):
    export_map(build_map()[0], tmp_path / "m.npy", certificate=CERTIFICATE)
    with pytest.raises(ValueError, match=r"m\.formula\.json: .* cannot share"):
        export_map(build_map(normalize=True)[0], tmp_path / "m.csv")
    assert len(export_map(build_map()[0], tmp_path / "m.csv", certificate=CERTIFICATE).paths) == 3


@pytest.mark.parametrize("sidecar", ["m.mean.npy", "m.formula.json"])
def test_export_replaces_only_its_own_sidecars(tmp_path, sidecar):
    for normalize in (False, True):
        export_map(build_map(normalize=normalize)[0], tmp_path / "m.npy")
    (tmp_path / sidecar).write_text("foreign")
    with pytest.raises(ValueError, match=f"{sidecar}: .* no record of writing"):
        export_map(build_map()[0], tmp_path / "m.npy")
    assert (tmp_path / sidecar).read_text() == "foreign"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_integer_codes_stay_integers(tmp_path, dtype):
    plain, X = build_map(dtype)
    codes, gain = np.random.default_rng(1).integers(-128, 128, (3, 8), np.int8), 0.0123
    linear_map = LinearMap((gain * codes).astype(dtype), plain.mean, gain=gain)
    for format in ("npy", "csv", "mat", "onnx"):
        export_map(linear_map, tmp_path / f"m.{format}")
    file, graph = loadmat(tmp_path / "m.mat"), onnx.load(tmp_path / "m.onnx").graph
    tensors = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    text = np.loadtxt(tmp_path / "m.csv", np.int8, delimiter=",")
    for stored in (np.load(tmp_path / "m.npy"), text, file["components"], tensors["codes"].T):
        assert_array_equal(stored, codes, strict=True)

    metadata = json.loads((tmp_path / "m.formula.json").read_text())
    assert metadata["gain"] == file["gain"].item() == gain
    exec(metadata["formula"], names := {"x": X, "mean": plain.mean, "components": codes})
    (Y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["Y"], {"X": X})
    assert_allclose([names["y"], Y], [linear_map(X)] * 2, atol=1e-5)
    with pytest.raises(ValueError, match="not int8 multiples"):
        export_map(replace(plain, gain=gain), tmp_path / "other.npy")


def test_out_of_range_map_and_unknown_format_are_refused(tmp_path):
    with pytest.raises(ValueError, match="range"):
        export_map(build_map("f8", 1e50)[0], tmp_path / "m.faiss")
    with pytest.raises(ValueError, match="choose a format"):
        export_map(build_map()[0], tmp_path / "m.bin")


def test_sample_is_validated(tmp_path):
    linear_map, X = build_map()
    written = export_map(linear_map, tmp_path / "m.faiss", sample=X.tolist())
    assert written == export_map(linear_map, tmp_path / "m.faiss", sample=X)
    for sample, cause in [(X[:, :5], "has 5 features"), (X[:1], "at least 2"), (X * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=f"The sample.*{cause}"):
            export_map(linear_map, tmp_path / "m.faiss", sample=sample)
