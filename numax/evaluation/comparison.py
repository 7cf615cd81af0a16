"""NuMax beside other methods, at an equal promise and at an equal size, on a held-out split."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike

from numax.core.arrays import Matrix
from numax.core.promise import get_target_delta
from numax.data.validation import check_delta, check_number
from numax.evaluation import columns
from numax.evaluation.codecs import CodecComparison, check_codec
from numax.evaluation.columns import Column
from numax.evaluation.conditions import Conditions
from numax.evaluation.experiment import Experiment
from numax.evaluation.result import Result
from numax.evaluation.tables import Table, build_frame
from numax.theory import gaussian_rows
from numax.theory.dimension_bounds import FAILURE_PROBABILITY


@dataclass(frozen=True)
class Comparison(Conditions):
    """Methods side by side. The first is the one that the others are measured against.

    Attributes
    ----------
    results : list of Result
        Each method as it was asked for.
    at_equal_size : list of Result
        The first of those, and each other method with as many components. Empty if that is more
        than there are features.
    delta, n_components : float or None, int or None
        What every method was asked for.
    codec : CodecComparison or None
        The maps of equal size in front of a faiss codec, and that codec alone.
    """

    results: list[Result]
    at_equal_size: list[Result]
    delta: float | None
    n_components: int | None
    codec: CodecComparison | None = None

    @property
    def tables(self) -> list[Table]:
        """The size at an equal promise, and every other figure at an equal size."""
        return [Table.from_results(*contents) for contents in self._list_table_contents()]

    @property
    def met(self) -> bool:
        """Whether the first method reached ``delta``, if it was asked for one."""
        return self.results[0].meets(self.delta, self.coverage)

    @property
    def findings(self) -> list[str]:
        """The sentences under the tables."""
        return [sentence for table in self.tables for sentence in table.findings]

    @property
    def theory(self) -> tuple[float, int] | None:
        """A ``delta``, asked for or else first reached, and the Gaussian size that ensures it."""
        delta = self.delta or round(self.results[0].certificate.delta, 4)
        return (delta, gaussian_rows(self.n_train, delta)) if 0 < delta < 1 else None

    @property
    def notes(self) -> list[str]:
        """What the figures mean, every caveat, and what theory asks."""
        shown = [column for _, figures, *_ in self._list_table_contents() for column in figures]
        notes = self.build_notes(shown, self.results + self.at_equal_size)
        if theory := self.theory:
            notes.append(
                f"Theory asks {theory[1]:,} Gaussian components for delta {theory[0]} on any "
                f"{self.n_train:,} points, with {1 - FAILURE_PROBABILITY:.0%} probability."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Return every figure, with the first method's certificate at the top level."""
        theory = self.theory and dict(zip(("delta", "gaussian_rows"), self.theory, strict=True))
        figures = {
            "requested_delta": self.delta,
            "n_components": self.n_components,
            "methods": [result.to_dict() for result in self.results],
            "at_equal_size": [result.to_dict() for result in self.at_equal_size],
            "codec": self.codec and self.codec.to_dict(),
            "theory": theory,
            "findings": self.findings,
            "notes": self.notes,
        }
        return super().to_dict() | self.results[0].certificate.to_dict() | figures

    def to_frame(self) -> Any:
        """Return a pandas frame, with a line for each method at an ``equal`` promise and size."""
        groups = {"promise": self.results * (self.n_components is None), "size": self.at_equal_size}
        return build_frame(({"equal": key}, each) for key in groups for each in groups[key])

    def __str__(self) -> str:
        parts = [self.heading, *self.tables, self.codec, "\n".join(self.notes)]
        return "\n\n".join(str(part) for part in parts if part)

    def _list_table_contents(self) -> list[tuple[str, list[Column], list[Result], list[str]]]:
        contents, size_columns = [], self.get_size_columns(self.delta is not None)
        if self.n_components is None:
            # More components hold more new points, so that fraction decides nothing here.
            unranked = (columns.CERTIFIED_DELTA, columns.FRACTION_OUTSIDE)
            shown = [columns.SIZE, *(each._replace(sign=0) for each in unranked), columns.FIT_TIME]
            title = f"The same promise: {self.describe_promise(f'delta {self.delta}')}."
            contents.append((title, shown, self.results, self._compare_sizes()))
        else:
            size_columns.append(columns.FIT_TIME)
        if self.at_equal_size:
            first, *others = self.at_equal_size
            for title, shown in {
                f"The same size: {first.rows:,} components.": size_columns,
                "Jobs at that size.": self.get_job_columns(),
            }.items():
                findings = [_compare_figures(other, first, shown) for other in others]
                contents.append((title, shown, self.at_equal_size, findings))
        return contents

    def _compare_sizes(self) -> list[str]:
        first, *others = self.results
        sentences = [
            f"{other.name} needs {other.rows:,} components, and {first.name} {first.rows:,}."
            if self.met
            and other.meets(self.delta, self.coverage)
            and other.certifies_same_pairs(first)
            else f"{other.name} and {first.name} do not keep the same promise."
            for other in others
        ]
        if self.coverage is None and first.new_points.n_outside:
            sentences.append(
                "This promise says nothing of new points, and longer maps hold more of them. For "
                "a promise that covers those too, add --coverage 0.99."
            )
        return sentences


def _compare_figures(other: Result, first: Result, shown: Sequence[Column]) -> str:
    """Name every figure on which ``other`` wins, and every one on which it loses."""
    wins = [
        f"{column.title} ({column.format_cell(other)} against {column.format_cell(first)})"
        for column in shown
        if column.is_better(other, first)
    ]
    if not wins:
        return f"{other.name} wins on no figure."
    losses = ", ".join(column.title for column in shown if column.is_better(first, other))
    ending = f", and loses on {losses}." if losses else "."
    return f"{other.name} beats {first.name} on {', '.join(wins)}{ending}"


def compare(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    delta: float | None = None,
    n_components: int | None = None,
    codec: str | None = None,
    **options: Any,
) -> Comparison:
    """Fit several methods to the same points, and measure them on the same held-out ones.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), optional
        Labels, for the nearest-neighbour error and for methods that need them.
    delta, n_components
        As in :class:`NuMax`. They replace those of every method. Without a size, the other methods
        are fitted again with as many components as the first needed.
    codec : str, optional
        A faiss factory string. Its bytes and recall are measured behind each map, and alone.

    Other Parameters
    ----------------
    methods : mapping of str to estimator or matrix, default NuMax, PCA and Gaussian
        Any of numax's estimators or scikit-learn transformers, which are cloned, or matrices of
        shape (n_components, n_features).
    metric, coverage
        As in :class:`NuMax`, for every method.
    snr : float, optional
        Also recover the held-out points from measurements with this signal-to-noise ratio, in dB.
    X_test, y_test : array-like, optional
        The held-out points and their labels. Without them, ``X`` is split at random.
    test_size : float, optional
        The fraction of ``X`` to hold out. By default a fifth, but at most 10,000 points.
    random_state : int or None, default 0
        Seeds the split, any sampling of pairs, the default methods, and unseeded transformers.
    progress : callable, optional
        Given each method's name before it is fitted.
    """
    check_number("n_components", n_components, Integral, 1, optional=True)
    delta = None if delta is None else check_delta(delta)
    delta = get_target_delta({"delta": delta, "n_components": n_components})
    if codec is not None and n_components is not None:
        check_codec(codec, n_components)
    experiment = Experiment(X, y, **options)
    results = [experiment.run(name, delta, n_components, delta) for name in experiment.names]
    size = n_components or results[0].rows
    at_equal_size = [
        each if n_components or each.rows == size else experiment.run(each.name, None, size, delta)
        for each in (results if size <= experiment.n_features else [])
    ]
    return Comparison(
        **vars(experiment.conditions),
        results=results,
        at_equal_size=at_equal_size,
        delta=delta,
        n_components=n_components,
        codec=None if codec is None else experiment.measure_codec(codec, at_equal_size),
    )
