"""Several files as one data set."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from numax.io.errors import NO_ROWS, FileError, format_list
from numax.io.source import ReadOptions, Source, Vectors, concatenate_carried

# The attributes on which all parts must agree.
_SCHEMA = ("n_features", "columns", "feature_names", "label_name", "importance_name", "is_sparse")


class MultiFileSource(Source):
    """Files with the same columns, one after another. Only one is open at a time."""

    def __init__(
        self,
        paths: list[Path],
        options: ReadOptions,
        open_file: Callable[[Path, ReadOptions], Source],
    ) -> None:
        common = (d for d in paths[0].parents if all(path.is_relative_to(d) for path in paths))
        super().__init__(next(common, Path()) / "*", options)
        self.paths, self._open_file, self._row_counts, first = paths, open_file, {}, None
        for path in paths:
            try:
                with open_file(path, options) as part:
                    first, self._row_counts[path] = first or part, part.n_samples or 0
            except FileError as error:
                if error.args[1].startswith(NO_ROWS):  # Spark and Dask write empty parts.
                    continue
                raise
            if any(getattr(part, name) != getattr(first, name) for name in _SCHEMA):
                raise FileError(path, f"it has other columns than the first part. {part}. {first}")
            if part.dtype.kind != first.dtype.kind:  # Floats would round large integers.
                raise FileError(path, f"it holds {part.dtype}, and {first.path} {first.dtype}")
            self.dtype = np.result_type(getattr(self, "dtype", part.dtype), part.dtype)
        if first is None:
            raise FileError(self.path, NO_ROWS)
        for name in (*_SCHEMA, "decimal", "implicit_features"):
            setattr(self, name, getattr(first, name))
        names, row_counts = [path.name for path in self._row_counts], self._row_counts.values()
        self.details = [f"from {format_list(names, 5)}", *first.details]
        self.n_samples = sum(row_counts) if all(row_counts) else None

    def read_batches(self, whole: bool) -> Iterator[Vectors]:
        """Read the parts in order."""
        batches = (batch for path in self._row_counts for batch in self._read_part(path, whole))
        if not whole:
            return batches
        from scipy.sparse import vstack

        blocks, carried = zip(*((batch.X, batch.carried) for batch in batches), strict=True)
        X = (vstack if self.is_sparse else np.concatenate)(blocks)
        return iter([Vectors(X, concatenate_carried(carried))])

    def _read_part(self, path: Path, whole: bool) -> Iterator[Vectors]:
        with self._open_file(path, self.options) as part:
            for batch in part.batches(whole):
                yield Vectors(batch.X.astype(self.dtype, copy=False), batch.carried)
