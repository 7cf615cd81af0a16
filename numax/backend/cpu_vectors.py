"""The layout that the CPU kernels share: rows padded to whole cache lines, each one LLVM vector.

Images have a few dozen coordinates, so an auto-vectorised loop over them would spend its time on
alias checks and on a scalar remainder.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from numax.core.memory import CACHE_LINE_BYTES


def get_line_pointer(
    context: Any, builder: Any, array_type: Any, value: Any, row: Any, line: Any
) -> Any:
    """Emit a vector pointer to cache line ``line`` of row ``row`` of a padded array."""
    array = context.make_array(array_type)(context, builder, value)
    lanes = 8 * CACHE_LINE_BYTES // array_type.dtype.bitwidth
    vector = ir.VectorType(context.get_data_type(array_type.dtype), lanes)
    n_lines = builder.udiv(builder.extract_value(array.shape, 1), row.type(lanes))
    data = builder.bitcast(array.data, vector.as_pointer())
    return builder.gep(data, [builder.add(builder.mul(row, n_lines), line)])


def emit_broadcast(builder: Any, scalar: Any, vector_type: Any) -> Any:
    """Emit a vector with ``scalar`` in every lane."""
    first = builder.insert_element(vector_type(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, first, ir.VectorType(ir.IntType(32), vector_type.count)(None)
    )


@contextmanager
def iterate_rolled(builder: Any, count: Any) -> Iterator[Any]:
    """Emit a loop over ``range(count)`` that LLVM may not unroll, which would spill registers."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        latch = builder.block
    module = builder.module
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    node = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    node.operands = (node, hint)  # LLVM requires a loop's metadata to refer to itself.
    latch.terminator.set_metadata("llvm.loop", node)
