"""The plot of a fit's history."""

from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from numax.estimators.base import Embedding
from numax.estimators.explicit import SecantSolution
from numax.plots.canvas import REFERENCE_COLOUR, add_legend, create_grid, prepare_axes

# The fields of a Round that get a panel each, and their titles.
PANELS = {"distortion": "worst distortion", "trace": "trace", "rank": "components"}
PANEL_SIZE = 6.4, 2.1


def convergence(model: Embedding | SecantSolution, figure: Figure | None = None) -> Figure:
    """Plot a fit's distortion, trace and size in each round, and ADMM's residuals if it has them.

    Parameters
    ----------
    model : fitted NuMax or one of its variants, or the result of :func:`numax.solve`
    figure : Figure, optional
    """
    is_solution = isinstance(model, SecantSolution)
    if not (history := getattr(model, "history" if is_solution else "history_", None)):
        raise ValueError(f"This {type(model).__name__} has no history_ to plot.")
    rounds = np.arange(1, len(history) + 1)

    def get_values(field: str) -> np.ndarray:
        return np.array([getattr(entry, field) for entry in history], float)

    has_residuals = np.isfinite(get_values("primal_residual"))
    titles = [*PANELS.values(), *["ADMM residual"] * bool(has_residuals.any())]
    size = PANEL_SIZE[0], PANEL_SIZE[1] * len(titles)
    figure, grid = create_grid(figure, len(titles), 1, size, sharex=True)
    axes = grid[:, 0]
    distortion_ax, trace_ax, rank_ax, *_ = axes

    colours: dict[str, str] = {}
    for phase, group in groupby(range(len(history)), key=lambda index: history[index].phase):
        indices, label = list(group), None if phase in colours else phase
        colour = colours.setdefault(phase, f"C{len(colours)}")
        for ax, field in zip(axes, PANELS, strict=False):
            values = [getattr(history[index], field) for index in indices]
            ax.plot(rounds[indices], values, ".-", c=colour, label=label if ax is rank_ax else None)

    is_scan = get_values("scanned").astype(bool)
    scans = rounds[is_scan], get_values("distortion")[is_scan]
    distortion_ax.plot(*scans, "o", color="black", fillstyle="none", label="scan")
    if isinstance(model, Embedding) and (delta := model.promise_.delta):
        distortion_ax.axhline(delta, color=REFERENCE_COLOUR, ls=":", label=f"delta = {delta}")
    if ((bounds := get_values("bound")) > 0).any():
        best_bounds = np.fmax.accumulate(np.where(bounds > 0, bounds, np.nan))
        trace_ax.plot(rounds, best_bounds, "--", color=REFERENCE_COLOUR, label="proven bound")
    if has_residuals.any():
        for kind, style in {"primal": "k.-", "dual": "C3.--"}.items():
            residuals = get_values(f"{kind}_residual")[has_residuals]
            axes[-1].semilogy(rounds[has_residuals], residuals, style, label=kind)

    for ax, title in zip(axes, titles, strict=True):
        prepare_axes(ax)[1].set_ylabel(title)
        add_legend(ax)
    axes[-1].set_xlabel(f"round ({history[-1].seconds:.3g} s in all)")
    axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    rank_ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure
