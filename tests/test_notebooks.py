"""Every notebook runs in a real kernel at a small size, and is stored with clean outputs."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb"))
# What overrides each notebook's cell of parameters.
SMALL = {
    "deduplication": {
        "source": "digits",
        "n_vectors": 150,
        "n_components": 12,
        "duplicate_similarity": 0.97,
        "cluster_similarity": 0.94,
    },
    "first_embedding": {"n_train": 80, "coverage": 0.8, "deltas": [0.2, 0.4]},
    "mnist": {"dataset": "digits", "n_points": 100, "deltas": [0.3, 0.5], "n_kernel_features": 40},
    "sensing_matrix": {"n_train": 60, "n_components": 8, "noise_levels": [0, 6], "n_seeds": 1},
    "vector_index": {"n_vectors": 100, "sizes": [4, 8], "chosen_size": 8},
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture
def run(tmp_path, monkeypatch):
    # The user's own kernels, profile and plotting back end must play no part.
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ("MPLBACKEND", "NUMAX_DATA"):
        monkeypatch.delenv(name, raising=False)

    def run(path, **parameters):
        notebook = nbformat.read(path, as_version=4)
        (cell,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
        for name, value in (SMALL[path.stem] | parameters).items():
            assert re.search(f"^{name} = ", cell.source, re.MULTILINE), name
            cell.source += f"\n{name} = {value!r}"
        return NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))

    return run


def get_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def n_pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in get_outputs(notebook))


def get_printed_text(notebook, stream="stdout"):
    return "".join(output.text for output in get_outputs(notebook) if output.get("name") == stream)


@each_notebook
def test_a_small_run_shows_every_picture(path, run):
    assert n_pictures(run(path)) == n_pictures(nbformat.read(path, as_version=4)) > 0


@each_notebook
def test_stored_outputs_are_complete_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert {output.output_type for output in get_outputs(notebook)} == {"stream", "display_data"}
    assert not get_printed_text(notebook, "stderr")
    assert not re.search(r"/\w+/\w", get_printed_text(notebook))
    assert path.stat().st_size < 200_000


def test_the_index_takes_a_file_of_vectors(run, tmp_path):
    np.save(tmp_path / "own.npy", np.random.default_rng(0).normal(size=(60, 12)).astype("f2"))
    notebook = run(NOTEBOOKS[0].with_stem("vector_index"), vectors_file="own.npy")
    assert "48 vectors and 12 queries, of length 12" in get_printed_text(notebook)
