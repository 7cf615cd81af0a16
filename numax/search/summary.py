"""What a model records about the outputs of its fitted points. Its size does not grow with them."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from numax.core.arrays import Floats, Matrix, compute_squared_norms, is_sparse, iter_row_blocks
from numax.core.threads import map_in_threads
from numax.data.certificate import Certificate
from numax.data.linear_map import LinearMap
from numax.data.points import Points
from numax.search.quantiles import DistanceQuantiles
from numax.search.sketch import Projector, bound_norm, compute_sketch, map_blocks
from numax.search.storage import MISSING_SUMMARY, STORAGE_TYPES, compute_int8_step

if TYPE_CHECKING:
    from numax.estimators.base import Embedding

# On another machine a few outputs may round to the adjacent stored value. They may add up to this
# many times the rounding error of a whole row.
MAX_ROUNDING_DIFFERENCES = 8


@dataclass(frozen=True)
class OutputSummary:
    """The fitted points' outputs, in brief. Errors are Euclidean lengths of one row, at most.

    The field names are keys in saved models.

    Attributes
    ----------
    n_samples : int
    dtype : str
        The type in which the outputs were computed.
    step : float
        What one int8 code stands for: the largest magnitude of any output, divided by 127.
    norm : float
        The Frobenius norm of the outputs.
    arithmetic_error : float
        Of ``transform``, against exact arithmetic.
    duplicate_distance : float or None
        No skipped duplicates have exact outputs further apart. None if no pair was skipped.
    storage_errors : ndarray of shape (4,)
        Of rounding to each of ``STORAGE_TYPES``. Infinite where the outputs overflow the type.
    sketches : ndarray of shape (4, SKETCH_SIZE)
        Of the outputs as stored in each type.
    quantiles : DistanceQuantiles
    """

    n_samples: int
    dtype: str
    step: float
    norm: float
    arithmetic_error: float
    duplicate_distance: float | None
    storage_errors: Floats
    sketches: Floats
    quantiles: DistanceQuantiles

    @classmethod
    def measure(cls, linear_map: LinearMap, certificate: Certificate, points: Points) -> Self:
        """Embed the fitted ``points``, and summarize their outputs."""
        Y = np.asarray(linear_map.compute_images(points.source))
        step = compute_int8_step(Y)
        arithmetic_error, amplification = _bound_arithmetic_error(linear_map, points, Y.dtype)
        duplicate_distance = None
        if certificate.n_skipped:
            stretch = np.linalg.norm(linear_map.components.astype(np.float64), 2) * amplification
            duplicate_distance = float(
                certificate.min_distance and certificate.min_distance * stretch
            )
        norm, storage_errors, sketches = _measure_storage(Y, step)
        return cls(
            n_samples=len(Y),
            dtype=Y.dtype.name,
            step=step,
            norm=norm,
            arithmetic_error=arithmetic_error,
            duplicate_distance=duplicate_distance,
            storage_errors=storage_errors,
            sketches=sketches,
            quantiles=DistanceQuantiles.estimate(points, Y, certificate.min_distance),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as arrays and JSON values."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Invert :meth:`to_dict`."""
        quantiles: dict[str, Any] = {"quantiles": DistanceQuantiles(**values["quantiles"])}
        return cls(**values | quantiles)

    def get_unit(self, dtype: str) -> float:
        """Return the output that a stored value of 1 stands for."""
        return self.step if dtype == "int8" else 1.0

    def get_storage_error(self, dtype: str) -> float:
        """Return how far rounding to ``dtype`` moves a row, at most."""
        return float(self.storage_errors[STORAGE_TYPES.index(dtype)])

    def identify_storage(self, Y: Matrix) -> tuple[str, float]:
        """Find the type in which ``Y`` was stored, whatever type it has been read into.

        Returns
        -------
        dtype : str
        error : float
            A bound on the distance of any row, times its unit, from the summarized output.

        Raises
        ------
        ValueError
            If ``Y`` differs from the fitted points' outputs by more than rounding explains.
        """
        if len(Y) != self.n_samples:
            raise ValueError(
                f"Y has {len(Y):,} samples, but the certificate covers the {self.n_samples:,} "
                "fitted ones. Give the outputs of exactly those, or fit the model to these points."
            )
        sketch, errors = compute_sketch(Y), {}
        for dtype, expected in zip(STORAGE_TYPES, self.sketches, strict=True):
            difference = self.get_unit(dtype) * bound_norm(sketch - expected)
            epsilon = np.finfo(self.dtype if dtype == "float64" else np.float32).eps
            storage_error = self.get_storage_error(dtype)
            tolerance = float(epsilon) ** 0.5 * self.norm + MAX_ROUNDING_DIFFERENCES * storage_error
            if difference <= tolerance < np.inf:
                errors[dtype] = storage_error + difference
        if not errors:
            raise ValueError(
                "Y is not this model's transform of the fitted points in their original order, and "
                "the certificate covers no other points. Fit the model to these points, or search "
                "them without a guarantee at model.convert_radius(radius)."
            )
        return min(errors.items(), key=lambda item: item[1])


def get_output_summary(model: Embedding) -> OutputSummary:
    """Return a fitted model's summary, or say why it has none."""
    check_is_fitted(model)
    if model.output_summary_ is None:
        raise ValueError(MISSING_SUMMARY)
    return model.output_summary_


def _bound_arithmetic_error(
    linear_map: LinearMap, points: Points, dtype: np.dtype
) -> tuple[float, float]:
    """Return the error of an output, and the most that normalizing it amplifies a difference.

    The rounding errors of a sum of n products grow as sqrt(n) (Higham and Mary, 2019). Bounding
    the products by the Frobenius norm leaves a further margin, typically a hundredfold.
    """
    components = linear_map.components.astype(np.float64)
    epsilon = float(np.finfo(dtype).eps)
    relative_error = (points.n_features**0.5 + 2) * epsilon * float(np.linalg.norm(components))
    if not linear_map.normalize:
        offsets: list[Floats] = [points.mean - linear_map.mean]
        if is_sparse(points.data):  # Sparse rows are centred only after the product.
            offsets += [points.mean, linear_map.mean]
        radius = points.norms.max() ** 0.5 / points.unit + sum(map(np.hypot.reduce, offsets))
        return float(relative_error * radius), 1.0

    def find_shortest(rows: slice) -> float:
        images = points.project(np.arange(rows.start, rows.stop), components.T, points.backend)
        return float(compute_squared_norms(images).min())

    blocks = iter_row_blocks(len(points), len(components), points.backend.block_elements)
    shortest = min(map_in_threads(find_shortest, blocks, uses_blas=True))
    amplification = float(shortest) ** -0.5 if shortest else np.inf
    return min(2 * relative_error * amplification + len(components) * epsilon, 2.0), amplification


def _measure_storage(Y: Floats, step: float) -> tuple[float, Floats, Floats]:
    """Return the norm of ``Y``, and its rounding error and sketch in each of ``STORAGE_TYPES``."""

    def measure_block(exact: Floats, project: Projector) -> tuple[float, Floats, Floats]:
        in_steps = exact / step  # Squares in these units can neither overflow nor underflow.
        with np.errstate(over="ignore", invalid="ignore"):
            stored = np.stack([*map(exact.astype, STORAGE_TYPES[:-1]), np.rint(in_steps)])
            sketches = project(stored)
        errors = np.concatenate([(stored[:-1] - exact) / step, stored[-1:] - in_steps])
        return float(np.vdot(in_steps, in_steps)), np.vecdot(errors, errors).max(axis=1), sketches

    squared_norms, squared_errors, terms = zip(*map_blocks(measure_block, Y), strict=True)
    with np.errstate(over="ignore", invalid="ignore"):
        sketches = np.sum(terms, axis=0)
    return step * sum(squared_norms) ** 0.5, step * np.max(squared_errors, axis=0) ** 0.5, sketches
