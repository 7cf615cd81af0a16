"""Opening a saved model."""

from os import PathLike

from numax.estimators.base import Embedding
from numax.estimators.baselines import GaussianEmbedding, PCAEmbedding
from numax.estimators.budget import NuMaxBudget
from numax.estimators.class_aware import NuMaxClass
from numax.estimators.dictionary import NuMaxDictionary
from numax.estimators.numax import NuMax
from numax.estimators.orthonormal import NuMaxOrthonormal
from numax.estimators.random_maps import (
    AdagioEmbedding,
    BernoulliEmbedding,
    FourierEmbedding,
    OrthoprojectorEmbedding,
    SparseEmbedding,
)
from numax.estimators.serialization import deserialize_model
from numax.io.model_file import read_model, wrap_file_errors

ESTIMATOR_CLASSES: dict[str, type[Embedding]] = {
    estimator_class.__name__: estimator_class
    for estimator_class in (
        NuMax, NuMaxClass, NuMaxBudget, NuMaxDictionary, NuMaxOrthonormal, PCAEmbedding,
        GaussianEmbedding, BernoulliEmbedding, SparseEmbedding, FourierEmbedding,
        OrthoprojectorEmbedding, AdagioEmbedding,
    )
}  # fmt: skip


def load(path: str | PathLike[str]) -> Embedding:
    """Open a model that ``save`` wrote.

    Nothing in the file is executed, and it cannot set ``client``, ``checkpoint`` or ``device``.
    """
    saved = read_model(path)
    if str(saved.estimator) not in ESTIMATOR_CLASSES:
        raise ValueError(f"{path} holds a {saved.estimator!r}, which this numax does not have.")
    with wrap_file_errors(path, "model"):
        return deserialize_model(ESTIMATOR_CLASSES[saved.estimator], saved)
