"""A comparison as one HTML page, which loads nothing from anywhere."""

import base64
import io
from os import PathLike

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

import numax
from numax.core.atomic import atomic_path
from numax.estimators.base import Embedding
from numax.evaluation.comparison import Comparison
from numax.evaluation.measurement import describe_extent
from numax.evaluation.new_points import format_percent
from numax.evaluation.sweeps import Sweep
from numax.plots.canvas import FIGURE_SIZE
from numax.plots.comparisons import get_sweep_size, new_point_coverage, sweep_curves
from numax.plots.curves import distortion_histogram, spectrum
from numax.plots.history import convergence

# Sharp on a dense screen, at half the page's width.
DOTS_PER_INCH = 150


def write_report(
    comparison: Comparison | Sweep,
    path: str | PathLike[str],
    *,
    title: str = "",
    description: str = "",
) -> None:
    """Write a comparison's tables, findings and plots to one HTML file, atomically.

    Parameters
    ----------
    comparison : Comparison or Sweep
    path : path
    title, description : str
        The name of the data, and a line about it. Like every name, they are shown as plain text.
    """
    templates = Environment(
        loader=PackageLoader("numax.plots", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"extent": describe_extent, "percent": format_percent}
    page = templates.get_template("report.html").render(
        comparison=comparison,
        is_sweep=isinstance(comparison, Sweep),
        plots={
            caption: _to_data_url(image) for caption, image in create_figures(comparison).items()
        },
        title=title,
        description=description,
        version=numax.__version__,
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, "utf-8", "replace")


def create_figures(comparison: Comparison | Sweep) -> dict[str, Figure]:
    """Return the plots of a report by caption, the main one first."""
    if isinstance(comparison, Sweep):
        caption = "Medians over seeds, shaded from the least to the greatest"
        return {caption: sweep_curves(comparison, _create_figure(get_sweep_size(comparison)))}
    results, first = comparison.at_equal_size or comparison.results, comparison.results[0]
    size = f", at {first.rows:,} components" * bool(comparison.at_equal_size)
    figures = {
        f"Held-out points against the training points{size}": new_point_coverage(
            {each.name: each.new_points for each in results}, _create_figure().subplots()
        ),
        f"The distortion of held-out pairs{size}": distortion_histogram(
            {each.name: each.held_out for each in results}, _create_figure().subplots()
        ),
    }
    if models := {each.name: each.model for each in results if isinstance(each.model, Embedding)}:
        figures[f"The spectrum of each matrix{size}"] = spectrum(
            models, _create_figure().subplots()
        )
    if getattr(first.model, "history_", None):
        figures[f"How {first.name} converged"] = convergence(
            first.model, _create_figure((FIGURE_SIZE[0], 5.2))
        )
    return figures


def _create_figure(size: tuple[float, float] = FIGURE_SIZE) -> Figure:
    """Make a figure without pyplot, so that no window or global state is involved."""
    return Figure(size, DOTS_PER_INCH, layout="constrained")


def _to_data_url(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
