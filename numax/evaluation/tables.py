"""Tables of methods side by side, as text and as data frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any, Self

from numax.evaluation import columns
from numax.evaluation.columns import Column
from numax.evaluation.result import Result

LINE_WIDTH = 80


@dataclass(frozen=True)
class Table:
    """Formatted cells, and the sentences that compare them.

    Attributes
    ----------
    title : str
    header : list of str
    lines : list of list of str
        Each starts with a method's name.
    findings : list of str
    best_cells : set of (int, int)
        The line and column index of each figure that beats another and is beaten by none.
    """

    title: str
    header: list[str]
    lines: list[list[str]]
    findings: list[str] = field(default_factory=list)
    best_cells: set[tuple[int, int]] = field(default_factory=set)

    @classmethod
    def from_results(
        cls, title: str, figures: Sequence[Column], results: list[Result], findings: list[str]
    ) -> Self:
        """Give each result a line."""
        lines = [[each.name, *(figure.format_cell(each) for figure in figures)] for each in results]
        best_cells = {
            (line, column)
            for line, result in enumerate(results)
            for column, figure in enumerate(figures, 1)
            if any(figure.is_better(result, other) for other in results)
            and not any(figure.is_better(other, result) for other in results)
        }
        header = ["method", *(figure.title for figure in figures)]
        return cls(title, header, lines, findings, best_cells)

    def __str__(self) -> str:
        # The header takes two lines, so that the table fits in LINE_WIDTH.
        tops, _, bottoms = zip(*(title.rpartition(" ") for title in self.header), strict=True)
        padded = [
            [f"{cell:{'>' if index else '<'}{max(map(len, column))}}" for cell in column]
            for index, column in enumerate(zip(tops, bottoms, *self.lines, strict=True))
        ]
        lines = ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
        sentences = [fill(each, LINE_WIDTH, break_on_hyphens=False) for each in self.findings]
        return "\n".join([self.title, *lines, "", *sentences]).strip()


def build_frame(records: Iterable[tuple[dict[str, Any], Result]]) -> Any:
    """Return a pandas frame with a line for each result: its own keys, then every figure."""
    try:
        from pandas import DataFrame
    except ImportError as error:
        raise ImportError("to_frame needs pandas: pip install pandas") from error

    def get_figures(result: Result) -> dict[str, Any]:
        figures = {column.key: column.get_value(result) for column in columns.ALL}
        return {key: float("nan") if value is None else value for key, value in figures.items()}

    return DataFrame([{"method": each.name, **keys, **get_figures(each)} for keys, each in records])
