"""The NuMax estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from numax.calibration.families import LowPowerFamily, MapFamily
from numax.calibration.settings import CoverageSettings
from numax.core.arrays import Matrix
from numax.data.validation import check_number
from numax.estimators.learned import LearnedEmbedding
from numax.estimators.training import TrainingSet
from numax.fitting.fewest_components import find_fewest_components
from numax.fitting.least_distortion import certify_prefixes, minimize_distortion
from numax.fitting.neighborhoods import fit_neighborhoods
from numax.optimize.problem import Problem
from numax.optimize.solution import Solver
from numax.optimize.state import Fit
from numax.sdp.registry import get_solver


@dataclass(eq=False, repr=False)
class NuMax(LearnedEmbedding):
    """A short linear map that keeps every pairwise squared distance within ``1 +- delta``.

    Outside the span of the training samples the map is Gaussian, except that the SDP's is zero.

    Parameters
    ----------
    delta : float, optional
        The bound on squared distances, strictly between 0 and 1. Alone, it asks for few components.
        With neither ``delta`` nor ``n_components``, it is 0.2.
    n_components : int, optional
        The output dimension. Alone, it asks for the least distortion (under the cosine metric, for
        low distortion and good neighbours). With ``delta``, spare components preserve neighbours.
    metric : {"euclidean", "cosine"}
        Under "cosine", inputs and outputs are scaled to unit length, and the bounds hold up to
        ``certificate_.scale``.
    coverage : float, optional
        Also guarantee, with 95% confidence, that this fraction of new points keeps its distance
        within the band to every sample of ``X`` other than ``guarantee_.calibration_indices``. With
        ``n_components``, ``guarantee_.delta`` is that band. The samples must be independent draws.
    prefixes : sequence of int, optional
        Sizes below ``n_components`` at which the leading components are to be a good map too.
    trace_slack : float, optional
        Solve the SDP, and spend this fraction of extra trace on dropping components. 0 gives the
        published method, and ``inf`` the shortest matrix that can be found. By default the SDP is
        not solved, which is quicker and takes fewer components than a small slack.
    solver : {"factored", "admm", "cvxpy"}, optional
        Solve the SDP with this solver. With only ``trace_slack`` given, it is "factored".
    n_neighbors : int, optional
        Bound only the distances from each point to this many of its nearest neighbours.
    min_distance : float, optional
        Pairs this close are duplicates: counted, not bounded. By default, what the rounding of
        the input's type explains.
    max_pairs : int, optional
        A cap on the pairs in one scan. If there are more, the fit sees a random subset of the
        points, and ``certificate_`` is not exhaustive: it bounds the fraction that violate.
    tol : float
        The SDP is solved to within this fraction of a proven lower bound.
    max_iter : int
        Calls of the solver allowed for each problem that the fit solves.
    max_time : float, optional
        Seconds after which the fit stops, and scans what it has.
    max_memory : float, optional
        Bytes that the fit may use beyond ``X``, which may be memory-mapped. Large arrays that would
        exceed it go to temporary files. By default, the limit is the free memory.
    callback : callable, optional
        Given each :class:`Round`. It stops the fit by returning True.
    checkpoint : path, optional
        A file that the fit keeps its state in, and resumes from.
    warm_start : bool
        Start from the previous fit, and keep the outputs near its own. New points should follow
        the old ones in ``X``.
    random_state : int, Generator, RandomState or None
        Seeds the order in which points are taken up.
    n_jobs : int, optional
        Threads for scans and the optimizer. By default, as many as BLAS uses.
    client : distributed.Client or str, optional
        A Dask client, or a scheduler's address, whose workers run the scans of all pairs.
    device : str or torch.device, optional
        A torch device, such as "cuda", that runs the fit. By default that of a CUDA tensor ``X``,
        or else torch is not used.
    verbose : bool
        Show progress on standard error.

    Examples
    --------
    >>> from numax.datasets import load_digits
    >>> model = NuMax(delta=0.2, trace_slack=0).fit(load_digits()[0][:100])
    >>> model.n_components_, model.certificate_.delta <= 0.2
    (15, True)
    """

    delta: float | None = None
    n_components: int | None = None
    _: KW_ONLY
    metric: str = "euclidean"
    coverage: float | None = None
    prefixes: Sequence[int] | None = None
    trace_slack: float | None = None
    solver: str | None = None
    n_neighbors: int | None = None
    min_distance: float | None = None
    max_pairs: int | None = None

    def fit(
        self,
        X: Matrix,
        y: ArrayLike | None = None,
        *,
        importance: ArrayLike | None = None,
        pairs: ArrayLike | None = None,
    ) -> Self:
        """Learn the map, and certify it on ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            Labels, for the estimators that use them.
        importance : array-like of shape (n_samples,), optional
            Positive weights. A pair's band is ``1 +- delta / w``, for the larger of its two.
        pairs : array-like of shape (n_pairs, 2), optional
            Bound only these pairs of samples, and any that ``n_neighbors`` adds.
        """
        return self._fit(X, y, importance, pairs)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._get_solver()
        check_number("trace_slack", self.trace_slack, Real, least=0, optional=True)
        check_number("n_neighbors", self.n_neighbors, Integral, least=1, optional=True)
        check_number("max_pairs", self.max_pairs, Integral, least=1, optional=True)
        if self.prefixes is not None and not np.iterable(self.prefixes):
            raise ValueError(f"prefixes must be a sequence of sizes, but is {self.prefixes!r}.")
        for size in () if self.prefixes is None else self.prefixes:
            check_number("Each of prefixes", size, Integral, least=1)
            if size >= (self.n_components or 0):
                raise ValueError(f"The prefix {size} needs an n_components above it.")
        if self.metric == "cosine" and 1 in (self.n_components, *self._get_prefixes()):
            raise ValueError("metric='cosine' needs 2 components or more: one is only a sign.")
        if self.coverage is not None and (self.n_neighbors or self.max_pairs):
            raise ValueError(
                "coverage needs a scan of all pairs: leave out n_neighbors and max_pairs."
            )

    def _get_prefixes(self) -> tuple[int, ...]:
        return () if self.prefixes is None else tuple(sorted({int(m) for m in self.prefixes}))

    def _build_problem(self, training: TrainingSet) -> Problem:
        problem = super()._build_problem(training)
        prefixes = tuple(m for m in self._get_prefixes() if m < problem.basis.n_dims)
        problem = problem.with_map_options(prefixes=prefixes)
        is_sdp = self._get_solver() and not (
            self.n_components or self.coverage or self.metric == "cosine"
        )
        # The SDP's matrix has the least trace, and has seen every sample before any search starts.
        return (
            problem.without_held_out()
            if is_sdp
            else problem.with_map_options(complement_seed=training.seed)
        )

    def _get_solver(self) -> Solver | None:
        """Return the SDP's solver, if the parameters ask for the SDP."""
        if self.solver is None:
            return None if self.trace_slack is None else get_solver("factored")
        return get_solver(self.solver)

    def _solve(self, problem: Problem) -> Fit:
        delta, size = self.promise_.delta, self.n_components
        if size is None:
            assert delta is not None
            return find_fewest_components(problem, delta, self._get_solver(), self.trace_slack or 0)
        if size >= problem.basis.n_dims:
            fit = problem.fit_isometry(delta)
        elif delta or self._get_metric().unit_outputs or self.promise_.by_class:
            fit = fit_neighborhoods(problem, size, delta, by_class=self.promise_.by_class)
        else:
            fit = minimize_distortion(problem, size)
        return fit

    def _create_family(self) -> MapFamily:
        return LowPowerFamily(CoverageSettings(), is_search=self.n_components is None)

    def _set_fitted_attributes(self, X: Matrix, problem: Problem, fit: Fit) -> None:
        super()._set_fitted_attributes(
            X, problem, certify_prefixes(problem, fit, self._get_prefixes())
        )
