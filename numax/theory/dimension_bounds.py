"""How many Gaussian components keep every squared distance of a set within ``1 +- delta``.

With m rows of N(0, 1/m) entries, a unit vector's squared length is chi-squared(m) / m, so

    P(| |Av|^2 - 1 | >= t) <= 2 exp(-m c(t)),    c(t) = (t - ln(1 + t)) / 2.

A finite set takes a union bound over its pairs. An infinite one takes it over an eps-net of its
unit secants: distortion t on the net means at most t / (1 - 2 eps) on all of them.

Every count is sufficient, not necessary, and may exceed the number of features.
"""

from bisect import bisect_left
from math import ceil, comb, log, sqrt

import numpy as np
from scipy.special import chdtr, chdtrc

from numax.core.arrays import Floats
from numax.theory.validation import check_fraction, check_integer, check_nonnegative
from numax.theory.widths import ball_width, compute_log_binomial

FAILURE_PROBABILITY = 0.05
# Any radius below 1/2 gives a valid bound, so the best of a grid is one too.
NET_RADII = np.geomspace(1e-3, 0.45, 200)


def distortion_probability(n_components: int, delta: float) -> float:
    """Return the exact probability that one squared length changes by more than ``delta``."""
    check_integer(n_components=n_components)
    check_fraction(delta=delta)
    m = float(n_components)
    return float(chdtr(m, m * (1 - delta)) + chdtrc(m, m * (1 + delta)))


def johnson_lindenstrauss_rows(
    n_points: int, delta: float, failure_probability: float = FAILURE_PROBABILITY
) -> int:
    """Return the Johnson-Lindenstrauss count, ``ln(2 n_pairs / failure) / c(delta)``.

    The parameters are those of :func:`gaussian_rows`, whose result is never larger.
    """
    check_integer(2, n_points=n_points)
    check_fraction(delta=delta, failure_probability=failure_probability)
    return _solve_union_bound(log(comb(n_points, 2)), delta, failure_probability)


def gaussian_rows(
    n_points: int, delta: float, failure_probability: float = FAILURE_PROBABILITY
) -> int:
    """Return the fewest components that satisfy the exact chi-squared union bound over all pairs.

    Parameters
    ----------
    n_points : int
        Size of the set, at least 2. The bound depends on nothing else.
    delta : float
        The bound on the relative change of squared distances, between 0 and 1.
    failure_probability : float
        The accepted probability that a random matrix violates it for some pair.
    """
    upper_bound = johnson_lindenstrauss_rows(n_points, delta, failure_probability)
    per_pair = failure_probability / comb(n_points, 2)
    return bisect_left(
        range(upper_bound), True, lo=1, key=lambda m: distortion_probability(m, delta) <= per_pair
    )


def subspace_rows(
    dimension: int, delta: float, failure_probability: float = FAILURE_PROBABILITY
) -> int:
    """Return components sufficient for a subspace, by a net of ``(1 + 2/eps)^dimension``."""
    check_integer(dimension=dimension)
    return _solve_net_bound(dimension * np.log1p(2 / NET_RADII), delta, failure_probability)


def sparse_rows(
    n_features: int, sparsity: int, delta: float, failure_probability: float = FAILURE_PROBABILITY
) -> int:
    """Return components sufficient for all pairs of vectors with ``sparsity`` non-zeros.

    Their secants fill the coordinate subspaces of dimension ``2 * sparsity``; each gets a net.
    """
    check_integer(n_features=n_features)
    check_integer(1, n_features, sparsity=sparsity)
    support = min(2 * sparsity, n_features)
    log_size = compute_log_binomial(n_features, support) + support * np.log1p(2 / NET_RADII)
    return _solve_net_bound(log_size, delta, failure_probability)


def low_rank_rows(
    shape: tuple[int, int],
    rank: int,
    delta: float,
    failure_probability: float = FAILURE_PROBABILITY,
) -> int:
    """Return components sufficient for all pairs of matrices of this ``shape`` and ``rank``.

    A secant is ``U S V'`` of rank ``k = 2 * rank``, and each factor gets a net of radius
    ``eps / 3``: ``(1 + 6/eps)^(k (height + width + 1))`` points in all. Rounding one factor at a
    time stays inside a subspace of rank-k matrices, so the three errors add up to the same
    ``2 eps``. Where covering the space of all matrices is cheaper, that count is returned.
    """
    height, width = shape
    check_integer(height=height, width=width)
    check_integer(1, min(shape), rank=rank)
    log_size = 2 * rank * (height + width + 1) * np.log1p(6 / NET_RADII)
    return min(
        _solve_net_bound(log_size, delta, failure_probability),
        subspace_rows(height * width, delta, failure_probability),
    )


def width_rows(width: float, delta: float, failure_probability: float = FAILURE_PROBABILITY) -> int:
    """Return components sufficient for a set whose unit secants have this Gaussian ``width``.

    By Gordon's inequalities, m standard normal rows give every secant a length within
    ``width + t`` of ``ball_width(m)``, except with probability ``2 exp(-t^2 / 2)``.
    """
    check_nonnegative(width=width)
    check_fraction(delta=delta, failure_probability=failure_probability)
    deviation = width + sqrt(2 * log(2 / failure_probability))

    def is_sufficient(m: int) -> bool:
        center = ball_width(m)
        return sqrt(m * (1 - delta)) + deviation <= center <= sqrt(m * (1 + delta)) - deviation

    # The centre lies within 1 of sqrt(m), and the upper limit is the tighter one.
    upper_bound = ceil(((deviation + 1) / (sqrt(1 + delta) - 1)) ** 2)
    return bisect_left(range(upper_bound), True, lo=1, key=is_sufficient)


def _solve_union_bound(
    log_size: float | Floats, t: float | Floats, failure_probability: float
) -> int:
    """Solve ``2 size exp(-m c(t)) = failure_probability`` for m, minimised over arrays."""
    rate = (t - np.log1p(t)) / 2
    return ceil(np.min((log_size + log(2 / failure_probability)) / rate))


def _solve_net_bound(log_size: Floats, delta: float, failure_probability: float) -> int:
    """Return the components for the best net, given its log size at each of ``NET_RADII``."""
    check_fraction(delta=delta, failure_probability=failure_probability)
    return _solve_union_bound(log_size, delta * (1 - 2 * NET_RADII), failure_probability)
