"""The training and held-out points that all methods of a comparison share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from numax.core.arrays import Indices, Matrix, stack_rows
from numax.data.validation import as_matrix
from numax.evaluation.inputs import (
    check_held_out,
    encode_joint_labels,
    encode_labels,
    get_column_names,
)

# By default this fraction is held out, up to a count beyond which the figures hardly change.
TEST_FRACTION, MAX_TEST_SAMPLES = 0.2, 10_000


@dataclass(frozen=True)
class Split:
    """The rows ``train_index`` and ``test_index`` of ``X``, whose class indices are ``labels``."""

    X: Matrix
    labels: Indices | None
    train_index: Indices
    test_index: Indices
    train: Matrix
    test: Matrix

    @classmethod
    def at_random(
        cls, X: Any, y: ArrayLike | None, test_size: float | None, random_state: Any
    ) -> Self:
        """Hold out the fraction ``test_size`` of ``X``."""
        X = as_matrix(X)
        n_samples = X.shape[0]
        if test_size is None:
            n_test = min(max(round(TEST_FRACTION * n_samples), 2), MAX_TEST_SAMPLES)
        elif 0 < test_size < 1:
            n_test = round(test_size * n_samples)
        else:
            raise ValueError(f"test_size must lie strictly between 0 and 1, but is {test_size!r}.")
        if not 2 <= n_test <= n_samples - 2:
            raise ValueError(f"Holding out {n_test} of {n_samples} points leaves one side no pair.")
        order = np.random.default_rng(random_state).permutation(n_samples)
        train, test = np.sort(order[n_test:]), np.sort(order[:n_test])
        labels = None if y is None else encode_labels(y, n_samples)
        return cls(X, labels, train, test, X[train], X[test])

    @classmethod
    def from_sets(
        cls, X: Any, y: ArrayLike | None, X_test: Any, y_test: ArrayLike | None, metric: str
    ) -> Self:
        """Train on all of ``X``, and match the columns of ``X_test`` with its columns by name."""
        train = as_matrix(X)
        test = check_held_out(X_test, train.shape[1], metric, get_column_names(X))
        n_train, n_test = train.shape[0], test.shape[0]
        labels = encode_joint_labels(y, n_train, y_test, n_test)
        train_index, test_index = np.split(np.arange(n_train + n_test), [n_train])
        return cls(stack_rows(train, test), labels, train_index, test_index, train, test)

    @property
    def train_labels(self) -> Indices | None:
        """The class indices of the training points, if there are labels."""
        return None if self.labels is None else self.labels[self.train_index]
