"""What a fit at a fixed size minimises, and the projection steps that give a matrix its form."""

from dataclasses import dataclass, field
from typing import NamedTuple

from numax.core.arrays import Floats, Mask
from numax.optimize.constraint_sets import ConstraintSet, Unconstrained
from numax.optimize.regularizers import Regularizer, Ridge
from numax.optimize.settings import Schedule
from numax.optimize.state import Iterate


@dataclass(frozen=True)
class Objective:
    """The distortion plus a regularizer, over a constraint set.

    Attributes
    ----------
    target_delta : float
        The fit ends once it has certified this distortion. Zero asks for the least.
    regularizer : Regularizer
    constraint_set : ConstraintSet
    frozen : ndarray of shape (n_dims, n_components), optional
        The entries that may change only by a factor common to all.
    prefixes : tuple of int
        Smaller sizes whose distortion is minimised too.
    is_scale_free : bool, optional
        Whether the ratios may share any scale. By default, if the outputs have unit length.
    """

    target_delta: float = 0.0
    regularizer: Regularizer = field(default_factory=Ridge)
    constraint_set: ConstraintSet = field(default_factory=Unconstrained)
    frozen: Mask | None = None
    prefixes: tuple[int, ...] = ()
    is_scale_free: bool | None = None


class Descent(NamedTuple):
    """One call of L-BFGS. ``is_scan_due`` overrides the driver's choice of what follows it."""

    factor: Floats
    objective: Objective
    power: int
    n_steps: int
    proximal_weight: float = Schedule.proximal_weight
    is_scan_due: bool | None = None


class Projection:
    """A step between descents: rounding, pruning or a Frank-Wolfe step. This one does nothing."""

    def apply(self, descent: Descent) -> Descent:
        """Return the descent to run in place of the one that the driver has planned."""
        return descent

    def update(self, iterate: Iterate, distortion: float) -> None:
        """Take note of a descent's result, and of its distortion on the pair list."""

    def is_finished(self, is_converged: bool, distortion: float) -> bool:
        """Tell whether the fit ends with the scan just made, given the driver's own verdict."""
        return is_converged
