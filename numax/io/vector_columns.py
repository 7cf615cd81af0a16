"""Arrow columns with a whole vector in each cell: lists, tensors, Spark ML vectors or text."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from numax.core.arrays import Matrix
from numax.io.extras import import_extra
from numax.io.layout import VECTOR

pa, compute = import_extra("pyarrow", "formats"), import_extra("pyarrow.compute", "formats")
_SPARK_FIELDS = ["type", "size", "indices", "values"]
# Spark stores each row in its shorter form, so only the width shows whether the data is sparse.
_MAX_DENSE_SPARK_WIDTH = 4096
_is_vector_text = re.compile(VECTOR, re.IGNORECASE).fullmatch
_is_vector_name = re.compile(r"(.*_)?(emb|embeddings?|vec|vectors?)", re.IGNORECASE).fullmatch


class VectorError(ValueError):
    """A column cannot be decoded. The arguments are the problem and, if known, the row index."""


def is_vector_column(name: str, arrow_type: Any, first_cells: Sequence[str]) -> bool:
    """Tell whether a column appears to hold vectors, even in a form that cannot be decoded."""
    if is_text_type(arrow_type) or "binary" in str(arrow_type):
        is_printed = any(_is_vector_text(cell.strip()) for cell in first_cells)
        return is_printed or bool(_is_vector_name(name))
    if pa.types.is_struct(arrow_type):  # Most structs are metadata, even those with lists.
        fields = arrow_type.names
        if fields != _SPARK_FIELDS and not any(map(_is_vector_name, [name, *fields])):
            return False
    is_named_list = _is_list_type(arrow_type) and bool(_is_vector_name(name))
    return is_named_list or _contains_numeric_list(arrow_type)


def decode_vectors(cells: Any, width: int | None) -> Matrix:
    """Stack ``cells``, none of them null. By default, ``width`` is that of the first."""
    tensor_type = cells.type if isinstance(cells.type, pa.FixedShapeTensorType) else None
    if isinstance(cells.type, pa.BaseExtensionType):
        cells = cells.cast(cells.type.storage_type)
    if pa.types.is_struct(cells.type):
        return _decode_spark_vectors(cells, width)
    if is_text_type(cells.type) or "binary" in str(cells.type):
        cells = _parse_text(cells)
    X = _flatten_lists(cells, width)
    if tensor_type is None or tensor_type.permutation is None:
        return X
    logical_order = np.arange(X.shape[1]).reshape(tensor_type.shape)
    return X[:, logical_order.transpose(tensor_type.permutation).ravel()]


def is_number_type(arrow_type: Any) -> bool:
    """Tell whether an Arrow type is a numeric or boolean scalar."""
    return re.match(r"u?int\d|(half)?float|double|decimal|bool", str(arrow_type)) is not None


def is_text_type(arrow_type: Any) -> bool:
    """Tell whether an Arrow type is a string, of any layout."""
    return re.match(r"(dictionary<values=|large_)?string", str(arrow_type)) is not None


def convert_numbers(column: Any) -> np.ndarray:
    """Convert a numeric column to NumPy. Decimals become float64, or int64 if their scale is 0."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64() if column.type.scale else pa.int64())
    return column.to_numpy(zero_copy_only=False)


def _is_list_type(arrow_type: Any) -> bool:
    return hasattr(arrow_type, "value_field")


def _contains_numeric_list(arrow_type: Any) -> bool:
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if pa.types.is_struct(arrow_type):
        return any(_contains_numeric_list(field.type) for field in arrow_type)
    if not _is_list_type(arrow_type):
        return False
    inner = arrow_type.value_type
    return is_number_type(inner) or (_is_list_type(inner) and _contains_numeric_list(inner))


def _flatten_lists(cells: Any, width: int | None) -> np.ndarray:
    """Flatten lists of any depth, such as the 1 x d output of an encoder."""
    if not (_is_list_type(cells.type) and _contains_numeric_list(cells.type)):
        raise VectorError(f"holds {cells.type} values, not vectors")
    row_count, offsets, values = len(cells), np.arange(len(cells) + 1), cells
    while _is_list_type(values.type):
        lengths = compute.list_value_length(values).to_numpy(zero_copy_only=False)
        offsets, values = np.r_[0, np.cumsum(lengths)][offsets], compute.list_flatten(values)
        if values.null_count:
            index = compute.index(values.is_null(), True).as_py()
            row = np.searchsorted(offsets, index, "right") - 1
            raise VectorError("has a missing value. Fill or drop it", row)
    _check_widths(widths := np.diff(offsets), width or max(1, widths[0]))
    return convert_numbers(values).reshape(row_count, -1)


def _check_widths(widths: np.ndarray, expected: int) -> None:
    for row in np.flatnonzero(widths != expected)[:1]:
        raise VectorError(f"has {widths[row]} values, not {expected}", row)


def _decode_spark_vectors(cells: Any, width: int | None) -> Matrix:
    """Decode Spark ML's ``VectorUDT``, whose ``type`` is 0 for a sparse row and 1 for a dense."""
    from scipy.sparse import csr_array

    if (names := cells.type.names) != _SPARK_FIELDS:
        problem = f"holds nested objects with the fields {', '.join(names[:8])}"
        raise VectorError(f"{problem}. Save one list of numbers in each row of a top-level column")
    kinds, sizes, sparse_indices, values = cells.flatten()
    is_dense = convert_numbers(kinds) == 1
    lengths = convert_numbers(compute.list_value_length(values))
    widths = np.where(is_dense, lengths, convert_numbers(sizes.fill_null(0)))
    _check_widths(widths, width := width or int(widths[0]))
    indptr = np.r_[0, np.cumsum(lengths)]
    indices = np.arange(indptr[-1]) - np.repeat(indptr[:-1], lengths)
    sparse_indices = compute.list_flatten(sparse_indices.filter(~is_dense))
    indices[np.repeat(~is_dense, lengths)] = convert_numbers(sparse_indices)
    data = convert_numbers(compute.list_flatten(values)).copy()
    X = csr_array((data, indices, indptr), shape=(len(cells), width))
    X.check_format(full_check=True)
    return X if width > _MAX_DENSE_SPARK_WIDTH else X.toarray()


def _parse_text(cells: Any) -> Any:
    """Parse printed vectors, such as ``[1, 2]``, ``[1. 2.]`` or ``{1,2}``."""
    is_binary = "binary" in str(cells.type)
    if is_binary or re.fullmatch(r"[A-Za-z\d+/]{8,}={0,2}", cells[0].as_py()):
        problem = f"holds {'bytes' if is_binary else 'base64 or other text'} of an unknown type"
        raise VectorError(f"{problem}. Decode each cell to a list of numbers (numpy.frombuffer)")
    text = cells.cast(pa.large_string())
    is_invalid = compute.invert(compute.match_substring_regex(text, r"[\]}]\s*$"))
    if not compute.any(is_invalid).as_py():
        with suppress(pa.ArrowInvalid), ThreadPoolExecutor(pa.cpu_count()) as pool:
            return pa.chunked_array(pool.map(_split_numbers, getattr(text, "chunks", [text])))
        is_invalid = compute.match_substring_regex(text, r"\.\.\.|[^-+.,\deE\s\[\]{}]")
    if (row := compute.index(is_invalid, True).as_py()) < 0:
        raise VectorError("has a cell that is not a flat list of numbers")
    if "..." in text[row].as_py():
        raise VectorError("is a printed array, elided with '...'. Save it as Parquet or npy", row)
    raise VectorError("is not a complete list of numbers", row)


def _split_numbers(text: Any) -> Any:
    contents, list_type = compute.ascii_trim(text, "[]{} \r\n"), pa.list_(pa.float64())
    with suppress(pa.ArrowInvalid):  # Most writers use one separator throughout.
        separator = ", " if ", " in "".join(contents[:1].tolist()) else ","
        return compute.split_pattern(contents, separator).cast(list_type)
    spaced = compute.replace_substring_regex(contents, r"np\.float\d+\(|[,)]", " ")
    return compute.ascii_split_whitespace(compute.ascii_trim_whitespace(spaced)).cast(list_type)
