"""What the plots share: their axes, their labels and their legends."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

FIGURE_SIZE = 6.4, 4.0
REFERENCE_COLOUR = "0.35"
# An axis of counts is logarithmic once they span this factor.
LOG_SCALE_RATIO = 10


def create_grid(
    figure: Figure | None, n_rows: int, n_columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, np.ndarray]:
    """Fill ``figure``, or a new one of ``size`` inches, with a 2-D array of axes."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **options)


def prepare_axes(ax: Axes | None) -> tuple[Any, Axes]:
    """Style ``ax``, or new axes, and return them after their figure."""
    ax = create_grid(None, 1, 1, FIGURE_SIZE)[1][0, 0] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax.figure, ax


def to_labelled(subjects: Any) -> dict[str, Any]:
    """Label one subject or several. Matplotlib would read a label between dollars as a formula."""
    by_name = subjects if isinstance(subjects, Mapping) else {"": subjects}
    return {str(name).replace("$", r"\$"): subject for name, subject in by_name.items()}


def set_count_scale(ax: Axes, minimum: float, maximum: float) -> None:
    """Set up a vertical axis of counts."""
    if maximum > LOG_SCALE_RATIO * minimum:
        ax.set_yscale("log")
        subs = (1, 2, 5) if maximum < LOG_SCALE_RATIO**3 * minimum else (1,)
        ax.yaxis.set(major_locator=LogLocator(subs=subs), minor_formatter=NullFormatter())
        ax.yaxis.set_major_formatter("{x:,.0f}")
    else:
        ax.set_ylim(bottom=0)


def add_legend(ax: Axes) -> None:
    """Add a legend, if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(edgecolor="none", framealpha=0.9, fontsize="small")
