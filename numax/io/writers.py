"""Writing batches of vectors, atomically."""

import os
import re
import struct
import tempfile
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from numax.core.arrays import is_sparse, iter_row_blocks, require_finite
from numax.core.atomic import atomic_paths
from numax.io.extras import import_extra
from numax.io.outputs import WriteResult, atomic_paths_with_sidecars, check_outputs
from numax.io.source import Vectors

# What a spreadsheet would evaluate, full-width signs included. Numbers, such as -1, stay exact.
_FORMULA = re.compile(r"\s*(?![-+](\d+\.?\d*([eE][-+]?\d+)?)?\Z)[-=+@\uff0d\uff1d\uff0b\uff20]")
_ESCAPE_NOTE = (
    "Text that a spreadsheet would run as a formula was given a leading apostrophe; "
    "Parquet keeps it exactly."
)
_NUMBERS_ONLY = (".npy", ".fvecs")
_TABLES = (".csv", ".tsv", ".parquet")
# MATLAB loads no larger variable from a v5 file.
_MAX_MAT_BYTES = 2**31 - 2**10

# A writer is given the path, the first batch and a list for notes to the user. It is then
# sent every batch, the first included, and None when it should finish the file.
type Writer = Generator[None, Vectors | None]


def write_vectors(
    path: str | os.PathLike[str], batches: Iterable[Vectors], inputs: Iterable[Path] = ()
) -> WriteResult:
    """Write batches of dense, real rows, with the columns that they carry.

    The suffix chooses the format: .npy, .csv, .tsv, .parquet, .fvecs or .mat. Beside
    ``out.npy`` or ``out.fvecs``, which hold only numbers, carried columns go to ``out.ids.csv``.
    Neither may replace one of the ``inputs``, or separate identifiers from their rows.
    """
    path, batches = Path(path), iter(batches)
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise ValueError(f"Cannot write {path}: end its name with one of {', '.join(_WRITERS)}.")
    if (first := next(batches, None)) is None:
        raise ValueError(f"Cannot write {path}: there are no rows.")
    first = _validate_batch(first, first, path)
    targets, sidecar = {path: write}, path.with_suffix(".ids.csv")
    notes, row_count = list[str](), 0
    has_sidecar = path.suffix.lower() in _NUMBERS_ONLY
    if has_sidecar and first.carried:
        targets[sidecar] = _write_carried
    elif has_sidecar and sidecar.exists():
        notes.append(f"{sidecar} described the rows that were replaced, and was removed.")
    check_outputs([path, sidecar if has_sidecar and (first.carried or notes) else None], inputs)

    with ExitStack() as stack:
        files = (
            atomic_paths_with_sidecars(path, [sidecar], _NUMBERS_ONLY)
            if has_sidecar
            else atomic_paths(path)
        )
        writers = []
        for temporary, write in zip(stack.enter_context(files), targets.values(), strict=False):
            writers.append(stack.enter_context(closing(write(temporary, first, notes))))
            next(writers[-1])
        for batch in chain([first], (_validate_batch(each, first, path) for each in batches)):
            row_count += len(batch.X)
            for writer in writers:
                writer.send(batch)
        for writer in writers:
            next(writer, None)
    summary = f"{row_count:,} rows of {first.X.shape[1]:,} values"
    return WriteResult(tuple(targets), summary, tuple(dict.fromkeys(notes)))


def check_table_path(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that :func:`write_table` cannot write, or that is one of the ``inputs``."""
    if path.suffix.lower() not in _TABLES:
        raise ValueError(f"Cannot write {path}: end its name with one of {', '.join(_TABLES)}.")
    check_outputs([path], inputs)


def write_table(
    path: Path, columns: dict[str, np.ndarray], inputs: Iterable[Path] = ()
) -> WriteResult:
    """Write named columns of one length to .csv, .tsv or .parquet."""
    check_table_path(path, inputs)
    row_count = len(next(iter(columns.values())))
    result = write_vectors(path, [Vectors(np.empty((row_count, 0)), columns)])
    return replace(result, summary=f"{row_count:,} rows")


def _validate_batch(batch: Vectors, first: Vectors, path: Path) -> Vectors:
    if is_sparse(batch.X) or batch.X.shape[1:] != first.X.shape[1:2]:
        raise ValueError(f"Cannot write {path}: its batches must be dense and of one width.")
    return batch


def _write_npy(path: Path, first: Vectors, notes: list[str]) -> Writer:
    row_count, dtype = 0, first.X.dtype
    with path.open("wb") as stream:

        def write_header() -> None:
            # NumPy pads the header, so that the row count can grow in place.
            shape = row_count, first.X.shape[1]
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)

        write_header()
        while batch := (yield):
            stream.write(np.ascontiguousarray(batch.X, dtype).data)
            row_count += len(batch.X)
        stream.seek(0)
        write_header()


def _write_fvecs(path: Path, first: Vectors, notes: list[str]) -> Writer:
    if first.X.dtype != np.float32:
        notes.append("Values were rounded to float32, the only type that fvecs holds.")
    row_count, width = 0, first.X.shape[1]
    with path.open("wb") as stream:
        while batch := (yield):
            records = np.empty((len(batch.X), 1 + width), "<f4")
            records.view("<i4")[:, 0] = width
            with np.errstate(over="ignore"):
                records[:, 1:] = batch.X
            require_finite(records, "The float32 output for fvecs", row_count)
            stream.write(records.data)
            row_count += len(records)


def _write_text(path: Path, first: Vectors, notes: list[str], features: bool = True) -> Writer:
    csv = import_extra("pyarrow.csv", "formats")

    def escape_formula(cell: str | None) -> str | None:
        if cell is None or not _FORMULA.match(cell):
            return cell
        if _ESCAPE_NOTE not in notes:
            notes.append(_ESCAPE_NOTE)
        return f"'{cell}"

    def build_table(batch: Vectors) -> Any:
        carried = {
            escape_formula(name): _map_text(escape_formula, cells)
            for name, cells in batch.carried.items()
        }
        # The shortest float64 digits round-trip to the same value in any float type.
        columns = np.array(batch.X.T, np.float64, order="C") if features else ()
        return _build_table(carried, {f"y{index}": column for index, column in enumerate(columns)})

    options = csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    with csv.CSVWriter(
        str(path), schema := _get_schema(build_table(first)), write_options=options
    ) as writer:
        while batch := (yield):
            writer.write(build_table(batch).cast(schema))


def _write_carried(path: Path, first: Vectors, notes: list[str]) -> Writer:
    return _write_text(path, first, notes, features=False)


def _write_parquet(path: Path, first: Vectors, notes: list[str]) -> Writer:
    pa, parquet = import_extra("pyarrow", "formats"), import_extra("pyarrow.parquet", "formats")

    def build_table(batch: Vectors) -> Any:
        if not batch.X.shape[1]:
            return _build_table(batch.carried, {})
        lists = pa.FixedSizeListArray.from_arrays(batch.X.ravel(), batch.X.shape[1])
        return _build_table(batch.carried, {"embedding": lists})

    schema, dictionary_columns = _get_schema(build_table(first)), list(first.carried)
    with parquet.ParquetWriter(path, schema, use_dictionary=dictionary_columns) as writer:
        while batch := (yield):
            writer.write(build_table(batch).cast(schema))


def _write_mat(path: Path, first: Vectors, notes: list[str]) -> Writer:
    """Write MATLAB's v5 format, whose column-major order needs every row before the first byte."""
    from scipy.io import savemat

    names = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in first.carried]
    names = [(name if name[:1].isalpha() else f"x{name}")[:63] for name in names]
    _require_distinct([*names, "embedding"])
    if names != list(first.carried):
        notes.append(f"The carried columns have the MATLAB names {', '.join(names)}.")
    row_count, width, carried = 0, first.X.shape[1], []
    dtype = np.dtype(np.float32 if first.X.dtype in (np.float16, np.float32) else np.float64)
    with tempfile.TemporaryFile(dir=path.parent) as spool, path.open("wb") as stream:
        while batch := (yield):
            row_count += len(batch.X)
            if (n_bytes := row_count * width * dtype.itemsize) > _MAX_MAT_BYTES:
                raise ValueError("A .mat variable holds at most 2 GB. Write .npy or .parquet.")
            spool.write(np.ascontiguousarray(batch.X, dtype).data)
            carried.append(batch.carried.values())
        parts = map(np.concatenate, zip(*carried, strict=True))
        columns = [_map_text(lambda cell: cell or "", cells) for cells in parts]
        savemat(stream, dict(zip(names, columns, strict=True)), oned_as="column")
        # SciPy would copy the matrix whole, so its element is laid out here: the tag, then the
        # class, the shape, the name and the values, each behind a tag and padded to 8 bytes.
        matlab_class, value_type = (7, 7) if dtype == np.float32 else (6, 9)
        header = struct.pack(
            "=10I", 6, 8, matlab_class, 0, 5, 8, row_count, width, 1, len("embedding")
        )
        header += struct.pack("=16s2I", b"embedding", value_type, n_bytes)
        size = n_bytes + -n_bytes % 8
        stream.write(struct.pack("=2I", 14, len(header) + size) + header)
        start = stream.tell()
        stream.truncate(start + size)
        spool.seek(0)
        for block in iter_row_blocks(row_count, width):
            rows = spool.read((block.stop - block.start) * width * dtype.itemsize)
            for index, column in enumerate(np.frombuffer(rows, dtype).reshape(-1, width).T.copy()):
                stream.seek(start + (index * row_count + block.start) * dtype.itemsize)
                stream.write(column.data)


def _map_text(convert: Callable[[str | None], str | None], cells: np.ndarray) -> np.ndarray:
    """Apply ``convert`` to each cell of a text column. Binary cells become hexadecimal first."""
    if cells.dtype.kind not in "OUT":
        return cells
    return np.array([convert(c.hex() if isinstance(c, bytes) else c) for c in cells], object)


def _build_table(carried: dict[Any, np.ndarray], features: dict[str, Any]) -> Any:
    _require_distinct([*carried, *features])
    return import_extra("pyarrow", "formats").table(carried | features)


def _get_schema(table: Any) -> Any:
    """Return a table's schema, with type string for a column that holds only nulls so far."""
    pa = import_extra("pyarrow", "formats")
    return pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in table.schema)


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"Two output columns would be called {name!r}. Rename the carried one.")


_WRITERS: dict[str, Callable[[Path, Vectors, list[str]], Writer]] = {
    ".npy": _write_npy,
    ".csv": _write_text,
    ".tsv": _write_text,
    ".parquet": _write_parquet,
    ".fvecs": _write_fvecs,
    ".mat": _write_mat,
}
