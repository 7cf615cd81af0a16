"""Sets of matrices P = W W', each as a smooth map from unconstrained variables onto the set.

The variables are a head A, of the factor's shape, and a slack B that holds the unused part of
the limit. The limit is then reached at B = 0 and not at a kink, so L-BFGS can converge to it::

    Ball      trace(P) <= cap            W = sqrt(cap) A / |(A, B)|
    Fantope   trace(P) = cap, P <= I     P = A inverse(A'A + c B'B) A', with c set by the trace
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from numax.core.arrays import (
    Floats,
    compute_dot,
    convert_like,
    get_namespace,
    sum_in_float64,
    to_host,
)

# Turns a gradient in the factor into one in the head, stacked on one in the slack.
type ChainRule = Callable[[Floats], Floats]

# A slack of zero has no gradient, so each descent starts at least this fraction inside a limit.
MIN_SLACK = 1e-4
# The search for log(c) starts this far either side of zero: beyond all that float32 can resolve.
LOG_RANGE = 25.0


@dataclass(frozen=True)
class ConstraintSet(ABC):
    """A set of matrices whose trace is at most ``cap``."""

    cap: float
    # The fraction of the multipliers' force that the set resists, which adds to the curvature.
    stiffness = 1.0

    @abstractmethod
    def compute_slack(self, factor: Floats) -> Floats:
        """Return the slack with which a factor in the set, as a head, maps to nearly itself."""

    @abstractmethod
    def __call__(self, head: Floats, slack: Floats) -> tuple[Floats, ChainRule]:
        """Return the factor, and the chain rule for functions of P, on the device of ``head``."""

    def find_vertex(self, axes: Floats) -> Floats:
        """Return a factor on the set's boundary that spends the trace on the leading ``axes``."""
        count = min(int(np.ceil(self.cap)), axes.shape[1])
        return axes[:, :count] * np.sqrt(self.cap / count)

    def clip_trace(self, components: Floats) -> Floats:
        """Hold a float64 matrix to the trace, which solvers keep only to their rounding."""
        trace = np.square(components).sum() * (1 + components.size * np.finfo(np.float64).eps)
        return components * np.sqrt(self.cap / trace) if trace > self.cap else components

    def project(self, factor: Floats) -> Floats:
        """Move any factor into the set."""
        return self(factor, self.compute_slack(factor))[0]


@dataclass(frozen=True)
class Unconstrained(ConstraintSet):
    """Every matrix."""

    cap: float = np.inf
    stiffness = 0.15

    def compute_slack(self, factor: Floats) -> Floats:  # noqa: D102
        return factor[:0]

    def __call__(self, head: Floats, slack: Floats) -> tuple[Floats, ChainRule]:  # noqa: D102
        return head, lambda outer: outer


@dataclass(frozen=True)
class Ball(ConstraintSet):
    """``trace(P) <= cap``. The map only rescales, so it keeps the columns and their zeros."""

    def compute_slack(self, factor: Floats) -> Floats:  # noqa: D102
        remainder = max(self.cap - float(np.square(factor).sum()), MIN_SLACK * self.cap)
        return np.full((1, factor.shape[1]), np.sqrt(remainder / factor.shape[1]), factor.dtype)

    def __call__(self, head: Floats, slack: Floats) -> tuple[Floats, ChainRule]:  # noqa: D102
        variables = get_namespace(head).vstack([head, slack])
        energy = sum_in_float64(variables * variables)
        gain = (float(self.cap) / energy) ** 0.5

        def chain_rule(outer: Floats) -> Floats:
            gradient = variables * (-gain * compute_dot(outer, head) / energy)
            gradient[: len(head)] += gain * outer
            return gradient

        return gain * head, chain_rule


@dataclass(frozen=True)
class Box(ConstraintSet):
    """Another set, of a head that is first clipped to ``low <= A <= high``."""

    low: float
    high: float
    inner: ConstraintSet
    stiffness = Unconstrained.stiffness

    def compute_slack(self, factor: Floats) -> Floats:  # noqa: D102
        return self.inner.compute_slack(factor)

    def __call__(self, head: Floats, slack: Floats) -> tuple[Floats, ChainRule]:  # noqa: D102
        clipped = head.clip(self.low, self.high)
        factor, inner = self.inner(clipped, slack)

        def chain_rule(outer: Floats) -> Floats:
            gradient = inner(outer)
            head_gradient = gradient[: len(head)]
            # An entry that lies on a bound may leave it inwards.
            outwards = ((head == self.low) & (head_gradient > 0)) | (
                (head == self.high) & (head_gradient < 0)
            )
            head_gradient *= (clipped == head) & ~outwards
            return gradient

        return factor, chain_rule


@dataclass(frozen=True)
class Fantope(ConstraintSet):
    """``P <= I`` with a trace of ``cap``.

    It is the convex hull of the projectors of rank ``cap``. A factor with just that many columns
    has no slack, and comes out orthonormal.
    """

    def compute_slack(self, factor: Floats) -> Floats:  # noqa: D102
        if factor.shape[1] == self.cap:
            return factor[:0]
        energies, axes = np.linalg.eigh(_compute_gram(factor))
        return (axes * np.sqrt((1 - energies).clip(MIN_SLACK))).T.astype(factor.dtype)

    def __call__(self, head: Floats, slack: Floats) -> tuple[Floats, ChainRule]:  # noqa: D102
        # One change of basis makes both Gram matrices diagonal: `fractions`, and `1 - fractions`.
        gram = _compute_gram(head)
        # SciPy's generalised solver would wake BLAS threads of its own, to compete with NumPy's.
        root = np.linalg.inv(np.linalg.cholesky(gram + _compute_gram(slack)))
        fractions, basis = np.linalg.eigh(root @ gram @ root.T)
        fractions, basis = fractions.clip(0, 1), root.T @ basis
        has_slack = len(slack) > 0
        c = self._solve_for_trace(fractions) if has_slack else 1.0
        totals = fractions + c * (1 - fractions)
        whiten = convert_like(head, basis / np.sqrt(totals))
        factor = head @ whiten

        def chain_rule(outer: Floats) -> Floats:
            inner, energies, unused = factor.T @ outer, fractions / totals, (1 - fractions) / totals
            if has_slack and energies @ unused > 0:  # c moves so as to hold the trace.
                multiplier = float(to_host(inner.diagonal()) @ unused / (energies @ unused))
                outer = outer - multiplier * factor
                inner = factor.T @ outer
            parts = [outer - factor @ inner, -c * (slack @ whiten) @ inner]
            return get_namespace(head).vstack(parts) @ whiten.T

        return factor, chain_rule

    def _solve_for_trace(self, fractions: Floats) -> float:
        """Return the c that makes the trace ``cap``, or brings it as near as any can."""

        def compute_excess(log: float) -> float:
            return float((fractions / (fractions + np.exp(log) * (1 - fractions))).sum()) - self.cap

        if compute_excess(-LOG_RANGE) <= 0 or compute_excess(LOG_RANGE) >= 0:
            return 1.0
        return float(np.exp(brentq(compute_excess, -LOG_RANGE, LOG_RANGE)))


def _compute_gram(matrix: Floats) -> Floats:
    xp = get_namespace(matrix)
    wide = xp.asarray(matrix, dtype=xp.float64)
    return to_host(wide.T @ wide)
