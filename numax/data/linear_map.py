"""The fitted map: the only definition of ``transform``."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from numax.core.arrays import (
    Floats,
    Indices,
    Matrix,
    build_zero_row_error,
    compute_squared_norms,
    get_namespace,
    is_low_precision,
    is_sparse,
    iter_row_blocks,
    map_row_blocks,
    require_finite,
    subtract_origin,
    to_device_of,
)
from numax.core.memory import allocate
from numax.core.tensor_matrix import TensorMatrix
from numax.core.threads import map_in_threads
from numax.data.metric import COSINE, EUCLIDEAN, Metric

# The squares of a shorter output may have underflowed.
MIN_NORM = 1e-15


@dataclass(frozen=True)
class LinearMap:
    """``y = (x - mean) @ components.T``, scaled to unit length if ``normalize`` is set.

    Attributes
    ----------
    components : ndarray of shape (n_components, n_features)
        Float32 only where a scan has shown that single precision keeps the certificate.
    mean : ndarray of shape (n_features,)
        Of the same type. Zero under the cosine metric.
    normalize : bool
        Whether outputs have unit length (the cosine metric).
    gain : float, optional
        If the components are a scalar times integers, that scalar.
    float32_error : float, optional
        The largest relative change that a float32 runtime makes in a squared training distance.
    decoder, centre : ndarray of shape (n_components, n_features) and (n_features,), optional
        The least-squares regression of the training points on their outputs, and their mean.
    """

    components: Floats
    mean: Floats
    normalize: bool = False
    gain: float | None = None
    float32_error: float | None = None
    decoder: Floats | None = None
    centre: Floats | None = None

    @property
    def metric(self) -> Metric:
        """The metric that the outputs are meant for."""
        return COSINE if self.normalize else EUCLIDEAN

    def get_output_dtype(self, dtype: np.dtype) -> np.dtype:
        """Return float32 if neither the map nor the input is more precise, else float64."""
        return self.components.dtype if is_low_precision(dtype) else np.dtype(np.float64)

    def compute_inverse(self) -> tuple[Floats, Floats]:
        """Return the ``decoder``, or else the pseudo-inverse, and the offset that goes with it.

        ``y @ decoder + offset`` estimates the input whose output is ``y``.
        """
        decoder = np.linalg.pinv(self.components).T if self.decoder is None else self.decoder
        centre = self.mean if self.centre is None else self.centre
        # A warm refit keeps the old mean, and the regression is about the points' own.
        offset = centre - (centre - self.mean) @ self.components.T @ decoder
        return decoder, offset.astype(decoder.dtype)

    def compute_images(self, X: Matrix, index: Indices | None = None) -> Matrix:
        """Embed the rows ``index`` (None: all) into a spillable array. Other rows are zero.

        The images of a ``TensorMatrix`` are another, on the same device.
        """
        if isinstance(X, TensorMatrix):
            return self._embed_tensor(X, index)
        Y = allocate((X.shape[0], len(self.components)), self.get_output_dtype(X.dtype))
        if index is None or len(index) == len(Y):
            return self(X, out=Y)

        def embed_block(block: slice) -> None:
            Y[index[block]] = self(X[index[block]])

        map_in_threads(embed_block, self._iter_blocks(X, len(index)), uses_blas=True)
        return Y

    def __call__(self, X: Matrix, first_row: int = 0, out: Floats | None = None) -> Floats:
        """Embed the rows of a real 2-D array or CSR matrix, or raise on NaN and infinity.

        Error messages count rows from ``first_row``, for callers that stream a file.
        """
        dtype = self.get_output_dtype(X.dtype)
        Y = np.empty((X.shape[0], len(self.components)), dtype) if out is None else out
        matrix = self.components.T.astype(np.float64 if is_sparse(X) else dtype, copy=False)

        def embed_block(block: slice) -> None:
            rows, part, start = X[block], Y[block], first_row + block.start
            with np.errstate(invalid="ignore", over="ignore"):
                if is_sparse(X):
                    part[:] = rows @ matrix - self.mean @ matrix
                else:
                    np.matmul(subtract_origin(rows, self.mean, dtype), matrix, out=part)
            # A non-finite input always propagates to a dense product, which is the smaller array.
            if is_sparse(X) or not np.isfinite(part).all():
                require_finite(rows, first_row=start)
                require_finite(part, f"The {dtype} output", start)
            if self.normalize:
                _normalize_rows(part, rows, start)

        map_in_threads(embed_block, self._iter_blocks(X, X.shape[0]), uses_blas=True)
        return Y

    def _embed_tensor(self, X: TensorMatrix, index: Indices | None) -> TensorMatrix:
        """Multiply in float64, which torch's precision settings do not affect, and round once."""
        tensor, torch = X.tensor, get_namespace(X.tensor)
        dtype = getattr(torch, self.get_output_dtype(X.dtype).name)
        Y = tensor.new_zeros((len(X), len(self.components)), dtype=dtype)
        mean, matrix = (to_device_of(tensor, a).double() for a in (self.mean, self.components.T))
        rows = to_device_of(tensor, np.arange(len(X)) if index is None else index)

        def embed_block(block: slice) -> None:
            part = (tensor[rows[block]] - mean) @ matrix
            if self.normalize:
                norms = compute_squared_norms(part).sqrt()[:, None]
                part /= norms.where((norms >= MIN_NORM) & norms.isfinite(), np.nan)
            part = part.to(dtype)
            if not part.isfinite().all():  # The host rescales such rows, or names the fault.
                part = to_device_of(tensor, self(X[rows[block]], block.start))
            Y[rows[block]] = part

        map_row_blocks(embed_block, tensor[: len(rows)])
        return TensorMatrix(Y)

    def _iter_blocks(self, X: Matrix, n_rows: int) -> Iterator[slice]:
        return iter_row_blocks(n_rows, len(self.components) if is_sparse(X) else X.shape[1])


def _normalize_rows(out: Floats, rows: Matrix, first_row: int) -> None:
    """Normalise ``out`` in place. An input in the null space keeps its zero output."""
    with np.errstate(over="ignore", under="ignore"):
        norms = np.sqrt(compute_squared_norms(out))
    for row in np.flatnonzero((norms < MIN_NORM) | np.isinf(norms)):
        if (rows[[row]] != 0).sum() == 0:
            raise build_zero_row_error(first_row + int(row))
        # The squares left the floating-point range, so rescale the row first.
        out[row] /= np.abs(out[row]).max() or 1
        norms[row] = np.linalg.norm(out[row]) or 1
    out /= norms[:, None]
