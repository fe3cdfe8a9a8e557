"""The one place that chooses between an op's definition and its kernels."""

import logging
import os
import shutil
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, update_wrapper
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from rgbdet.cluster import is_out_of_memory
from rgbdet.ops.self_check import check_kernel

logger = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Described = tuple[torch.Size, torch.dtype, bool]
"""A tensor's shape and type, and whether it needs a gradient."""

HALF = (torch.float16, torch.bfloat16)
SINGLE_AND_HALF = (torch.float32, *HALF)
FLOATS = (torch.float64, *SINGLE_AND_HALF)

# The kinds of call for which a GPU kernel has passed its check, and each device's kernels that have failed.
_checked: set[Hashable] = set()
_failed: defaultdict[torch.device, set[str]] = defaultdict(set)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A tuned form of an op, and the calls that it can serve."""

    run: Callable[..., Any]
    dtypes: tuple[torch.dtype, ...]
    inference_only: bool

    def serves(self, tensors: tuple[Described, ...], shapes: tuple[str, ...]) -> bool:
        """Whether it takes a call with such tensors. `shapes` are as given to `op`."""
        floats = [(dtype, needs_grad) for _, dtype, needs_grad in tensors if dtype.is_floating_point]
        if self.inference_only and any(needs_grad for _, needs_grad in floats):
            return False
        has_dtypes = bool(floats) == bool(self.dtypes) and all(dtype in self.dtypes for dtype, _ in floats)
        sizes = [size for size, _, _ in tensors]
        return has_dtypes and all(map(all, sizes)) and _have_shapes(sizes, shapes)


# A model makes the same calls for each frame, and deciding takes longer than many of them do.
_serves = lru_cache(maxsize=1024)(Kernel.serves)


def kernel(*dtypes: torch.dtype, inference_only: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Marks a function as an op's kernel, for tensors that are not empty.

    Args:
        dtypes: the float types that it takes. With none, it takes only integers.
        inference_only: it has no backward pass, so calls that need a gradient go to the definition.
    """
    return lambda run: Kernel(run, dtypes, inference_only)


class Op(Generic[Arguments, Result]):
    """A plain PyTorch definition, whose first argument decides the device.

    The kernels have the same name in the `cpu`, `gpu` and `onnx` modules beside it. The definition takes
    every call that they do not serve, and those for which they return `NotImplemented`. It also takes over
    from a GPU kernel that fails, or that disagrees with it on first use.
    """

    def __init__(self, definition: Callable[Arguments, Result], shapes: tuple[str, ...]) -> None:
        self.definition, self._shapes, self._signature = definition, shapes, signature(definition)
        self._family, self._name = definition.__module__, definition.__name__
        update_wrapper(self, definition)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Runs the kernel that serves these arguments, or else the definition."""
        if torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting():
            # Leave the graph for the kernel, rather than unroll a definition's thousands of steps.
            return torch.compiler.disable(self._run)(*args, **kwargs)
        return self._run(*args, **kwargs)

    def _run(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        in_order = self._signature.bind(*args, **kwargs).arguments.values() if kwargs else args
        tensors = list(_tensors(in_order))
        backend = backend_for(tensors[0].device)
        if backend == "gpu":
            return self._run_on_gpu(tensors, args, kwargs)
        found = self._kernel_for(backend, tensors) if backend else None
        return self._run_kernel(found, args, kwargs)

    def _kernel_for(self, backend: str, tensors: list[Tensor]) -> Kernel | None:
        found, has_grad = _find_kernel(self._family, backend, self._name), torch.is_grad_enabled()
        described = tuple((each.shape, each.dtype, has_grad and each.requires_grad) for each in tensors)
        return found if found and _serves(found, described, self._shapes) else None

    def _run_kernel(self, found: Kernel | None, args: Any, kwargs: Any) -> Result:
        result = found.run(*args, **kwargs) if found else NotImplemented
        return self.definition(*args, **kwargs) if result is NotImplemented else result

    def _run_on_gpu(self, tensors: list[Tensor], args: Any, kwargs: Any) -> Result:
        device, has_grad = tensors[0].device, torch.is_grad_enabled()
        if self._name in _failed[device]:
            return self.definition(*args, **kwargs)
        kind = (self._name, device, *((each.dtype, has_grad and each.requires_grad) for each in tensors))
        try:
            found = self._kernel_for("gpu", tensors)
            if found and kind not in _checked:
                call = self._signature.bind(*args, **kwargs)
                if check_kernel(found.run, self.definition, self._shapes, call):
                    _checked.add(kind)
            return self._run_kernel(found, args, kwargs)
        except Exception as error:  # Triton's errors have no common class.
            if is_out_of_memory(error):
                raise
            cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        # If this fails too, the call was at fault and the kernel stays in use.
        result = self.definition(*args, **kwargs)
        _disable_kernel(self._name, device, cause)
        return result


def _disable_kernel(name: str, device: torch.device, cause: str) -> None:
    # One cause, such as a broken compiler, often stops every kernel.
    if not _failed[device]:
        logger.warning(
            "Using plain PyTorch, which is slower, for %s and any other GPU kernel that fails (%s).",
            name,
            cause,
        )
    _failed[device].add(name)


def op(*shapes: str) -> Callable[[Callable[Arguments, Result]], Op[Arguments, Result]]:
    """Marks a function as an op's definition.

    Args:
        shapes: one for each leading tensor, such as "BN3". A letter stands for the same size wherever it
            appears. Kernels check no bounds, so calls of other shapes go to the definition. A GPU kernel's
            first-use check shortens the axes B, M and Q, which must leave a valid call.
    """
    return lambda definition: Op(definition, shapes)


def backend_for(device: torch.device) -> str | None:
    """The name of the modules with this device's kernels: "cpu", "gpu" or "onnx". None if it has none."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():  # An export cannot hold compiled code.
        return "onnx" if torch.onnx.is_in_onnx_export() else None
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
        logger.warning(
            "Using plain PyTorch on the GPU, which is slower: the GPU kernels need %s.", " and ".join(missing)
        )
    return not missing


def _tensors(arguments: Iterable[object]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _tensors(argument)


def _have_shapes(sizes: list[torch.Size], shapes: tuple[str, ...]) -> bool:
    by_letter = {str(digit): digit for digit in range(10)}
    return all(
        len(size) == len(shape) and size == tuple(map(by_letter.setdefault, shape, size))
        for size, shape in zip(sizes, shapes, strict=False)
    )
