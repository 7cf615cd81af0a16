"""NuMax for the atoms of a dictionary."""

from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real

import numpy as np

from numax.core.arrays import Matrix, compute_squared_norms
from numax.core.limits import MAX_RANK, require_memory
from numax.data.metric import COHERENCE, Metric
from numax.data.validation import check_number
from numax.estimators.learned import LearnedEmbedding
from numax.estimators.training import TrainingSet
from numax.fitting.dictionary import compute_welch_bound, find_smallest_sensor, minimize_coherence
from numax.optimize.problem import Problem
from numax.optimize.state import Fit
from numax.pairs.atoms import AtomPairs


@dataclass(eq=False, repr=False)
class NuMaxDictionary(LearnedEmbedding):
    """A short sensing matrix under which a dictionary's atoms stay nearly orthogonal.

    ``fit`` takes the atoms, one a row and of any length. ``transform`` measures signals: it
    returns ``X @ components_.T``. An atom of unit length gets an image of about unit length.

    Parameters
    ----------
    delta : float, optional
        The bound on the coherence: the largest absolute cosine between two atoms' images. Alone,
        it asks for few components. With neither ``delta`` nor ``n_components``, it is 0.2.
    n_components : int, optional
        The number of components, which are given the least coherence that can be found. With
        ``delta``, the fit warns if they do not meet it.
    trace_slack : float, optional
        If given, the SDP is solved first.
        The fraction of trace above the SDP's solution that may be spent on fewer components.
    The parameters from tol on
        As in :class:`NuMax`. ``random_state`` also seeds the start.

    Attributes
    ----------
    certificate_ : Certificate
        Its ``delta`` is the coherence. Its ratios are one minus the cosines.
    delta_bound_ : float
        The Welch bound: no matrix of this size gives a lower coherence.
    atom_gains_ : ndarray of shape (n_atoms,)
        The squared length of each unit atom's image.
    """

    delta: float | None = None
    n_components: int | None = None
    _: KW_ONLY
    trace_slack: float | None = None

    min_distance = 0.0
    _is_constrained = True

    def _get_metric(self) -> Metric:
        return COHERENCE

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("trace_slack", self.trace_slack, Real, least=0, optional=True)

    def _build_problem(self, training: TrainingSet) -> Problem:
        atoms = training.X
        n_atoms = atoms.shape[0]
        if n_atoms > MAX_RANK:
            raise ValueError(
                f"The dictionary has {n_atoms:,} atoms, and the limit is {MAX_RANK:,}."
            )
        require_memory(3 * 4 * n_atoms**2 + 4 * 8 * n_atoms * min(atoms.shape), "This dictionary")
        if len(empty := np.flatnonzero((atoms[:] != 0).sum(axis=1) == 0)):
            raise ValueError(f"Atom {empty[0]} is all zeros, so it has no direction.")
        return super()._build_problem(training).with_pair_set(scope="atoms")

    def _solve(self, problem: Problem) -> Fit:
        if self.n_components is None:
            fit = find_smallest_sensor(problem, self.promise_.delta or 0.0, self.trace_slack)
        else:
            fit = minimize_coherence(problem, self.n_components, self.delta)
        # The scan gave the images unit length, which changes no cosine. Measurements are linear.
        sensor = replace(fit.scan.linear_map, normalize=False)
        images = problem.pair_set.points.project(problem.pair_set.stages[-1], sensor.components.T)
        self.atom_gains_, self.delta_bound_ = (
            compute_squared_norms(images),
            compute_welch_bound(*images.shape),
        )
        return replace(fit, scan=replace(fit.scan, linear_map=sensor))

    def _set_fitted_attributes(self, X: Matrix, problem: Problem, fit: Fit) -> None:
        problem = replace(problem, pair_set=AtomPairs(**vars(problem.pair_set)))
        super()._set_fitted_attributes(X, problem, fit)
        between = self.support_pairs_[:, 1] < len(self.atom_gains_)
        self.support_pairs_ = self.support_pairs_[between]
        self.support_weights_ = self.support_weights_[between]
        self.new_point_risk_ = np.nan
