"""What passes between a solver and its caller."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

import numpy as np

from numax.core.arrays import Floats
from numax.pairs.operator import PairOperator


class Status(StrEnum):
    """Why a fit stopped. Only a certificate is proof of anything."""

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration limit"
    TIME_LIMIT = "time limit"
    STOPPED = "stopped by the callback"
    NOT_FOUND = "no matrix found"
    INFEASIBLE = "infeasible"

    @property
    def is_complete(self) -> bool:
        """Whether the fit ended by itself, and not at a limit."""
        return self in (Status.CONVERGED, Status.NOT_FOUND, Status.INFEASIBLE)


@dataclass(frozen=True)
class Solution:
    """A solver's result, and the start for its next call.

    Attributes
    ----------
    factor : ndarray of shape (n_dims, rank)
        W, with P = W W'.
    multipliers : ndarray of shape (n_secants,)
        Negative on a lower bound, positive on an upper one, and zero on a slack secant.
    state : optional
        What the solver wants back at its next call. Nobody else reads it, and it is never saved.
    residuals : tuple of two floats, optional
        The primal and dual residuals, from a solver that has them.
    """

    factor: Floats
    multipliers: Floats
    state: Any = None
    residuals: tuple[float, float] | None = None

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.factor.shape[1]

    @property
    def trace(self) -> float:
        """The trace of P."""
        return float(np.square(self.factor, dtype=np.float64).sum())


class Solver(Protocol):
    """Frozen settings that lower the trace of a solution on a working set."""

    def solve(
        self, constraints: PairOperator, start: Solution, tol: float, seconds: float
    ) -> Solution:
        """Spend a bounded effort, about ``seconds`` at most, on meeting the bounds to ``tol``."""
