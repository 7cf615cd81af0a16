"""The base class of all estimators: one way from an array to a certified map, and its methods."""

from math import comb
from numbers import Integral, Real
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from numax.calibration.coverage import GuaranteedFit
from numax.calibration.families import MapFamily
from numax.calibration.guarantee import Guarantee
from numax.calibration.held_out import calibrate_map
from numax.calibration.signature import DataSignature
from numax.core.arrays import Floats, Indices, Matrix, require_finite
from numax.core.bounds import PairBounds
from numax.core.limits import check_size, get_memory_budget
from numax.core.promise import Promise, get_target_delta
from numax.core.tensor_matrix import TensorMatrix, wrap_device_tensor
from numax.core.warning import warn
from numax.data.basis import PrincipalBasis
from numax.data.certificate import Certificate
from numax.data.containers import as_array, is_real
from numax.data.linear_map import LinearMap
from numax.data.metric import METRICS, Metric
from numax.data.points import Points
from numax.data.validation import (
    as_importance,
    as_matrix,
    as_pairs,
    check_choice,
    check_delta,
    check_number,
)
from numax.estimators.decoder import compute_decoder
from numax.estimators.execution import EXECUTION_PARAMETERS, ExecutionSettings
from numax.estimators.serialization import serialize_model
from numax.estimators.subsets import solve_with_coverage, solve_with_max_pairs
from numax.estimators.training import TrainingSet
from numax.io.model_file import write_model
from numax.io.rounding import estimate_float32_error
from numax.optimize.map_builder import MapBuilder, choose_dtype
from numax.optimize.problem import Problem
from numax.optimize.solution import Status
from numax.optimize.state import Fit
from numax.scan.accumulator import ScanAccumulator
from numax.scan.distortion import scan_points
from numax.scan.evaluator import ExactEvaluator
from numax.scan.runner import ScanRunner
from numax.search import intervals
from numax.search.storage import cast_outputs, check_storage_type
from numax.search.summary import OutputSummary, get_output_summary

# Bytes per sample that the estimate of the float32 rounding error needs.
ROUNDING_BYTES_PER_SAMPLE = 500


class Embedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A linear map with a certificate.

    ``fit`` calls :meth:`_check_parameters`, :meth:`_build_problem`, :meth:`_solve` and
    :meth:`_set_fitted_attributes`. A subclass implements ``_solve``, and may extend the others.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
    mean_ : ndarray of shape (n_features_in_,)
        Subtracted before the product. Zero under the cosine metric.
    certificate_ : Certificate
        What a scan proved of ``transform`` on the training points.
    promise_ : Promise
        What the fit was asked to hold.
    guarantee_ : Guarantee or None
        What holds for new points, after a fit with ``coverage`` or after :meth:`calibrate`.
    decoder_ : ndarray of shape (n_components_, n_features_in_), or None
        The matrix of :meth:`inverse_transform`.
    output_summary_ : OutputSummary or None
        What int8 outputs and radius search need to know of the training points' outputs. None in
        a model that was saved without it.
    """

    delta: float | None
    n_components: int | None
    min_distance: float | None
    random_state: Any
    n_jobs: int | None
    # Defaults for the parameters that only some estimators have.
    metric: str = "euclidean"
    coverage: float | None = None
    n_neighbors: int | None = None
    max_pairs: int | None = None
    tol: float = 0.01
    # Whether the matrix must have a given form. It is then float64, since rounding would break it.
    _is_constrained: ClassVar[bool] = False

    components_: Floats
    mean_: Floats
    certificate_: Certificate
    promise_: Promise
    guarantee_: Guarantee | None
    decoder_: Floats | None
    output_summary_: OutputSummary | None
    _normalize: bool
    _centre: Floats
    _training_signature: DataSignature | None

    @property
    def n_components_(self) -> int:
        """The number of output dimensions."""
        return len(self.components_)

    @property
    def linear_map_(self) -> LinearMap:
        """The fitted map alone."""
        gain, error = (getattr(self, name, None) for name in ("gain_", "float32_error_"))
        inverse = self.decoder_, self._centre
        return LinearMap(self.components_, self.mean_, self._normalize, gain, error, *inverse)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Find the map, and certify it on all pairs of ``X``."""
        return self._fit(X, y)

    def transform(self, X: Matrix, dtype: DTypeLike | None = None) -> Floats:
        """Return ``(X - mean_) @ components_.T``, with unit rows under the cosine metric.

        The result is float32 if ``X`` and ``components_`` are no more precise, else float64.
        ``dtype`` rounds it to "float64", "float32" or "float16", or to "int8" codes, which count
        multiples of ``output_summary_.step``. A CUDA tensor is multiplied on its device.
        """
        if matrix := wrap_device_tensor(X, min_rows=1):
            check_is_fitted(self)
            validate_data(self, matrix, reset=False, skip_check_array=True)
            Y = np.asarray(self.linear_map_.compute_images(matrix))
        else:
            X = self._validate_input(X)
            Y = self.linear_map_(X)
        if dtype is None:
            return Y
        step = self.output_summary_.step if self.output_summary_ else None
        return cast_outputs(Y, check_storage_type(dtype), step)

    def bound_distances(
        self, distances: ArrayLike, dtype: DTypeLike | None = None
    ) -> tuple[Floats, Floats]:
        """Return the certified lower and upper bounds on original distances.

        Parameters
        ----------
        distances : array-like
            Plain distances, not squared, between the outputs of fitted points.
        dtype : {"float64", "float32", "float16", "int8"}, optional
            The type that those outputs were stored in, if not the one that ``transform`` gave.
            For "int8", the distances are between the codes.
        """
        return intervals.bound_distances(
            self.certificate_, get_output_summary(self), distances, dtype
        )

    def convert_radius(self, radius: ArrayLike, dtype: DTypeLike | None = None) -> Floats:
        """Estimate the radius among the outputs that selects as many pairs as ``radius`` does.

        ``dtype`` is as in :meth:`bound_distances`.
        """
        return intervals.convert_radius(get_output_summary(self), radius, dtype)

    def inverse_transform(self, Y: Matrix) -> Floats:
        """Estimate the inputs from their outputs, by least squares on the training points.

        Under the cosine metric these are the inputs at unit length. A model that was saved without
        a decoder uses the pseudo-inverse.
        """
        check_is_fitted(self)
        Y = as_matrix(Y, "Y", min_rows=1)
        if Y.shape[1] != self.n_components_:
            raise ValueError(f"Y has {Y.shape[1]} columns, but n_components_={self.n_components_}.")
        decoder, offset = self.linear_map_.compute_inverse()
        return Y @ decoder + offset

    def score(self, X: Matrix, y: Any = None) -> float:
        """Return minus the worst distortion among the pairs of ``X``, so that greater is better.

        A class-aware model keeps its one-sided bounds if it is given labels.
        """
        X, scale = as_matrix(self._validate_input(X)), self.certificate_.scale
        points = Points(X, self._get_metric(), min_distance=self.certificate_.duplicate_rule)
        images = points.metric.normalize_outputs(self.linear_map_(X).astype(np.float64))[0]
        bounds = PairBounds(None if y is None else self._encode_labels(y, len(points)))
        evaluator, accumulator = (
            ExactEvaluator(points, Points(images), bounds, scale),
            ScanAccumulator(),
        )
        n_scanned = scan_points(evaluator, accumulator, ScanRunner(self.n_jobs), None)
        certificate = evaluator.build_certificate(accumulator, n_scanned, self.certificate_.scope)
        return -certificate.require_pairs().delta

    def calibrate(
        self,
        X: Matrix,
        y: Any = None,
        *,
        against: Matrix,
        y_against: Any = None,
        coverage: float = 0.99,
    ) -> Self:
        """Set ``guarantee_`` to the least delta that held-out samples prove. No output changes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_held_out, n_features)
            Independent draws that played no part in fitting or choosing the model.
        against : array-like or sparse matrix of shape (n_samples, n_features)
            The rows that new points are to keep their distances to, usually the fitted ones.
        y, y_against : array-like, optional
            Their labels. With these, a class-aware model keeps its one-sided bounds.
        coverage : float
            The fraction of new points to guarantee, with 95% confidence.
        """
        _check_coverage(coverage)
        X, against = (as_matrix(self._validate_input(each), min_rows=1) for each in (X, against))
        labels = None
        if self.promise_.by_class and not (y is None and y_against is None):
            if (np.size(y), np.size(y_against)) != (X.shape[0], against.shape[0]):
                raise ValueError(
                    "y and y_against must have one label for each row of X and against."
                )
            labels = np.concatenate([np.ravel(y_against), np.ravel(y)])
            labels = self._encode_labels(labels, len(labels))
        with ExecutionSettings.from_params(self.get_params(deep=False)).open_runner() as runner:
            self.guarantee_ = calibrate_map(
                self.linear_map_, self.certificate_, X, against, labels, float(coverage), runner
            )
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to an npz file, atomically and without pickle."""
        check_is_fitted(self)
        write_model(path, serialize_model(self))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = (
            ["float64"] if self._is_constrained else ["float64", "float32"]
        )
        return tags

    def _fit(
        self,
        X: Matrix,
        y: Any,
        importance: Any = None,
        pairs: Any = None,
        basis: PrincipalBasis | None = None,
    ) -> Self:
        """Fit, or on any exception leave the estimator unchanged."""
        previous_state, params = dict(vars(self)), self.get_params(deep=False)
        try:
            self._check_parameters()
            execution = ExecutionSettings.from_params(params, X)
            X = self._validate_training_data(X)
            widths = None if importance is None else 1 / as_importance(importance, X.shape[0])
            bounds = PairBounds(self._encode_labels(y, X.shape[0]), widths)
            pairs = None if pairs is None else as_pairs(pairs, X.shape[0])
            names = sorted(params.keys() - EXECUTION_PARAMETERS - {"random_state"})
            identity = type(self).__name__, [(name, params[name]) for name in names]
            snapshots = getattr(self, "_snapshots", {})
            with (
                execution.open_backend() as backend,
                execution.open_runner() as runner,
                execution.open_monitor(
                    snapshots, *identity, X, bounds.labels, widths, pairs
                ) as monitor,
            ):
                self.promise_ = Promise(
                    get_target_delta(params), bounds.labels is not None, self.n_neighbors
                )
                metric, rng = self._get_metric(), self._create_rng()
                seed = int(rng.integers(2**63))
                training = TrainingSet(
                    X, metric, self.min_distance, bounds, pairs, runner, monitor, rng, seed, basis,
                    backend,
                )  # fmt: skip
                problem, fit = self._build_and_solve(training)
                self._set_fitted_attributes(X, problem, fit)
        except BaseException:
            self.__dict__ = previous_state
            raise
        self._warn_if_not_converged(fit, monitor.interruption)
        return self

    def _check_parameters(self) -> None:
        check_choice("metric", self.metric, METRICS)
        if self.delta is not None:
            check_delta(self.delta)
        if self.coverage is not None:
            _check_coverage(self.coverage)
        check_number("n_components", self.n_components, Integral, least=1, optional=True)
        check_number("min_distance", self.min_distance, Real, least=0, optional=True)

    def _build_and_solve(self, training: TrainingSet) -> tuple[Problem, Fit]:
        """Solve on all samples, or on the subset that ``coverage`` or ``max_pairs`` leaves."""
        if self.coverage is not None:
            goal = float(self.coverage), self.n_components, self.promise_.delta
            return solve_with_coverage(training, self._build_problem, self._create_family(), *goal)
        has_all_pairs = training.listed_pairs is None and self.n_neighbors is None
        if has_all_pairs and self.max_pairs and self.max_pairs < comb(training.X.shape[0], 2):
            return solve_with_max_pairs(
                training, self._build_problem, self._solve, int(self.max_pairs)
            )
        problem = self._build_problem(training)
        return problem, self._solve(problem)

    def _build_problem(self, training: TrainingSet) -> Problem:
        """Return the pairs to bound, and how a factor becomes the delivered map."""
        pair_set = training.build_pair_set(self.promise_.delta, self.n_neighbors, self.max_pairs)
        dtype = np.float64 if self._is_constrained else choose_dtype(pair_set.points)
        map_builder = MapBuilder(dtype, self.n_components or 0)
        return Problem(pair_set, map_builder, training.monitor, self.tol, training.rng)

    def _solve(self, problem: Problem) -> Fit:
        """Find the matrix, for the bound ``promise_.delta`` if that is not None."""
        raise NotImplementedError

    def _create_family(self) -> MapFamily:
        """Return the maps that a fit with ``coverage`` chooses from, in place of ``_solve``."""
        raise NotImplementedError

    def _set_fitted_attributes(self, X: Matrix, problem: Problem, fit: Fit) -> None:
        """Store the map exactly as it was scanned, with its certificate and its decoder."""
        linear_map, self.certificate_ = fit.scan.linear_map, fit.scan.certificate
        self.guarantee_ = fit.guarantee if isinstance(fit, GuaranteedFit) else None
        self.components_, self.mean_ = linear_map.components, linear_map.mean
        self._normalize, self._centre = linear_map.normalize, problem.basis.points.mean
        self.decoder_ = compute_decoder(problem.basis, linear_map).astype(self.components_.dtype)
        points = problem.basis.points
        if len(points) < X.shape[0]:  # Under max_pairs, the problem has only a subset.
            points = Points(X, points.metric, backend=points.backend)
        self.output_summary_ = OutputSummary.measure(linear_map, self.certificate_, points)
        self._training_signature = DataSignature.compute(linear_map, X)
        # If it is None, an export to float32 asks for sample data.
        has_memory = get_memory_budget().get_free_bytes() >= ROUNDING_BYTES_PER_SAMPLE * X.shape[0]
        self.float32_error_ = (
            estimate_float32_error(linear_map, X, self.certificate_.min_distance)
            if has_memory
            else None
        )

    def _warn_if_not_converged(self, fit: Fit, interruption: Status | None) -> None:
        size, delta = getattr(self, "n_rows_needed_", self.n_components_), self.promise_.delta
        reached = f"{size} components reach delta={self.certificate_.delta:.4g}."
        if interruption:
            warn(f"The fit ended early ({interruption}): {reached}", ConvergenceWarning)
        elif delta and fit.delta > delta:
            warn(f"No matrix was found that meets delta={delta}: {reached}", ConvergenceWarning)

    def _get_metric(self) -> Metric:
        return METRICS[self.metric]

    def _encode_labels(self, y: Any, n_samples: int) -> Indices | None:
        """Return each sample's class index, if the bounds depend on classes."""
        return None

    def _create_rng(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _validate_training_data(self, X: Matrix) -> Matrix:
        """Validate ``X``, and record its feature count and names."""
        if matrix := wrap_device_tensor(X):
            X = validate_data(self, matrix, skip_check_array=True)
        else:
            X = self._validate_array(X, reset=True)
        check_size(*X.shape)
        if (self.n_components or 0) > X.shape[1]:
            raise ValueError(
                f"n_components={self.n_components} is more than the data's n_features={X.shape[1]}."
            )
        if not isinstance(X, TensorMatrix):
            require_finite(X)
        return X

    def _validate_input(self, X: Matrix) -> Matrix:
        """Validate ``X`` against the fit. scikit-learn's checks cost more than a small product."""
        is_plain = type(X) is np.ndarray and X.dtype.kind in "fiu" and X.size > 0
        is_unnamed = hasattr(self, "components_") and not hasattr(self, "feature_names_in_")
        if is_plain and is_unnamed and X.shape[1:] == self.mean_.shape:
            return X
        check_is_fitted(self)
        return self._validate_array(X, reset=False)

    def _validate_array(self, X: Matrix, reset: bool) -> Matrix:
        X = as_array(X)
        X = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=None if isinstance(X, np.ndarray) and is_real(X.dtype) else "numeric",
            ensure_all_finite=False,  # Checked later, by code that names the row.
            ensure_min_samples=2 if reset else 1,
        )
        return X if is_real(X.dtype) else X.astype(np.float64)


def _check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must lie strictly between 0 and 1, but is {coverage!r}.")
