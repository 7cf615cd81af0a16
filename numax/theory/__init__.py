"""Random projections: dimension bounds, Gaussian widths, and the separation of convex sets."""

from numax.theory.dimension_bounds import (
    distortion_probability,
    gaussian_rows,
    johnson_lindenstrauss_rows,
    low_rank_rows,
    sparse_rows,
    subspace_rows,
    width_rows,
)
from numax.theory.eclipse import BallPair, eclipse_rows, escape_probability
from numax.theory.ellipsoids import Ellipsoid, cone_width_bound, separation
from numax.theory.monte_carlo import Estimate, estimate_width, secant_width
from numax.theory.widths import (
    ball_width,
    cube_width,
    finite_width_bound,
    l1_ball_width,
    sparse_width_bound,
)

__all__ = [
    "BallPair",
    "Ellipsoid",
    "Estimate",
    "ball_width",
    "cone_width_bound",
    "cube_width",
    "distortion_probability",
    "eclipse_rows",
    "escape_probability",
    "estimate_width",
    "finite_width_bound",
    "gaussian_rows",
    "johnson_lindenstrauss_rows",
    "l1_ball_width",
    "low_rank_rows",
    "secant_width",
    "separation",
    "sparse_rows",
    "sparse_width_bound",
    "subspace_rows",
    "width_rows",
]
