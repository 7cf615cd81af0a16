"""The CPU kernel's compilation: its cache, and its instruction on each processor."""

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from numax.scan.kernel import KernelPlan, compile_screen_kernel
from numax.scan.simd import DotProduct, VectorEmitter, add_numpy_features, select_dot_products


def test_no_two_plans_share_a_cache_file():
    products = {DotProduct(32, "", 16), *select_dot_products("+avx2")}
    plans = [KernelPlan(each, True, flag, False) for each in products for flag in (False, True)]
    assert len({compile_screen_kernel(plan).py_func.__qualname__ for plan in plans}) == len(plans)


def emit_assembly(triple, product, features):
    """Compile one step of a product for a generic processor with these LLVM features."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this LLVM was built without {triple}")
    emitter = VectorEmitter(None, product, features)
    signature = ir.FunctionType(emitter.sums, [emitter.sums, emitter.floats, emitter.floats])
    function = ir.Function(ir.Module(), signature, "accumulate")
    emitter.builder = ir.IRBuilder(function.append_basic_block())
    emitter.enable_instruction()
    sums, *words = function.args
    emitter.builder.ret(emitter.accumulate(sums, [words] * product.step))
    function.module.triple = triple
    module = llvm.parse_assembly(str(function.module))
    module.verify()
    return machine.emit_assembly(module)


@pytest.mark.parametrize(
    ("triple", "features", "mnemonic"),
    [
        ("aarch64-linux-gnu", "+neon,+dotprod", "sdot"),
        ("aarch64-linux-gnu", "+neon", "fmla"),
        ("x86_64-linux-gnu", "+avx2,+fma", "vpmaddubsw"),
        ("x86_64-linux-gnu", "+avx2,+fma", "vpmaddwd"),
        ("x86_64-linux-gnu", "+avx2,+avxvnni", "vpdpbusd"),
        ("x86_64-linux-gnu", "+avx2,+avx512f,+avx512bw", "vpmaddubsw"),
        ("x86_64-linux-gnu", "+avx2,+avx512f,+avx512bw", "vpmaddwd"),
        ("x86_64-linux-gnu", "+avx2,+avx512f,+avx512bw,+avx512vnni", "vpdpbusd"),
        ("x86_64-linux-gnu", "", "mulps"),
    ],
)
def test_each_processor_gets_its_own_instruction(triple, features, mnemonic):
    listings = [emit_assembly(triple, each, features) for each in select_dot_products(features)]
    assert mnemonic in listings[0]


@pytest.mark.parametrize(
    ("triple", "features", "report", "mnemonic"),
    [
        ("aarch64-linux-gnu", "+neon,+crc,+lse", {"found": ["ASIMDHP", "ASIMDDP"]}, "sdot"),
        ("arm64-apple-darwin", "", {"baseline": ["ASIMD", "ASIMDDP"]}, "sdot"),
        ("aarch64-linux-gnu", "+neon", {"baseline": ["ASIMD"], "not found": ["ASIMDDP"]}, "fmla"),
    ],
)
def test_arm_dot_product_follows_numpy_where_llvm_omits_it(triple, features, report, mnemonic):
    product = select_dot_products(add_numpy_features(features, report))[0]
    assert mnemonic in emit_assembly(triple, product, features)
