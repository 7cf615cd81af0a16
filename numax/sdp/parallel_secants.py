"""Removal of parallel secants by locality-sensitive hashing.

Between two tight clusters, or copies of two points, every pair gives nearly the same secant. These
would fill the candidates and split one multiplier, so that each scan would yield only a few
constraints, and the solver would misjudge its penalty.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numax.core.arrays import Floats, Indices, get_namespace, sort_values, take_rows, to_device_of
from numax.core.pair_list import PairList, mark_first_occurrences
from numax.pairs.pair_set import PairSet

# The hash of a unit secant: this many Gaussian projections, rounded to cells of this width.
SKETCH_SIZE, CELL_WIDTH = 5, 0.03


def drop_parallel_secants(
    pair_set: PairSet,
    pair_list: PairList,
    compute_violations: Callable[[PairList], Floats],
    stage: int,
    use_float64: bool,
) -> tuple[PairList, Floats]:
    """Keep the most violated of each group of parallel secants. Also return the violations."""
    violations = compute_violations(pair_list)
    distinct = _find_distinct(pair_set, pair_list, violations, stage, use_float64)
    if len(distinct) < len(violations) / 10:
        # So few directions exist that random pairs find most of those that the scan left out. The
        # seed differs from scan to scan, and is reproducible.
        rng = np.random.default_rng(int(pair_list.pairs[distinct].sum()))
        sample = pair_set.sample_pairs(len(pair_list.pairs), rng, stage)
        pair_list = pair_list.take(distinct).union(sample)
        violations = compute_violations(pair_list)
        distinct = _find_distinct(pair_set, pair_list, violations, stage, use_float64)
    return pair_list.take(distinct), violations[distinct]


def _find_distinct(
    pair_set: PairSet, pair_list: PairList, violations: Floats, stage: int, use_float64: bool
) -> Indices:
    rng, dtype = np.random.default_rng(0), np.float64 if use_float64 else np.float32
    directions: Floats = rng.standard_normal((pair_set.basis.n_dims, SKETCH_SIZE)).astype(dtype)
    xp, (pairs, distances) = get_namespace(violations), pair_list
    images = pair_set.basis.project(pair_set.stages[stage], directions)[:, :SKETCH_SIZE]
    images = xp.asarray(to_device_of(pairs, images), copy=True)  # Without the padding.
    sketches = take_rows(images, pairs[:, 0]) - take_rows(images, pairs[:, 1])
    sketches *= xp.copysign(distances**-0.5 / CELL_WIDTH, sketches[:, 0])[:, None]
    cells = xp.asarray(sketches.round(), dtype=xp.int64)
    multipliers = rng.integers(2**48, size=SKETCH_SIZE).tolist()
    # CUDA has no integer matrix product.
    hashes: Any = sum(cells[:, column] * each for column, each in enumerate(multipliers))
    # A few collisions cost less than the argsort that removes them.
    if xp.count_nonzero(~mark_first_occurrences(sort_values(hashes))) <= len(hashes) / 100:
        return xp.arange(len(hashes), device=pairs.device)
    order = (-violations).argsort()
    order = order[xp.argsort(hashes[order], stable=True)]
    return sort_values(order[mark_first_occurrences(hashes[order])])
