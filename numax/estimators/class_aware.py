"""NuMax for labelled points."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from numax.core.arrays import Indices
from numax.estimators.numax import NuMax


class NuMaxClass(NuMax):
    """NuMax that only stops classes from closing in on each other, and from spreading out.

    Squared distances between classes stay above ``1 - delta`` of their size, and those within a
    class below ``1 + delta``. ``fit`` needs labels; the parameters are those of :class:`NuMax`.

    Given ``n_components``, the components are spent on nearest-neighbour classification: within
    ``delta`` if that is given too, and otherwise at a distortion that the certificate reports.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _encode_labels(self, y: ArrayLike | None, n_samples: int) -> Indices:
        if y is None:
            raise ValueError("NuMaxClass requires y to be passed, but the target y is None.")
        y = np.asarray(column_or_1d(y, warn=True))
        if len(y) != n_samples:
            raise ValueError(f"y holds {len(y)} labels, but X has {n_samples} samples.")
        is_missing = [
            label is None or str(label) == "<NA>" or label != label for label in y.tolist()
        ]
        if any(is_missing):
            raise ValueError(f"y has no label in row {is_missing.index(True)}.")
        try:
            classes, labels = np.unique(y, return_inverse=True)
        except TypeError as error:
            raise ValueError("y mixes labels of different types, such as 1 and 'a'.") from error
        check_classification_targets(y)
        if len(classes) < 2:
            raise ValueError("y holds 1 class, so no distance has a lower bound. Use NuMax.")
        return labels
