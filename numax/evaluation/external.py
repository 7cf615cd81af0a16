"""Any scikit-learn transformer, or a plain matrix, fitted and certified like the baselines."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from numax.core.arrays import Floats, Indices, Matrix, is_sparse, iter_row_blocks, to_dense
from numax.core.warning import warn
from numax.data.certificate import Certificate
from numax.data.metric import Metric
from numax.data.validation import as_matrix
from numax.scan.distortion import distortion

# A transformer is affine if a matrix reproduces its outputs for this many points, to this
# fraction of their spread.
AFFINE_TEST_SAMPLES, AFFINE_RTOL = 256, 1e-3


@dataclass(frozen=True)
class ExternalMap:
    """A fitted transformer, or a matrix of shape (n_components, n_features), under a metric.

    Under the cosine metric it is given unit vectors, and its outputs are scaled to unit length.
    """

    model: Any
    metric: Metric

    @classmethod
    def fit(
        cls, method: Any, metric: Metric, X: Matrix, y: Indices | None, size: int | None
    ) -> Self:
        """Fit a copy of a transformer, or take a matrix's first rows, for ``size`` components."""
        if isinstance(method, np.ndarray):
            return cls(method[:size], metric)
        model = clone(method)
        if size is not None and (names := find_parameters(model, "n_components")):
            model.set_params(**{names[-1]: size})
        model.fit(_prepare_inputs(X, metric), y)
        return cls(model, metric)

    def __call__(self, X: Matrix) -> Floats:
        """Return the outputs, in float64."""
        return self.metric.normalize_outputs(self._apply(_prepare_inputs(X, self.metric)))[0]

    def extract_matrix(self, X: Matrix) -> Floats | None:
        """Return the matrix of a map that is affine on the points ``X``, and else None."""
        sample = to_dense(_prepare_inputs(X[:AFFINE_TEST_SAMPLES], self.metric)).astype(np.float64)
        origin, n_features = sample[:1], sample.shape[1]
        step, offset = np.ptp(sample, axis=0).max() or 1.0, self._apply(origin)
        unit_vectors = (
            np.eye(block.stop - block.start, n_features, block.start)
            for block in iter_row_blocks(n_features, n_features)
        )
        columns = np.vstack([self._apply(origin + step * each) - offset for each in unit_vectors])
        outputs = self._apply(sample) - offset
        error = np.linalg.norm((sample - origin) @ columns / step - outputs)
        return columns.T / step if error <= AFFINE_RTOL * np.linalg.norm(outputs) else None

    def _apply(self, X: Matrix) -> Floats:
        Y = X @ self.model.T if isinstance(self.model, np.ndarray) else self.model.transform(X)
        name = f"The output of {type(self.model).__name__}"
        return to_dense(as_matrix(Y, name, 1)).astype(np.float64)


def check_external(name: str, method: Any, n_features: int) -> Any:
    """Return a copy of a transformer, or a matrix as a float64 array."""
    if hasattr(method, "fit"):
        if not hasattr(method, "transform"):
            raise ValueError(f"{name} has no transform method, so it cannot embed held-out points.")
        return clone(method)
    matrix = to_dense(as_matrix(method, f"The matrix {name}", 1)).astype(np.float64)
    if matrix.shape[1] != n_features:
        raise ValueError(
            f"The matrix {name} has shape {matrix.shape}, but needs {n_features} columns: one for "
            "each feature."
        )
    return matrix


def find_parameters(method: Any, name: str) -> list[str]:
    """Return the keys for ``set_params`` of the parameters ``name``, in a pipeline's steps too."""
    keys = method.get_params() if hasattr(method, "get_params") else ()
    return [key for key in keys if key.rpartition("__")[2] == name]


def fit_external(
    method: Any, metric: Metric, X: Matrix, y: Indices | None, delta: float | None, size: int | None
) -> tuple[ExternalMap, Certificate]:
    """Fit to ``size``, or else to the fewest components that meet ``delta``, at the best scale.

    Without ``size``, a matrix and a transformer that has no ``n_components`` are taken as they are.
    """

    @cache
    def fit_at_size(size: int | None) -> tuple[ExternalMap, Certificate]:
        output_map = ExternalMap.fit(method, metric, X, y, size)
        return output_map, _certify_at_best_scale(X, output_map)

    def meets_delta(size: int | None) -> bool:
        return delta is None or fit_at_size(size)[1].delta <= delta

    if size is None and find_parameters(method, "n_components"):
        too_few, size, max_size = 0, 1, min(X.shape)
        while size < max_size and not meets_delta(size):
            too_few, size = size, min(2 * size, max_size)
        size = bisect_left(range(size), True, too_few + 1, key=meets_delta)
    output_map, certificate = fit_at_size(size)
    if not meets_delta(size):
        name = type(output_map.model).__name__.replace("ndarray", "The matrix")
        message = f"{name} reaches delta={certificate.delta:.4g}, and misses delta={delta}."
        warn(message, ConvergenceWarning)
    return output_map, certificate


def _certify_at_best_scale(X: Matrix, output_map: ExternalMap) -> Certificate:
    certificate = distortion(X, output_map(X), metric=output_map.metric.name)
    scale = (certificate.lower + certificate.upper) / 2 or 1.0
    lower, upper = certificate.lower / scale, certificate.upper / scale
    return replace(certificate, lower=lower, upper=upper, scale=scale)


def _prepare_inputs(X: Matrix, metric: Metric) -> Matrix:
    if not is_sparse(X) and X.dtype != np.float32:  # Few transformers take any other type.
        X = X.astype(np.float64, copy=False)
    return normalize(X) if metric.unit_outputs else X
