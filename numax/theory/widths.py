"""Closed forms for the width of a set T, ``E sup <g, t>`` over t in T.

The ``kind`` is the distribution of g: standard normal (Gaussian width), uniform on the unit sphere
(spherical width), or independent signs (the Rademacher complexity, not divided by the
dimension). All three scale with the set, so the forms here are for unit size.
"""

from math import erf, inf, lgamma, log, pi, sqrt
from typing import Literal, get_args

from scipy.special import poch

from numax.theory.validation import check_integer, check_nonnegative

type Kind = Literal["gaussian", "spherical", "rademacher"]


def check_kind(kind: Kind) -> None:
    """Raise ValueError for an unknown distribution of the random direction."""
    if kind not in get_args(Kind.__value__):
        raise ValueError(f"kind must be one of {get_args(Kind.__value__)}, got {kind!r}.")


def compute_log_binomial(n: int, k: int) -> float:
    """Return the logarithm of n choose k."""
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def ball_width(n_features: int, kind: Kind = "gaussian") -> float:
    """Return the width of the unit ball, which is also that of its sphere: ``E |g|_2``."""
    check_integer(n_features=n_features)
    return _select_width(
        kind, n_features, _compute_chi_mean(n_features), rademacher=sqrt(n_features)
    )


def cube_width(n_features: int, kind: Kind = "gaussian") -> float:
    """Return the width of the cube ``[-1, 1]^n_features``: ``E |g|_1``."""
    check_integer(n_features=n_features)
    return _select_width(kind, n_features, n_features * sqrt(2 / pi), rademacher=n_features)


def l1_ball_width(n_features: int, kind: Kind = "gaussian") -> float:
    """Return the width of the unit l1 ball: ``E max |g_i|``, the integral of its tail."""
    from scipy.integrate import quad

    check_integer(n_features=n_features)
    gaussian, _ = quad(lambda t: 1 - erf(t / sqrt(2)) ** n_features, 0, inf)
    return _select_width(kind, n_features, gaussian, rademacher=1)


def finite_width_bound(n_points: int, radius: float = 1.0) -> float:
    """Bound the Gaussian width, and the Rademacher complexity, of points in a ball."""
    check_integer(n_points=n_points)
    check_nonnegative(radius=radius)
    return radius * sqrt(2 * log(n_points))


def sparse_width_bound(n_features: int, sparsity: int) -> float:
    """Bound the Gaussian width of the unit vectors with ``sparsity`` non-zeros.

    On each support ``|g|`` is 1-Lipschitz, so the largest exceeds their common mean by at most
    ``sqrt(2 ln n_supports)`` on average.
    """
    whole_sphere = ball_width(n_features)
    check_integer(1, n_features, sparsity=sparsity)
    return min(
        ball_width(sparsity) + sqrt(2 * compute_log_binomial(n_features, sparsity)), whole_sphere
    )


def _compute_chi_mean(n_features: int) -> float:
    """Return the mean of the chi distribution."""
    return sqrt(2) * float(poch(n_features / 2, 0.5))


def _select_width(kind: Kind, n_features: int, gaussian: float, rademacher: float) -> float:
    """Select a width. A normal vector's norm is independent of its direction, so divides out."""
    check_kind(kind)
    if kind == "spherical":
        return gaussian / _compute_chi_mean(n_features)
    return gaussian if kind == "gaussian" else float(rademacher)
