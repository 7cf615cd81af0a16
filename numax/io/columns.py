"""Checks on a table's feature columns: identifiers, totals, and their order in a fit."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from numax.core.arrays import Matrix
from numax.io.errors import format_list

IDENTIFIER_REMEDY = (
    "Name each with --id-column or --label-column, or with --feature-column if it is a feature"
)
# Numbers under these names are rarely measurements, and one such column would dominate distances.
is_identifier_name = re.compile(
    r"\W?((?i:(.*[_ .])?id|(row|uu|gu|[fi])id|idx|index|labels?|class|target)|.*[a-z]I[dD])"
).fullmatch
# Ten random values are sorted once in 1.8 million columns. Fewer are no evidence.
_MIN_ROWS = 10
_SAMPLE_ROWS = 256
# More columns of distinct integers than this are counts or readings.
_MAX_IDENTIFIER_COLUMNS = 3
# A column whose range is this many times the median range dominates every distance.
_DOMINANT_RANGE_RATIO = 10
# A spreadsheet rounds the cells and their total separately.
_TOTAL_TOLERANCE = 1e-3


def find_identifier_columns(X: Matrix, columns: Mapping[int, str]) -> list[str]:
    """Return the quoted names of those ``columns`` of ``X`` whose values look like identifiers.

    Such a column holds a different integer in every row, is sorted or has a dominant range, and is
    one of very few of its kind.
    """
    if not columns or len(X) < _MIN_ROWS:
        return []
    sample = X[:_SAMPLE_ROWS].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        is_candidate = (sample % 1 == 0).all(0) & np.diff(np.sort(sample, 0), axis=0).all(0)
        if X.dtype.kind == "f":  # Every sufficiently large float is an integer.
            is_candidate &= np.abs(sample).max(0) * np.finfo(X.dtype).eps < 2
        if not 0 < is_candidate.sum() <= min(_MAX_IDENTIFIER_COLUMNS, X.shape[1] // 2):
            return []
        ranges, is_sorted = np.ptp(sample, axis=0), np.ptp(np.sign(np.diff(sample.T)), axis=1) == 0
    others = ranges[~is_candidate & (ranges > 0)]
    is_dominant = ranges > _DOMINANT_RANGE_RATIO * (np.median(others) if others.size else 0)
    return [
        repr(columns[index])
        for index in np.flatnonzero(is_candidate & (is_sorted | is_dominant)).tolist()
        if index in columns and len(np.unique(X[:, index])) == len(X)
    ]


def has_totals_row(X: Matrix) -> bool:
    """Tell whether the last row of ``X`` holds the sums of the others, as a spreadsheet's does."""
    if len(X) < _MIN_ROWS or not X[-1].any():
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        return all(
            np.isclose(column[-1], column[:-1].sum(dtype=np.float64), _TOTAL_TOLERANCE, 0)
            for column in X.T
        )


def get_column_order(
    expected: Sequence[str] | None, found: Sequence[str] | None
) -> list[int] | None:
    """Return the index in ``found`` of each ``expected`` column, if they have to be reordered.

    The result is None if the order is already right, or if either side has no names. Matching is
    case-insensitive, unless case distinguishes two columns.

    Raises
    ------
    ValueError
        If the two do not hold the same names.
    """
    if expected is None or found is None:
        return None
    ignore_case = all(len(set(map(str.casefold, side))) == len(side) for side in (expected, found))
    key: Callable[[str], str] = str.casefold if ignore_case else str
    indices, known = {key(name): index for index, name in enumerate(found)}, set(map(key, expected))
    mismatches = {
        "lacks": [repr(name) for name in expected if key(name) not in indices],
        "has the unknown": [repr(name) for name in found if key(name) not in known],
    }
    problems = [f"{verb} {format_list(names, 5)}" for verb, names in mismatches.items() if names]
    if problems:
        problem = ", and ".join(problems)
        raise ValueError(f"The columns are not those of the fit: the data {problem}.")
    order = [indices[key(name)] for name in expected]
    return None if order == list(range(len(found))) else order
