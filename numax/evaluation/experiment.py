"""Fitting methods to one split of the data, and measuring them on it."""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numba.core.event import install_timer
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from numax.core.warning import warn
from numax.data.certificate import Certificate
from numax.data.metric import METRICS
from numax.data.points import Points
from numax.data.validation import check_choice
from numax.estimators.base import Embedding
from numax.estimators.baselines import Baseline, GaussianEmbedding, PCAEmbedding
from numax.estimators.numax import NuMax
from numax.evaluation.codecs import CodecComparison, compare_codec
from numax.evaluation.conditions import Conditions
from numax.evaluation.encoding import Encoding, OutputMap
from numax.evaluation.external import ExternalMap, check_external, find_parameters, fit_external
from numax.evaluation.measurement import MeasurementSettings
from numax.evaluation.recovery import compute_recovery_snr
from numax.evaluation.result import Result
from numax.evaluation.retrieval import Retrieval
from numax.evaluation.split import Split
from numax.evaluation.thresholds import ThresholdJobs
from numax.evaluation.unseen import measure_held_out

DEFAULT_METHODS = {"NuMax": NuMax, "PCA": PCAEmbedding, "Gaussian": GaussianEmbedding}


@dataclass
class Experiment:
    """The data and the options that :func:`compare` and :func:`sweep` share.

    This is their one declaration. :func:`compare` describes them.
    """

    X: InitVar[Any]
    y: InitVar[ArrayLike | None]
    _: KW_ONLY
    methods: Mapping[str, Any] | None = None
    metric: str = "euclidean"
    coverage: float | None = None
    snr: float | None = None
    X_test: Any = None
    y_test: ArrayLike | None = None
    test_size: float | None = None
    random_state: Any = 0
    progress: Callable[[str], object] | None = None

    def __post_init__(self, X: Any, y: ArrayLike | None) -> None:
        check_choice("metric", self.metric, METRICS)
        if not (self.snr is None or (isinstance(self.snr, Real) and float(self.snr) > -np.inf)):
            raise ValueError(f"snr must be a number of decibels, but is {self.snr!r}.")
        self.split = self._split_data(X, y)
        methods = self.methods
        if methods is None:
            seed = self.random_state
            methods = {name: cls(random_state=seed) for name, cls in DEFAULT_METHODS.items()}
        if not methods:
            raise ValueError("methods must hold at least one estimator.")
        self._templates = {name: self._configure(name, each) for name, each in methods.items()}
        points = Points(self.split.X, METRICS[self.metric])
        self._retrieval = Retrieval(points, self.split)
        self._jobs = ThresholdJobs(points, self.split.train_index)
        self._compile_seconds = 0.0

    @property
    def names(self) -> list[str]:
        """Of the methods, in their order."""
        return list(self._templates)

    @property
    def n_features(self) -> int:
        """Of the data."""
        return int(self.split.X.shape[1])

    @property
    def conditions(self) -> Conditions:
        """What the methods that have run so far had in common."""
        return Conditions(
            metric=self.metric,
            coverage=self.coverage,
            snr=self.snr,
            n_train=len(self.split.train_index),
            n_test=len(self.split.test_index),
            n_features=self.n_features,
            n_neighbors=self._retrieval.n_neighbors,
            raw_error=self._retrieval.raw_error,
            radius=self._jobs.radius,
            n_true_pairs=self._jobs.n_true_pairs,
            n_searched=len(self._jobs.index),
            compile_seconds=self._compile_seconds,
        )

    def list_seeds(self, name: str, count: int) -> list[Any]:
        """Return a method's own seed and, if it is a random matrix, further ones up to ``count``.

        Any transformer with a ``random_state`` counts as one.
        """
        method = self._templates[name]
        own = next((method.get_params()[key] for key in _find_seed_keys(method)), None)
        is_random = bool(_find_seed_keys(method))
        if isinstance(method, Embedding):
            is_random = isinstance(method, Baseline) and not isinstance(method, PCAEmbedding)
        if not is_random or count == 1:
            return [own]
        # A generator is cloned with its state, so it would repeat one matrix.
        first = own if isinstance(own, Integral) else np.random.default_rng(own).integers(2**31)
        return [(int(first) + offset) % 2**32 for offset in range(count)]

    def run(
        self, name: str, delta: float | None, size: int | None, band: float | None, seed: Any = None
    ) -> Result:
        """Fit a method to ``delta`` and ``size``, and count new points against ``band``."""
        if self.progress:
            self.progress(name)
        seed = self.list_seeds(name, 1)[0] if seed is None else seed
        compile_times: list[float] = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            start = time.perf_counter()
            # numba holds this lock whenever it compiles a kernel or loads one from its cache.
            with install_timer("numba:compiler_lock", compile_times.append):
                model, output_map, certificate = self._fit(name, delta, size, seed)
            seconds = time.perf_counter() - start - sum(compile_times)
            Y = output_map(self.split.X)
            if size not in (None, Y.shape[1]):
                message = f"{name} has {Y.shape[1]:,} components, and cannot be given {size:,}."
                warn(message, ConvergenceWarning)
        self._compile_seconds += sum(compile_times)

        is_embedding = isinstance(model, Embedding)
        guarantee = model.guarantee_ if is_embedding else None
        encoding = Encoding(output_map, certificate.duplicate_rule, certificate.scale)
        settings = MeasurementSettings(
            random_state=self.random_state, n_jobs=model.n_jobs if is_embedding else None
        )
        band = band or (guarantee or certificate).delta
        recall, error = self._retrieval.score(Y)
        return Result(
            name=name,
            model=model,
            output_map=output_map,
            rows=int(getattr(model, "n_rows_needed_", 0) or Y.shape[1]),
            seed=seed,
            certificate=certificate,
            guaranteed_delta=guarantee.delta if guarantee else None,
            held_out=measure_held_out(encoding, self.split.test, self.split.train, band, settings),
            recall=recall,
            error=error,
            thresholds=self._jobs.score(Y, certificate),
            recovery_snr=self._measure_recovery(model, output_map),
            seconds=seconds,
            warnings=tuple(str(each.message) for each in caught),
        )

    def measure_codec(self, codec: str, results: list[Result]) -> CodecComparison:
        """Measure a faiss codec behind each result's map, and alone."""
        maps = {result.name: result.output_map for result in results}
        return compare_codec(codec, maps, self.split.train, self.split.test, self.metric)

    def _split_data(self, X: Any, y: ArrayLike | None) -> Split:
        if self.X_test is None:
            if self.y_test is not None:
                raise ValueError("y_test needs X_test, the points that it labels.")
            return Split.at_random(X, y, self.test_size, self.random_state)
        if self.test_size is not None:
            raise ValueError("Give X_test or test_size, not both.")
        return Split.from_sets(X, y, self.X_test, self.y_test, self.metric)

    def _configure(self, name: str, method: Any) -> Any:
        """Give a copy of a method the shared terms. Not every method has a parameter for each."""
        if not isinstance(method, Embedding):
            if self.coverage is not None:
                raise ValueError(f"{name} cannot be fitted with coverage={self.coverage!r}.")
            method = check_external(name, method, self.n_features)
            unseeded = [key for key in _find_seed_keys(method) if method.get_params()[key] is None]
            seeds = dict.fromkeys(unseeded, self.random_state)
            return method.set_params(**seeds) if seeds else method
        model = clone(method)
        for key, value in {"metric": self.metric, "coverage": self.coverage}.items():
            if getattr(model, key) != value:
                if key not in model.get_params():
                    raise ValueError(f"{name} cannot be fitted with {key}={value!r}.")
                model.set_params(**{key: value})
        return model

    def _fit(
        self, name: str, delta: float | None, size: int | None, seed: Any
    ) -> tuple[Any, OutputMap, Certificate]:
        method, X, y = self._templates[name], self.split.train, self.split.train_labels
        if seed_keys := _find_seed_keys(method):
            method = clone(method).set_params(**dict.fromkeys(seed_keys, seed))
        if isinstance(method, Embedding):
            model = clone(method).set_params(delta=delta, n_components=size).fit(X, y)
            return model, model.linear_map_, model.certificate_
        output_map, certificate = fit_external(method, METRICS[self.metric], X, y, delta, size)
        return output_map.model, output_map, certificate

    def _measure_recovery(self, model: Any, output_map: OutputMap) -> float | None:
        if self.snr is None:
            return None
        if not isinstance(output_map, ExternalMap):
            matrix = model.components_
        elif (matrix := output_map.extract_matrix(self.split.train)) is None:
            return None
        return compute_recovery_snr(matrix.astype(np.float64), self.split, self.metric, self.snr)


def _find_seed_keys(method: Any) -> list[str]:
    return find_parameters(method, "random_state")
