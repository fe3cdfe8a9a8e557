"""The one place that chooses between an op's definition and its kernels."""

import logging
import os
import shutil
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import cache, update_wrapper
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

HALF = (torch.float16, torch.bfloat16)
SINGLE_AND_HALF = (torch.float32, *HALF)
FLOATS = (torch.float64, *SINGLE_AND_HALF)


class Kernel:
    """A tuned form of an op, and the calls that it can serve."""

    def __init__(
        self, run: Callable[..., Any], dtypes: tuple[torch.dtype, ...], inference_only: bool
    ) -> None:
        self.run, self.dtypes, self.inference_only = run, dtypes, inference_only

    def serves(self, tensors: Iterable[Tensor]) -> bool:
        needs_constants = self.inference_only and torch.is_grad_enabled()
        return all(
            tensor.numel() > 0
            and (tensor.dtype in self.dtypes or not tensor.is_floating_point())
            and not (needs_constants and tensor.requires_grad)
            for tensor in tensors
        )


def kernel(*dtypes: torch.dtype, inference_only: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Marks a kernel for non-empty tensors of these float types. `inference_only` if it drops a gradient."""
    return lambda run: Kernel(run, dtypes, inference_only)


class Op(Generic[Arguments, Result]):
    """Decorates a plain PyTorch definition, whose first argument decides the device.

    The kernels have the same name in the `cpu` and `gpu` modules beside it. The definition takes every call
    that they do not serve, and those for which they return `NotImplemented`.
    """

    def __init__(self, definition: Callable[Arguments, Result]) -> None:
        self.definition, self._family, self._name = definition, definition.__module__, definition.__name__
        update_wrapper(self, definition)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        tensors = list(_tensors([*args, *kwargs.values()]))
        backend = backend_for(tensors[0].device)
        found = backend and _find_kernel(self._family, backend, self._name)
        result = found.run(*args, **kwargs) if found and found.serves(tensors) else NotImplemented
        return self.definition(*args, **kwargs) if result is NotImplemented else result


def backend_for(device: torch.device) -> str | None:
    """The name of the modules that hold this device's kernels, if it has any."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # A tracer cannot see into a kernel.
        return None
    if device.type == "cuda":
        return "gpu" if _triton_can_launch(device) else None
    return "cpu" if device.type == "cpu" else None


@cache
def _find_kernel(family: str, backend: str, name: str) -> Kernel | None:
    module = f"{family}.{backend}"
    return getattr(import_module(module), name, None) if find_spec(module) else None


@cache
def _triton_can_launch(device: torch.device) -> bool:
    # Triton builds a small Python extension at its first launch.
    needs = {
        "a card of compute capability 7.0 or later": torch.cuda.get_device_capability(device) >= (7, 0),
        "Triton (pip install triton)": find_spec("triton"),
        "a C compiler (install gcc or clang)": any(map(shutil.which, (os.getenv("CC", "gcc"), "clang"))),
        "Python's headers (install python3-dev)": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    missing = [need for need, found in needs.items() if not found]
    if missing:
        logging.getLogger(__name__).warning(
            "Using plain PyTorch on the GPU, which is slower: the GPU kernels need %s.", " and ".join(missing)
        )
    return not missing


def _tensors(arguments: Iterable[object]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _tensors(argument)
