"""Exact confidence bounds: on a fraction of independent draws, and on a fraction of pairs.

The first is Clopper and Pearson's. The second must allow for pairs that share a point.
The pairs of n points split into matchings, each of k = n // 2 pairs with no point in common. For
independent points, the count within one matching is B ~ Binomial(k, p). The fraction U over
any number of matchings is an average of such counts, so Jensen's inequality gives E f(kU) <= E f(B)
for every convex f (Hoeffding's argument). The best f is a hinge, so by Markov's inequality

    P(U <= u) <= min over t > ku of E max(t - B, 0) / (t - ku).

This is at least as tight as the Hoeffding and Bentkus bounds, which follow from it. At u = 0 it is
(1 - p)^k, which nothing can improve: it is attained when rare points spoil all of their pairs.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import product
from math import floor, isqrt

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv
from scipy.stats import binom, nbinom

from numax.core.arrays import Floats, Indices, iter_row_blocks
from numax.core.pair_list import order_pairs

# Pairs handled at once: enough to repay the calls into NumPy.
BATCH_PAIRS = 2**16
# The moments that Markov's inequality is tried with.
ORDERS = np.arange(1, 64)


def compute_binomial_upper_bound(count: int, n_draws: int, confidence: float) -> float:
    """Bound from above the chance of an event seen ``count`` times in independent draws."""
    return float(betaincinv(count + 1, n_draws - count, confidence)) if count < n_draws else 1.0


def count_matchings(n_points: int) -> int:
    """Return how many matchings hold every pair once."""
    return n_points - 1 + n_points % 2


def iter_matchings(order: Indices, count: int) -> Iterator[Indices]:
    """Yield, in batches, the first ``count`` rounds of a round-robin tournament among ``order``."""
    circle = count_matchings(len(order))
    steps = np.arange(len(order) % 2, len(order) - len(order) // 2)
    for block in iter_row_blocks(count, len(steps), BATCH_PAIRS):
        centres = np.arange(block.start, block.stop)[:, None]
        # The point opposite itself meets the one that stands outside the circle.
        tails = np.where(steps, (centres - steps) % circle, circle)
        yield order_pairs(
            order[np.stack([(centres + steps) % circle, tails], axis=-1).reshape(-1, 2)]
        )


def compute_max_failures(
    n_draws: int, n_calibration: int, allowance: int, confidence: float
) -> int:
    """Return how many of ``n_draws`` new points may fail against all rows of a calibrated fit.

    From the same source, more fail with a probability of at most ``1 - confidence``, the
    calibration's own error included. For their number K, and Z as in
    :func:`compute_mutual_coverage`, ``P(K >= t) <= C(n_draws, m) E Z^m / C(t, m)`` if m <= t.
    """

    def is_rare(count: int) -> bool:
        log_moments = moments[:count]
        taken = np.arange(len(log_moments))
        log_chances = log_moments + np.cumsum(np.log((n_draws - taken) / (count - taken)))
        return bool(log_chances.min() <= np.log1p(-confidence))

    moments = _bound_log_moments(n_calibration, allowance)
    return bisect_left(range(1, n_draws + 1), True, key=is_rare)


def compute_fraction_upper_bound(fraction: float, n_points: int, confidence: float = 0.95) -> float:
    """Bound from above the chance that a pair of new points has some property.

    Parameters
    ----------
    fraction : float
        The fraction of pairs that have it: of all pairs, or of some whole matchings.
    n_points : int
        How many points those were. They must be independent draws from one distribution, and
        the property must have been fixed without looking at them.
    confidence : float
        The least probability with which the bound holds, whatever the distribution.
    """
    if not (0 <= fraction <= 1 and n_points >= 2 and 0 < confidence < 1):
        raise ValueError(
            "The bound needs a fraction from 0 to 1, two points, and a confidence strictly between "
            f"0 and 1, but was given {fraction!r}, {n_points!r} and {confidence!r}."
        )
    k = n_points // 2
    # The best hinge is at a whole number, a few standard deviations above the count.
    first = floor(k * fraction) + 1
    hinges = np.arange(first, min(first + 8 * isqrt(k), k) + 1)
    if not len(hinges):
        return 1.0

    def excess(p: float) -> float:
        below = hinges * binom.cdf(hinges - 1, k, p) - k * p * binom.cdf(hinges - 2, k - 1, p)
        return (below / (hinges - k * fraction)).min() - (1 - confidence)

    return brentq(excess, fraction, 1.0, xtol=1e-14)


def compute_calibration_size(coverage: float, confidence: float, allowance: int = 0) -> int:
    """Return how many independent points prove a ``coverage`` if at most ``allowance`` fail.

    Each test may depend on the points that failed earlier ones. The regions that the tests rule out
    are then statistically equivalent blocks (Wilks; Tukey; Fraser), so their union is no likelier
    than the order statistic ``allowance + 1`` of so many uniform numbers.
    """
    return allowance + 1 + int(nbinom.ppf(confidence, allowance + 1, 1 - coverage))


def compute_allowance(n_calibration: int, coverage: float, confidence: float) -> int:
    """Invert :func:`compute_calibration_size`. The result is -1 if there are too few points."""
    return int(binom.ppf(1 - confidence, n_calibration, 1 - coverage)) - 1


def compute_mutual_coverage(n_points: int, allowance: int, confidence: float) -> float:
    """Return the coverage that is proven if new points must also pass against the n tested ones.

    That test depends on the n points, so the bound above does not apply. Let Z be the fraction of
    new points that fail it, so that E Z^m is the probability that m further points all do. Pool all
    n + m points, and try to name the m from the worst failure that is still unexplained. A point
    that fails alone is one of them, or uses up one of the allowance k. Of a failing pair, either
    end is one of them, or both use it up. So at most f(m, k) subsets could be the m, where::

        f(m, k) = f(m - 1, k) + max(f(m, k - 1), f(m - 1, k) + f(m, k - 2)),
        f(0, k) = 1,   f(m, k) = 0 for k < 0

    and ``P(Z > e) <= E Z^m / e^m <= f(m, k) / (C(n + m, m) e^m)``.
    """
    log_risks = (_bound_log_moments(n_points, allowance) - np.log1p(-confidence)) / ORDERS
    return max(1 - float(np.exp(log_risks.min())), 0.0)


def _bound_log_moments(n_points: int, allowance: int) -> Floats:
    """Bound ``log E Z^m`` from above, for each m of ``ORDERS``."""
    counts = np.zeros((allowance + 3, len(ORDERS) + 1))  # Row k + 2 holds f(m, k).
    counts[2:, 0] = 1
    for row, m in product(range(2, allowance + 3), ORDERS):
        fewer = counts[row, m - 1]
        counts[row, m] = fewer + max(counts[row - 1, m], fewer + counts[row - 2, m])
    return np.log(counts[-1, 1:]) + np.cumsum(np.log(ORDERS / (n_points + ORDERS)))
