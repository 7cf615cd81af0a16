"""The reader for delimited text: CSV, TSV and word vectors."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import reduce
from itertools import islice
from pathlib import Path

import numpy as np

from numax.io.errors import FileError
from numax.io.extras import import_extra
from numax.io.layout import NUMBER, VECTOR, Layout, find_decimal, find_dialect
from numax.io.source import COMPRESSIONS, ReadOptions
from numax.io.tables import Table
from numax.io.text import (
    NOT_UTF8,
    SAMPLE_CHARACTERS,
    TextSource,
    choose_block_bytes,
    create_temporary_path,
    infer_type,
    open_stream,
    read_lines,
)
from numax.io.vector_columns import compute, pa

csv = import_extra("pyarrow.csv", "formats")
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_ends_in_exponent = re.compile(rb"[eE][-+]\d\d+\W*$").search
_is_escaped = re.compile('"[^"]*(""[^"]*)+"').fullmatch


class DelimitedSource(TextSource):
    """A delimited UTF-8 table, compressed or not."""

    def __init__(self, path: Path, options: ReadOptions, resources: ExitStack) -> None:
        super().__init__(path, options)
        self._file, lines = path, list(read_lines(path, SAMPLE_CHARACTERS))
        delimiter = find_dialect(text := "".join(lines), options.delimiter)[0]
        if len(delimiter.encode()) != 1 or options.decimal not in (None, ".", ","):
            raise FileError(path, "--delimiter takes one ASCII character, and --decimal '.' or ','")
        if delimiter == " " and "  " in re.sub('".*"', "x", text):
            # Arrow cannot split at runs of spaces, so it is given a copy without them.
            self._file = create_temporary_path(resources)
            _collapse_spaces(path, self._file)
            lines = list(read_lines(self._file, SAMPLE_CHARACTERS))
        layout = self._layout = Layout(path, lines, len(text) >= SAMPLE_CHARACTERS, options)
        self._names, index, empty = layout.get_column_names()
        self._block_bytes = choose_block_bytes(lines, options)
        if layout.declared_row_count:
            self.set_row_count(layout.declared_row_count, "rows by its first line")
        sample = dict(zip(self._names, zip(*layout.rows, strict=True), strict=True))
        self._types = {n: pa.null() if n in empty else infer_type(sample[n]) for n in sample}
        schema = pa.schema([(name, self._types[name]) for name in self._names])
        self.select_columns(schema, {}, index)
        self._check_last_exponent()
        self.feature_names = self.feature_names if layout.header else None
        cells = [] if self.has_vector_column else [c for n in self.features for c in sample[n]]
        self.decimal = options.decimal or find_decimal(path, cells, delimiter)
        self.details += [f"split at {_DELIMITER_NAMES.get(delimiter, delimiter)}"]
        self.details += ["with a header" if layout.header else "no header"]
        self.details += ["decimal commas"] * (self.decimal == ",")
        self.details += [f"{layout.title_count} title line(s) skipped"] * (layout.title_count > 0)

    def read_tables(self, whole: bool) -> Iterator[Table]:
        """Parse the file."""
        delimiter, quoted = self._layout.delimiter, self._layout.is_quoted
        numeric = set() if self.has_vector_column else set(self.features)
        textual = [n for n in self._names if n not in numeric and self._types[n] != pa.null()]
        read = csv.ReadOptions(column_names=self._names, skip_rows=self._layout.skipped_lines)
        parse = csv.ParseOptions(delimiter=delimiter, quote_char=quoted and '"')
        convert = csv.ConvertOptions(null_values=[""], decimal_point=self.decimal)
        strings = dict.fromkeys(textual + self.carried_columns, pa.string())
        convert.column_types = self._types | strings
        read.block_size, parse.newlines_in_values = self._block_bytes, quoted and bool(textual)
        if whole:
            # On an error, fall back to the serial parser: only it reports row numbers.
            with suppress(pa.ArrowInvalid):
                table = csv.read_csv(open_stream(self._file), read, parse, convert)
                yield self._clean_table(table, textual)
                return
        read.use_threads, blank = False, f"{delimiter} \t"
        parse.invalid_row_handler = lambda row: "error" if row.text.strip(blank) else "skip"
        try:
            with csv.open_csv(open_stream(self._file), read, parse, convert) as reader:
                tables = [pa.Table.from_batches(reader, reader.schema)] if whole else reader
                yield from (self._clean_table(table, textual) for table in tables)
        except pa.ArrowInvalid as error:
            raise FileError(self.path, self._format_parse_error(str(error))) from error

    def _check_last_exponent(self) -> None:
        """Detect truncation in a number such as 1.5e-07, if every sampled row ends in one."""
        rows, path = self._layout.rows[:-1], self.path
        if not rows or path.suffix.lower() in COMPRESSIONS:
            return
        if all(_ends_in_exponent(row[-1].encode()) for row in rows):
            tail = np.fromfile(path, np.uint8, offset=max(0, path.stat().st_size - 8)).tobytes()
            if not (tail[-1:].isspace() or _ends_in_exponent(tail)):
                raise FileError(path, "it is truncated: its last number lacks its exponent")

    def _clean_table(self, table: Table, text_columns: list[str]) -> Table:
        """Refuse rows that an unbalanced quote mark encloses, and drop rows of only delimiters."""
        numbers = rf"(?i)([{self._layout.delimiter}\n] *{NUMBER}){{{min(self.n_features, 8)}}}"
        # Beside a column of vectors, a document may contain numbers and line breaks.
        row_pattern = rf"\t{VECTOR}" if self.has_vector_column else numbers
        for name in set(text_columns) - set(self.features):
            multiline = table[name].filter(compute.match_substring(table[name], "\n"))
            enclosing = multiline.filter(compute.match_substring_regex(multiline, row_pattern))
            for cell in enclosing[:1].to_pylist():
                problem = f"the quote mark before {cell[:30]!r} encloses whole rows"
                raise FileError(self.path, f"{problem}. Quote that cell, and double the mark")
        first = table[self.features[0]]
        if first.null_count or (self.has_vector_column and compute.index(first, "").as_py() >= 0):
            filled = (compute.not_equal(c.cast("string").fill_null(""), "") for c in table.columns)
            return table.filter(reduce(compute.or_, filled))
        return table

    def _read_carried(self, table: Table, name: str, start: int) -> np.ndarray:
        cells = super()._read_carried(table, name, start)
        # pandas quotes a cell that holds a quote mark, and the first may come after the sample.
        for row, cell in enumerate([] if self._layout.is_quoted else cells):
            cells[row] = cell[1:-1].replace('""', '"') if _is_escaped(cell) else cell
        return cells

    def _format_parse_error(self, message: str) -> str:
        """Reword Arrow's ``message`` with the line number, the column name and the remedy."""
        if match := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.{0,40})", message):
            problem = f"({match[4]}) has {match[3]} cells, not {match[2]}. Correct or delete it"
        elif match := re.search(r"#(\d+): Row #(\d+): .*invalid value '([^']{0,40})", message):
            problem = (
                f"has {match[3]!r} in column {self._names[int(match[1])]!r}, which is not a "
                f"number with the decimal mark {self.decimal!r}. Correct it, or set --decimal"
            )
        else:
            return NOT_UTF8 if "UTF8" in message else message[:200]
        # Arrow counts rows from 1, without the empty lines among the data.
        skipped, row = self._layout.skipped_lines, int(re.findall(r"Row #(\d+)", message)[0])
        reader = self._layout.create_reader(islice(read_lines(self._file), skipped, None))
        next(islice(filter(None, reader), row - skipped - 1, None), None)
        return f"line {skipped + reader.line_num} {problem}"


def _collapse_spaces(path: Path, target: Path) -> None:
    """Copy a table, with one space between its cells and none around them."""
    with io.BufferedReader(open_stream(path), 2**18) as stream, target.open("wb") as copy:
        while lines := [line.removeprefix(BOM_UTF8).strip() for line in stream.readlines(2**18)]:
            codes = np.frombuffer(b"\n".join([*lines, b" "]), np.uint8)
            is_text = codes != ord(" ")
            copy.write(codes[:-1][is_text[:-1] | is_text[1:]].data)
