"""Vectors from Arrow tables: one column for each feature, or one column of vectors."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from numax.core.arrays import Matrix, is_sparse, iter_row_blocks
from numax.data.containers import require_exact
from numax.io.arrays import SPARSE_ROW_ELEMENTS
from numax.io.columns import IDENTIFIER_REMEDY, is_identifier_name
from numax.io.errors import NO_ROWS, FileError, format_list, wrap_read_errors
from numax.io.source import Column, Source, Vectors, as_columns
from numax.io.vector_columns import (
    VectorError,
    compute,
    convert_numbers,
    decode_vectors,
    is_number_type,
    is_vector_column,
    pa,
)

# A ``pyarrow.Table`` or ``RecordBatch``.
type Table = Any
# The names that pandas gives to an index that it has written, and perhaps read back.
_is_pandas_index = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?").fullmatch
_is_token_name = re.compile(r"(.*_)?(ids|tokens|mask)", re.IGNORECASE).fullmatch
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class TableSource(Source):
    """A table whose columns are features, carried beside them, or ignored beside vectors."""

    n_features = 0  # Until the columns are selected.

    @abstractmethod
    def read_tables(self, whole: bool) -> Iterator[Table]:
        """Yield the selected ``columns`` in batches, or ``whole`` as one table."""

    def select_columns(
        self, schema: Any, first_cells: Mapping[str, Sequence[str]], index: Sequence[str] = ()
    ) -> None:
        """Select the features, and carry the columns in the options and a data frame's ``index``.

        ``first_cells`` holds a sample of each text column.
        """
        names, types = schema.names, dict(zip(schema.names, schema.types, strict=True))
        for name, count in Counter(names).items():
            if count > 1:
                raise FileError(self.path, f"{count} columns are called {name!r}. Rename them")
        pandas_index = (schema.pandas_metadata or {}).get("index_columns", [])
        virtual = self._get_partition_values() | self._get_range_indexes(pandas_index)
        virtual = {name: values for name, values in virtual.items() if name not in names}
        requested = [self._find_column(names, each, list(virtual)) for each in self.options.carried]
        self.set_role_columns(requested)
        carried = [*requested, *index, *pandas_index]
        self.carried_columns = [name for name in names if name in carried or _is_pandas_index(name)]
        self._virtual_columns = {
            name: values
            for name, values in virtual.items()
            if name in requested or isinstance(values, range)
        }

        others = [n for n in names if n not in self.carried_columns and types[n] != pa.null()]
        vectors = [n for n in others if is_vector_column(n, types[n], first_cells.get(n, ()))]
        if self.options.key:
            self.features = [self._find_column(names, self.options.key)]
        elif len(vectors) > 1 or (vectors and _is_token_name(vectors[0])):
            problem = "several columns hold vectors" if vectors[1:] else "it may hold only tokens"
            raise FileError(self.path, f"{problem}. Choose one: --key {' or '.join(vectors)}")
        elif not (features := vectors or others):
            raise FileError(self.path, "it has no column of features")
        else:
            self.features = features
        is_selected = bool(self.options.key or vectors)
        self.has_vector_column = is_selected and not is_number_type(types[self.features[0]])
        self.columns = self.features + self.carried_columns
        roles = {
            "columns": self.features,
            "carrying": [*self._virtual_columns, *self.carried_columns],
            "leaving out": sorted(set(names) - set(self.columns), key=names.index),
        }
        self.details += [f"{role} {format_list(roles[role], 7)}" for role in roles if roles[role]]
        if self.has_vector_column:
            self._inspect_vector_column()
        else:
            self._inspect_feature_columns(types)

    def read_batches(self, whole: bool) -> Iterator[Vectors]:
        """Convert the tables."""
        convert = self._decode_vectors if self.has_vector_column else self._stack_features
        width, table_start = SPARSE_ROW_ELEMENTS if self.is_sparse else self.n_features, 0
        for table in filter(len, self.read_tables(whole)):
            blocks = iter_row_blocks(len(table), width, self.options.batch_elements)
            for block in [slice(0, None)] if whole else blocks:
                rows, start = table[block], table_start + block.start
                X, carried = convert(rows, start), self._generate_columns(start, len(rows))
                carried |= {n: self._read_carried(rows, n, start) for n in self.carried_columns}
                yield Vectors(X, carried)
            table_start += len(table)

    def _inspect_vector_column(self) -> None:
        if (table := next(filter(len, self.read_tables(whole=False)), None)) is None:
            raise FileError(self.path, NO_ROWS)
        first = self._decode_vectors(table[:1], 0)
        self.n_features, self.dtype, self.is_sparse = first.shape[1], first.dtype, is_sparse(first)

    def _inspect_feature_columns(self, types: dict[str, Any]) -> None:
        explicit = {
            self._find_column(list(types), column)
            for column in as_columns(self.options.feature_column)
        }
        self.implicit_features = {i: n for i, n in enumerate(self.features) if n not in explicit}
        if names := [repr(n) for n in self.features if not is_number_type(types[n])]:
            remedy = "Name each with --id-column or --label-column, or vectors with --key"
            raise FileError(self.path, f"{format_list(names)} holds text or objects. {remedy}")
        if names := [repr(n) for n in self.implicit_features.values() if is_identifier_name(n)]:
            problem = f"{format_list(names)} is named like identifiers or labels"
            raise FileError(self.path, f"{problem}. {IDENTIFIER_REMEDY}")
        self.n_features, self.feature_names = len(self.features), self.features
        distinct = {types[name] for name in self.features}
        self.dtype = np.result_type(*(convert_numbers(pa.array([], each)) for each in distinct))

    def _get_partition_values(self) -> dict[str, Any]:
        """Return the columns that Hive partitioning stores in ``name=value`` directories."""
        pairs = (part.split("=", 1) for part in self.path.absolute().parent.parts if "=" in part)
        return {unquote(name): None if v == _HIVE_NULL else unquote(v) for name, v in pairs}

    def _get_range_indexes(self, pandas_index: list[Any]) -> dict[str, Any]:
        """Return a named ``RangeIndex``, which pandas stores only as metadata."""
        ranges = {
            str(entry["name"]): range(entry["start"], entry["stop"], entry["step"])
            for entry in pandas_index
            if isinstance(entry, dict) and entry["name"] is not None
        }
        # Filtering an Arrow table leaves its pandas metadata stale.
        return {
            name: values for name, values in ranges.items() if len(values) == self._count_rows()
        }

    def _count_rows(self) -> int:
        return self.n_samples or sum(map(len, self.read_tables(whole=False)))

    def _generate_columns(self, start: int, row_count: int) -> dict[str, np.ndarray]:
        return {
            name: values.start + values.step * np.arange(start, start + row_count)
            if isinstance(values, range)
            else np.full(row_count, values, object)
            for name, values in self._virtual_columns.items()
        }

    def _find_column(self, names: list[str], column: Column, virtual: Sequence[str] = ()) -> str:
        if column in virtual:
            return str(column)
        fold = str if column in names else str.lower
        indices = {i for i, name in enumerate(names) if fold(name) == fold(str(column))}
        if re.fullmatch(r"-?\d+", str(column)) and -len(names) <= int(column) < len(names):
            indices = {int(column) % len(names), *(indices if isinstance(column, str) else ())}
        if not indices:
            available = format_list([*virtual, *names])
            raise FileError(self.path, f"it has no column {column!r}, only {available}")
        if len(indices) > 1:
            remedy = " or ".join(f"{i - len(names)} for {names[i]!r}" for i in sorted(indices))
            raise FileError(self.path, f"{column!r} matches several columns. Give {remedy}")
        return names[indices.pop()]

    def _stack_features(self, table: Table, start: int) -> np.ndarray:
        columns = np.empty((self.n_features, len(table)), self.dtype)
        for name, out in zip(self.features, columns, strict=True):
            out[:] = values = convert_numbers(self._get_complete_column(table, name, start))
            if values.dtype != self.dtype and self.dtype.kind == "f":
                with wrap_read_errors(self.path, "its columns have no common type"):
                    require_exact(values, f"column {name!r}", start)
        return columns.T

    def _decode_vectors(self, table: Table, start: int) -> Matrix:
        cells = self._get_complete_column(table, name := self.features[0], start)
        try:
            return decode_vectors(cells, self.n_features or None)
        except VectorError as error:
            problem, *row = error.args
            location = f"row {start + row[0]} of {name!r}" if row else f"column {name!r}"
            raise FileError(self.path, f"{location} {problem}") from None

    def _read_carried(self, table: Table, name: str, start: int) -> np.ndarray:
        stored = getattr(table[name].type, "storage_type", table[name].type)
        if pa.types.is_integer(stored) or pa.types.is_floating(stored):
            return convert_numbers(self._get_complete_column(table, name, start))
        target = pa.large_binary() if "binary" in str(stored) else pa.large_string()
        stored = pa.dictionary(pa.int32(), target) if pa.types.is_dictionary(stored) else stored
        return table[name].cast(stored).cast(target).to_numpy(zero_copy_only=False)

    def _get_complete_column(self, table: Table, name: str, start: int) -> Any:
        if (column := table[name]).null_count:
            row = start + compute.index(column.is_null(), True).as_py()
            raise FileError(self.path, f"column {name!r} is empty in row {row}. Fill or drop it")
        return column
