import json
import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import numax
from numax.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Sixty digits, also in the working directory as data.npy, and with names as data.csv."""
    monkeypatch.chdir(tmp_path)
    X, y = (part[:60] for part in numax.datasets.load_digits())
    np.save("data.npy", X)
    frame = pd.DataFrame(X).add_prefix("p")
    frame.assign(id=[f"{row:03}" for row in range(60)], digit=y).to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def run(table, capsys):
    """Run a command line, and check its exit code. Its JSON, if any, must be strict."""

    def run(line, code=0):
        returned = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert returned == code, err
        report = json.loads(out, parse_constant=pytest.fail) if "--json" in line else None
        return SimpleNamespace(out=out, err=err, report=report)

    return run
