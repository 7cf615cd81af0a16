"""Which points a scan visits, along which axes, in what precision and in what order."""

from typing import Any

import numpy as np

from numax.core.arrays import Floats, Indices, iter_row_blocks
from numax.core.limits import require_memory
from numax.core.memory import allocate
from numax.core.pair_list import order_pairs
from numax.data.basis import (
    Axes,
    FeatureAxes,
    compute_principal_basis,
    estimate_basis_bytes,
    needs_implicit_axes,
)
from numax.data.points import CLOSE_FRACTION, Points
from numax.scan.blocks import UNDERFLOW_BOUND
from numax.scan.evaluator import ExactEvaluator
from numax.scan.simd import detect_dot_products

# The axes of greatest variance that decide the order, and the points in a leaf of its tree.
ORDERING_DIMS, LEAF_SIZE = 16, 32
# The points or pairs from which variances and the precision are estimated.
SAMPLE_SIZE = 512
# Finding and applying principal axes takes as long as this many float32 products of the data with
# a square matrix.
ROTATION_COST = 4
# Along them, a typical pair is cleared after this multiple of the effective rank.
DEPTH_PER_RANK = 4
# Float32 coordinates do not distinguish ratios with a smaller relative difference.
RATIO_RESOLUTION = 1e-5


def remove_copies(evaluator: ExactEvaluator, index: Indices) -> tuple[Indices, Indices]:
    """Keep the first of any samples that are equal in every respect, and return its multiplicity.

    A sample's copies would repeat all of its ratios, each to be measured if it is an extreme.
    """
    points, images, bounds = evaluator.points, evaluator.images, evaluator.bounds
    norms, counts = points.norms[index], np.ones(len(index), np.int64)
    sorted_norms = np.sort(norms)
    repeated = sorted_norms[1:][sorted_norms[1:] == sorted_norms[:-1]]
    if not len(repeated):
        return index, counts
    # Equal samples have equal keys. A collision only leaves a copy to be scanned.
    positions = np.flatnonzero(np.isin(norms, repeated, kind="sort"))
    probe = np.random.default_rng(0).standard_normal(images.n_features)
    keys = norms[positions] + images.compute_sketch(index[positions], probe)
    attributes = [array for array in (bounds.labels, bounds.widths) if array is not None]
    for attribute in attributes:
        keys += attribute[index[positions]]
    order = np.argsort(keys, kind="stable")
    positions, collisions = positions[order], np.flatnonzero(np.diff(keys[order]) == 0)
    pairs = order_pairs(index[np.column_stack([positions[collisions], positions[collisions + 1]])])
    equal = points.is_equal(pairs) & images.is_equal(pairs)
    equal &= points.compute_distances(pairs) == 0  # Equal atoms are still meant to be orthogonal.
    for attribute in attributes:
        equal &= attribute[pairs[:, 0]] == attribute[pairs[:, 1]]
    run_starts = np.delete(np.arange(len(positions)), collisions[equal] + 1)
    counts[positions] = 0
    counts[positions[run_starts]] = np.diff(run_starts, append=len(positions))
    return index[counts > 0], counts[counts > 0]


def compute_kd_order(values: Floats) -> Indices:
    """Order points as the leaves of a k-d tree.

    Near pairs are the hard ones to clear. This order gathers them in a few of the kernel's blocks,
    lets all others stop early, and keeps clusters together.
    """
    from scipy.spatial import KDTree

    if len(values) <= LEAF_SIZE or not values.shape[1]:
        return np.arange(len(values))
    variances = values[:: len(values) // SAMPLE_SIZE + 1].var(axis=0)
    axes = np.argsort(-variances)[:ORDERING_DIMS]
    leading = allocate((len(values), len(axes)), np.float64)  # The tree would copy other types.
    for rows in iter_row_blocks(*leading.shape):
        leading[rows] = values[rows, axes]
    return KDTree(leading, LEAF_SIZE, compact_nodes=False, balanced_tree=False).indices


def choose_dtype(
    points: Points, images: Points | None, left: Indices, right: Indices, tolerance: float
) -> type[np.floating[Any]]:
    """Return float32, unless it cannot resolve over ``tolerance`` of the pairs between two sets.

    Those are the close pairs, and the pairs of nearly one ratio.
    """
    rng = np.random.default_rng(0)
    pairs = np.column_stack([rng.choice(side, SAMPLE_SIZE) for side in (left, right)])
    pairs = pairs[points.compute_distances(pairs) > points.duplicate_limit]
    spaces = [points] if images is None else [points, images]
    distances = [space.compute_distances(pairs) for space in spaces]
    unresolved = [
        values < CLOSE_FRACTION * space.norms[pairs[:, 0]]
        for space, values in zip(spaces, distances, strict=True)
    ]
    if images is not None and len(pairs):
        ratios = distances[1] / distances[0]
        unresolved.append(np.abs(ratios - np.median(ratios)) < RATIO_RESOLUTION * ratios)
    return np.float64 if np.count_nonzero(unresolved) > tolerance * SAMPLE_SIZE else np.float32


def choose_axes(points: Points, n_pairs: int, *, stops_early: bool) -> Axes:
    """Return the principal axes if they save a scan of ``n_pairs`` more time than they cost.

    Otherwise return the features. Unless the screen ``stops_early``, only wide data gains.
    """
    n_samples, n_features = points.data.shape
    # The coordinates that each pair would have to skip.
    break_even = (
        ROTATION_COST * detect_dot_products()[0].speed * n_samples * n_features**2 / n_pairs
    )
    if not needs_implicit_axes(points.data) and (
        not stops_early
        or break_even > n_features
        or break_even > n_features - DEPTH_PER_RANK * _estimate_effective_rank(points)
    ):
        return FeatureAxes(points)
    require_memory(estimate_basis_bytes(points.data), "Scanning all pairs")
    return compute_principal_basis(points)


def _estimate_effective_rank(points: Points) -> float:
    """Estimate ``trace(C)^2 / trace(C^2)`` for the covariance C, from pairs of sampled points."""
    rows = points.get_rows(np.random.default_rng(0).permutation(len(points))[: SAMPLE_SIZE // 2])
    gram = rows @ rows.T
    mean_square = np.square(gram[np.triu_indices(len(gram), 1)]).mean()
    return float(gram.diagonal().mean() ** 2 / (mean_square + UNDERFLOW_BOUND))
