"""The docs' tables are those that the stored results give."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))  # The benchmarks are not installed.

from benchmarks import harness, publish

PAGES = [path.read_text(encoding="utf-8") for path in publish.PAGES]
MARKED = [match.groups() for page in PAGES for match in publish.MARKED_TABLE.finditer(page)]


@pytest.fixture(autouse=True)
def stored_results_only(monkeypatch):
    monkeypatch.setenv(harness.RESULTS_VARIABLE, "")
    monkeypatch.delenv("NUMAX_DATA", raising=False)


@pytest.fixture(scope="module")
def modules():
    return list(publish.find_benchmarks().values())


@pytest.mark.parametrize(("name", "body"), MARKED, ids=[name for name, _ in MARKED])
def test_a_table_in_the_docs_is_what_the_results_give(modules, name, body):
    try:
        expected = publish.collect_builders(modules, "TABLES")[name]()
    except harness.MissingResultError as missing:
        assert not body.strip(), f"{missing} is not stored"
        pytest.skip(f"{missing} is not stored")
    assert body.strip() == expected.strip(), "run python -m benchmarks"


@pytest.mark.parametrize("kind", ["TABLES", "FIGURES"])
def test_each_table_and_figure_is_from_one_machine(modules, monkeypatch, kind):
    machines = set()

    def load_result(name):
        record = harness.load_result(name)
        machines.add((record["hardware"]["processor"], record["hardware"]["python"]))
        return record

    for module in modules:
        monkeypatch.setattr(module, "load_result", load_result)
    for name, build in publish.collect_builders(modules, kind).items():
        machines.clear()
        with suppress(harness.MissingResultError):
            build()
        assert len(machines) <= 1, name


def test_every_table_has_a_marker_and_every_marker_a_table(modules):
    assert {name for name, _ in MARKED} == set(publish.collect_builders(modules, "TABLES"))


def test_every_figure_is_shown(modules):
    shown = set(re.findall(r"figures/([\w.-]+)\.png", "".join(PAGES)))
    assert set(publish.collect_builders(modules, "FIGURES")) <= shown


def test_a_quick_run_leaves_the_stored_results_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["example", "--quick"])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    harness.save_result("an-example", {"components": 3})
    record = harness.load_result("an-example")
    assert record["components"] == 3 and record["command"].endswith("--quick")
    assert record["hardware"] and record["commit"] == harness.get_commit()
    assert list(tmp_path.glob("*/an_example.json"))
    assert not (harness.RESULTS / "an_example.json").exists()


def test_a_missing_result_is_named_and_the_rest_are_made(capsys):
    tables = {"first": lambda: harness.load_result("absent"), "second": lambda: "text"}
    assert dict(publish.build_outputs([SimpleNamespace(TABLES=tables)], "TABLES")) == {
        "second": "text"
    }
    assert "absent.json" in capsys.readouterr().out


def test_only_the_named_table_is_rewritten():
    other = "<!-- table: b -->\nkept\n<!-- /table -->\n"
    page = "Before\n<!-- table: a -->\n<!-- /table -->\n" + other
    tables = {"a": harness.format_table(["x", "y", "z"], [[1200, 0.12345, None]])}
    fresh = publish.replace_tables(page, tables)
    assert "| 1,200 | 0.123 |  |" in fresh and fresh.startswith("Before") and fresh.endswith(other)
    assert publish.replace_tables(fresh, tables) == fresh
