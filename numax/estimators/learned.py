"""The parameters and fitted attributes that all learned embeddings share."""

import logging
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self

import numpy as np

from numax.calibration.risk import hold_out_samples, measure_risk
from numax.core.arrays import Floats, Indices, Matrix, compute_checksum
from numax.data.certificate import Certificate
from numax.data.validation import check_tol
from numax.estimators.base import Embedding
from numax.estimators.diagnostics import (
    compute_weighted_support,
    describe_noise,
    estimate_leave_one_out_risk,
    suggest_min_distance,
)
from numax.estimators.forecast import Forecast
from numax.estimators.refit import report_refit
from numax.estimators.training import TrainingSet
from numax.optimize.monitor import Round
from numax.optimize.problem import Problem
from numax.optimize.sampling import SubsetFit
from numax.optimize.solution import Status
from numax.optimize.state import Fit, HeldOutMap
from numax.pairs.all_pairs import AllPairs

# A map with no more distortion than this is an isometry, up to rounding in float32.
ISOMETRY_DELTA = 1e-4


@dataclass(eq=False, repr=False, kw_only=True)
class LearnedEmbedding(Embedding):
    """An embedding that is optimised on the secants. Its parameters are those of :class:`NuMax`.

    Attributes
    ----------
    trace_ : float
        The sum of the squares of ``components_``, less any Gaussian map outside the training span.
    lower_bound_ : float
        No matrix of any size meets ``delta`` with a smaller trace. Only the SDP's is tight. NaN
        without a Euclidean ``delta``.
    gap_ : float
        ``1 - lower_bound_ / trace_``. It includes any trace spent on dropping components.
    support_pairs_ : ndarray of shape (n_support, 2)
        The pairs of training samples that hold the solution in place.
    support_weights_ : ndarray of shape (n_support,)
        Their multipliers w, positive at a lower bound. Over their unit secants v, the sum of
        ``w v v'`` has no eigenvalue above 1.
    new_point_risk_ : float
        The fraction of new points that leave the band against some fitted sample, as measured on
        samples that the fit held out until its last step. NaN where nothing could be measured.
    suggested_min_distance_ : float or None
        If the closest pairs are what keeps the matrix long, a ``min_distance`` to try.
    prefix_certificates_ : dict of int to Certificate
        For the leading components, at each of ``prefixes``.
    drift_ : float or None
        After a warm refit of the same size: how far the old outputs are from the new, as a fraction
        of the distance between two points, both as root mean squares.
    history_ : list of Round
        Every scan and every call of the solver.
    n_iter_ : int
        Calls of the solver.
    status_ : Status
        Why the fit ended.
    """

    tol: float = 0.01
    max_iter: int = 1000
    max_time: float | None = None
    max_memory: float | None = None
    callback: Callable[[Round], bool | None] | None = None
    checkpoint: str | PathLike[str] | None = None
    warm_start: bool = False
    random_state: Any = 0
    n_jobs: int | None = None
    client: Any = None
    device: Any = None
    verbose: bool = False

    trace_: float = field(init=False)
    lower_bound_: float = field(init=False)
    gap_: float = field(init=False)
    support_pairs_: Indices = field(init=False)
    support_weights_: Floats = field(init=False)
    new_point_risk_: float = field(init=False)
    suggested_min_distance_: float | None = field(init=False)
    prefix_certificates_: dict[int, Certificate] = field(init=False)
    drift_: float | None = field(init=False)
    history_: list[Round] = field(init=False)
    n_iter_: int = field(init=False)
    status_: Status = field(init=False)

    def __getstate__(self) -> dict[str, Any]:
        """Put its scheduler's address in place of a live client, which cannot be pickled."""
        scheduler = getattr(self.client, "scheduler", self.client)
        return super().__getstate__() | {"client": getattr(scheduler, "address", scheduler)}

    def __sklearn_clone__(self) -> Self:
        """Share the client."""
        return (
            super(LearnedEmbedding, copy(self)).__sklearn_clone__().set_params(client=self.client)
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_tol(self.tol)

    def _build_problem(self, training: TrainingSet) -> Problem:
        problem = super()._build_problem(training)
        monitor, has_all_pairs = training.monitor, isinstance(problem.pair_set, AllPairs)
        if has_all_pairs and not any(isinstance(each, Forecast) for each in monitor.observers):
            monitor.observers.append(Forecast(problem, self.verbose))
        # A warm start or a checkpoint has seen every sample, and coverage sets its own aside.
        if (has_all_pairs or self.n_neighbors) and not (monitor.starts or self.coverage):
            problem = hold_out_samples(problem)
        is_same_metric = self._is_refit() and self._normalize == self._get_metric().unit_outputs
        return problem.with_map_options(previous=self.linear_map_ if is_same_metric else None)

    def _is_refit(self) -> bool:
        """Tell whether this fit continues one whose outputs the user may have stored."""
        return self.warm_start and len(getattr(self, "components_", [[]])[0]) == self.n_features_in_

    def _set_fitted_attributes(self, X: Matrix, problem: Problem, fit: Fit) -> None:
        previous_map = self.linear_map_ if self._is_refit() else None
        previous_digest = getattr(self, "_training_rows", None)
        super()._set_fitted_attributes(X, problem, fit)
        self.drift_ = None
        if previous_map is not None:
            self.drift_ = report_refit(X, previous_map, previous_digest, self.linear_map_)
        self._training_rows = [X.shape[0], compute_checksum(X)]

        monitor, delta = problem.monitor, self.promise_.delta
        matrix: Floats = self.components_.astype(np.float64)
        if problem.map_builder.complement_seed is not None:
            matrix = problem.basis.to_basis(matrix)
        self.trace_ = float(np.square(matrix).sum())
        self.lower_bound_ = fit.bound or np.nan
        self.gap_ = 1 - self.lower_bound_ / self.trace_
        self.prefix_certificates_ = fit.prefixes
        self._snapshots, self.history_ = (
            {} if self.coverage else monitor.get_snapshots(),
            monitor.history,
        )
        self.n_iter_ = monitor.n_rounds
        self.status_ = monitor.interruption or Status.CONVERGED
        if delta is not None and fit.delta > delta and not monitor.interruption:
            is_proven = getattr(self, "delta_bound_", 0.0) > delta
            self.status_ = Status.INFEASIBLE if is_proven else Status.NOT_FOUND
        self._set_diagnostics(problem, fit)
        if isinstance(fit, SubsetFit):
            delta = delta or fit.delta
            self.certificate_ = fit.certify_sample(delta, int(self.max_pairs or 0), problem.rng)
            self.new_point_risk_ = fit.measure_risk(delta, problem.rng, problem.pair_set.runner)
            self.support_pairs_ = fit.subset[self.support_pairs_]
            self.prefix_certificates_ = {
                m: fit.reindex_certificate(each) for m, each in fit.prefixes.items()
            }

    def _set_diagnostics(self, problem: Problem, fit: Fit) -> None:
        self.support_pairs_, self.support_weights_ = compute_weighted_support(problem.pair_set, fit)
        delta, self.new_point_risk_ = self.promise_.delta, self._estimate_risk(problem, fit)
        is_size_search = delta and self.n_components is None and problem.pair_set.scope != "atoms"
        self.suggested_min_distance_ = None
        if delta and is_size_search and (distance := suggest_min_distance(problem, fit, delta)):
            self.suggested_min_distance_, advice = describe_noise(
                problem.basis, self.n_components_, distance
            )
            logging.getLogger("numax").warning(advice)

    def _estimate_risk(self, problem: Problem, fit: Fit) -> float:
        if guarantee := self.guarantee_:  # The mean of the order statistic that it rests on.
            return (guarantee.allowance + 1) / (guarantee.n_calibration + 1)
        held_out_map = fit.held_out_map
        if fit.delta < ISOMETRY_DELTA and len(problem.held_out):  # It depends only on their span.
            held_out_map = HeldOutMap(self.components_.astype(np.float64), 1.0)
        if held_out_map is None:
            return estimate_leave_one_out_risk(problem, fit)
        delta = self.promise_.delta or fit.delta
        return measure_risk(problem, held_out_map, delta, self.n_neighbors)
