"""Methods over several deltas or sizes, and random matrices over several seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Matrix
from numax.data.validation import check_delta, check_number
from numax.evaluation import columns
from numax.evaluation.codecs import CodecComparison, check_codec
from numax.evaluation.columns import Column
from numax.evaluation.conditions import Conditions
from numax.evaluation.experiment import Experiment
from numax.evaluation.result import Result
from numax.evaluation.tables import Table, build_frame


@dataclass(frozen=True)
class Sweep(Conditions):
    """Each method at each of some deltas or sizes.

    Attributes
    ----------
    axis : {"delta", "rows"}
        What was varied.
    runs : dict
        For each of its values and each method's name, one :class:`Result` for each seed.
    delta : float or None
        The band that was asked of every size.
    codecs : dict of int to CodecComparison
        For each size, with the first seed's maps.
    """

    axis: str
    runs: dict[Any, dict[str, list[Result]]]
    delta: float | None
    codecs: dict[int, CodecComparison]

    @property
    def axis_title(self) -> str:
        """What was varied, as tables and plots name it."""
        return "delta" if self.axis == "delta" else columns.SIZE.title

    @property
    def columns(self) -> list[Column]:
        """The size at equal promises, or every other figure at equal sizes."""
        return [column for shown in self._group_columns().values() for column in shown]

    @property
    def tables(self) -> list[Table]:
        """The medians over the seeds."""
        tables = []
        for title, shown in self._group_columns().items():
            lines = [
                [name, f"{value:g}", *(self._format_median(each, value, name) for each in shown)]
                for value, run in self.runs.items()
                for name in run
            ]
            tables.append(
                Table(title, ["method", self.axis_title, *(c.title for c in shown)], lines)
            )
        return tables

    @property
    def met(self) -> bool:
        """Whether the first method reached every ``delta`` that it was asked for."""
        return all(
            result.meets(value if self.axis == "delta" else self.delta, self.coverage)
            for value, run in self.runs.items()
            for result in next(iter(run.values()))
        )

    @property
    def notes(self) -> list[str]:
        """What the figures mean, how far the seeds differ, and every caveat."""
        notes = self.build_notes(self.columns, [result for _, result in self._iter_results()])
        column = self.columns[0]
        for name, results in next(iter(self.runs.values())).items():
            if len(results) > 1:
                ranges = (self.summarize_seeds(column, value, name)[::2] for value in self.runs)
                text = "; ".join(" to ".join(map(column.format_value, each)) for each in ranges)
                notes.append(
                    f"{name}: medians of {len(results)} seeds, with {column.title} {text}."
                )
        return notes

    def summarize_seeds(self, column: Column, value: Any, name: str) -> tuple[float, float, float]:
        """Return the least, the median and the greatest of a figure; NaN if it does not exist."""
        figures = np.array([column.get_value(result) for result in self.runs[value][name]], float)
        return figures.min(), float(np.median(figures)), figures.max()

    def to_dict(self) -> dict[str, Any]:
        """Return every figure of every run."""
        runs = [keys | result.to_dict() for keys, result in self._iter_results()]
        codecs = {size: comparison.to_dict() for size, comparison in self.codecs.items()}
        figures = {"axis": self.axis, "runs": runs, "codecs": codecs, "notes": self.notes}
        return super().to_dict() | figures

    def to_frame(self) -> Any:
        """Return a pandas frame, with a line for each method, value ``asked`` and ``seed``."""
        return build_frame(self._iter_results())

    def __str__(self) -> str:
        parts = [self.heading, *self.tables, *self.codecs.values(), "\n".join(self.notes)]
        return "\n\n".join(map(str, parts))

    def _group_columns(self) -> dict[str, list[Column]]:
        if self.axis == "delta":
            title = f"The same promises: {self.describe_promise('delta')}."
            return {title: [columns.SIZE, columns.FRACTION_OUTSIDE, columns.FIT_TIME]}
        return {
            "The same sizes.": self.get_size_columns(self.delta is not None),
            "Jobs at those sizes.": self.get_job_columns(),
        }

    def _format_median(self, column: Column, value: Any, name: str) -> str:
        return column.format_value(self.summarize_seeds(column, value, name)[1])

    def _iter_results(self) -> Iterator[tuple[dict[str, Any], Result]]:
        for value, run in self.runs.items():
            for results in run.values():
                for result in results:
                    yield {"asked": value, "seed": result.seed}, result


def sweep(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    deltas: Sequence[float] = (),
    sizes: Sequence[int] = (),
    n_seeds: int = 5,
    codec: str | None = None,
    **options: Any,
) -> Sweep:
    """Compare methods at each of several deltas, or of several sizes, on one split.

    Parameters
    ----------
    X, y
        As in :func:`compare`.
    deltas : sequence of float
        Each method finds its size for each. With ``sizes``, at most one: their common band.
    sizes : sequence of int
    n_seeds : int
        Draws of each random matrix, and of each transformer that has a ``random_state``. Other
        methods are fitted once.
    codec : str, optional
        As in :func:`compare`. It needs ``sizes``.
    **options
        The other parameters of :func:`compare`.
    """
    deltas, sizes = sorted({*map(check_delta, deltas)}), sorted({*sizes})
    if (sizes and len(deltas) > 1) or not (sizes or deltas):
        raise ValueError("Give several deltas, or several sizes with at most one delta.")
    if codec is not None and not sizes:
        raise ValueError("A codec is compared at equal sizes, so give sizes and not deltas.")
    check_number("n_seeds", n_seeds, Integral, 1)
    experiment, band = Experiment(X, y, **options), deltas[0] if sizes and deltas else None
    for size in sizes:
        check_number("Each size", size, Integral, 1)
        if size > experiment.n_features:
            raise ValueError(f"The size {size} is more than the {experiment.n_features} features.")
        if codec is not None:
            check_codec(codec, size)

    def run_methods(delta: float | None, size: int | None) -> dict[str, list[Result]]:
        return {
            name: [
                experiment.run(name, delta, size, delta, seed)
                for seed in experiment.list_seeds(name, n_seeds)
            ]
            for name in experiment.names
        }

    runs: dict[Any, dict[str, list[Result]]] = {size: run_methods(band, size) for size in sizes}
    runs = runs or {delta: run_methods(delta, None) for delta in deltas}
    codecs = {
        size: experiment.measure_codec(codec, [results[0] for results in runs[size].values()])
        for size in sizes
        if codec is not None
    }
    axis = "rows" if sizes else "delta"
    return Sweep(**vars(experiment.conditions), axis=axis, runs=runs, delta=band, codecs=codecs)
