"""A map as it is deployed: with a rounded matrix, rounded outputs, or only its first components."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from numax.core.arrays import Floats, Matrix, stack_rows
from numax.core.bounds import PairBounds
from numax.core.entries import ENTRIES
from numax.data.duplicates import DuplicateRule
from numax.data.linear_map import LinearMap
from numax.data.metric import Metric
from numax.data.points import Points
from numax.data.validation import check_choice
from numax.scan.evaluator import ExactEvaluator
from numax.search.storage import cast_outputs

QUANTIZATIONS = ("float16", *ENTRIES)


def quantized(matrix: Floats, kind: str) -> Floats:
    """Return the values that a matrix has once it is stored as ``kind``, in its own type.

    The kinds are "float16", and codes with one gain for the whole matrix: "int8", "int4", "signs",
    "binary" and "nonnegative". For "int8", the gain is the largest magnitude divided by 127.
    """
    check_choice("quantize", kind, QUANTIZATIONS)
    if kind in ENTRIES:
        return ENTRIES[kind].round(matrix)
    if (peak := float(np.abs(matrix).max())) > float(np.finfo(np.float16).max):
        raise ValueError(f"The matrix holds {peak:.3g}, which is beyond the range of float16.")
    return matrix.astype(np.float16).astype(matrix.dtype)


class OutputMap(Protocol):
    """Embeds points, as a :class:`LinearMap` does."""

    @property
    def metric(self) -> Metric:
        """The metric that the outputs are meant for."""

    def __call__(self, X: Matrix) -> Floats:
        """Return the outputs."""


@dataclass(frozen=True)
class Encoding[Map: OutputMap = LinearMap]:
    """The outputs that are measured, and how they are compared with their points.

    Attributes
    ----------
    linear_map : LinearMap
        In a comparison it may be any :class:`OutputMap`.
    rule : float, DuplicateRule or None
        As ``min_distance`` of :class:`Points`.
    scale : float
    step : float, optional
        What one int8 code stands for.
    dtype : str, optional
        The type in which outputs are stored.
    prefix : int, optional
        How many components are kept.
    """

    linear_map: Map
    rule: float | DuplicateRule | None
    scale: float = 1.0
    step: float | None = None
    dtype: str | None = None
    prefix: int | None = None

    def __call__(self, X: Matrix) -> Floats:
        """Return the outputs, with int8 codes multiplied by their step."""
        Y = self.linear_map(X)
        if self.dtype is not None:
            Y = cast_outputs(Y, self.dtype, self.step)
            Y = Y * np.float64(self.step) if self.dtype == "int8" else Y
        if self.prefix is None:
            return Y
        return self.linear_map.metric.normalize_outputs(Y[:, : self.prefix].astype(np.float64))[0]

    def build_evaluator(
        self, bounds: PairBounds, X: Matrix, other: Matrix | None = None
    ) -> ExactEvaluator:
        """Prepare to measure the rows of ``X``, followed by those of ``other``."""
        Y = self(X)
        if other is not None:  # Each set is embedded in its own type, as the user would.
            X, Y = stack_rows(X, other), stack_rows(Y, self(other))
        points = Points(X, self.linear_map.metric, min_distance=self.rule)
        return ExactEvaluator(points, Points(Y), bounds, self.scale)
