"""Learned near-isometric embeddings, certified on every pair of points.

Names are imported on first use, so that ``import numax`` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numax.calibration.guarantee import Guarantee
    from numax.data.certificate import Certificate
    from numax.estimators.baselines import GaussianEmbedding, PCAEmbedding
    from numax.estimators.budget import NuMaxBudget
    from numax.estimators.class_aware import NuMaxClass
    from numax.estimators.dictionary import NuMaxDictionary
    from numax.estimators.explicit import SecantSolution, solve
    from numax.estimators.loading import load
    from numax.estimators.numax import NuMax
    from numax.estimators.orthonormal import NuMaxOrthonormal
    from numax.estimators.path import path
    from numax.estimators.random_maps import (
        AdagioEmbedding,
        BernoulliEmbedding,
        FourierEmbedding,
        OrthoprojectorEmbedding,
        SparseEmbedding,
    )
    from numax.optimize.monitor import Round
    from numax.optimize.solution import Status
    from numax.scan.distortion import distortion
    from numax.search.pairs import FoundPairs, find_pairs

__version__ = "0.2.0"

__all__ = [
    "AdagioEmbedding",
    "BernoulliEmbedding",
    "Certificate",
    "FoundPairs",
    "FourierEmbedding",
    "GaussianEmbedding",
    "Guarantee",
    "NuMax",
    "NuMaxBudget",
    "NuMaxClass",
    "NuMaxDictionary",
    "NuMaxOrthonormal",
    "OrthoprojectorEmbedding",
    "PCAEmbedding",
    "Round",
    "SecantSolution",
    "SparseEmbedding",
    "Status",
    "distortion",
    "find_pairs",
    "load",
    "path",
    "solve",
]

_HOMES = {
    "data.certificate": ["Certificate"],
    "calibration.guarantee": ["Guarantee"],
    "optimize.solution": ["Status"],
    "estimators.loading": ["load"],
    "estimators.baselines": ["GaussianEmbedding", "PCAEmbedding"],
    "estimators.budget": ["NuMaxBudget"],
    "estimators.class_aware": ["NuMaxClass"],
    "estimators.dictionary": ["NuMaxDictionary"],
    "estimators.explicit": ["SecantSolution", "solve"],
    "estimators.numax": ["NuMax"],
    "estimators.orthonormal": ["NuMaxOrthonormal"],
    "estimators.path": ["path"],
    "estimators.random_maps": [
        "AdagioEmbedding",
        "BernoulliEmbedding",
        "FourierEmbedding",
        "OrthoprojectorEmbedding",
        "SparseEmbedding",
    ],
    "optimize.monitor": ["Round"],
    "scan.distortion": ["distortion"],
    "search.pairs": ["FoundPairs", "find_pairs"],
}
_SUBPACKAGES = ("datasets", "evaluation", "io", "plots", "sensing", "theory")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"numax.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"numax.{module}"), name)
    raise AttributeError(f"module 'numax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
