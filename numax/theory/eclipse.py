"""The rare eclipse problem: whether two convex sets stay disjoint under a Gaussian matrix.

They do exactly when the null space misses the cone of their differences. Gordon's theorem bounds
the probability of an intersection by the Gaussian width of that cone's part on the unit sphere.
"""

from bisect import bisect_left
from dataclasses import dataclass
from math import expm1, floor, log, pi, sqrt

from scipy.special import betainc, betaincc

from numax.theory.dimension_bounds import FAILURE_PROBABILITY
from numax.theory.validation import check_fraction, check_integer, check_nonnegative
from numax.theory.widths import ball_width


def escape_probability(width: float, n_components: int) -> float:
    """Return Gordon's lower bound on the probability that the null space misses some unit vectors.

    It is ``1 - exp(-(E|g| - width)^2 / 2)`` with g normal in ``n_components`` dimensions, and 0
    once the set's Gaussian ``width`` reaches ``E|g|``.
    """
    check_nonnegative(width=width)
    check_integer(n_components=n_components)
    margin = max(ball_width(n_components) - width, 0.0)
    return -expm1(-(margin**2) / 2)


def eclipse_rows(width: float, failure_probability: float = FAILURE_PROBABILITY) -> int:
    """Return components sufficient to keep convex sets disjoint, given their cone's ``width``.

    This is the first integer above ``(width + sqrt(2 ln(1 / failure_probability)))^2 + 1``.
    """
    check_nonnegative(width=width)
    check_fraction(failure_probability=failure_probability)
    return floor((width + sqrt(-2 * log(failure_probability))) ** 2) + 2


@dataclass(frozen=True)
class BallPair:
    """Two disjoint balls. Their differences fill a circular cone, which has closed forms.

    Attributes
    ----------
    n_features : int
        Dimension of the space, at least 2.
    distance : float
        Between the centres.
    radii : tuple of two floats
    """

    n_features: int
    distance: float
    radii: tuple[float, float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        first, second = self.radii
        check_integer(2, n_features=self.n_features)
        check_nonnegative(distance=self.distance, first_radius=first, second_radius=second)
        if first + second >= self.distance:
            raise ValueError(
                f"The balls overlap or touch: radii {first:g} and {second:g} "
                f"at distance {self.distance:g}."
            )

    @property
    def sine(self) -> float:
        """The sine of the angle a between the cone's axis and its surface."""
        return sum(self.radii) / self.distance

    @property
    def statistical_dimension(self) -> float:
        """About ``n_features sin^2 a + cos 2a``: the components for a probability of 1/2."""
        return 1 + (self.n_features - 2) * self.sine**2

    @property
    def width(self) -> float:
        """The exact Gaussian width of the cone's cap, ``E |g| cos(max(angle(g) - a, 0))``."""
        n, sine = self.n_features, self.sine

        def compute_cap_area(dimension: int) -> float:
            return float(betainc((dimension - 1) / 2, 0.5, sine**2)) / 2

        inside = ball_width(n) * compute_cap_area(n)
        across_axis = sine * ball_width(n - 1) * (1 - compute_cap_area(n + 1))
        along_axis = -(sine ** (n - 1)) * sqrt((1 - sine**2) / (2 * pi))
        return inside + across_axis + along_axis

    def disjoint_probability(self, n_components: int) -> float:
        """Return the exact probability that ``n_components`` Gaussian rows keep them disjoint.

        The fraction of the axis's squared norm that lies in the row space has a beta distribution,
        and must exceed ``sin^2 a``.
        """
        check_integer(n_components=n_components)
        nullity = self.n_features - n_components
        return float(betaincc(n_components / 2, nullity / 2, self.sine**2)) if nullity > 0 else 1.0

    def rows(self, failure_probability: float = FAILURE_PROBABILITY) -> int:
        """Return the minimum number of components that attains ``failure_probability``."""
        check_fraction(failure_probability=failure_probability)
        return bisect_left(
            range(self.n_features), 1 - failure_probability, lo=1, key=self.disjoint_probability
        )
