"""Compilation settings and LLVM helpers for numba kernels."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# Enough freedom to vectorise sums. Full `fastmath` would also assume away infinite bounds.
_VECTOR_SUMS = {"reassoc", "contract"}
# Kernels call an intrinsic without its first argument, which no signature can express.
intrinsic: Any = extending.intrinsic


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial kernel that releases the GIL, cached on disk where that is writable."""
    options: dict[str, Any] = {"nogil": True, "fastmath": _VECTOR_SUMS, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the installation nor the home directory is writable.
        return numba.njit(**options)(function)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Emit a prefetch of ``pointer``."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    flags = [ir.IntType(32)(flag) for flag in (0, 2, 1)]  # Read, L2 locality, data cache.
    signature = ir.FunctionType(ir.VoidType(), [each.type for each in (address, *flags)])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address, *flags])


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Prefetch ``array.flat[index]`` of a C-contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        emit_prefetch(builder, builder.gep(data, [values[1]]))

    return types.void(array, types.intp), emit
