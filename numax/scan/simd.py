"""Vector instructions for the CPU screen's kernel, as LLVM IR.

A *word* is 32 bits: four coordinates of 8 bits, two of 16, or one float32. Only the instruction
that multiplies words depends on the precision and the processor. LLVM adapts all the others.
"""

from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config
from numba.core import cgutils
from numba.core.registry import cpu_target

from numax.core.jit import intrinsic

INT, FLOAT = ir.IntType(32), ir.FloatType()
# Without VNNI, by lanes and bits. These add adjacent products, at twice the operands' bits.
PMADD = {
    8: {8: "x86.avx2.pmadd.ub.sw", 16: "x86.avx2.pmadd.wd"},
    16: {8: "x86.avx512.pmaddubs.w.512", 16: "x86.avx512.pmaddw.d.512"},
}


class DotProduct(NamedTuple):
    """A way to add the inner product of two words to a sum.

    Attributes
    ----------
    bits : int
        In a coordinate.
    instruction : str
        The name of an LLVM intrinsic, or "" for plain IR.
    lanes : int
        Words in one register.
    """

    bits: int
    instruction: str
    lanes: int

    @property
    def shape(self) -> tuple[int, int]:
        """A block of pairs with enough sums to keep two multipliers busy, all in registers."""
        return (8, 32) if self.lanes == 16 else (4, 16)

    @property
    def step(self) -> int:
        """The words that are multiplied at a time. Two, if their products share sums of 16 bits."""
        return 2 if self.bits == 8 and "pmadd" in self.instruction else 1

    @property
    def speed(self) -> int:
        """About how many times as fast as float32 it is."""
        return 2 if "pmadd" in self.instruction else 32 // self.bits

    @property
    def max_code(self) -> int:
        """The largest code with which no sum overflows, or 0 for float32.

        A 16-bit sum takes four products, and one of 32 bits takes a whole segment's.
        """
        return 63 if self.step == 2 else {8: 127, 16: 2896, 32: 0}[self.bits]

    @property
    def offset(self) -> int:
        """What is added to the left side's codes, where the instruction takes them unsigned."""
        return self.max_code + 1 if self.bits == 8 and "x86" in self.instruction else 0


def select_dot_products(features: str) -> tuple[DotProduct, ...]:
    """Return the products that these LLVM features offer, the coarsest and fastest first."""
    enabled = {name[1:] for name in features.split(",") if name.startswith("+")}
    lanes = 16 if "avx512bw" in enabled else 8 if "avx2" in enabled else 4
    names = {}
    if "avxvnni" in enabled or {"avx512vnni", "avx512bw"} <= enabled:
        names = {8: f"x86.avx512.vpdpbusd.{32 * lanes}", 16: f"x86.avx512.vpdpwssd.{32 * lanes}"}
    elif "avx2" in enabled:
        names = PMADD[lanes]
    elif "dotprod" in enabled:
        names = {8: "aarch64.neon.sdot.v4i32.v16i8"}
    return tuple(DotProduct(bits, name, lanes) for bits, name in (names | {32: ""}).items())


@cache
def detect_dot_products() -> tuple[DotProduct, ...]:
    """Return the products of the processor that numba compiles for, which need not be the host."""
    targets_host = vars(config)["CPU_NAME"] is None and vars(config)["CPU_FEATURES"] is None
    report: Any = np.show_config(mode="dicts").get("SIMD Extensions") if targets_host else {}
    return select_dot_products(add_numpy_features(_get_target_features(), report or {}))


def add_numpy_features(features: str, report: dict[str, list[str]]) -> str:
    """Add ARM's dot product to LLVM's ``features`` if NumPy's SIMD ``report`` has it.

    LLVM's list of host features omits it on Linux and macOS.
    """
    has_dot_product = "ASIMDDP" in [*report.get("baseline", []), *report.get("found", [])]
    return f"{features},+dotprod".lstrip(",") if has_dot_product else features


def _get_target_features() -> str:
    return str(cpu_target.target_context.codegen().magic_tuple()[2])


@intrinsic
def count_trailing_zeros(typing: Any, word: Any) -> Any:
    """Return the index of the lowest set bit."""
    return word(word), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)


class VectorEmitter:
    """Emits operations on one row of a block: as many float32 or int32 as the block is wide."""

    def __init__(
        self, builder: Any, product: DotProduct, target_features: str | None = None
    ) -> None:
        self.target_features = (
            _get_target_features() if target_features is None else target_features
        )
        self.builder, self.product, self.width = builder, product, product.shape[1]
        self.floats, self.ints = (ir.VectorType(ir_type, self.width) for ir_type in (FLOAT, INT))
        self.sums = self.floats if product.bits == 32 else self.ints

    def enable_instruction(self) -> None:
        """Let the function use ``sdot``, even if LLVM does not know the processor's model."""
        if "sdot" in self.product.instruction:
            features = f"{self.target_features},+dotprod".lstrip(",")
            # llvmlite's own ``add`` takes no attributes with a value.
            set.add(self.builder.function.attributes, f'"target-features"="{features}"')

    def make_constant(self, value: float) -> Any:
        """Return a row of one number."""
        return self.floats([value] * self.width)

    def load_row(self, pointer: Any) -> Any:
        """Return the row that starts at a pointer to float32."""
        return self.builder.load(self.builder.bitcast(pointer, self.floats.as_pointer()), align=4)

    def load_broadcast(self, pointer: Any) -> Any:
        """Return a row filled with the number at a pointer to float32."""
        scalar = self.builder.insert_element(self.floats(None), self.builder.load(pointer), INT(0))
        return self.builder.shuffle_vector(scalar, scalar, self.ints(None))

    def add(self, a: Any, b: Any) -> Any:
        """Return ``a + b``. With a flag of its own, it gets none of numba's fast-math flags."""
        return self.builder.fadd(a, b, flags=["contract"])

    def subtract(self, a: Any, b: Any) -> Any:
        """Return ``a - b``."""
        return self.builder.fsub(a, b, flags=["contract"])

    def multiply(self, a: Any, b: Any) -> Any:
        """Return ``a * b``."""
        return self.builder.fmul(a, b, flags=["contract"])

    def clamp(self, a: Any, order: str, bound: Any) -> Any:
        """Return ``bound`` where ``a`` is "<" or ">" it, and else ``a``, even if that is NaN."""
        return self.builder.select(self.builder.fcmp_ordered(order, a, bound), bound, a)

    def accumulate(self, sums: Any, words: list[tuple[Any, Any]]) -> Any:
        """Add the inner products of a step's left and right rows of words. Integers are exact."""
        if self.product.bits == 32:
            return self.add(sums, self.multiply(*words[0]))
        lanes, parts = self.product.lanes, []
        for start in range(0, self.width, lanes):
            registers = [
                [self._shuffle_lanes(row, row, start, lanes) for row in pair] for pair in words
            ]
            parts.append(
                self._add_products(self._shuffle_lanes(sums, sums, start, lanes), registers)
            )
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self._shuffle_lanes(a, b, 0, 2 * a.type.count) for a, b in pairs]
        return parts[0]

    def _add_products(self, sums: Any, words: list[list[Any]]) -> Any:
        """Do as :meth:`accumulate` for one register of integers."""
        builder, (bits, instruction, lanes) = self.builder, self.product
        # Older LLVM takes VNNI's operands as words, and newer LLVM upgrades such calls.
        ir_type = self._get_register_type(32 if "vpdp" in instruction else bits)
        words = [[builder.bitcast(word, ir_type) for word in pair] for pair in words]
        if "pmadd" not in instruction:
            return self._call_intrinsic(instruction, 32, sums, *words[0])
        total = reduce(
            builder.add, (self._call_intrinsic(instruction, 2 * bits, *pair) for pair in words)
        )
        if bits == 8:  # A product with ones adds adjacent sums, and widens them.
            total = self._call_intrinsic(PMADD[lanes][16], 32, total, total.type([1] * 2 * lanes))
        return builder.add(sums, total)

    def _get_register_type(self, bits: int) -> Any:
        return ir.VectorType(ir.IntType(bits), self.product.lanes * 32 // bits)

    def _call_intrinsic(self, name: str, bits: int, *operands: Any) -> Any:
        """Call an intrinsic that returns a register of integers of ``bits`` bits."""
        ir_type = ir.FunctionType(
            self._get_register_type(bits), [operand.type for operand in operands]
        )
        function = cgutils.get_or_insert_function(self.builder.module, ir_type, f"llvm.{name}")
        return self.builder.call(function, operands)

    def _shuffle_lanes(self, a: Any, b: Any, start: int, count: int) -> Any:
        mask = ir.VectorType(INT, count)(list(range(start, start + count)))
        return self.builder.shuffle_vector(a, b, mask)
