"""Embedding a file that need not fit in memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from numax.core.arrays import Floats
from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap
from numax.io.errors import FileError
from numax.io.outputs import WriteResult
from numax.io.rounding import TOLERANCE, compute_sketch, estimate_max_change
from numax.io.source import Source, Vectors
from numax.io.writers import write_vectors
from numax.search.storage import STORAGE_TYPES, cast_outputs


def transform_file(
    linear_map: LinearMap,
    source: Source,
    output: str | os.PathLike[str],
    progress: Callable[[int], object] | None = None,
    inputs: Iterable[Path] = (),
    *,
    dtype: DTypeLike | None = None,
    certificate: Certificate | None = None,
    step: float | None = None,
) -> WriteResult:
    """Embed every row of ``source`` into ``output``, keeping order, identifiers and labels.

    Parameters
    ----------
    linear_map : LinearMap
    source : Source
        From :func:`open_vectors`.
    output : path
        Its suffix chooses the format, as in :func:`write_vectors`. It is replaced only once
        every row has been written.
    progress : callable, optional
        Called after each batch with the number of rows done so far.
    inputs : iterable of Path
        Files besides the source that the output may not replace.
    dtype : {"int8", "float16", "float32", "float64"}, optional
        The type to store, even if it loses precision. By default, the type that ``linear_map``
        returns. For fvecs it is float32, which is refused if it changes distances.
    certificate : Certificate, optional
        That test then ignores pairs within the certificate's ``min_distance``.
    step : float, optional
        What one int8 code stands for: the model's ``output_summary_.step``.
    """
    n_features = linear_map.components.shape[1]
    if source.n_features != n_features:
        remedy = "Name any extra columns with --id-column or --label-column"
        if source.n_samples == n_features:
            remedy = "If its samples are in columns, add --transpose"
        elif source.n_features < n_features:
            remedy = "Use the map that was fitted to such data"
        raise FileError(
            source.path,
            f"it has {source.n_features} features and the map takes {n_features}. {remedy}",
        )

    exact_dtype = linear_map.get_output_dtype(source.dtype)
    is_fvecs = Path(output).suffix.lower() == ".fvecs"
    stored_dtype = np.dtype(dtype if dtype is not None else np.float32 if is_fvecs else exact_dtype)
    if stored_dtype.name not in STORAGE_TYPES or (is_fvecs and stored_dtype != np.float32):
        raise ValueError(f"Cannot write {output} in {stored_dtype}.")
    is_rounded = stored_dtype.itemsize < exact_dtype.itemsize

    def embed_batches() -> Iterator[Vectors]:
        row_count, sketches = 0, list[Floats]()
        for batch in source.batches():
            exact = linear_map(batch.X, row_count)
            Y = cast_outputs(exact, stored_dtype.name, step, row_count)
            if is_rounded and dtype is None:
                sketches.append(compute_sketch(exact, Y))
            yield replace(batch, X=Y)
            row_count += len(Y)
            if progress is not None:
                progress(row_count)
        min_distance = certificate.min_distance if certificate else 0.0
        if sketches and (change := estimate_max_change(sketches, min_distance)) > TOLERANCE:
            raise ValueError(
                f"Cannot write {output}: fvecs holds float32, which changes a squared distance by "
                f"about {change:.2g} of its size. Write .npy or .parquet, or accept the loss with "
                "--dtype float32."
            )

    result = write_vectors(output, embed_batches(), [*source.paths, *inputs])
    lossy = is_rounded and dtype is not None
    note = f"Rounding to {stored_dtype} changed no distance that the certificate would show."
    if lossy:
        note = f"The certificate does not cover {stored_dtype}: see numax verify --dtype."
    if stored_dtype == np.int8:
        note += f" The step between codes is {step:.9g}. numax pairs allows for the rounding."
    notes = (*result.notes, *[note] * is_rounded)
    return replace(result, summary=f"{result.summary} ({stored_dtype})", notes=notes, lossy=lossy)
