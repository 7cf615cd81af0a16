import numpy as np
import pytest
from matplotlib.figure import Figure

import numax
from numax import plots
from numax.evaluation import compare, sweep

X, y = (part[:100] for part in numax.datasets.load_digits())
BASELINES = {"PCA": numax.PCAEmbedding(), "Gaussian": numax.GaussianEmbedding()}


@pytest.fixture(scope="module")
def by_size():
    return sweep(X, y, sizes=[16, 4], n_seeds=3, methods=BASELINES)


def test_only_random_matrices_are_drawn_again(by_size):
    assert list(by_size.runs) == [4, 16]
    (pca,), gaussians = by_size.runs[4].values()
    single = compare(X, y, n_components=4, methods=BASELINES).results
    assert [pca.recall, gaussians[0].recall] == pytest.approx([each.recall for each in single])
    assert len({each.model.certificate_.delta for each in gaussians}) == 3
    assert len(by_size.to_dict()["runs"]) == 8 and "medians of 3 seeds" in str(by_size)


def test_the_plot_shows_the_medians(by_size):
    panels = {
        ax.get_title().split(" (")[0]: ax for ax in plots.sweep_curves(by_size, Figure()).axes
    }
    medians = by_size.to_frame().query("method == 'Gaussian'").groupby("asked").median(True)
    for title, key in {"recall@10": "recall", "1-NN error": "error"}.items():
        np.testing.assert_allclose(
            panels[title].lines[1].get_xydata(), np.c_[[4, 16], medians[key]]
        )


def test_deltas_are_compared_on_size_and_not_on_recall(tmp_path):
    by_delta = sweep(X, deltas=[0.3, 0.6], n_seeds=1, methods={"<b>": numax.PCAEmbedding()})
    tight, loose = (run["<b>"][0] for run in by_delta.runs.values())
    assert by_delta.met and tight.rows > loose.rows and "recall" not in str(by_delta)
    plots.write_report(by_delta, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert f"<td>{tight.rows}</td>" in page and "<b>" not in page


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Give several"),
        ({"deltas": [0.1, 0.2], "sizes": [4]}, "at most one delta"),
        ({"sizes": [4, 65]}, "64 features"),
        ({"deltas": [0.1, 0.2], "codec": "SQ8"}, "equal sizes"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        sweep(X, **options)
