"""Plots of fitted models and their measurements, and the comparison as an HTML page.

Every plot returns its Matplotlib figure. One with a single panel takes an ``ax`` to draw in, and
one with several takes an empty ``figure``. Without them, pyplot makes a new figure.
"""

from numax.plots.comparisons import new_point_coverage, sweep_curves
from numax.plots.curves import distortion_histogram, rows_against_delta, spectrum
from numax.plots.history import convergence
from numax.plots.images import rows_as_images, worst_pairs
from numax.plots.report import write_report

__all__ = [
    "convergence",
    "distortion_histogram",
    "new_point_coverage",
    "rows_against_delta",
    "rows_as_images",
    "spectrum",
    "sweep_curves",
    "worst_pairs",
    "write_report",
]
