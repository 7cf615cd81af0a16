"""The state of a fit: in the basis while it runs, and in the input's features between runs."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from numax.core.arrays import Floats, Indices
from numax.core.pair_list import EMPTY_PAIR_LIST, PairList
from numax.data.certificate import Certificate
from numax.optimize.solution import Solution, Status
from numax.pairs.pair_set import PairSet, ScanResult


@dataclass(frozen=True)
class Iterate:
    """A solution, and the pairs that its multipliers belong to.

    Attributes
    ----------
    n_points : int
        How many points it has seen.
    power : int
        Of the last descent on the p-norm loss. Zero if there has been none.
    candidates : PairList, optional
        The worst pairs of a recent scan of those samples, with which a fit can start at once.
    """

    solution: Solution
    pair_list: PairList = EMPTY_PAIR_LIST
    n_points: int = 0
    power: int = 0
    candidates: PairList | None = None

    @classmethod
    def from_factor(cls, factor: Floats) -> Self:
        """Start with no constraints."""
        return cls(Solution(factor, np.empty(0)))

    @property
    def support(self) -> tuple[PairList, Floats]:
        """The pairs whose multipliers are not zero, and those multipliers."""
        indices = np.flatnonzero(self.solution.multipliers)
        return self.pair_list.take(indices), self.solution.multipliers[indices]

    def with_factor(self, factor: Floats, power: int = 0) -> Self:
        """Return a start from another factor that keeps these pairs."""
        return type(self)(
            Solution(factor, self.solution.multipliers), self.pair_list, self.n_points, power
        )


class HeldOutMap(NamedTuple):
    """A fit just before its held-out samples joined it."""

    components: Floats
    scale: float


@dataclass(frozen=True)
class Fit:
    """Where a fit ended, and what the scan of that very matrix found.

    Attributes
    ----------
    bound : float
        A proven lower bound on the SDP's optimum; zero if the SDP was not solved.
    prefixes : dict of int to Certificate
        For the first components of the matrix.
    proof : tuple of PairList and ndarray, optional
        If the matrix is the SDP's solution, the pairs and the multipliers that prove ``bound``.
    """

    iterate: Iterate
    scan: ScanResult
    status: Status = Status.CONVERGED
    bound: float = 0.0
    prefixes: dict[int, Certificate] = field(default_factory=dict)
    proof: tuple[PairList, Floats] | None = None
    held_out_map: HeldOutMap | None = None

    @property
    def solution(self) -> Solution:
        """The solver's last result."""
        return self.iterate.solution

    @property
    def delta(self) -> float:
        """The distortion that the scan proved."""
        return self.scan.certificate.delta


@dataclass(frozen=True)
class Snapshot:
    """An iterate's support, free of its basis, so that it can start a fit to other data."""

    components: Floats
    pairs: Indices
    multipliers: Floats
    n_points: int
    power: int

    @classmethod
    def from_iterate(cls, pair_set: PairSet, iterate: Iterate) -> Self:
        """Record an iterate."""
        components = pair_set.basis.to_feature_space(iterate.solution.factor.astype(np.float64))
        pair_list, multipliers = iterate.support
        return cls(components, pair_list.pairs, multipliers, iterate.n_points, iterate.power)

    def restore(self, pair_set: PairSet) -> Iterate | None:
        """Return it as a start for ``pair_set``, less the pairs that are none of them."""
        points = pair_set.points
        if self.components.shape[1] != points.n_features:
            return None
        factor = pair_set.basis.to_basis(self.components)
        if np.linalg.matrix_rank(factor) < factor.shape[1]:
            return None
        known = np.flatnonzero(pair_set.contains(self.pairs))
        pair_list = PairList(self.pairs[known], points.compute_distances(self.pairs[known]))
        multipliers = self.multipliers[known]
        lower, upper = pair_set.bounds.compute_bounds(pair_list.pairs, 0.0)
        bounded = np.isfinite(np.where(multipliers > 0, upper, lower))
        kept = np.flatnonzero(bounded & ~points.is_duplicate(*pair_list))
        return Iterate(
            Solution(factor, multipliers[kept]), pair_list.take(kept), self.n_points, self.power
        )
