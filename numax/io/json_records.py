"""The reader for JSON lines, and for a JSON array of records."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numax.io.errors import NO_ROWS, FileError, wrap_read_errors
from numax.io.extras import import_extra
from numax.io.source import ReadOptions, require_free_memory
from numax.io.tables import Table
from numax.io.text import (
    SAMPLE_CHARACTERS,
    TextSource,
    choose_block_bytes,
    create_temporary_path,
    infer_type,
    open_stream,
    read_lines,
)
from numax.io.vector_columns import pa

arrow_json = import_extra("pyarrow.json", "formats")
_NOT_JSON = "it is truncated, or not strict JSON (no NaN or comments) with uniform records"
# Python's objects take about this many bytes for each character of JSON.
_BYTES_PER_CHARACTER = 8


class JsonSource(TextSource):
    """Records that are JSON objects or arrays of numbers. The first object fixes the columns."""

    def __init__(self, path: Path, options: ReadOptions, resources: ExitStack) -> None:
        super().__init__(path, options)
        with wrap_read_errors(path, _NOT_JSON):
            self._file, lines = path, _read_sample(path)
            # Arrow parses only one object on each line, so any other form is converted to that.
            if (is_document := _is_document(path, lines)) or lines[0].lstrip().startswith("["):
                self._file = create_temporary_path(resources)
                items = _split_document(path) if is_document else read_lines(path)
                _write_objects(items, self._file)
                lines = _read_sample(self._file, path)
            records = [json.loads(line) for line in lines]
        self._sample = {
            name: [record[name] for record in records if record.get(name) is not None]
            for name in records[0]
        }
        self._block_bytes = choose_block_bytes(lines, options)
        self._types = {name: _infer_json_type(cells) for name, cells in self._sample.items()}
        text = {name: [c for c in cells if type(c) is str] for name, cells in self._sample.items()}
        self.select_columns(pa.schema(self._types), text)

    def read_tables(self, whole: bool) -> Iterator[Table]:
        """Parse the file."""
        types = {name: self._types[name] for name in self.columns}
        for name in set(self.carried_columns) - {self.importance_name}:
            if set(map(type, cells := self._sample[name])) == {int}:
                types[name] = pa.uint64() if max(cells) >= 2**63 else pa.int64()
        behavior = "ignore" if self.has_vector_column else "error"
        parse = arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior=behavior)
        arguments = open_stream(self._file), arrow_json.ReadOptions(whole, self._block_bytes), parse
        with wrap_read_errors(self.path, _NOT_JSON):
            if whole:
                yield arrow_json.read_json(*arguments)
            else:
                yield from arrow_json.open_json(*arguments)


def _read_sample(path: Path, original: Path | None = None) -> list[str]:
    if not (lines := list(filter(str.strip, read_lines(path, SAMPLE_CHARACTERS)))):
        raise FileError(original or path, NO_ROWS)
    return lines


def _is_document(path: Path, lines: list[str]) -> bool:
    """Tell whether a file is one JSON value. Writers use either suffix for either form."""
    try:
        first = json.loads(lines[0])
    except json.JSONDecodeError:
        return True
    is_json_suffix = ".json" in map(str.lower, path.suffixes[-2:])
    return len(lines) == 1 and (isinstance(first, list) or is_json_suffix)


def _split_document(path: Path) -> Iterable[str]:
    text = "".join(read_lines(path))
    require_free_memory(_BYTES_PER_CHARACTER * len(text))
    if not isinstance(document := json.loads(text), list):
        remedy = "Save an array with one record for each sample, as to_json(orient='records') does"
        raise FileError(path, f"it holds one JSON object. {remedy}")
    is_one_vector = any(isinstance(item, int | float) for item in document[:1])
    return map(json.dumps, [document] if is_one_vector else document)


def _write_objects(records: Iterable[str], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for record in filter(None, map(str.strip, records)):
            file.write(f'{{"vector": {record}}}\n' if record[0] == "[" else f"{record}\n")


def _infer_json_type(cells: list[Any]) -> Any:
    """Infer the Arrow type of JSON values, none of them null."""
    match cells[0] if cells else "":
        case bool():
            return pa.bool_()
        case int() | float():
            return infer_type([json.dumps(cell) for cell in cells if type(cell) in (int, float)])
        case list():
            items = [item for cell in cells if type(cell) is list for item in cell[:8]]
            item_type = _infer_json_type([item for item in items if item is not None])
            return pa.list_(pa.float64() if item_type == pa.int64() else item_type)
        case dict() as record:
            fields = {name: cell for name, cell in record.items() if cell is not None}
            return pa.struct({name: _infer_json_type([cell]) for name, cell in fields.items()})
    return pa.string()
