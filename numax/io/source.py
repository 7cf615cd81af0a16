"""The options that every reader takes, and the interface that it implements."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from numax.core.arrays import BLOCK_ELEMENTS, Matrix
from numax.core.limits import get_memory_budget, require_memory
from numax.core.memory import allocate
from numax.io.columns import IDENTIFIER_REMEDY, find_identifier_columns, has_totals_row
from numax.io.errors import NO_ROWS, FileError, format_list, sanitize_line, wrap_read_errors

type Column = str | int
type PathLike = str | os.PathLike[str]
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file: the keyword arguments of :func:`open_vectors`.

    Attributes
    ----------
    key : str, optional
        The array to read from a file of several, or a table's column of vectors.
    id_column : str, int or a sequence of them
        What to carry beside the features: a table's column, by name or by position (0 is
        the first, -1 the last), or another array of the file.
    label_column, importance_column : str or int, optional
        The class labels, and a weight for each sample: named in the same way, and also carried.
    feature_column : str, int or a sequence of them
        A table's columns that are features, although they look like identifiers or labels.
    labels : path, optional
        A second file that holds the labels: an array, or text with one on each line.
    transpose : bool
        Whether samples lie in columns, or along the last axis of an image stack.
    header, decimal, delimiter : bool, str and str, optional
        Whether a text table starts with column names, its decimal mark, and the character between
        its cells. Each is inferred from the first rows, and required if they are ambiguous.
    batch_elements : int
        The approximate number of values in a batch.
    """

    key: str | None = None
    id_column: Column | Sequence[Column] | None = ()
    label_column: Column | None = None
    importance_column: Column | None = None
    transpose: bool = False
    header: bool | None = None
    decimal: str | None = None
    delimiter: str | None = None
    labels: PathLike | None = None
    feature_column: Column | Sequence[Column] | None = ()
    batch_elements: int = BLOCK_ELEMENTS

    @property
    def carried(self) -> list[Column]:
        """The importance column, the identifier columns, then the label column."""
        groups = self.importance_column, self.id_column, self.label_column
        return [column for group in groups for column in as_columns(group)]


@dataclass(frozen=True)
class Vectors:
    """Rows of a file, in the file's order. A batch has only the first three attributes.

    Attributes
    ----------
    X : ndarray or CSR matrix of shape (n_samples, n_features)
        In the stored type; float64 from text. It may be a read-only memory map.
    carried : dict of str to ndarray of shape (n_samples,)
        Identifier and label columns by name. Text and binary cells are ``str`` and ``bytes``.
    labels, importance : ndarray of shape (n_samples,), or None
        The carried labels, stripped of whitespace, and the carried weights, as float64.
    description : str
        One line on what was read.
    feature_names : list of str, or None
    """

    X: Matrix
    carried: dict[str, np.ndarray] = field(default_factory=dict)
    labels: np.ndarray | None = None
    description: str = ""
    feature_names: list[str] | None = None
    importance: np.ndarray | None = None


class Source(AbstractContextManager["Source"]):
    """Open files of vectors, to read whole or in batches. Use it in a ``with`` block.

    Attributes
    ----------
    path : Path
    paths : list of Path
        Every file that is read.
    n_samples : int or None
        None until the end has been read, if the format does not state it.
    n_features : int
    feature_names : list of str, or None
        For a table that names one column per feature.
    """

    n_samples: int | None = None
    n_features: int
    feature_names: list[str] | None = None
    dtype: np.dtype
    label_name: str | None = None
    importance_name: str | None = None
    decimal, _row_count_origin = ".", "rows"
    is_sparse = is_loaded = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.paths, self.options, self.resources = path, [path], options, ExitStack()
        self.details: list[str] = []
        self.columns: list[str] = []  # The table columns that are read.
        # The table columns that are features by default, by their index in X.
        self.implicit_features: dict[int, str] = {}
        self.carried: dict[str, np.ndarray] = {}  # The carried columns that are loaded whole.

    @abstractmethod
    def read_batches(self, whole: bool) -> Iterator[Vectors]:
        """Yield what the format itself stores, in batches or ``whole``."""

    def set_role_columns(self, names: Sequence[str]) -> None:
        """Set the label and importance columns, given the ``names`` of ``options.carried``."""
        self.label_name = None if self.options.label_column is None else names[-1]
        self.importance_name = None if self.options.importance_column is None else names[0]

    def read(self) -> Vectors:
        """Read every row. ``X`` is memory-mapped if the format allows it or memory is short."""
        free_bytes = get_memory_budget().get_free_bytes()
        if self.is_sparse or self.is_loaded or self._estimate_bytes() <= free_bytes:
            (vectors,) = self.batches(whole=True)
        else:
            vectors = self._spill_to_disk()
        if names := find_identifier_columns(vectors.X, self.implicit_features):
            problem = "holds a different integer in every row, as identifiers do"
            raise FileError(self.path, f"{format_list(names)} {problem}. {IDENTIFIER_REMEDY}")
        if len(self.implicit_features) > 1 and has_totals_row(vectors.X):
            raise FileError(self.path, "its last row holds the totals of the others. Delete it")
        vectors = replace(vectors, description=str(self), feature_names=self.feature_names)
        if self.importance_name is None:
            return vectors
        cells = vectors.carried[self.importance_name]
        if cells.dtype == object:
            cells = np.strings.replace(cells.astype(str), self.decimal, ".")
        with wrap_read_errors(self.path, f"column {self.importance_name!r} must hold numbers"):
            return replace(vectors, importance=cells.astype(np.float64))

    def batches(self, whole: bool = False) -> Iterator[Vectors]:
        """Yield the rows in order, a few megabytes at a time, or ``whole`` as one batch."""
        stop = 0
        with wrap_read_errors(self.path):
            for batch in self.read_batches(whole):
                rows = slice(stop, stop := stop + batch.X.shape[0])
                loaded = {name: column[rows] for name, column in self.carried.items()}
                if self.n_samples is None or stop <= self.n_samples:
                    yield self._build_vectors(batch.X, batch.carried | loaded)
        self.set_row_count(stop)

    def set_row_count(self, row_count: int, origin: str = "rows") -> None:
        """Set ``n_samples``, on which a header, the labels and the rows must agree."""
        if not row_count:
            raise FileError(self.path, NO_ROWS)
        if self.n_samples not in (None, row_count):
            expected = f"{self.n_samples:,} {self._row_count_origin}"
            raise FileError(self.path, f"it has {row_count:,} {origin}, but {expected}")
        self.n_samples, self._row_count_origin = row_count, origin

    def _estimate_bytes(self) -> int:
        if self.n_samples:
            return 2 * self.n_samples * self.n_features * self.dtype.itemsize
        # Text of one-digit numbers takes four times its size as float64, and compresses eightfold.
        return sum(
            path.stat().st_size * (32 if path.suffix.lower() in COMPRESSIONS else 4)
            for path in self.paths
        )

    def _spill_to_disk(self) -> Vectors:
        n_samples = self.n_samples or sum(len(batch.X) for batch in self.batches())
        with wrap_read_errors(self.path):
            X, stop, carried = allocate((n_samples, self.n_features), self.dtype), 0, []
        for batch in self.batches():
            X[stop : (stop := stop + len(batch.X))] = batch.X
            carried.append(batch.carried)
        return self._build_vectors(X, concatenate_carried(carried))

    def _build_vectors(self, X: Matrix, carried: dict[str, np.ndarray]) -> Vectors:
        labels = None if self.label_name is None else carried[self.label_name]
        if labels is not None and labels.dtype == object:
            labels = np.array([y.strip() if isinstance(y, str) else y for y in labels], object)
        return Vectors(X, carried, labels)

    def __str__(self) -> str:
        rows = "rows" if self.n_samples is None else f"{self.n_samples:,} rows"
        shape = f"{self.path}: {rows} of {self.n_features:,} features ({self.dtype.name})"
        return sanitize_line("; ".join([shape, *self.details, *["kept sparse"] * self.is_sparse]))

    def __exit__(self, *exception: object) -> None:
        self.resources.close()


def as_columns(columns: Column | Sequence[Column] | None) -> list[Column]:
    """Return an option that names no column, one or several as a list."""
    if columns is None:
        return []
    return list(columns) if isinstance(columns, list | tuple) else [columns]  # type: ignore[list-item]


def concatenate_carried(batches: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the carried columns of consecutive batches."""

    def concatenate(parts: list[np.ndarray]) -> np.ndarray:
        # NumPy promotes int64 with uint64 to float64, which would round identifiers.
        is_mixed = len({part.dtype.kind for part in parts}) > 1
        return np.concatenate(parts, dtype=object if is_mixed else None)

    return {name: concatenate([batch[name] for batch in batches]) for name in batches[0]}


def require_free_memory(n_bytes: float) -> None:
    """Refuse, before allocating, to load more than the free memory holds."""
    require_memory(n_bytes, "Loading it whole")
