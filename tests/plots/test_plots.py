import base64
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import numax
from numax import plots
from numax.evaluation import compare, held_out

X, y = (part[:120] for part in numax.datasets.load_digits())


@pytest.fixture(scope="module")
def model():
    return numax.NuMax(0.3).fit(X[:60])


@pytest.fixture(scope="module")
def unseen(model):
    return held_out(model, X[60:])


def test_rows_against_delta_shows_the_required_size():
    models = [numax.GaussianEmbedding(delta).fit(X) for delta in (0.5, 0.2)]
    figure = plots.rows_against_delta({r"$\nonsense$": models}, Figure().subplots())
    figure.draw_without_rendering()
    expected = [[model.certificate_.delta, model.n_rows_needed_] for model in models[::-1]]
    assert figure.axes[0].lines[0].get_xydata().tolist() == expected


def test_histogram_holds_every_pair_and_the_band(unseen):
    bars, band = plots.distortion_histogram(unseen, Figure().subplots()).axes[0].patches
    fractions, edges, _ = bars.get_data()
    extremes = unseen.certificate.lower, unseen.certificate.upper
    assert fractions.sum() == pytest.approx(1)
    assert edges[[0, -1]] == pytest.approx(extremes, abs=1e-3)
    assert band.get_label() == "1 ± 0.3"


def test_the_curve_of_new_points_passes_through_their_fraction(model):
    new_points = held_out(model, X[60:], against=X[:60]).new_points
    deltas, fractions = (
        plots.new_point_coverage(new_points, Figure().subplots()).axes[0].lines[0].get_data()
    )
    assert fractions[deltas <= 0.3].max(initial=0) == pytest.approx(1 - new_points.share_outside)


def test_convergence_draws_the_whole_history(model):
    ranks = plots.convergence(model, Figure()).axes[2]
    plotted = np.concatenate([line.get_ydata() for line in ranks.lines])
    assert plotted.tolist() == [entry.rank for entry in model.history_]
    with pytest.raises(ValueError, match="no history"):
        plots.convergence(numax.PCAEmbedding().fit(X))


def test_convergence_takes_a_solution_and_shows_its_residuals():
    solution = numax.solve(X[:12] - X[12:24], 0.3, "admm")
    primal, dual = plots.convergence(solution, Figure()).axes[3].lines
    calls = [entry for entry in solution.history if entry.primal_residual is not None]
    assert primal.get_ydata().tolist() == [entry.primal_residual for entry in calls] != []
    assert dual.get_ydata().tolist() == [entry.dual_residual for entry in calls]


def test_spectrum_adds_up_to_the_squared_entries(model):
    (line,) = plots.spectrum(model, Figure().subplots()).axes[0].lines
    assert np.square(line.get_ydata()).sum() == pytest.approx(np.square(model.components_).sum())


def test_components_become_images(model):
    figure = plots.rows_as_images(model, n_rows=3, figure=Figure())
    images = [ax.images[0].get_array() for ax in figure.axes]
    assert np.array_equal(images, model.components_[:3].reshape(3, 8, 8))
    with pytest.raises(ValueError, match="no image"):
        plots.rows_as_images(model, (5, 5))


def test_worst_pair_comes_first(unseen):
    head, tail = X[60:][unseen.worst_pairs[0]]
    images = plots.worst_pairs(unseen, X[60:], (8, 8), 2, Figure()).axes[::2]
    assert np.array_equal(
        [ax.images[0].get_array().ravel() for ax in images], [head, tail, head - tail]
    )
    curves = plots.worst_pairs(unseen, X[60:], n_pairs=1, figure=Figure()).axes
    assert np.array_equal(curves[1].lines[0].get_ydata(), tail)
    with pytest.raises(ValueError, match="60 were measured"):
        plots.worst_pairs(unseen, X)


def test_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    markup = "<script>{{ 6 * 7 }}</script>"
    comparison = compare(X, y, methods={markup: numax.NuMax(), "PCA": numax.PCAEmbedding()})
    plots.write_report(comparison, tmp_path / "page.html", title=markup, description=markup)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;{{ 6 * 7 }}" in page
    assert f">{comparison.results[1].rows}</td>" in page
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(links) == 4
    for link in links:
        assert base64.b64decode(link.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


def test_no_bar_of_certified_pairs_crosses_the_band(model, unseen):
    both = {"training": held_out(model, X[:60]), "unseen": unseen}
    bars = plots.distortion_histogram(both, Figure().subplots()).axes[0].patches[0]
    fractions, edges, _ = bars.get_data()
    assert edges[:-1][fractions > 0].min() >= 0.7 - 1e-9
    assert edges[1:][fractions > 0].max() <= 1.3 + 1e-9
