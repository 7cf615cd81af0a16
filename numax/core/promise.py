"""What a fit was asked to hold."""

from dataclasses import dataclass
from typing import Any

DEFAULT_DELTA = 0.2


@dataclass(frozen=True)
class Promise:
    """The terms of a fit. They stay with the model, whatever happens to its parameters.

    Attributes
    ----------
    delta : float or None
        The bound that was asked for. None for a size or a budget alone.
    by_class : bool
        Whether each pair has only the one bound that its two labels give it.
    n_neighbors : int or None
        If given, only the distances to so many nearest points are bounded, and any listed pairs.
    """

    delta: float | None
    by_class: bool = False
    n_neighbors: int | None = None


def get_target_delta(params: dict[str, Any]) -> float | None:
    """Return the ``delta`` that an estimator's parameters ask for, or None for a budget alone."""
    has_budget = params.get("n_components") or params.get("max_trace")
    return params.get("delta") or (None if has_budget else DEFAULT_DELTA)
