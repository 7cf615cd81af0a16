"""Plots of methods side by side: over a sweep, and on new points."""

from collections.abc import Mapping
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from numax.evaluation import columns
from numax.evaluation.new_points import NewPoints
from numax.evaluation.sweeps import Sweep
from numax.plots.canvas import (
    REFERENCE_COLOUR,
    add_legend,
    create_grid,
    prepare_axes,
    set_count_scale,
    to_labelled,
)

PANEL_SIZE, MAX_PANELS_PER_LINE = (3.6, 3.2), 4


def get_sweep_size(sweep: Sweep) -> tuple[float, float]:
    """Return the inches that :func:`sweep_curves` needs."""
    n_lines, n_panels = _get_grid_shape(sweep)
    return PANEL_SIZE[0] * n_panels, PANEL_SIZE[1] * n_lines


def sweep_curves(sweep: Sweep, figure: Figure | None = None) -> Figure:
    """Plot a sweep's main figures: the median over seeds, in a band from least to greatest.

    Parameters
    ----------
    sweep : Sweep
        From :func:`numax.evaluation.sweep`.
    figure : Figure, optional
    """
    plotted, values = _get_plotted_columns(sweep), list(sweep.runs)
    figure, axes = create_grid(figure, *_get_grid_shape(sweep), get_sweep_size(sweep))
    names = to_labelled({name: name for name in sweep.runs[values[0]]})
    for ax, column in zip(axes.flat, plotted, strict=False):
        for label, name in names.items():
            low, median, high = np.transpose(
                [sweep.summarize_seeds(column, x, name) for x in values]
            )
            (line,) = ax.plot(values, median, "o-", label=label)
            ax.fill_between(values, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        better = "higher" if column.sign < 0 else "lower"
        prepare_axes(ax)[1].set(xlabel=sweep.axis_title, xticks=values)
        ax.set_title(f"{column.title} ({better} is better)", fontsize="medium")
        if column in (columns.SIZE, columns.CANDIDATES):
            set_count_scale(ax, *ax.dataLim.intervaly)
        elif column in (columns.FRACTION_OUTSIDE, columns.NEIGHBOR_ERROR):
            ax.yaxis.set_major_formatter(PercentFormatter(1))
    for ax in axes.flat[len(plotted) :]:
        ax.remove()
    add_legend(axes[0, 0])
    return figure


def _get_plotted_columns(sweep: Sweep) -> list[columns.Column]:
    omitted = columns.MEDIAN_DISTORTION, columns.FIT_TIME
    return [column for column in sweep.columns if column not in omitted]


def _get_grid_shape(sweep: Sweep) -> tuple[int, int]:
    count = len(_get_plotted_columns(sweep))
    n_lines = ceil(count / MAX_PANELS_PER_LINE)
    return n_lines, ceil(count / n_lines)


def new_point_coverage(
    measurements: NewPoints | Mapping[str, NewPoints], ax: Axes | None = None
) -> Figure:
    """Plot, for every delta, the fraction of new points that keep it against all fitted points.

    Parameters
    ----------
    measurements : NewPoints, or a mapping from labels to them
        The ``new_points`` of :func:`numax.evaluation.held_out`, given the fitted points.
    ax : Axes, optional
    """
    figure, ax = prepare_axes(ax)
    labelled: dict[str, NewPoints] = to_labelled(measurements)
    for label, each in labelled.items():
        ax.ecdf(each.distortions, label=label)
    if len(bands := {each.band for each in labelled.values()}) == 1 and (band := bands.pop()):
        ax.axvline(band, color=REFERENCE_COLOUR, linestyle=":", label=f"delta = {band:.3g}")
    ax.set(xlabel="delta", ylabel="new points with every distance within it", xlim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(ax)
    return figure
