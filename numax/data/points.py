"""The user's samples, read exactly: with no higher-precision copy and no overflow."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from numax.backend.cpu import CPU
from numax.backend.cpu_distances import (
    MAX_BYTE_FEATURES,
    compute_byte_distances,
    compute_dense_norms,
    compute_sparse_distances,
)
from numax.backend.protocol import Backend
from numax.core.arrays import (
    CACHE_ELEMENTS,
    Array,
    Floats,
    Indices,
    Mask,
    Matrix,
    compute_squared_norms,
    exceeds_float64,
    find_nonzero,
    is_low_precision,
    is_sparse,
    is_tensor,
    iter_row_blocks,
    map_row_blocks,
    require_float64,
    subtract_origin,
    to_dense,
    to_device_of,
    to_host,
    to_slice,
)
from numax.core.memory import allocate
from numax.core.pair_list import PairList
from numax.core.tensor_matrix import DEVICE_DTYPES, TensorMatrix
from numax.core.threads import map_in_threads
from numax.data.duplicates import (
    RESOLUTION,
    ROUNDING,
    DuplicateRule,
    Tolerances,
    get_rounding,
    get_visible_fraction,
    sample_pair_indices,
)
from numax.data.metric import EUCLIDEAN, Metric

# Below this squared distance, normalising two rows in float64 perturbs its twelfth digit.
NEARLY_PARALLEL = 1e-7
# A pair is close if its squared distance is below this fraction of the sum of its squared norms.
# Its ratio in float32 is then wrong in the fourth digit.
CLOSE_FRACTION = 1e-6


class Points:
    """Rows of ``data`` in working units: centred, and scaled to a radius of about one.

    Parameters
    ----------
    data : array, CSR matrix or TensorMatrix of shape (n_samples, n_features)
        Finite and real. It is never modified.
    metric : Metric
        It defines the working units.
    centre : bool
        Whether to subtract the mean.
    min_distance : float or DuplicateRule, optional
        Pairs this close are duplicates. By default, those that differ only by rounding.
    backend : Backend
        Where dense rows are cached, if they fit, and pairs are then measured.

    Attributes
    ----------
    source : array, CSR matrix or TensorMatrix
        ``data`` as given. Its dtype and layout determine how ``transform`` rounds.
    tensor : torch.Tensor or None
        ``data`` on the device of ``backend``, if it is there.
    unit : float
        Working units per unit of the input. A power of two, so that scaling is exact.
    row_size : int
        The mean number of stored values in a row.
    """

    def __init__(
        self,
        data: Matrix,
        metric: Metric = EUCLIDEAN,
        *,
        centre: bool = True,
        min_distance: float | DuplicateRule | None = None,
        backend: Backend = CPU,
    ) -> None:
        self.n_samples, self.n_features = data.shape
        self.metric, self.backend = metric, backend
        self.dtype = data.dtype
        self.source = data.tocsr() if is_sparse(data) else data
        self.data, self.tensor = _place_matrix(self.source, backend)
        self.row_size = self.data.nnz // self.n_samples if is_sparse(data) else self.n_features
        self.mean, self.unit, self.gains = metric.compute_units(self._fastest_data, centre)
        self._min_distance = min_distance
        self._exceeds_float64 = exceeds_float64(self.data)

    def __len__(self) -> int:
        return self.n_samples

    def get_rows(self, index: slice | Indices, backend: Backend = CPU) -> Array:
        """Return the rows ``index`` in working units, dense, in float64 and on ``backend``."""
        index = to_slice(index)
        if self.tensor is not None and backend is not CPU:
            selection = index if isinstance(index, slice) else backend.to_device(index)
            mean, gains = self._device_units
            return (self.tensor[selection] - mean).mul_(gains[selection, None])
        raw = to_dense(self.data[index])
        if self._exceeds_float64:
            rows = backend.to_device(subtract_origin(raw, self.mean))
        else:
            rows = backend.xp.subtract(backend.to_device(raw), backend.to_device(self.mean))
        rows *= backend.to_device(self.gains[index, None])
        return rows

    def get_columns(self, index: slice | Indices) -> Floats:
        """Return the features ``index`` of every row, as :meth:`get_rows` would."""
        columns = to_dense(self.data[:, index])
        return subtract_origin(columns, self.mean[index]) * self.gains[:, None]

    def iter_blocks(self, backend: Backend = CPU) -> Iterator[Array]:
        """Yield all rows in working units, in blocks."""
        for block in iter_row_blocks(self.n_samples, self.n_features, backend.block_elements):
            yield self.get_rows(block, backend)

    def project(self, index: Indices, matrix: Floats, backend: Backend = CPU) -> Array:
        """Return ``get_rows(index) @ matrix`` on ``backend``, computed in blocks."""
        if is_sparse(self.data):
            centred = self.data[index] @ matrix - self.mean @ matrix
            return backend.to_device(centred * self.gains[index, None])
        xp, matrix = backend.xp, backend.to_device(matrix, np.float64)
        out = xp.empty((len(index), matrix.shape[1]), dtype=xp.float64, device=matrix.device)
        for block in iter_row_blocks(len(index), self.n_features, backend.block_elements):
            xp.matmul(self.get_rows(index[block], backend), matrix, out=out[block])
        return out

    def combine_rows(self, weights: Floats) -> Floats:
        """Return ``weights @ get_rows(slice(None))``, computed in blocks."""
        if is_sparse(self.data):
            scaled = weights * self.gains
            return scaled @ self.data - np.outer(scaled.sum(axis=1), self.mean)
        blocks = iter_row_blocks(self.n_features, self.n_samples)
        return np.hstack([weights @ self.get_columns(block) for block in blocks])

    def compute_sketch(self, index: Indices, probe: Floats) -> Floats:
        """Return ``get_rows(index) @ probe``. Equal rows get bitwise equal results."""
        blocks = iter_row_blocks(len(index), self.n_features)
        return np.concatenate(
            map_in_threads(lambda b: np.einsum("ij,j->i", self.get_rows(index[b]), probe), blocks)
        )

    @cached_property
    def norms(self) -> Floats:
        """Squared norms, in working units."""
        out = np.empty(self.n_samples)

        def fill_block(block: slice) -> None:
            if self.tensor is not None:
                out[block] = to_host(compute_squared_norms(self.get_rows(block, self.backend)))
            elif is_sparse(self.data) or self._exceeds_float64:
                out[block] = compute_squared_norms(self.get_rows(block))
            else:
                compute_dense_norms(self.data[block], self.mean, self.gains[block], out[block])

        map_row_blocks(fill_block, self._fastest_data)
        return out

    def compute_distances(self, pairs: Indices) -> Floats:
        """Return the denominator of each pair's ratio, in working units, on the pairs' device."""
        if not self.metric.is_orthogonal_reference:
            return self.compute_squared_differences(pairs)
        heads, tails = to_host(pairs).T  # The index after the last sample denotes the origin.
        return to_device_of(pairs, np.where(tails == len(self), 1.0, 2.0) * (heads != tails))

    def compute_squared_differences(self, pairs: Indices) -> Floats:
        """Return the squared distances of ``pairs`` in working units, by float64 subtraction.

        They are computed on the device of the rows, and returned on that of ``pairs``.
        """
        if self.tensor is not None:
            ends = self.backend.to_device(pairs, np.int64)
            out = self.backend.compute_distances(self.tensor, self._device_units[1], ends)
        elif is_tensor(pairs):  # A device's scan has one thread, and leaves the host's idle.
            batches = np.array_split(to_host(pairs), len(pairs) // CACHE_ELEMENTS + 1)
            out = np.concatenate(map_in_threads(self._subtract_on_host, batches))
        else:
            out = self._subtract_on_host(pairs)
        out, is_angular = to_device_of(pairs, out), self.metric.unit_outputs
        if is_angular or self.dtype.itemsize > 4 or is_sparse(self.data):
            close = find_nonzero(out < NEARLY_PARALLEL if is_angular else out == 0)
            if len(close):
                refined = self._refine_distances(to_host(pairs[close]), to_host(out[close]))
                out[close] = to_device_of(out, refined)
        return out

    def subtract_pairs(self, pairs: Indices) -> Floats:
        """Return the differences of ``pairs`` in working units, slowly and to full precision."""
        heads, tails = (to_dense(self.data[side]) for side in pairs.T)
        return self.metric.subtract_rows(heads, tails, self.unit)

    def build_pair_list(self, pairs: Indices) -> PairList:
        """Return those of ``pairs`` that are not duplicates, and their squared distances."""
        pair_list = PairList(pairs, self.compute_distances(pairs))
        return pair_list.take(~self.is_duplicate(*pair_list))

    def is_equal(self, pairs: Indices) -> Mask:
        """Return which ``pairs`` have equal rows."""
        equal = np.empty(len(pairs), bool)
        for block in iter_row_blocks(len(pairs), self.row_size):
            heads, tails = (self.data[side] for side in pairs[block].T)
            equal[block] = np.ravel((heads != tails).sum(axis=1)) == 0
        return equal

    @cached_property
    def close_limit(self) -> float:
        """A squared distance above which no pair is close, or a duplicate."""
        return max(2 * CLOSE_FRACTION * float(self.norms.max()), self.duplicate_limit)

    def has_close_pair(self, pairs: Array, distances: Array) -> bool:
        """Return whether any of ``pairs``, on any device, is too close for float32 arithmetic."""
        near = PairList(pairs, distances).take(distances <= self.close_limit).to_host()
        return bool((near.distances < CLOSE_FRACTION * self.norms[near.pairs].sum(axis=1)).any())

    @cached_property
    def duplicate_rule(self) -> DuplicateRule:
        """What makes a pair of these points a duplicate."""
        if isinstance(self._min_distance, DuplicateRule):
            return self._min_distance
        if self._min_distance is None:
            return self._derive_duplicate_rule()
        # Multiples of one row that were computed in float64 are parallel only to within this.
        floor = ROUNDING["float64"] if self.metric.unit_outputs else 0.0
        return DuplicateRule(max(float(self._min_distance), floor))

    @cached_property
    def tolerances(self) -> Tolerances:
        """The differences that rounding explains in each column, under that rule."""
        return Tolerances.estimate(self.data, self.gains, self.duplicate_rule.rounding or 0.0)

    @property
    def min_distance(self) -> float:
        """A distance, in the input's units, above which no pair is a duplicate."""
        return self.duplicate_rule.min_distance

    @property
    def duplicate_limit(self) -> float:
        """``min_distance`` as a squared distance in working units."""
        return (self.min_distance * self.unit) ** 2

    def is_duplicate(self, pairs: Indices, distances: Floats) -> Mask:
        """Return which ``pairs``, at these squared ``distances``, are duplicates.

        Raises
        ------
        ValueError
            If two rows differ by more than rounding, but by less than float64 resolves relative
            to the largest values.
        """
        duplicate = distances <= self.duplicate_limit
        if self.duplicate_rule.rounding is not None:
            candidates = find_nonzero(duplicate & (distances > 0))
            for block in iter_row_blocks(len(candidates), self.n_features):
                near = PairList(pairs, distances).take(candidates[block]).to_host()
                duplicate[candidates[block]] = to_device_of(pairs, self._is_rounding_noise(*near))
        return duplicate

    @property
    def _fastest_data(self) -> Matrix:
        return self.data if self.tensor is None else self.tensor

    @cached_property
    def _device_units(self) -> tuple[Array, Array]:
        return self.backend.to_device(self.mean), self.backend.to_device(self.gains)

    def _subtract_on_host(self, pairs: Indices) -> Floats:
        """Return the squared distances of ``pairs``, by the kernel that suits the rows."""
        data, pairs, out = self.data, np.ascontiguousarray(pairs, np.int64), np.empty(len(pairs))
        is_angular = self.metric.unit_outputs
        if is_sparse(data):
            compute_sparse_distances(data.indptr, data.indices, data.data, self.gains, pairs, out)
        elif data.itemsize == 1 and not is_angular and self.n_features <= MAX_BYTE_FEATURES:
            compute_byte_distances(data, pairs, out)
            out *= self.unit**2
        elif self._exceeds_float64:  # The kernels would round these values.
            for block in iter_row_blocks(len(pairs), self.n_features):
                out[block] = compute_squared_norms(self.subtract_pairs(pairs[block]))
        else:
            return CPU.compute_distances(data, self.gains, pairs)
        return out

    def _refine_distances(self, pairs: Indices, distances: Floats) -> Floats:
        """Correct, in place, squared ``distances`` that have cancelled or underflowed."""
        unequal = np.flatnonzero(~self.is_equal(pairs))
        if not self.metric.unit_outputs:  # Zero must mean equal.
            distances[unequal] = np.finfo(np.float64).tiny
            return distances
        for block in iter_row_blocks(len(unequal), self.n_features):
            index = unequal[block]
            distances[index] = compute_squared_norms(self.subtract_pairs(pairs[index]))
        return distances

    def _derive_duplicate_rule(self) -> DuplicateRule:
        """Return the rule that follows from the points' dtype and magnitude."""
        rounding, radius = get_rounding(self.dtype), np.sqrt(self.norms.max())
        sample = sample_pair_indices(len(self))[:, 0]
        blocks = iter_row_blocks(len(sample), self.n_features)
        norms = [compute_squared_norms(self._get_uncentred_rows(sample[b])) for b in blocks]
        # The median is robust to outliers, and the radius is invariant to an offset.
        typical_norm = np.median(np.sqrt(np.concatenate(norms)))
        noise = min(rounding * typical_norm, get_visible_fraction(rounding) * radius)
        return DuplicateRule(float(max(noise, RESOLUTION * radius) / self.unit), rounding)

    def _is_rounding_noise(self, pairs: Indices, distances: Floats) -> Mask:
        """Return which close pairs are within the tolerance of every column."""
        heads, tails = (self._get_uncentred_rows(side) for side in pairs.T)
        steps, is_float = np.abs(self.subtract_pairs(pairs)), bool(get_rounding(self.dtype))
        unresolved = distances <= RESOLUTION**2 * self.norms.max()
        if is_float:  # Among subnormal numbers, the rounding error is absolute and not relative.
            subnormal = float(np.nextafter(*np.array([0, 1], self.dtype)))
            steps[steps <= subnormal * self.gains[pairs].sum(axis=1)[:, None]] = 0
        if is_float or self.metric.unit_outputs:
            # If most rows are copies of one, the estimated spreads are their rounding noise.
            steps[unresolved & (steps <= ROUNDING["float64"] * np.abs(heads)).all(axis=1)] = 0
        exceeded = self.tolerances.is_exceeded(heads, tails, steps, self.unit)
        if len(lost := np.argwhere(exceeded[unresolved])):
            (head, tail), row = pairs[unresolved][lost[0, 0]], int(self.norms.argmax())
            column = int(np.abs(self.get_rows(np.array([row]))).argmax())
            raise ValueError(
                f"Rows {head} and {tail} differ in column {lost[0, 1]}, but float64 cannot resolve "
                f"that beside {self.data[row, column]:.6g} in row {row}, column {column}. Correct "
                "that value, rescale the columns, or set min_distance to exclude such pairs."
            )
        return np.count_nonzero(exceeded, axis=1) == 0

    def _get_uncentred_rows(self, index: Indices) -> Floats:
        return to_dense(self.data[index]).astype(np.float64) * self.gains[index, None]


def _place_matrix(source: Matrix, backend: Backend) -> tuple[Matrix, Array | None]:
    """Return what host code indexes, and the tensor on ``backend`` if there can be one."""
    if isinstance(source, TensorMatrix):
        if backend is not CPU and source.tensor.device == backend.device:
            return source, source.tensor
        source = np.asarray(source)
    data = _to_kernel_layout(source)
    is_supported = backend is not CPU and not is_sparse(data) and data.dtype.name in DEVICE_DTYPES
    is_cached = is_supported and backend.can_cache(data.nbytes)
    return data, backend.to_device(data) if is_cached else None


def _to_kernel_layout(data: Matrix) -> Matrix:
    """Return the same values in a dtype and layout that the kernels accept, if there is one."""
    if is_sparse(data):
        require_float64(data, "as it must in a sparse matrix")
        copy = data.astype(np.float64)
        copy.sum_duplicates()  # It also sorts each row.
        return copy
    dtype = np.dtype(np.float32) if is_low_precision(data.dtype) else data.dtype.newbyteorder("=")
    dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    if data.dtype == dtype and data.flags.c_contiguous:
        view = np.asarray(data).view()
    else:
        view = allocate(data.shape, dtype)
        map_in_threads(
            lambda b: np.copyto(view[b], data[b], "unsafe"), iter_row_blocks(*data.shape)
        )
    view.flags.writeable = False  # This also avoids a second compilation for read-only input.
    return view
