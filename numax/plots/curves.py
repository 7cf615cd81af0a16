"""Plots of numbers: sizes, distortions and a matrix's spectrum."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from numax.core.arrays import Floats, Indices
from numax.estimators.base import Embedding
from numax.evaluation.measurement import Measurement, describe_extent
from numax.plots.canvas import (
    REFERENCE_COLOUR,
    add_legend,
    prepare_axes,
    set_count_scale,
    to_labelled,
)

N_BARS = 80


def rows_against_delta(
    models: Sequence[Embedding] | Mapping[str, Sequence[Embedding]], ax: Axes | None = None
) -> Figure:
    """Plot the components that fitted models needed against the distortion that they certify.

    Parameters
    ----------
    models : sequence of Embedding, or a mapping from labels to such sequences
        Each sequence becomes one curve.
    ax : Axes, optional
    """
    figure, ax = prepare_axes(ax)
    sizes: list[int] = []
    for label, sequence in to_labelled(models).items():
        if not len(sequence):
            raise ValueError("Each curve needs at least one fitted model.")
        points = sorted(
            (model.certificate_.delta, getattr(model, "n_rows_needed_", model.n_components_))
            for model in sequence
        )
        ax.plot(*zip(*points, strict=True), "o-", label=label)
        sizes += [size for _, size in points]
        n_features = sequence[0].n_features_in_
    if max(sizes) >= n_features / 2:
        ax.axhline(
            n_features, color=REFERENCE_COLOUR, linestyle=":", label=f"{n_features:,} features"
        )
    set_count_scale(ax, min(sizes), max(sizes))
    ax.set(xlabel="certified delta", ylabel="components")
    add_legend(ax)
    return figure


def distortion_histogram(
    measurements: Measurement | Mapping[str, Measurement], ax: Axes | None = None
) -> Figure:
    """Plot the distribution of the pairs' ratios, and the band that they should stay in.

    Parameters
    ----------
    measurements : Measurement, or a mapping from labels to them
        From :func:`numax.evaluation.held_out`, or the ``measurement`` of a verification.
    ax : Axes, optional
    """
    figure, ax = prepare_axes(ax)
    labelled: dict[str, Measurement] = to_labelled(measurements)
    bands = {each.band for each in labelled.values()}
    band = bands.pop() if len(bands) == 1 else None
    bins = {label: _get_nonempty_bins(each) for label, each in labelled.items()}
    edges = _compute_bar_edges(np.concatenate([ratios for ratios, _ in bins.values()]), band)
    for label, each in labelled.items():
        ratios, weights = bins[label]
        counts = np.histogram(ratios, edges, weights=weights)[0]
        basis = f"{each.n_measured:,} pairs, {describe_extent(each.exhaustive)}"
        name = f"{label} ({basis})" if label else basis
        ax.stairs(counts / counts.sum(), edges, linewidth=1.5, label=name)
    if band is not None:
        ax.axvspan(1 - band, 1 + band, color="0.92", zorder=0, label=f"1 ± {band:.3g}")
    ax.set(xlabel="squared distance, after / before", ylabel="fraction of pairs", yscale="log")
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def _get_nonempty_bins(measurement: Measurement) -> tuple[Floats, Indices]:
    """Return the ratios that occur and their counts, with none rounded past the worst pair."""
    counts, worst = measurement.histogram.counts, measurement.certificate.delta
    return measurement.histogram.centres[counts > 0].clip(1 - worst, 1 + worst), counts[counts > 0]


def _compute_bar_edges(ratios: Floats, band: float | None) -> Floats:
    """Start a bar at each end of the band, so that no pair inside it is drawn outside."""
    edges = np.histogram_bin_edges(ratios, N_BARS)
    if band is None or band < (width := edges[1] - edges[0]) or not np.ptp(ratios):
        return edges
    width = band / round(band / width)
    inner = 1 + width * np.arange(np.ceil((edges[0] - 1) / width), (edges[-1] - 1) / width)
    return np.unique([edges[0], *inner, edges[-1]])


def spectrum(models: Embedding | Mapping[str, Embedding], ax: Axes | None = None) -> Figure:
    """Plot the singular values of each matrix: how much it stretches the directions it keeps.

    Parameters
    ----------
    models : fitted Embedding, or a mapping from labels to them
    ax : Axes, optional
    """
    figure, ax = prepare_axes(ax)
    for label, model in to_labelled(models).items():
        values = np.linalg.svd(model.components_, compute_uv=False)
        ax.plot(np.arange(1, len(values) + 1), values, ".-", label=label)
    ax.set(xlabel="direction, strongest first", ylabel="singular value", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(ax)
    return figure
