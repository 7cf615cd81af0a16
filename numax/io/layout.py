"""The layout of a delimited table, inferred from its first lines.

The standard library finds the delimiter. This module decides what sniffers decide by dropping
rows: which lines are titles, and whether the first row is data. An ambiguous layout is an error.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from numax.io.errors import NO_ROWS, FileError, format_list
from numax.io.source import ReadOptions

type Row = list[str]
# Commas come last, since between tabs or semicolons they are decimal marks.
_DELIMITERS = "\t;|,"
# Any spelling of a number: the parser, which knows the decimal mark, is the strict one.
NUMBER = r"[+-]?(?:(?:\d[\d.,]*|[.,]\d+)(?:e[+-]?\d+)?|nan|inf|infinity)"
VECTOR = r"[\[{]\[?\s*(?:[-+.\de]+[,\s][-+.,\s\denaif]+|np\.float[^\]]+)\]?[\]}]"
is_value = re.compile(f"{NUMBER}|{VECTOR}", re.IGNORECASE).fullmatch
_is_index_name = re.compile(r"|Unnamed: [\d.]+").fullmatch
# A printed vector or a document is often longer than the module's own limit.
csv.field_size_limit(max(csv.field_size_limit(), 2**30))


class Layout:
    """The dialect, the header and the first rows of a table.

    Attributes
    ----------
    header : list of str
        Empty if the table has none.
    skipped_lines, title_count : int
        The number of lines above the data, and how many of them are titles.
    declared_row_count : int
        The number of rows that a word2vec or fastText file states, or 0.
    """

    def __init__(self, path: Path, lines: list[str], is_sample: bool, options: ReadOptions) -> None:
        self.delimiter, self.is_quoted = find_dialect("".join(lines), options.delimiter)
        rows, line_offsets = [], [0]
        for row in (reader := self.create_reader(lines)):
            rows.append([cell.strip() for cell in row])
            line_offsets.append(reader.line_num)
        rows = rows[: max(2, len(rows) - is_sample)]  # A sample may end inside a cell.
        # A leading "# " starts a comment, unless the line may be a header or a row of the table.
        body = [row for row in rows if any(row) and row[0][:1] != "#"] or rows
        is_plain = self.delimiter == " " and all(is_value("".join(row[:1])) for row in body[:20])
        for index, _ in enumerate(takewhile(lambda line: line[:2] == "# ", lines[: len(rows)])):
            if len(rows[index]) != len(body[-1]) or (is_plain and "#" not in options.carried):
                rows[index] = []
        shape = re.fullmatch(r"(\d+) (\d+)\s*", lines[0]) if rows[1:] else None
        if shape and sum(map(bool, rows[1][1:])) == int(shape[2]) > 1:
            start, self.header, self.declared_row_count = 1, list[str](), int(shape[1])
        else:
            has_row_names = sum(line[0] == '"' for line in lines) > 1
            start, self.header = _find_data_start(path, rows, options, has_row_names)
            self.declared_row_count = 0
        self.skipped_lines = line_offsets[start]
        filled_lines = sum(bool(lines[offset].strip()) for offset in line_offsets[:start])
        self.title_count = filled_lines - bool(self.header)
        self.rows = [row for row in rows[start:] if len(row) == len(self.header or rows[start])]

    def create_reader(self, lines: Iterable[str]) -> Any:
        """Return a ``csv.reader`` that splits ``lines`` as Arrow will."""
        quote = '"' if self.is_quoted else None
        return csv.reader(lines, delimiter=self.delimiter, quotechar=quote)

    def get_column_names(self) -> tuple[Row, Row, Row]:
        """Return the names of all columns, of those that identify rows, and of empty ones."""
        names: Row = []
        empty: Row = []
        identifiers = ["column0"] * bool(self.declared_row_count)
        for index, cells in enumerate(zip(*self.rows, strict=True)):
            name = self.header[index] if self.header else ""
            if not name and not any(cells):
                empty.append(name := f"blank{index}")
            elif self.header and index == len(identifiers + empty) and _is_index_name(name):
                identifiers.append(name := name or f"index{index if identifiers else ''}")
            names.append(name or f"column{index}")
        return names, identifiers, empty


def find_dialect(text: str, delimiter: str | None) -> tuple[str, bool]:
    """Find the delimiter, unless it is given, and whether quote marks enclose cells."""
    # Quoted text and vectors may hold any delimiter, and titles follow no rule.
    masked = re.sub(rf'"[^"]*"|"(?<=,")[^"]*\Z|\'|{VECTOR}', "x", text)
    lines = list(filter(str.strip, masked.replace("\r", "\n").split("\n")))
    body, sniffer = lines[len(lines) // 2 :][-10:], csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    with suppress(csv.Error):
        delimiter = delimiter or sniffer.sniff("\n".join(body), _DELIMITERS).delimiter
    # The sniffer fails on a ragged row. The majority then decides, and the parser reports the row.
    votes = Counter(mark for line in body for mark in _DELIMITERS + " " if mark in line)
    delimiter = delimiter or max(votes, key=votes.__getitem__, default="\t" if "[" in text else " ")
    if (delimiter := delimiter.replace(r"\t", "\t")) not in "\t ":
        return delimiter, True
    # Between tabs or spaces, a quote mark is text unless cells are consistently quoted, as by R.
    opening = rf'"(?<![^{delimiter}\r\n]")'
    cell = rf'{opening}((?:[^"\r\n]|"")*+"|(?:[^"{delimiter}]|"")*+("|\Z))(?![^{delimiter}\r\n])'
    remainder, quoted_count = re.subn(cell, "", text)
    return delimiter, quoted_count > 0 and not re.search(opening, remainder)


def find_decimal(path: Path, cells: Row, delimiter: str) -> str:
    """Find the decimal mark in the ``cells`` of the features."""
    mark = max(".,", key="".join(cells).count)
    # A comma may separate thousands in any table, and a point may in one with semicolons.
    marked = [cell for cell in cells if mark in cell] if mark == "," or delimiter == ";" else []
    if marked and all(re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked):
        remedy = f"Add --decimal '{mark}' for a fraction, or save it without thousands separators"
        raise FileError(path, f"{marked[0]} may be a fraction or a number of thousands. {remedy}")
    return mark


def _find_data_start(
    path: Path, rows: list[Row], options: ReadOptions, has_row_names: bool
) -> tuple[int, Row]:
    """Return the index of the first data row, and any header. Row names are quoted ones."""
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    if not (width := max(widths, key=widths.__getitem__, default=0)):
        raise FileError(path, NO_ROWS)
    # A padded title fills one cell. So does the header of an index and one column, but the last.
    filled = [len(r) == width and sum(map(bool, r)) + (width == 2 and r[1] != "") for r in rows]
    min_filled = min(2, max(filled))
    first, *others = (index for index, count in enumerate(filled) if count >= min_filled)
    body, titles = [rows[index] for index in others], list(filter(any, rows[:first]))
    has_header = options.header
    # R omits the cell above the row names, so its header looks like a title.
    above = titles[-1] if titles and has_header is not False else []
    if len(above) == width - 1 > 1 and all(above) and any(map(is_value, rows[first][1:])):
        is_numeric = [bool(is_value(cell)) for cell in above]
        if all(is_numeric) and (has_header or has_row_names):
            return first, ["", *above]
        if not any(is_numeric):
            if has_header or has_row_names or not is_value(rows[first][0]):
                return first, ["", *above]
            raise _create_header_error(path, above, "a title, or names for all but one column")
    if has_header is None:
        has_header = _is_header(path, rows[first], body, options)
    if has_header and not body:
        raise FileError(path, f"{NO_ROWS} of {width} cells below its header")
    for row in [] if has_header else titles:
        if any(map(is_value, row)):
            raise FileError(path, f"line {rows.index(row) + 1} has numbers, but not {width} cells")
    return (first + 1, rows[first]) if has_header else (first, [])


def _is_header(path: Path, first: Row, body: list[Row], options: ReadOptions) -> bool:
    if any(column in first and not is_value(str(column)) for column in options.carried):
        return True
    if not body:
        return not any(map(is_value, first))
    numeric = [i for i in range(len(first)) if all(is_value(row[i]) for row in body[-3:])]
    names = [first[i] for i in numeric if i or first[0]]
    numbered = [i for i in numeric if is_value(first[i])]
    if not numbered and len(set(names) - {""}) >= min(2, len(names)):
        return True
    traits = _find_header_traits([first[i] for i in numbered])
    for row in body:
        traits = traits and traits - _find_header_traits([row[i] for i in numbered])
    if "range" in traits and ("integer" in traits or len(numbered) < len(numeric)):
        return True  # The default names of a pandas frame.
    # For one feature that default is "0", which is also a plausible value.
    if traits or len(numbered) < len(numeric) or names == ["0"]:
        raise _create_header_error(path, first, "column names or data")
    return False


def _find_header_traits(cells: Row) -> set[str]:
    """Return the traits that ``cells`` share with numeric names: indices, years or wavelengths."""
    is_range = cells == [str(index) for index in range(len(cells))]
    traits = {"range": is_range, "integer": all(map(str.isdigit, cells))}
    with suppress(ValueError):
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
        traits["sorted"] = len(cells) > 2 and bool((steps > 0).all() or (steps < 0).all())
    return {name for name in traits if traits[name] and len(set(cells)) == len(cells) > 1}


def _create_header_error(path: Path, row: Row, alternatives: str) -> FileError:
    problem = f"the row ({format_list(row, 5)}) may be {alternatives}"
    return FileError(path, f"{problem}. Add --header or --no-header")
