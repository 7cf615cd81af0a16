"""Readers for tables whose columns have types: Parquet and Arrow IPC."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

from numax.io.arrays import SPARSE_ROW_ELEMENTS
from numax.io.extras import import_extra
from numax.io.source import ReadOptions
from numax.io.tables import Table, TableSource
from numax.io.vector_columns import is_text_type, pa

_SAMPLE_ROWS = 8


class ParquetSource(TableSource):
    """A Parquet file."""

    def __init__(self, path: Path, options: ReadOptions, resources: ExitStack) -> None:
        super().__init__(path, options)
        stream, parquet = pa.OSFile(str(path)), import_extra("pyarrow.parquet", "formats")
        # Without a buffer, Arrow loads a column's whole row group, which may be the whole file.
        self._file = parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        resources.enter_context(stream)
        self.set_row_count(self._file.metadata.num_rows, "rows by its footer")
        names = _get_text_columns(schema := self._file.schema_arrow)
        batches = self._file.iter_batches(_SAMPLE_ROWS, columns=names, use_threads=False)
        self.select_columns(schema, _sample_text(batches, names))

    def read_tables(self, whole: bool) -> Iterator[Table]:
        """Read the file."""
        if whole:
            return iter([self._file.read(self.columns)])
        width = SPARSE_ROW_ELEMENTS if self.is_sparse else self.n_features
        batch_size = max(1, self.options.batch_elements // width) if width else 1
        return self._file.iter_batches(batch_size, columns=self.columns, use_threads=False)


class ArrowSource(TableSource):
    """An Arrow IPC file (Feather) or stream."""

    def __init__(self, path: Path, options: ReadOptions, resources: ExitStack) -> None:
        super().__init__(path, options)
        file = resources.enter_context(pa.OSFile(str(path)))
        if file.read(6) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            # The first batch is read for its width, and may be the whole file.
            get_batch = lru_cache(1)(reader.get_batch)
            self._open_batches = lambda: map(get_batch, range(reader.num_record_batches))
        else:
            self._open_batches = lambda: pa.ipc.open_stream(file.get_stream(0, file.size()))
            reader = self._open_batches()
        names = _get_text_columns(reader.schema)
        self.select_columns(reader.schema, _sample_text(self.read_tables(whole=False), names))

    def read_tables(self, whole: bool) -> Iterator[Table]:
        """Read the file."""
        batches = self._open_batches()
        for table in [pa.Table.from_batches(batches)] if whole else batches:
            table.validate(full=True)  # Arrow's kernels do not check offsets.
            yield table


def _get_text_columns(schema: Any) -> list[str]:
    return [field.name for field in schema if is_text_type(field.type)]


def _sample_text(batches: Iterable[Table], names: list[str]) -> dict[str, list[str]]:
    if not names or (batch := next(filter(len, batches), None)) is None:
        return {}
    columns = zip(batch.schema.names, batch[:_SAMPLE_ROWS].columns, strict=True)
    return {name: list(filter(None, cells.to_pylist())) for name, cells in columns if name in names}
