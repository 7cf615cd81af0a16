"""Readers for HDF5, AnnData, MATLAB and safetensors files."""

import math
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from numax.io.arrays import LazyArray, SliceReader, select_array
from numax.io.errors import FileError
from numax.io.extras import import_extra
from numax.io.source import ReadOptions, Source, as_columns, require_free_memory

# A batch spans many compressed chunks, which the next batch should not decompress again.
_CHUNK_CACHE_BYTES = 2**27
# The sign bit, then the position and the length of the exponent and of the mantissa.
_BFLOAT16_FIELDS = (15, 7, 8, 0, 7)
_MATLAB_NUMERIC_CLASSES = {
    "double",
    "single",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
}
_NOT_A_MATRIX = "{!r} is a struct, an object or a cell of arrays. Save its matrix on its own"


def open_hdf5(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Open a dataset of an HDF5 file, such as ``train`` in those of ann-benchmarks."""
    h5py, links = import_extra("h5py", "formats"), list[Any]()
    file = resources.enter_context(h5py.File(path, rdcc_nbytes=_CHUNK_CACHE_BYTES))
    file.visit_links(links.append)
    # A dataset that has several names is listed once, and by the one that the user gave.
    names = {file.get(name): name for name in map(str, [*links, options.key, *options.carried])}
    shapes = {name: node.shape or () for node, name in names.items() if hasattr(node, "shape")}

    def load(name: str) -> LazyArray:
        node, bfloat16 = file[name], import_extra("ml_dtypes", "formats").bfloat16
        stored_type, offset = node.id.get_type(), node.id.get_offset()  # None unless contiguous.
        if node.dtype.kind == "f" and stored_type.get_fields() == _BFLOAT16_FIELDS:
            return SliceReader(node.shape, lambda index: node[index].astype(bfloat16))
        is_plain = node.dtype.kind in "iufc" and stored_type == h5py.h5t.py_create(node.dtype)
        if is_plain and offset and not node.file.userblock_size:
            return np.memmap(node.file.filename, node.dtype, "r", offset, node.shape)
        return node

    return select_array(path, options, shapes, load)


def open_h5ad(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Open ``X`` or another matrix of an AnnData file, carrying the names of its observations."""
    read_element = import_extra("anndata.io", "anndata").read_elem
    file = resources.enter_context(import_extra("h5py", "anndata").File(path))
    observations = read_element(file["obs"])
    columns = {"obs_names": observations.index, **dict(observations.items())}
    names = ["X", "raw/X", *(f"{g}/{name}" for g in ("layers", "obsm") for name in file.get(g, ()))]
    nodes = {name: file[name] for name in names if name in file}
    shapes = {n: tuple(getattr(x, "shape", x.attrs.get("shape", ()))) for n, x in nodes.items()}
    shapes |= dict.fromkeys(columns, (len(observations),))

    def load(name: str) -> LazyArray:
        if name not in nodes:
            return columns[name].to_numpy()
        if hasattr(node := nodes[name], "shape"):
            return node
        require_free_memory(sum(getattr(part, "nbytes", 0) for part in node.values()))
        matrix = read_element(node)
        return matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix

    identifiers = as_columns(options.id_column) or ["obs_names"]
    options = replace(options, key=options.key or "X", id_column=identifiers)
    return select_array(path, options, shapes, load)


def open_safetensors(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Open a tensor of a safetensors file."""
    import_extra("ml_dtypes", "formats")  # Importing it registers bfloat16 with NumPy.
    file = resources.enter_context(import_extra("safetensors", "formats").safe_open(path, "np"))
    tensors = {name: file.get_slice(name) for name in list(file.keys())}
    shapes = {name: tensor.get_shape() for name, tensor in tensors.items()}
    return select_array(
        path, options, shapes, lambda n: SliceReader(shapes[n], tensors[n].__getitem__)
    )


def open_mat(path: Path, options: ReadOptions, resources: ExitStack) -> Source:
    """Open a variable of a .mat file: up to v7 with SciPy, v7.3 with h5py."""
    from scipy.io import matlab

    stream = resources.enter_context(path.open("rb"))
    if matlab.matfile_version(stream)[0] == 2:
        file = import_extra("h5py", "formats").File(path, rdcc_nbytes=_CHUNK_CACHE_BYTES)
        nodes = {n: node for n, node in resources.enter_context(file).items() if n[0] != "#"}
        for group in list(nodes.values()):  # The fields of a struct.
            nodes |= {node.name[1:]: node for node in getattr(group, "values", list)()}
        shapes = {name: shape for name, node in nodes.items() if (shape := _get_v73_shape(node))}
        return select_array(path, options, shapes, lambda name: _load_v73_array(path, nodes[name]))

    def load(name: str) -> LazyArray:
        if classes[name] in _MATLAB_NUMERIC_CLASSES:
            require_free_memory(math.prod(shapes[name]) * np.dtype(classes[name]).itemsize)
        array = matlab.loadmat(stream, variable_names=[name], spmatrix=False)[name]
        if array.dtype.kind == "O" and all(cell.size <= 1 for cell in array.flat):
            return np.array([cell.item() if cell.size else "" for cell in array.flat], object)
        if array.dtype.kind in "OV":
            raise FileError(path, _NOT_A_MATRIX.format(name))
        # The rows of a char matrix are padded to one length.
        return np.strings.rstrip(array) if array.dtype.kind == "U" else array

    try:
        variables = matlab.whosmat(stream)
    except TypeError:  # SciPy cannot list objects, such as strings. Their workspace has no name.
        variables = []
        for name, part in matlab.varmats_from_mat(stream):
            with suppress(TypeError):
                variables += matlab.whosmat(part) if name else []
    shapes, classes = ({entry[0]: entry[position] for entry in variables} for position in (1, 2))
    return select_array(path, options, shapes, load)


def _get_v73_shape(node: Any) -> tuple[int, ...]:
    """Return a variable's shape, whose axes HDF5 lists in reverse, or () if it is no array."""
    if "MATLAB_sparse" in node.attrs:
        return int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
    shape = getattr(node, "shape", ())[::-1] if "MATLAB_class" in node.attrs else ()
    return (0, 0) if node.attrs.get("MATLAB_empty") else shape


def _load_v73_array(path: Path, node: Any) -> LazyArray:
    matlab_class = np.asarray(node.attrs["MATLAB_class"], str).item()
    if "MATLAB_sparse" in node.attrs:
        from scipy.sparse import csc_array

        values, *indices = (np.asarray(node.get(part, [])) for part in ("data", "ir", "jc"))
        return csc_array(
            (_as_complex(values), *(i.astype("i8") for i in indices)), _get_v73_shape(node)
        )
    if node.attrs.get("MATLAB_empty"):  # The dataset then holds the shape, not values.
        return np.array([""], object) if matlab_class == "char" else np.empty((0, 0))
    if matlab_class == "char":
        lines = node[()].T.astype("<u2")
        return np.array([line.tobytes().decode("utf-16-le").rstrip() for line in lines], object)
    if matlab_class == "cell":
        cells = [_load_v73_array(path, node.file[reference]) for reference in node[()].flat]
        if all(np.prod(cell.shape) == 1 for cell in cells):
            return np.array([cell[(slice(None),) * len(cell.shape)].item() for cell in cells])
    if matlab_class not in {"logical", *_MATLAB_NUMERIC_CLASSES}:
        raise FileError(path, _NOT_A_MATRIX.format(node.name[1:]))
    return SliceReader(node.shape[::-1], lambda index: _as_complex(node[index[::-1]]).T)


def _as_complex(values: np.ndarray) -> np.ndarray:
    return values["real"] + 1j * values["imag"] if values.dtype.names else values
