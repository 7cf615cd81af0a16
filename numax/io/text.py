"""What the readers of delimited text and of JSON share."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from numax.io.errors import FileError, wrap_read_errors
from numax.io.layout import is_value
from numax.io.source import COMPRESSIONS, ReadOptions, Vectors
from numax.io.tables import TableSource
from numax.io.vector_columns import pa

# Types and layout are inferred from this many characters: two printed arrays of 4,096 numbers.
SAMPLE_CHARACTERS = 2**17
NOT_UTF8 = "it is truncated, or not UTF-8 text. Save it as CSV UTF-8"
_LONG_INTEGER = re.compile(r"(?<![\d.])\d{16,308}(?![\d.eE])")


class TextSource(TableSource):
    """A table that Arrow parses from text, with the type of every column fixed in advance."""

    def read_batches(self, whole: bool) -> Iterator[Vectors]:
        """Convert the tables, refusing an integer that the parser has rounded to float64."""
        start = 0
        for batch in super().read_batches(whole):
            X = batch.X
            if X.dtype.kind == "f" and not -(2**53) < X.min() <= X.max() < 2**53:
                self._reject_rounded_integers(X, start)
            start += len(X)
            yield batch

    def _reject_rounded_integers(self, X: np.ndarray, start: int) -> None:
        for row, index in np.argwhere(np.abs(X) >= 2**53):
            if integer := self._inexact_integers.get(abs(X[row, index])):
                name = self.features[0 if self.has_vector_column else index]
                value = "-" * bool(X[row, index] < 0) + integer
                problem = f"column {name!r} holds {value} in row {start + row}"
                raise FileError(self.path, f"{problem}, which float64 rounds. Subtract an offset")

    @cached_property
    def _inexact_integers(self) -> dict[float, str]:
        """The file's integer literals that float64 cannot represent, by their rounded value."""
        literals = (text for line in read_lines(self.path) for text in _LONG_INTEGER.findall(line))
        return {float(text): text for text in literals if float(text) != int(text)}


def open_stream(path: Path) -> Any:
    """Open a file as an Arrow stream, decompressing it if its suffix says so."""
    return pa.input_stream(pa.OSFile(str(path)), COMPRESSIONS.get(path.suffix.lower()))


def read_lines(path: Path, min_characters: float = inf) -> Iterator[str]:
    """Yield the lines, stopping once there are at least 20 and ``min_characters``."""
    with (
        wrap_read_errors(path, NOT_UTF8),
        io.TextIOWrapper(open_stream(path), "utf-8-sig", newline="") as text,
    ):
        for line_number, line in enumerate(text, 1):
            yield line
            if (min_characters := min_characters - len(line)) <= 0 and line_number >= 20:
                return


def create_temporary_path(resources: ExitStack) -> Path:
    """Return a path that is deleted with ``resources``."""
    return Path(resources.enter_context(TemporaryDirectory())) / "table"


def choose_block_bytes(lines: Sequence[str], options: ReadOptions) -> int:
    """Size Arrow's blocks for at least 256 lines, since it has a cost per column and block."""
    return max(4 * options.batch_elements, min(2**26, 256 * max(map(len, lines))))


def infer_type(cells: Sequence[str]) -> Any:
    """Infer a column's type from its first cells. Integers that float64 may round stay int64."""
    value = next(filter(is_value, cells), "")
    if value[:1] in ("[", "{"):
        return pa.list_(pa.float64())
    if re.fullmatch(r"[-\d]+", "".join(cells)) and 15 < max(map(len, cells)) < 21:
        return pa.int64()
    return pa.string() if any(cells) and not value else pa.float64()
