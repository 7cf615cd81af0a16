"""Writers of a map for ONNX, faiss and sentence-transformers."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from numax.core.arrays import Floats, Matrix
from numax.core.limits import require_memory
from numax.data.linear_map import LinearMap
from numax.io.extras import import_extra
from numax.io.rounding import cast_to_float32

# Old enough for every runtime in use. By default onnx writes a version that few can load.
_ONNX_OPSET, _ONNX_IR_VERSION = 13, 7
_MODULES = "sentence_transformers.models"


def get_stored_matrix(linear_map: LinearMap) -> np.ndarray:
    """Return the components, or their integer codes if the map has a gain."""
    if linear_map.gain is None:
        return linear_map.components
    codes = np.rint(linear_map.components / linear_map.gain).astype(np.int8)
    if not np.allclose(codes * linear_map.gain, linear_map.components, rtol=1e-6, atol=0):
        raise ValueError(f"The map's entries are not int8 multiples of its gain {linear_map.gain}.")
    return codes


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON."""
    path.write_text(json.dumps(content, indent=2) + "\n", "utf-8")


def write_onnx(linear_map: LinearMap, metadata: dict[str, Any], path: Path) -> None:
    """Write a graph from ``X`` to ``Y`` that computes in the map's own precision."""
    onnx = import_extra("onnx", "export")
    helper, node, dtype = onnx.helper, onnx.helper.make_node, linear_map.components.dtype
    constants = {"mean": linear_map.mean, "matrix": linear_map.components.T}
    nodes = [
        node("Sub", ["X", "mean"], ["centred"]),
        node("MatMul", ["centred", "matrix"], ["projected" if linear_map.normalize else "Y"]),
    ]
    if linear_map.gain is not None:
        del constants["matrix"]
        constants |= {
            "codes": get_stored_matrix(linear_map).T,
            "gain": np.array(linear_map.gain, dtype),
        }
        nodes[:0] = [
            node("Cast", ["codes"], ["levels"], to=helper.np_dtype_to_tensor_dtype(dtype)),
            node("Mul", ["levels", "gain"], ["matrix"]),
        ]
    if linear_map.normalize:
        # Dividing by the largest entry first keeps the squares within range, and zero at zero.
        constants["tiny"] = np.array(np.finfo(dtype).tiny, dtype)
        nodes += [
            node("Abs", ["projected"], ["sizes"]),
            node("ReduceMax", ["sizes"], ["largest"], axes=[1]),
            node("Max", ["largest", "tiny"], ["divisor"]),
            node("Div", ["projected", "divisor"], ["scaled"]),
            node("LpNormalization", ["scaled"], ["Y"], axis=1, p=2),
        ]
    output, input_ = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["n", width])
        for name, width in zip("YX", linear_map.components.shape, strict=True)
    )
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "numax", [input_], [output], tensors),
        opset_imports=[helper.make_opsetid("", _ONNX_OPSET)],
        ir_version=_ONNX_IR_VERSION,
        producer_name="numax",
        doc_string=metadata["formula"],
    )
    helper.set_model_props(model, {"numax": json.dumps(metadata)})
    path.write_bytes(model.SerializeToString())


@contextmanager
def wrap_faiss_errors(codec: str | None) -> Iterator[Any]:
    """Yield faiss, and report its refusal of a codec without the C++ function and line."""
    try:
        yield import_extra("faiss", "export")
    except RuntimeError as error:
        reason = re.sub(r"(?s).*?:\d+: (Error: )?", "", str(error), count=1).strip(". \n")
        raise ValueError(f"faiss cannot use the codec {codec!r} here: {reason}.") from error


def write_faiss(
    linear_map: LinearMap,
    path: Path,
    X: Matrix,
    codec: str | None,
    inner_product: bool,
    use_bias: bool,
    bare: bool,
) -> None:
    """Write an empty index behind the map, in transforms that faiss can clone."""
    n_components = len(linear_map.components)
    with wrap_faiss_errors(codec) as faiss:
        metric = faiss.METRIC_INNER_PRODUCT if inner_product else faiss.METRIC_L2
        index = faiss.index_factory(n_components, codec or "Flat", metric)
        if not index.is_trained:
            if X is None:
                raise ValueError(f"The codec {codec} needs typical inputs to train on: --sample.")
            index.train(linear_map(X))
        if not bare:
            # A chain that the factory made would free the transforms, which Python owns.
            index = faiss.IndexPreTransform(index)
            if linear_map.normalize:
                index.prepend_transform(faiss.NormalizationTransform(n_components, 2.0))
            for transform in reversed(_build_faiss_chain(faiss, linear_map, use_bias)):
                index.prepend_transform(transform)
        path.write_bytes(faiss.serialize_index(index))


def _build_faiss_chain(faiss: Any, linear_map: LinearMap, use_bias: bool) -> list[Any]:
    """Return transforms that apply the map forwards, and its decoder in reverse.

    ``reconstruct`` runs the chain in reverse. After ``read_index``, faiss takes every matrix to
    be orthonormal, so it reverses ``A`` by its transpose. Only ``RemapDimensionsTransform`` is
    reversed otherwise: of two copies of a coordinate, it keeps the last. With the decoder ``D``:

    =========  ==============================  ===============================
    Transform  Forwards                        In reverse, from the bottom up
    =========  ==============================  ===============================
    stacked    y = A x, v = (D - A) x, c . x   A' y + (D - A)' y + c = D' y + c
    copy       y, v, v                         y, y, 0
    subtract   y, v - v = 0                    y, -y, y
    add        y + 0                           y, y
    =========  ==============================  ===============================

    ``v`` cancels exactly, so the index receives ``A x`` with no further rounding.
    """

    def build_linear(matrix: Floats, bias: Floats | None = None) -> Any:
        transform = faiss.LinearTransform(*matrix.shape[::-1], bias is not None)
        faiss.copy_array_to_vector(matrix.astype(np.float32).ravel(), transform.A)
        if bias is not None:
            faiss.copy_array_to_vector(bias.astype(np.float32), transform.b)
        transform.is_trained = True
        return transform

    components, mean, bias = cast_to_float32(linear_map)
    decoder, offset = linear_map.compute_inverse()
    chain, n_components = [], len(components)
    if not use_bias:
        require_memory(16 * len(mean) ** 2, "Centring in a separate transform")
        chain.append(build_linear(np.eye(len(mean), dtype=np.float32), -mean))
        bias, offset = np.zeros_like(bias), offset - mean
    # In reverse the bias is subtracted first, which turns the last coordinate from 0 into 1.
    stacked = np.vstack([components, decoder - components, offset + bias @ decoder])
    copies = np.r_[: 2 * n_components, n_components : 2 * n_components].astype(np.int32)
    identity = np.eye(n_components, dtype=np.float32)
    return [
        *chain,
        build_linear(stacked, np.r_[bias, bias, -1]),
        faiss.RemapDimensionsTransform(len(stacked), len(copies), faiss.swig_ptr(copies)),
        build_linear(np.kron([[1, 0, 0], [0, -1, 1]], identity)),
        build_linear(np.kron([[1, 1]], identity)),
    ]


def get_similarity_name(linear_map: LinearMap) -> str:
    """Return sentence-transformers' name for the metric under which the map is certified."""
    return "cosine" if linear_map.normalize else "euclidean"


def write_sentence_transformers(
    linear_map: LinearMap, metadata: dict[str, Any], path: Path
) -> None:
    """Write a directory of modules to append to a model: Dense, then Normalize for cosine."""
    safetensors = import_extra("safetensors.numpy", "export")
    weight, _, bias = cast_to_float32(linear_map)
    classes = ["Dense"] + ["Normalize"] * linear_map.normalize
    modules: list[dict[str, Any]] = [
        {"idx": i, "name": str(i), "path": f"{i}_{name}", "type": f"{_MODULES}.{name}"}
        for i, name in enumerate(classes)
    ]
    for module in modules:
        (path / module["path"]).mkdir(parents=True)
    dense = path / modules[0]["path"]
    config = {
        "in_features": weight.shape[1],
        "out_features": weight.shape[0],
        "bias": True,
        "activation_function": "torch.nn.modules.linear.Identity",  # The default is tanh.
    }
    weights = safetensors.save({"linear.weight": weight, "linear.bias": bias})
    (dense / "model.safetensors").write_bytes(weights)
    write_json(dense / "config.json", config)
    write_json(path / "modules.json", modules)
    settings = {"similarity_fn_name": get_similarity_name(linear_map)}
    write_json(path / "config_sentence_transformers.json", settings)
    write_json(path / "formula.json", metadata)
