"""A torch mode that rejects, on the CPU, what would fail or be irreproducible on a GPU."""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

# On a GPU, these add floating-point values in a varying order.
NONDETERMINISTIC = {"index_add", "scatter_add", "scatter_reduce", "bincount", "cumsum"}


class GpuRuleError(Exception):
    """An exception type that the code under test does not catch."""


class GpuRules(TorchFunctionMode):
    """Treats every tensor as device memory, except the result of ``.cpu()``.

    Attributes
    ----------
    calls : set of str
        The names of the torch functions that ran.
    """

    def __init__(self):
        super().__init__()
        self.calls = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__.strip("_")
        self.calls.add(name)
        operands = list(flatten([*args, *kwargs.values()]))
        is_upload = name in ("tensor", "as_tensor", "asarray")
        if not is_upload and any(isinstance(each, np.ndarray) for each in operands):
            raise GpuRuleError(f"{name} was given a NumPy operand")
        if name in ("numpy", "array") and not getattr(args[0], "is_downloaded", False):
            raise GpuRuleError(f"{name} reads device memory")
        if name in NONDETERMINISTIC and args[0].is_floating_point():
            raise GpuRuleError(f"{name} is not deterministic")
        if name == "matmul" and args[0].dtype == torch.float32 and allows_reduced_precision():
            args = [each.bfloat16().float() for each in args]  # Only some CPUs would do this.
        result = func(*args, **kwargs)
        if name == "cpu":
            result = result.clone()
            result.is_downloaded = True
        return result


def allows_reduced_precision():
    libraries = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    return any(library.fp32_precision in ("tf32", "bf16") for library in libraries)


def flatten(values):
    for value in values:
        yield from flatten(value) if isinstance(value, list | tuple) else [value]
