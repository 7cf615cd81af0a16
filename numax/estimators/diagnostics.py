"""Diagnostics of a finished fit: its support, its risk to new points, and noise in its data."""

import numpy as np

from numax.core.arrays import Floats, Indices
from numax.data.basis import PrincipalBasis
from numax.optimize.problem import Problem
from numax.optimize.state import Fit
from numax.pairs.duality import compute_dual_bound
from numax.pairs.pair_set import PairSet

# Bounds the relative error of an eigenvalue that is found in float32.
ROUNDING = 1e-4
# Random pairs that stand for those beyond a min_distance.
SAMPLE_PAIRS = 20_000
# A min_distance is worth suggesting if it skips at most this fraction of the pairs, and the rest
# need at most this fraction of the components.
MAX_SKIPPED_FRACTION, MAX_COMPONENT_FRACTION = 0.1, 0.5
# Columns dominate if at most this fraction of them hold this fraction of the variance.
MAX_DOMINANT_FRACTION, DOMINANT_VARIANCE = 0.25, 0.95


def estimate_leave_one_out_risk(problem: Problem, fit: Fit) -> float:
    """Return the fraction of the samples in the support of the SDP's solution, or else NaN.

    Any other sample could have been left out without changing the matrix, and would then have
    stayed in the band.
    """
    if fit.iterate.power or not fit.solution.multipliers.any():
        return np.nan
    return len(np.unique(fit.iterate.support[0].pairs)) / len(problem.pair_set.points)


def compute_weighted_support(secants: PairSet, fit: Fit) -> tuple[Indices, Floats]:
    """Return the support, and weights that are positive at a lower bound, with sum w v v' <= I."""
    pair_list, multipliers = fit.proof or fit.iterate.support
    if len(multipliers) and not fit.proof:
        operator = secants.build_operator(secants.to_device(pair_list), 0.0)
        multipliers = compute_dual_bound(operator, multipliers)[1] / (1 + ROUNDING)
    return pair_list.pairs, -multipliers


def suggest_min_distance(problem: Problem, fit: Fit, delta: float) -> float | None:
    """Return a ``min_distance`` that would shorten a fit which its closest pairs keep long."""
    secants, (support, multipliers) = problem.pair_set, fit.iterate.support
    # A constrained matrix is long because of its form.
    if not len(multipliers) or problem.map_builder.finish:
        return None
    weights = np.abs(multipliers)
    support_distance = np.quantile(support.distances, 0.5, weights=weights, method="inverted_cdf")
    sample = secants.sample_pairs(
        min(SAMPLE_PAIRS, 10 * len(secants.points)), np.random.default_rng(0)
    )
    max_distance = np.quantile(np.append(sample.distances, 0), MAX_SKIPPED_FRACTION)
    size = int(MAX_COMPONENT_FRACTION * fit.solution.rank)
    if support_distance > max_distance or not size:
        return None
    sample = sample.join(support).join(fit.scan.pair_list)
    retained = problem.compute_ratios(sample, np.eye(problem.basis.n_dims, size))
    # Beyond the furthest pair that so few principal axes flatten, they meet delta at some scale.
    distance = sample.distances[retained < retained.max() * (1 - delta) / (1 + delta)].max(
        initial=0
    )
    if not support_distance <= distance <= max_distance:
        return None
    return float(f"{1.1 * np.sqrt(distance) / secants.points.unit:.2g}")


def describe_noise(
    basis: PrincipalBasis, n_components: int, min_distance: float
) -> tuple[float | None, str]:
    """Return the ``min_distance`` to suggest, and the advice to log.

    If a few columns hold nearly all of the variance, close pairs differ in the other columns. That
    is a matter of units and no sign of noise, so no distance is suggested.
    """
    energies = np.sum(
        [np.square(block).sum(axis=0) for block in basis.points.iter_blocks()], axis=0
    )
    order = np.argsort(-energies)
    fractions = energies[order].cumsum() / energies.sum()
    count = int(np.searchsorted(fractions, DOMINANT_VARIANCE)) + 1
    if count > min(
        MAX_COMPONENT_FRACTION * n_components, MAX_DOMINANT_FRACTION * np.count_nonzero(energies)
    ):
        return min_distance, (
            f"The closest pairs are what keeps this map at {n_components} components. "
            f"If their differences are noise, try min_distance={min_distance:g}."
        )
    columns = ", ".join(str(index) for index in np.sort(order[:count]))
    subject = f"Column {columns} holds" if count == 1 else f"Columns {columns} hold"
    return None, (
        f"{subject} {fractions[count - 1]:.1%} of the variance (counting from 0), so the others "
        "hardly affect most distances. If the columns have different units, standardize them."
    )
