import gzip
import struct
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal
from pyarrow import feather
from safetensors.numpy import save_file
from scipy import sparse
from scipy.io import mmwrite, savemat

from numax.io import open_vectors, read_matrix, read_vectors

X = np.random.default_rng(0).integers(100, size=(10, 6)).astype(np.float32)
IDS = [f"00{row}é" for row in range(10)]


def save_hdf5(path, compression=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, data in datasets.items():
            file.create_dataset(name, data=data, compression=compression)


def save_v73(path, **variables):
    """Lay variables out as MATLAB's ``save -v7.3`` does."""

    def stored(values):
        is_complex = values.dtype.kind == "c"
        fields = [(part, values.real.dtype) for part in ("real", "imag")]
        return np.ascontiguousarray(values).view(fields) if is_complex else values

    def add_variable(name, value):
        if isinstance(value, list):
            cells = [[add_variable(f"#refs#/{name}{i}", cell).ref for i, cell in enumerate(value)]]
            node, kind = file.create_dataset(name, data=cells, dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            codes = np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
            node, kind = file.create_dataset(name, data=codes), "char"
        elif sparse.issparse(value):
            node, kind, value = file.create_group(name), "double", value.tocsc()
            node.update(data=stored(value.data), ir=value.indices.astype("u8"), jc=value.indptr)
            node.attrs["MATLAB_sparse"] = value.shape[0]
        else:
            node, kind = file.create_dataset(name, data=stored(value.T)), "single"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            add_variable(name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_v5(path, **variables):
    savemat(path, {k: np.array(v, object) if type(v) is list else v for k, v in variables.items()})


def save_custom_float(path, x, fields, bits):
    """Store floats in a type that HDF5 has to convert."""
    stored = h5py.h5t.IEEE_F32LE.copy()
    stored.set_fields(*fields)
    stored.set_precision(bits)
    stored.set_size(bits // 8)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"x", stored, h5py.h5s.create_simple(x.shape))
        file["x"][:] = x.astype(np.float32)


def build_tensor_table(x):
    return pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x.reshape(10, 2, 3))})


def encode_vecs(rows):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)


def encode_idx(rows):
    return struct.pack(">HBB3I", 0, 8, 3, 10, 2, 3) + rows.tobytes()


FORMATS = {
    "a.npy": ("f2", np.save),
    "big-endian.npy": ("f4", lambda p, x: np.save(p, x.astype(">f4"))),
    "images.npy": ("u1", lambda p, x: np.save(p, np.asfortranarray(x.reshape(10, 2, 3)))),
    "a.npz": ("f4", np.savez_compressed),
    "fortran.npz": ("f4", lambda p, x: np.savez(p, np.asfortranarray(x))),
    "a.fvecs": ("f4", lambda p, x: p.write_bytes(encode_vecs(x))),
    "a.bvecs": ("u1", lambda p, x: p.write_bytes(encode_vecs(x))),
    "a-idx3-ubyte": ("u1", lambda p, x: p.write_bytes(encode_idx(x))),
    "a.idx3-ubyte.gz": ("u1", lambda p, x: p.write_bytes(gzip.compress(encode_idx(x)))),
    "a.hdf5": ("f2", lambda p, x: save_hdf5(p, train=x)),
    "compressed.h5": ("f4", lambda p, x: save_hdf5(p, "gzip", **{"group/x": x})),
    "v5.mat": ("f4", lambda p, x: save_v5(p, x=x.reshape(10, 2, 3))),
    "v73.mat": ("f4", lambda p, x: save_v73(p, x=x.reshape(10, 2, 3))),
    "columns.parquet": ("f2", lambda p, x: pd.DataFrame(x, index=IDS).to_parquet(p)),
    "lists.parquet": ("f4", lambda p, x: pq.write_table(pa.table({"x": list(x)}), p, 3)),
    "tensor.parquet": ("f4", lambda p, x: pq.write_table(build_tensor_table(x), p)),
    "a.feather": ("f4", lambda p, x: pl.DataFrame(x).write_ipc(p, compression="zstd")),
    "stream.arrow": ("f4", lambda p, x: pl.DataFrame({"x": x}).write_ipc_stream(p)),
    "a.fbin": ("f4", lambda p, x: p.write_bytes(struct.pack("<2I", *x.shape) + x.tobytes())),
    "a.u8bin": ("u1", lambda p, x: p.write_bytes(struct.pack("<2I", *x.shape) + x.tobytes())),
    "a.I8BIN": ("i1", lambda p, x: p.write_bytes(struct.pack("<2I", *x.shape) + x.tobytes())),
    "a.safetensors": (bfloat16, lambda p, x: save_file({"x": x.reshape(10, 2, 3)}, p)),
    "bfloat16.h5": (bfloat16, lambda p, x: save_custom_float(p, x, (15, 7, 8, 0, 7), 16)),
    "24-bit.h5": ("f4", lambda p, x: save_custom_float(p, x, (23, 15, 8, 0, 15), 24)),
    "a.mtx": ("f8", mmwrite),
    "polars[1].parquet": ("f4", lambda p, x: pl.DataFrame({"x": x}).write_parquet(p)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_values_type_and_order_are_kept(tmp_path, name):
    dtype, save = FORMATS[name]
    save(tmp_path / name, expected := X.astype(dtype))
    whole = read_vectors(tmp_path / name)
    assert_array_equal(whole.X, expected, strict=True)
    assert "10 rows of 6 features" in whole.description
    with open_vectors(tmp_path / name, batch_elements=24) as source:
        batches = [batch.X for batch in source.batches()]
    assert len(batches) > 1
    assert_array_equal(np.concatenate(batches), expected, strict=True)


@pytest.mark.parametrize("name", ["a.npy", "a.fvecs", "a.fbin", "a-idx3-ubyte", "a.hdf5"])
def test_contiguous_files_are_memory_mapped(tmp_path, name):
    dtype, save = FORMATS[name]
    save(tmp_path / name, X.astype(dtype))
    assert isinstance(read_vectors(tmp_path / name).X, np.memmap)


@pytest.mark.parametrize(
    "kept_bytes", [slice(0), slice(20), slice(-9)], ids=["empty", "start", "most"]
)
@pytest.mark.parametrize("name", FORMATS)
def test_truncated_file_raises_a_one_line_error(tmp_path, name, kept_bytes):
    dtype, save = FORMATS[name]
    save(path := tmp_path / name, X.astype(dtype))
    path.write_bytes(path.read_bytes()[kept_bytes] + b"\0" * (name == "a.bvecs"))
    with pytest.raises(ValueError, match=r"\A[^\n]*truncated[^\n]*\Z"):
        read_vectors(path)


CONTAINERS = {
    "a.npz": lambda path, **named: np.savez(path, **named),
    "a.h5": save_hdf5,
    "v5.mat": save_v5,
    "v73.mat": save_v73,
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_named_arrays_are_listed_chosen_and_carried(tmp_path, name):
    images = np.moveaxis(X.reshape(10, 2, 3), 0, -1)
    CONTAINERS[name](path := tmp_path / name, images=images, y=X[:, :1], names=IDS)
    with pytest.raises(ValueError, match=r"several arrays: .*images \(2 x 3 x 10\).*--key"):
        read_vectors(path)
    with pytest.raises(ValueError, match="no array 'x'"):
        read_vectors(path, key="x")
    with pytest.raises(ValueError, match="--transpose"):
        read_vectors(path, key="images", label_column="y")
    with pytest.raises(ValueError, match="not numbers"):
        read_vectors(path, key="names")
    with open_vectors(
        path, id_column="names", label_column="y", transpose=True, batch_elements=24
    ) as source:
        batches = list(source.batches())
    assert_array_equal(np.concatenate([batch.X for batch in batches]), X)
    assert_array_equal(np.concatenate([batch.labels for batch in batches]), X[:, 0])
    assert [name for batch in batches for name in batch.carried["names"]] == IDS


SPARSE = {
    "a.npz": sparse.save_npz,
    "a.mtx": mmwrite,
    "v5.mat": lambda path, x: save_v5(path, x=x),
    "v73.mat": lambda path, x: save_v73(path, x=x),
}


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    "name", ["a.npy", "a.npz", "a.hdf5", "compressed.h5", "v5.mat", *(f"S{n}" for n in SPARSE)]
)
def test_complex_features_become_two_real_ones(tmp_path, name, transpose):
    Z = X + 1j * X[::-1]
    stored = np.ascontiguousarray(Z.T if transpose else Z)
    if name.startswith("S"):
        SPARSE[name[1:]](tmp_path / name, sparse.csr_array(stored))
    else:
        (SPARSE[name] if name == "v5.mat" else FORMATS[name][1])(tmp_path / name, stored)
    with open_vectors(tmp_path / name, transpose=transpose, batch_elements=24) as source:
        for parts in ([source.read()], source.batches()):
            real = sparse.vstack([sparse.csr_array(part.X) for part in parts]).toarray()
            assert_array_equal(real, Z.view(np.float32))
    assert source.n_features == 12


def test_complex_matlab_v73(tmp_path):
    save_v73(tmp_path / "a.mat", x=X + 2j * X)
    assert_array_equal(read_vectors(tmp_path / "a.mat").X, (X + 2j * X).view("f4"), strict=True)


def test_matlab_objects_do_not_hide_the_arrays(tmp_path):
    def encode_element(kind, content):
        return struct.pack("<2I", kind, len(content)) + content + bytes(-len(content) % 8)

    save_v5(path := tmp_path / "a.mat", x=X)
    names = b"".join(encode_element(1, name) for name in (b"note", b"MCOS", b"string"))
    opaque = encode_element(
        14, encode_element(6, struct.pack("<2I", 17, 0)) + names + encode_element(14, b"")
    )
    content = path.read_bytes()
    path.write_bytes(content[:128] + opaque + content[128:])
    assert_array_equal(read_vectors(path, key="x").X, X)


def test_hdf5_names_and_links(tmp_path):
    save_hdf5(tmp_path / "other.h5", padding=X[0], far=2 * X)
    save_hdf5(path := tmp_path / "a.h5", **{"group/x": X, "y": X[:, 0]})
    with h5py.File(path, "a") as file:
        file.update(
            soft=h5py.SoftLink("/group"), hard=file["group/x"], dangling=h5py.SoftLink("/no")
        )
    assert_array_equal(read_vectors(path, label_column="/y").X, X)
    for key in ("/group/x", "group/x", "soft/x", "hard"):
        assert_array_equal(read_vectors(path, key=key).X, X)
    with h5py.File(path, "a") as file:
        file["outside"] = h5py.ExternalLink("other.h5", "far")
    assert_array_equal(read_vectors(path, key="outside").X, 2 * X)
    with pytest.raises(ValueError, match="no array 'dangling'"):
        read_vectors(path, key="dangling")


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("name", ["a.npz", "v5.mat", "v73.mat", "a.mtx"])
def test_sparse_stays_sparse(tmp_path, name, transpose):
    stored = sparse.csc_array(X.T if transpose else X, dtype=float)
    SPARSE[name](tmp_path / name, stored)
    read = read_vectors(tmp_path / name, transpose=transpose).X
    assert read.format == "csr"
    assert_array_equal(read.toarray(), X)


def test_parquet_columns_are_carried_or_refused(tmp_path):
    path, big = tmp_path / "a.parquet", 2**62 + np.arange(10)
    pd.DataFrame({"n": big, "text": pd.Categorical(IDS), "x": list(X)}).to_parquet(path)
    assert_array_equal(read_vectors(path).X, X)
    assert read_vectors(path).description.endswith("columns x; leaving out n, text")
    vectors = read_vectors(path, id_column="n", label_column="text")
    assert_array_equal(vectors.carried["n"], big, strict=True)
    assert list(vectors.labels) == IDS


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"x": [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]]}, "row 1 of 'x' has 1 values"),
        ({"x": [[1, 2], None]}, "empty in row 1"),
        ({"x": [[1, 2], [3, None]]}, "row 1 of 'x' has a missing value"),
        ({"a": [1, None], "b": [1, 2]}, "'a' is empty in row 1"),
        ({"a": [1.0], "name": ["7"]}, "'name' holds text"),
        ({"a": [0.5, 1], "t": [1, 2**60 + 1]}, "'t' holds 1152921504606846977 in row 1"),
        ({"x": [[1.0, 2.0]], "y": [[3, 4]], "tags": [["a"]]}, r"--key x or y\."),
        ({"x": ["[1, 2]"], "n": [[3, 4]]}, r"--key x or n\."),
        ({"x": [[[1.0, 2.0]]], "n": [[3, 4]]}, r"--key x or n\."),
        ({"embedding": [bytes(8)], "n": [[3, 4]]}, r"--key embedding or n\."),
        ({"a": [0.5], "b": [1.5], "input_ids": [[3, 4]]}, "only tokens"),
        ({"embedding": [bytes(8)]}, "numpy.frombuffer"),
        ({"x": [[[1, 2]], [[3, 4], [5, 6]]]}, "row 1 of 'x' has 4 values, not 2"),
        ({"x": [[[1], [2]], [[3], None]]}, "row 1 of 'x' has a missing value"),
        ({"x": pa.array([], pa.list_(pa.float32()))}, "no rows"),
    ],
)
def test_invalid_parquet_columns_are_named(tmp_path, columns, cause):
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=cause):
        read_vectors(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("a.npy", lambda p: np.save(p, np.array([{}])), "pickled"),
        ("a.npz", lambda p: np.savez(p, np.array([{}])), "pickled"),
        ("a.npy", lambda p: np.save(p, X.astype(bfloat16)), "cannot name bfloat16"),
        ("a.pkl", lambda p: p.touch(), "pickle"),
        ("a.mat", lambda p: savemat(p, {"s": {"x": X}}), "struct"),
        ("a.fvecs", lambda p: p.write_bytes(encode_vecs([X[0, :3], X[0, :1], X[0, :1]])), "row 1"),
        ("a.xlsx", lambda p: p.touch(), r"Use \.npy"),
    ],
)
def test_unsupported_content_is_refused(tmp_path, name, save, cause):
    save(tmp_path / name)
    with pytest.raises(ValueError, match=cause):
        read_vectors(tmp_path / name)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_sql_and_data_frame_columns(tmp_path, suffix):
    keys = [bytes([200, row]) + bytes(14) for row in range(10)]
    columns = {f"x{i}": pa.array(x / 8).cast(pa.decimal128(9, 3)) for i, x in enumerate(X.T)}
    columns |= {"__index_level_0__": range(10, 20), "key": pa.array(keys, pa.uuid())}
    save = pq.write_table if suffix == ".parquet" else feather.write_feather
    save(pa.table(columns), path := tmp_path / f"a{suffix}")
    vectors = read_vectors(path, id_column="key")
    assert_array_equal(vectors.X, X / 8)
    assert [list(column) for column in vectors.carried.values()] == [list(range(10, 20)), keys]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.fbin", struct.pack("<2I", 2**32 - 1, 2**32 - 1) + bytes(16)),
        ("a.u8bin", struct.pack("<2I", 2, 2) + bytes(6)),
        ("a.safetensors", struct.pack("<Q", 2**40) + b"{}"),
        ("a.mtx", b"%%MatrixMarket matrix coordinate real general\n2 2 99999999999999\n1 1 1\n"),
        ("a.mtx", b"%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n"),
        ("a.mtx", b"%%MatrixMarket matrix array real general\n9999999 9999999\n1\n"),
        ("a.mtx", b"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 3.9E"),
        ("a.mtx", b"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 3\0\n"),
        ("a.vec", b"99999999999999 2\na 1 2\n"),
        ("a.vec", b"1 2\na 1 2\nb 3 4\n"),
        ("a.vec", b"3 2\na 1 2\nb 3 4\n"),
    ],
)
def test_inconsistent_header_raises_a_one_line_error(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=rf"\A[^\n]*{name}: [^\n]*\Z"):
        read_vectors(tmp_path / name)


def test_text_columns_as_polars_writes_them(tmp_path):
    columns = {"y": pl.Series(IDS, dtype=pl.Categorical), "x": list(map(str, X.tolist()))}
    pl.DataFrame(columns | {"nested": X[:, None].tolist()}).write_ipc(path := tmp_path / "a.arrow")
    vectors = read_vectors(path, key="x", label_column="y")
    assert_array_equal(vectors.X, X)
    assert list(vectors.labels) == IDS
    assert_array_equal(read_vectors(path, key="nested").X, X)
    with pytest.raises(ValueError, match=r"--key x or nested\."):
        read_vectors(path)


@pytest.mark.parametrize("permutation", [[1, 0, 2], [1, 2, 0], [2, 0, 1]])
def test_tensor_permutation_is_applied(tmp_path, permutation):
    physical = np.arange(5 * 24.0).reshape(5, 2, 3, 4)
    tensor_type = pa.fixed_shape_tensor(pa.float64(), [2, 3, 4], permutation=permutation)
    storage = pa.FixedSizeListArray.from_arrays(physical.ravel(), 24)
    column = pa.ExtensionArray.from_storage(tensor_type, storage)
    pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet")
    expected = [tensor.transpose(permutation).ravel() for tensor in physical]
    assert_array_equal(read_vectors(tmp_path / "a.parquet").X, expected)


@pytest.mark.parametrize("width", [3, 5000])
def test_spark_vectors_mix_dense_and_sparse_rows(tmp_path, width):
    expected = np.zeros((3, width))
    expected[0], expected[1, [0, 2]] = 1.5, [4, 5]
    cells = [
        {"type": 1, "size": None, "indices": None, "values": expected[0].tolist()},
        {"type": 0, "size": width, "indices": [0, 2], "values": [4.0, 5.0]},
        {"type": 0, "size": width, "indices": [], "values": []},
    ]
    pq.write_table(pa.table({"features": cells}), tmp_path / "a.parquet")
    with open_vectors(tmp_path / "a.parquet", batch_elements=1) as source:
        for batches in ([source.read()], list(source.batches())):
            assert sparse.issparse(batches[0].X) == (width == 5000)
            actual = sparse.vstack([sparse.csr_array(batch.X) for batch in batches])
            assert_array_equal(actual.toarray(), expected)


@pytest.mark.parametrize("save", [pq.write_table, feather.write_feather])
@pytest.mark.parametrize("id_column", [(), "id"])
def test_named_range_index_is_carried(tmp_path, save, id_column):
    path = tmp_path / ("a.parquet" if save is pq.write_table else "a.feather")
    table = pa.table(pd.DataFrame(X, index=pd.RangeIndex(5, 25, 2, name="id")))
    save(table, path)
    with open_vectors(path, id_column=id_column, batch_elements=24) as source:
        assert [i for batch in source.batches() for i in batch.carried["id"]] == [*range(5, 25, 2)]
    save(table[3:], path)  # The metadata still describes ten rows.
    assert read_vectors(path).carried == {}


def test_arrow_stream_needs_no_end_marker(tmp_path):
    pl.DataFrame({"x": X}).write_ipc_stream(path := tmp_path / "a.arrows")
    path.write_bytes(path.read_bytes()[:-8])
    assert_array_equal(read_vectors(path).X, X)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_anndata_matrix_names_and_annotations(tmp_path, convert):
    anndata = pytest.importorskip("anndata")
    observations = pd.DataFrame({"kind": pd.Categorical([*"ab"] * 5)}, index=IDS)
    data = anndata.AnnData(convert(X), observations, obsm={"X_pca": X[:, :2]})
    data.write_h5ad(path := tmp_path / "a.h5ad")
    vectors = read_vectors(path, label_column="kind")
    assert sparse.issparse(vectors.X) == (convert is not np.asarray)
    assert_array_equal(sparse.csr_array(vectors.X).toarray(), X, strict=True)
    assert (list(vectors.carried["obs_names"]), list(vectors.labels)) == (IDS, [*"ab"] * 5)
    assert_array_equal(read_vectors(path, key="obsm/X_pca").X, X[:, :2])


def test_inapplicable_option_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", X)
    with pytest.raises(ValueError, match="--label-column does not apply"):
        read_vectors(tmp_path / "a.npy", label_column=0)


def test_missing_extra_is_named(tmp_path, monkeypatch):
    save_hdf5(tmp_path / "a.h5", x=X)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ValueError, match=r"needs h5py.*numax\[formats\]"):
        read_vectors(tmp_path / "a.h5")


@pytest.mark.parametrize("stored", [X[:2].astype("i1"), X[:2].T.astype("f2")])
def test_read_matrix_promotes_and_transposes(tmp_path, stored):
    np.savez(tmp_path / "w.npz", components=stored, mean=X[0])
    assert_array_equal(read_matrix(tmp_path / "w.npz", 6), X[:2].astype(float), strict=True)
    with pytest.raises(ValueError, match="cannot embed 5 features"):
        read_matrix(tmp_path / "w.npz", 5)


def test_importing_loads_no_heavy_library():
    heavy = {"sklearn", "numba", "cvxpy", "scipy", "pyarrow", "h5py", "onnx", "faiss"}
    code = f"import sys, numax.io; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
