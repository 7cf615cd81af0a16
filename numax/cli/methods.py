"""The estimators that ``fit`` and ``compare`` offer, and the options that configure them.

To offer another estimator, add a line to ``METHODS``. To offer another parameter, add an option to
``estimator_options`` under that parameter's name.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click import option

import numax
from numax.cli import options
from numax.cli.options import COUNT, FRACTION

if TYPE_CHECKING:
    from numax.estimators.base import Embedding


class Method(NamedTuple):
    """An estimator's name in ``numax``, and in reports."""

    estimator: str
    label: str


METHODS = {
    "numax": Method("NuMax", "NuMax"),
    "class-aware": Method("NuMaxClass", "Class-aware"),
    "orthonormal": Method("NuMaxOrthonormal", "Orthonormal"),
    "budget": Method("NuMaxBudget", "Budget"),
    "dictionary": Method("NuMaxDictionary", "Dictionary"),
    "pca": Method("PCAEmbedding", "PCA"),
    "gaussian": Method("GaussianEmbedding", "Gaussian"),
    "bernoulli": Method("BernoulliEmbedding", "Bernoulli"),
    "sparse": Method("SparseEmbedding", "Sparse"),
    "fourier": Method("FourierEmbedding", "Fourier"),
    "orthoprojector": Method("OrthoprojectorEmbedding", "Orthoprojector"),
    "adagio": Method("AdagioEmbedding", "ADAGIO"),
}
COMPARED_BY_DEFAULT = ("numax", "pca", "gaussian")
METHOD = click.Choice(list(METHODS))
# A dictionary's delta is a coherence, which cannot stand in a table of distortions.
COMPARABLE = click.Choice([name for name in METHODS if name != "dictionary"])


def _parse_sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in text.split(","))


goal_options = options.combine_options(
    option(
        "--delta",
        type=FRACTION,
        help="Keep squared distances within 1 +- DELTA.  [default: 0.2, unless --size is given]",
    ),
    option("--size", "n_components", type=COUNT, metavar="N", help="The number of components."),
)
estimator_options = options.combine_options(
    options.metric,
    option(
        "--coverage",
        type=FRACTION,
        help="Guarantee delta for this fraction of new points, with 95% confidence.",
    ),
    option(
        "--prefixes",
        metavar="N,...",
        type=_parse_sizes,
        help="Smaller sizes at which the leading components are a good map too.",
    ),
    option(
        "--trace-slack",
        type=float,
        help="Solve the SDP, and spend this fraction of trace on fewer components (0 to inf).",
    ),
    option(
        "--solver",
        type=click.Choice(["factored", "admm", "cvxpy"]),
        help="Solve the SDP with this.",
    ),
    option(
        "--neighbors",
        "--neighbours",
        "n_neighbors",
        type=COUNT,
        metavar="K",
        help="Bound only the distances to each point's K nearest.",
    ),
    option("--max-trace", type=float, help="For budget: a cap on the sum of squared entries."),
    option(
        "--max-nonzeros", type=COUNT, help="For budget: a cap on the features a component reads."
    ),
    option(
        "--nested",
        is_flag=True,
        default=None,
        help="For budget: make every prefix of the components usable.",
    ),
    option(
        "--entries",
        type=click.Choice(["signs", "binary", "nonnegative", "int4", "int8"]),
        help="For budget: what the matrix may hold, times one gain.",
    ),
    options.min_distance,
    option("--tol", type=float, help="The gap to a proven lower bound.  [default: 0.01]"),
    option("--max-iter", type=COUNT, help="Calls of the solver.  [default: 1000]"),
    option(
        "--time-limit",
        "max_time",
        type=float,
        metavar="SECONDS",
        help="Then stop, and certify what there is.",
    ),
    options.runtime_options,
)


def build_estimators(
    names: Iterable[str], settings: dict[str, Any], verbose: bool
) -> list[Embedding]:
    """Make the named estimators, each with those of the ``settings`` that it takes.

    A setting that none of them takes is a usage error.
    """
    models = {name: getattr(numax, METHODS[name].estimator)() for name in names}
    settings = options.drop_unset(settings)
    for name in settings:
        if not any(name in model.get_params() for model in models.values()):
            raise build_inapplicable_error(name, models)
    for model in models.values():
        params = settings | {"verbose": verbose}
        model.set_params(**{name: params[name] for name in params.keys() & model.get_params()})
    limit_threads(settings.get("n_jobs"))
    return list(models.values())


def build_inapplicable_error(name: str, methods: Iterable[str]) -> click.UsageError:
    """Describe an option that means nothing to these methods."""
    return click.UsageError(f"{options.get_flag(name)} does not apply to {' or '.join(methods)}.")


def require_labels(models: Iterable[Embedding], labels: object) -> None:
    """Refuse a method that needs labels, if there are none."""
    from sklearn.utils import get_tags

    for model in models:
        if labels is None and get_tags(model).target_tags.required:
            raise click.UsageError(
                f"{type(model).__name__} needs labels: add --label-column or --labels."
            )


def limit_threads(n_threads: int | None) -> None:
    """Hold the numerical libraries loaded so far to ``n_threads``, until the command ends."""
    if n_threads is not None:
        from threadpoolctl import threadpool_limits

        click.get_current_context().with_resource(threadpool_limits(n_threads))
