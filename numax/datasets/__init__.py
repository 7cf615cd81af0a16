"""Example data sets."""

from numax.datasets.builtin import load_digits, load_squares
from numax.datasets.mnist import load_mnist
from numax.datasets.poses import ROTATING_OBJECTS, rotated_objects, shifted_discs, shifted_squares

__all__ = [
    "ROTATING_OBJECTS",
    "load_digits",
    "load_mnist",
    "load_squares",
    "rotated_objects",
    "shifted_discs",
    "shifted_squares",
]
