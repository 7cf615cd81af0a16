"""Opening files of vectors by their names."""

import csv
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from numax.core.arrays import Floats, Indices, is_sparse, require_finite
from numax.io.arrays import ArraySource, as_column
from numax.io.discovery import find_files
from numax.io.errors import FileError, wrap_read_errors
from numax.io.layout import is_value
from numax.io.multi_file import MultiFileSource
from numax.io.source import PathLike, ReadOptions, Source, Vectors

_COLUMN_OPTIONS = ("key", "id_column", "label_column", "importance_column")
_TABLE_OPTIONS = (*_COLUMN_OPTIONS, "feature_column")
_TEXT_OPTIONS = (*_TABLE_OPTIONS, "header", "decimal", "delimiter")
_COMPRESSED = r"(\.(gz|bz2|zst))?"
# Each format's suffix, its reader, and the options that apply to it.
_FORMATS = [
    (r"\.npy", "binary:open_npy", ()),
    (r"\.npz", "binary:open_npz", _COLUMN_OPTIONS),
    (r"\.[fbi]vecs", "binary:open_vecs", ()),
    (r"\.(f|i|u8|i8|f16)bin", "binary:open_bin", ()),
    (r"\.mtx(\.gz)?", "binary:open_mtx", ()),
    (r"[.-](idx\d?(-\w+)?|ubyte)(\.gz)?", "binary:open_idx", ()),
    (r"\.(csv|tsv|tab|txt|dat|vec)" + _COMPRESSED, "delimited:DelimitedSource", _TEXT_OPTIONS),
    (r"\.(jsonl?|ndjson)" + _COMPRESSED, "json_records:JsonSource", _TABLE_OPTIONS),
    (r"\.(parquet|pq)", "columnar:ParquetSource", _TABLE_OPTIONS),
    (r"\.(arrows?|feather|ipc)", "columnar:ArrowSource", _TABLE_OPTIONS),
    (r"\.(h5|hdf5|hdf)", "containers:open_hdf5", _COLUMN_OPTIONS),
    (r"\.h5ad", "containers:open_h5ad", _COLUMN_OPTIONS),
    (r"\.mat", "containers:open_mat", _COLUMN_OPTIONS),
    (r"\.safetensors", "containers:open_safetensors", _COLUMN_OPTIONS),
]
KNOWN_SUFFIX = re.compile(f"({'|'.join(suffix for suffix, _, _ in _FORMATS)})$", re.IGNORECASE)


def open_vectors(path: PathLike | Sequence[PathLike], **options: Any) -> Source:
    """Open a file, a directory, a glob or a list of them, with the keywords of ``ReadOptions``.

    The suffix selects the format. A ``ValueError`` or ``OSError`` states any problem in one line.
    """
    settings, paths = ReadOptions(**options), find_files(path, KNOWN_SUFFIX)
    paths = [p for p in paths if not (settings.labels and p.samefile(settings.labels))]
    if not paths:
        raise FileError(path, "it holds no file of vectors")
    with ExitStack() as stack:
        source = stack.enter_context(
            MultiFileSource(paths, settings, _open_file)
            if paths[1:]
            else _open_file(paths[0], settings)
        )
        if settings.labels is not None:
            if source.label_name is not None or "label" in source.columns:
                raise FileError(source.path, "give labels by --labels or by a column, not both")
            source.paths.append(file := Path(settings.labels))
            source.carried["label"], source.label_name = _read_labels(file), "label"
            source.details.append(f"labels from {file}")
            source.set_row_count(len(source.carried["label"]), "labels")
        stack.pop_all()
    return source


def read_vectors(path: PathLike | Sequence[PathLike], **options: Any) -> Vectors:
    """Read every row. The arguments are those of :func:`open_vectors`."""
    with open_vectors(path, **options) as source:
        return source.read()


def read_matrix(path: PathLike, n_features: int, **options: Any) -> Floats:
    """Read a matrix that was made elsewhere, as float64 of shape (n_components, n_features).

    It may be stored transposed, unless it is square. Integers are used without a scale
    factor. Among several arrays, ``components`` is the default ``key``.
    """
    try:
        values = read_vectors(path, **options).X
    except FileError as error:
        if not any("components" in names for names in error.args[2:]):
            raise
        values = read_vectors(path, **options | {"key": "components"}).X
    if n_features not in values.shape:
        rows, columns = values.shape
        raise FileError(path, f"a {rows} x {columns} matrix cannot embed {n_features} features")
    matrix = np.array(values.toarray() if is_sparse(values) else values, np.float64)
    require_finite(matrix, str(path))
    return matrix if matrix.shape[1] == n_features else matrix.T


def read_pairs(path: PathLike) -> Indices:
    """Read pairs of row indices, as int64: an array, or text with a pair on each line."""
    path, problem = Path(path), "each of its rows must hold two integer row indices"
    with wrap_read_errors(path, problem), np.errstate(invalid="raise"):
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            # For the table reader "0,1" is ambiguous: a header, or a decimal number.
            lines = re.sub('[,;"]', " ", path.read_text("utf-8-sig", "replace")).strip().split("\n")
            lines = lines if any(map(is_value, lines[0].split())) else lines[1:]
            values = np.loadtxt(lines, comments=None, ndmin=2) if lines else np.empty(0)
        else:
            values = np.asarray(read_vectors(path).X)
        if values.shape[1:] != (2,) or (values.astype(np.int64) != values).any():
            raise FileError(path, problem)
        return values.astype(np.int64)


def _read_labels(path: Path) -> np.ndarray:
    with wrap_read_errors(path):
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            with path.open(encoding="utf-8-sig", newline="") as text:
                rows = csv.reader(text, "excel" if path.suffix.lower() == ".csv" else "excel-tab")
                labels = np.array([row for row in rows if row], str)
            labels = labels[int(labels[0, 0].lower() in ("label", "labels", "class", "target")) :]
        else:
            labels = np.load(path) if path.suffix.lower() == ".npy" else read_vectors(path).X
        if labels.size != max(labels.shape):
            raise FileError(path, f"it must hold one label for each row, not {labels.shape}")
        return as_column(labels)


def _open_file(path: Path, options: ReadOptions) -> Source:
    path.open("rb").close()
    if path.suffix.lower() in (".pkl", ".pickle", ".joblib", ".pt", ".pth"):
        raise FileError(path, "it is a pickle, which could run code. Save it with numpy.save")
    if not KNOWN_SUFFIX.search(path.name):
        known = ".npy, .npz, .csv, .tsv, .txt, .jsonl, .parquet, .arrow, .h5, .mat, .mtx, .fvecs"
        raise FileError(path, f"its suffix is not that of a known format. Use {known} or another")
    _, reader, allowed = next(f for f in _FORMATS if re.search(f"(?i){f[0]}$", path.name))
    for name in _TEXT_OPTIONS:
        if name not in allowed and getattr(options, name) not in (None, (), []):
            raise FileError(path, f"--{name.replace('_', '-')} does not apply to this format")
    with wrap_read_errors(path), ExitStack() as resources:
        source = resolve_name(f"numax.io.{reader}")(path, options, resources)
        if not options.transpose or isinstance(source, ArraySource):
            source.resources = resources.pop_all()
            return source
        if source.label_name or source.importance_name:
            raise FileError(path, "a table read with --transpose has no labels and no weights")
        transposed = ArraySource(path, source.read().X, options)
        transposed.carried = (
            {"id": np.array(names, object)} if (names := source.feature_names) else {}
        )
        transposed.details += [detail.replace("carrying", "without") for detail in source.details]
        return transposed
