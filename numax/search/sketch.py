"""A linear sketch of a matrix, from which its distance to another matrix can be bounded.

A hash could not identify outputs, because BLAS rounds differently from one machine to the next.
The sketch is ``s_k = g_k' M h_k``, with independent normal vectors g and h, where M holds the
matrix's blocks of rows side by side. For any difference E that does not depend on those vectors::

    mean_k s_k(E)^2  estimates  |E|_F^2

The estimate is least concentrated if E has rank one. Even then, by Chernoff's bound, it is below
``|E|_F^2 / SAFETY_FACTOR^2`` with a probability under 1e-22.

The constants and the order of the draws are part of the saved format.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from numax.core.arrays import Floats, Matrix, iter_row_blocks
from numax.core.threads import map_in_threads

SKETCH_SIZE, SAFETY_FACTOR = 128, 4.0
# Each chunk of blocks has its own random stream, so that threads can sketch them in any order.
BLOCK_ROWS, CHUNK_ROWS = 256, 4096

# Returns a block's term of the sketch. Leading axes index separate matrices.
type Projector = Callable[[Floats], Floats]


def map_blocks[T](function: Callable[[Floats, Projector], T], Y: Matrix) -> list[T]:
    """Apply ``function`` to each block of ``Y``, in float64, and its projector, on threads."""

    def map_chunk(rows: slice) -> list[T]:
        # Unlike a Generator, RandomState gives the same stream in every version of NumPy.
        chunk, rng = Y[rows], np.random.RandomState(1 + rows.start // CHUNK_ROWS)
        results = []
        for block in iter_row_blocks(len(chunk), 1, BLOCK_ROWS):
            right = rng.standard_normal((SKETCH_SIZE, chunk.shape[1]))
            results.append(function(chunk[block].astype(np.float64), partial(_project, right)))
        return results

    chunks = map_in_threads(map_chunk, iter_row_blocks(len(Y), 1, CHUNK_ROWS), uses_blas=True)
    return [result for chunk in chunks for result in chunk]


def compute_sketch(Y: Matrix) -> Floats:
    """Return the sketch of a dense matrix, reading it a block at a time."""
    return sum(map_blocks(lambda block, project: project(block), Y), np.zeros(SKETCH_SIZE))


def bound_norm(sketch: Floats) -> float:
    """Return an upper bound on the Frobenius norm of the matrix that has this sketch."""
    return SAFETY_FACTOR * float(np.hypot.reduce(sketch)) / SKETCH_SIZE**0.5


@cache
def _get_left_vectors() -> Floats:
    return np.random.RandomState(0).standard_normal((SKETCH_SIZE, BLOCK_ROWS))


def _project(right: Floats, block: Floats) -> Floats:
    return np.vecdot(_get_left_vectors()[:, : block.shape[-2]] @ block, right)
