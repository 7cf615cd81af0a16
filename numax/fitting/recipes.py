"""The best scale, and the fewest components, for a matrix that is built and not optimized.

The distortion of a random matrix need not fall with each added component, so bisection would be
unfair to it. Instead, the worst pairs of each scan become witnesses that rule sizes out cheaply,
and the next scan tries the smallest size that no witness rules out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from numax.core.arrays import Floats, iter_row_blocks
from numax.core.limits import require_memory
from numax.core.pair_list import EMPTY_PAIR_LIST, PairList
from numax.data.basis import PrincipalBasis
from numax.optimize.map_builder import fix_signs
from numax.optimize.problem import Problem
from numax.optimize.size_search import Trial, search_size
from numax.optimize.state import Fit, Iterate
from numax.pairs.pair_set import ScanResult

WITNESSES_PER_SCAN = 200
# Extremes this near to symmetry are at the best scale, to the precision of float32 outputs.
SCALE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class MatrixFactory:
    """Builds a matrix with any number of components up to ``max_size``.

    Attributes
    ----------
    nested : bool
        Whether each matrix is the first components of the next, up to their signs.
    """

    build: Callable[[int], Floats]
    max_size: int
    nested: bool = True


def build_principal_components(basis: PrincipalBasis, size: int) -> Floats:
    """Return the leading principal axes, one per row."""
    return fix_signs(basis.to_feature_space(np.eye(basis.n_dims, size)))


def build_scannable_matrix(problem: Problem, factory: MatrixFactory, size: int) -> Floats:
    """Build a matrix. A tall one is replaced by a square one that gives the same distances."""
    matrix, points = _build_matrix(problem, factory, size), problem.pair_set.points
    return np.asarray(np.linalg.qr(matrix, mode="r")) if size > points.n_features else matrix


def scan_at_scale(problem: Problem, matrix: Floats, scale: float, **options: Any) -> ScanResult:
    """Scan with the ratios divided by ``scale``. Unit outputs can only report that scale."""
    if problem.pair_set.points.metric.unit_outputs:
        return problem.scan(matrix, scale=scale, **options)
    return problem.scan(matrix / np.sqrt(scale), **options)


def scan_at_best_scale(problem: Problem, matrix: Floats) -> ScanResult:
    """Certify a matrix at the scale that puts its extreme ratios equally far from 1."""
    found = problem.scan(matrix).certificate
    return scan_at_scale(problem, matrix, (found.lower + found.upper) / 2 or 1.0)


def find_smallest_matrix(
    problem: Problem,
    factory: MatrixFactory,
    delta: float,
    min_size: int = 1,
    witnesses: PairList = EMPTY_PAIR_LIST,
) -> tuple[int, ScanResult] | None:
    """Return the least size from ``min_size`` that meets ``delta`` at its best scale, if any."""
    stage, last_stage = 0, len(problem.pair_set.stages) - 1
    first_size, scale = _find_first_possible(problem, factory, witnesses, min_size, delta)

    def scan_size(size: int) -> Trial[tuple[int, ScanResult]]:
        nonlocal stage, scale, witnesses
        matrix = build_scannable_matrix(problem, factory, size)
        options = {"floor": delta * (1 - SCALE_TOLERANCE), "capacity": WITNESSES_PER_SCAN}
        result = scan_at_scale(problem, matrix, scale, stage=stage, **options)
        # The newest witnesses go first: they are the likeliest to rule out the next size too.
        found, witnesses = result.certificate, result.pair_list.to_host().join(witnesses)
        is_full_scan, stage = stage == last_stage, min(stage + 1, last_stage)
        if is_full_scan and _can_meet(found.lower, found.upper, delta):
            if abs(found.lower + found.upper - 2) > SCALE_TOLERANCE * delta or found.delta > delta:
                result = scan_at_scale(problem, matrix, scale * (found.lower + found.upper) / 2)
            if result.certificate.delta <= delta:
                return Trial((size, result), size)
        next_size, scale = _find_first_possible(
            problem, factory, witnesses, size + is_full_scan, delta
        )
        return Trial((size, result) if is_full_scan else None, next_size)

    sizes = range(min_size, factory.max_size + 1)
    return search_size(scan_size, lambda fit: fit[1].certificate.delta <= delta, first_size, sizes)


def find_principal_fit(problem: Problem, fit: Fit, delta: float, sizes: range) -> Fit | None:
    """Return the fewest principal axes, among ``sizes``, that meet ``delta``, if any do.

    The worst pairs of ``fit`` nearly always rule that out without a scan.
    """
    basis, (support, multipliers) = problem.basis, fit.iterate.support
    witnesses = support.take(np.argsort(-np.abs(multipliers))).join(fit.scan.pair_list)
    factory = MatrixFactory(partial(build_principal_components, basis), sizes.stop - 1)
    if not (found := find_smallest_matrix(problem, factory, delta, sizes.start, witnesses)):
        return None
    size, result = found
    factor = basis.to_basis(result.linear_map.components[:size].astype(np.float64))
    if problem.map_builder.previous or problem.map_builder.complement_seed is not None:
        result = problem.scan(problem.build_components(factor), scale=result.certificate.scale)
    iterate = replace(Iterate.from_factor(factor), n_points=fit.iterate.n_points)
    return Fit(iterate, result) if result.certificate.delta <= delta else None


def compute_extremes_by_size(
    problem: Problem, matrix: Floats, pair_list: PairList
) -> tuple[Floats, Floats]:
    """Return the least and the greatest bounded ratio under the first 1, 2, ... components."""
    points, (pairs, distances) = problem.pair_set.points, pair_list
    heads, tails = (points.project(ends, matrix.T) for ends in pairs.T)
    squares = np.square(heads - tails).cumsum(axis=1)
    if points.metric.unit_outputs:
        head, tail = (np.sqrt(np.square(ends).cumsum(axis=1)) for ends in (heads, tails))
        # An image of zero stays zero, at distance 1 from every unit vector.
        chords = (head + tail > 0).astype(np.float64)
        squares = np.divide(
            squares - np.square(head - tail), head * tail, out=chords, where=head * tail > 0
        )
    lower, upper = problem.pair_set.bounds.compute_bounds(pairs, 0.0)
    ratios = squares / distances[:, None]
    return ratios[lower > 0].min(axis=0, initial=inf), ratios[upper < 2].max(axis=0, initial=0)


def _find_first_possible(
    problem: Problem, factory: MatrixFactory, witnesses: PairList, size: int, delta: float
) -> tuple[float, float]:
    """Return the first size from ``size`` that no witness rules out, or inf, and its scale."""
    while size <= factory.max_size:
        # Nested sizes are tried in doubling batches. A batch below 64 would be no quicker.
        stop = min(max(2 * size, 64), factory.max_size) if factory.nested else size
        matrix, lower, upper = _build_matrix(problem, factory, stop), np.full(1, inf), np.zeros(1)
        possible = np.zeros(1, int)
        for block in iter_row_blocks(len(witnesses.pairs), 1, WITNESSES_PER_SCAN):
            low, high = compute_extremes_by_size(problem, matrix, witnesses.take(block))
            lower, upper = np.minimum(lower, low[size - 1 :]), np.maximum(upper, high[size - 1 :])
            if not len(possible := np.flatnonzero(_can_meet(lower, upper, delta))):
                break
        else:
            scale = float(np.add(lower, upper)[possible[0]]) / 2
            return size + int(possible[0]), scale if scale < inf else 1.0
        size = stop + 1
    return inf, 1.0


def _can_meet(lower: Any, upper: Any, delta: float) -> Any:
    """Tell whether some scale brings extreme ratios, or arrays of them, within ``1 +- delta``."""
    return (upper * (1 - delta) <= lower * (1 + delta)) & (lower > 0)


def _build_matrix(problem: Problem, factory: MatrixFactory, size: int) -> Floats:
    """Build a matrix, if there is memory for it and for the factory's workspace."""
    n_bytes = 3 * 8 * size * problem.pair_set.points.n_features
    require_memory(n_bytes, f"A matrix of {size:,} components")
    return factory.build(size)
