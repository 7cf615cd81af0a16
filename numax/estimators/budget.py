"""NuMax within budgets of energy and non-zeros, and with nested components."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral, Real

import numpy as np

from numax.calibration.families import EntriesFamily, MapFamily
from numax.core.arrays import Matrix
from numax.core.entries import ENTRIES, Entries
from numax.data.validation import check_choice, check_number
from numax.estimators.learned import LearnedEmbedding
from numax.estimators.training import TrainingSet
from numax.fitting.budget import (
    choose_nested_sizes,
    fit_within_size,
    fit_within_trace,
    use_feature_basis,
)
from numax.fitting.convex import DualBounds
from numax.fitting.least_distortion import certify_prefixes
from numax.fitting.quantization import (
    find_fewest_entries,
    fit_entries,
    fit_held_out_map,
    round_components,
)
from numax.optimize.constraint_sets import Ball, Unconstrained
from numax.optimize.objective import Objective
from numax.optimize.problem import Problem
from numax.optimize.state import Fit

# Stands in for no cap, in units of the trace of an isometry: twice what a useful matrix can have.
UNCAPPED = 4


@dataclass(eq=False, repr=False)
class NuMaxBudget(LearnedEmbedding):
    """The least distortion that can be found within a budget.

    Parameters
    ----------
    n_components : int, optional
        The number of components. It may be left out where ``max_trace`` is the one limit, or
        where ``entries`` come with a ``delta``.
    max_trace : float, optional
        A cap on the sum of the squares of the matrix: the energy of a measurement.
    max_nonzeros : int, optional
        A cap on the features that each component reads.
    nested : bool
        Make the leading components a good embedding by themselves, at some cost to the whole.
    entries : {"signs", "binary", "nonnegative", "int4", "int8"}, optional
        What the hardware can hold. The matrix is one gain times codes of exactly this kind.
    delta : float, optional
        With ``entries`` and no size, it asks for few components. Otherwise a miss gives a warning.
    coverage : float, optional
        As in :class:`NuMax`. It needs ``entries``.
    min_distance, and the parameters from tol on
        As in :class:`NuMax`.

    Attributes
    ----------
    delta_bound_ : float
        No matrix within ``max_trace``, of any size or form, has less distortion on the training
        points. It is tight only where that is the one limit, and zero without it.
    codes_, gain_ : int8 ndarray, float
        Only for whole ``entries``: ``components_`` is their product.
    prefix_deltas_, prefix_scales_ : ndarray of shape (n_components_,)
        Only if ``nested``. Over all training pairs, the squared distances in the first ``m``
        outputs, divided by ``prefix_scales_[m - 1]``, are within ``1 +- prefix_deltas_[m - 1]``.
    """

    n_components: int | None = None
    _: KW_ONLY
    max_trace: float | None = None
    max_nonzeros: int | None = None
    nested: bool = False
    entries: str | None = None
    delta: float | None = None
    coverage: float | None = None
    min_distance: float | None = None

    _is_constrained = True

    def _check_parameters(self) -> None:
        super()._check_parameters()
        trace, is_structured = self.max_trace, self.nested or self.max_nonzeros is not None
        if trace is not None and not (isinstance(trace, Real) and 0 < trace < np.inf):
            raise ValueError(f"max_trace must be positive and finite, but is {trace!r}.")
        check_number("max_nonzeros", self.max_nonzeros, Integral, least=1, optional=True)
        if not isinstance(self.nested, bool | np.bool_):
            raise ValueError(f"nested must be True or False, but is {self.nested!r}.")
        if self.entries is not None:
            check_choice("entries", self.entries, ENTRIES)
            if is_structured:
                raise ValueError("entries cannot be combined with max_nonzeros or nested.")
            if trace is not None and (self.n_components is None or self.coverage is not None):
                raise ValueError("entries with max_trace need n_components, and take no coverage.")
        elif self.coverage is not None:
            raise ValueError("coverage needs entries here. For a free matrix, use NuMax.")
        if self.n_components is None and is_structured:
            raise ValueError("Sparse or nested components need n_components.")
        if self.n_components is None and trace is None and not (self.entries and self.delta):
            raise ValueError(
                "There is no budget: give n_components, max_trace, or entries and delta."
            )

    def _build_problem(self, training: TrainingSet) -> Problem:
        problem = super()._build_problem(training)
        if self.entries is None:
            return problem
        return problem.with_map_options(
            prefixes=None, finish=partial(round_components, ENTRIES[self.entries])
        )

    def _solve(self, problem: Problem) -> Fit:
        self.delta_bound_, size, max_trace = 0.0, self.n_components, float(self.max_trace or np.inf)
        # A factor over the input's features has the matrix's own entries.
        has_form = self.entries is not None or self.max_nonzeros is not None
        constrained = use_feature_basis(problem) if has_form else problem
        n_dims = constrained.basis.n_dims
        if self.entries is not None:
            fit = self._fit_entries(problem, constrained, ENTRIES[self.entries], max_trace)
        elif n_dims <= min(size or n_dims, max_trace) and not self.nested:
            return constrained.with_map_options(finish=Ball(max_trace).clip_trace).fit_isometry()
        elif size is None:
            fit, bounds = fit_within_trace(problem, max_trace)
            self.delta_bound_ = bounds.bound_under_trace(max_trace)
            return fit
        else:
            fit = self._fit_size(problem, constrained, size, max_trace)
        if self.max_trace:
            bounds = DualBounds.from_iterate(constrained.pair_set, fit.iterate)
            self.delta_bound_ = bounds.bound_under_trace(max_trace)
        return fit

    def _fit_entries(
        self, problem: Problem, coded: Problem, entries: Entries, max_trace: float
    ) -> Fit:
        if self.n_components is None:
            fit = find_fewest_entries(problem, coded, entries, self.delta or 0.0)
        else:
            fit = fit_entries(problem, coded, entries, self.n_components, max_trace)
        held_out_map = fit_held_out_map(problem, coded, entries, fit.solution.rank, max_trace)
        return replace(fit, held_out_map=held_out_map)

    def _fit_size(self, problem: Problem, constrained: Problem, size: int, max_trace: float) -> Fit:
        n_dims = constrained.basis.n_dims
        prefixes = choose_nested_sizes(problem.basis, min(size, n_dims)) if self.nested else ()
        constrained = constrained.with_map_options(
            finish=Ball(max_trace).clip_trace, prefixes=None if self.max_nonzeros else prefixes
        )
        # Frozen zeros leave a matrix no way to change its scale but through a ball.
        is_capped = self.max_trace or self.max_nonzeros
        trace_set = Ball(min(max_trace, UNCAPPED * n_dims)) if is_capped else Unconstrained()
        objective = Objective(constraint_set=trace_set, prefixes=prefixes)
        fit = fit_within_size(problem, constrained, min(size, n_dims), objective, self.max_nonzeros)
        every_size = range(1, size + 1) if self.nested else ()
        return certify_prefixes(constrained, replace(fit, prefixes={}), every_size)

    def _create_family(self) -> MapFamily:
        self.delta_bound_ = 0.0
        return EntriesFamily(ENTRIES[self.entries or ""])

    def _set_fitted_attributes(self, X: Matrix, problem: Problem, fit: Fit) -> None:
        super()._set_fitted_attributes(X, problem, fit)
        for name in ("prefix_deltas_", "prefix_scales_", "codes_", "gain_"):
            self.__dict__.pop(name, None)
        if self.nested:
            self.prefix_deltas_ = np.array([each.delta for each in fit.prefixes.values()])
            self.prefix_scales_ = np.array([each.scale for each in fit.prefixes.values()])
        if self.entries and ENTRIES[self.entries].step:
            self.codes_, self.gain_ = ENTRIES[self.entries].split_gain(self.components_)
