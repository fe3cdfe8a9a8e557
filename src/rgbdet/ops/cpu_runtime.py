"""Compiling Numba kernels and spreading them over threads.

Numba's own `parallel=True` resets torch's thread count and breaks under fork and under threads, so kernels
are serial, release the GIL, and work on a range of their problem.
"""

import ctypes
import logging
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import caching, codegen, config
from numba.core.runtime import rtsys
from numpy.typing import NDArray
from torch import Tensor

from rgbdet.progress import console

logger = logging.getLogger(__name__)

Array = NDArray[Any]

# Waking a thread takes about as long as this many steps of an inner loop.
_STEPS_WORTH_A_THREAD = 200_000
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def has_feature(name: str) -> bool:
    """Whether kernels are compiled for a processor with this feature, by LLVM's name for it."""
    stated = getattr(config, "CPU_FEATURES", None)
    return f"+{name}" in (codegen.get_host_cpu_features() if stated is None else stated).split(",")


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles at the first call, and keeps the result beside the source or else in the user's cache folder.

    Arithmetic keeps its written order and rounding, which is what makes selections equal the definitions'.
    """
    return _compile(function, fastmath=False)


def compiled_with_reordering(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `compiled`, but sums may be reordered and fused, so that they vectorise."""
    return _compile(function, fastmath={"reassoc", "contract"})


def _compile(function: Callable[..., Any], fastmath: Any) -> Callable[..., Any]:
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    with suppress(RuntimeError):  # No folder can be written: compile on each run.
        dispatcher._cache = _MendingCache(function)  # type: ignore[attr-defined]
    return dispatcher


class _MendingCache(caching.FunctionCache):
    """Numba's cache, except that a damaged entry is compiled again and replaced.

    Numba sees only changes to a kernel's own file, though the kernels that it calls are compiled into it.
    """

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        called = (x for x in self._py_func.__globals__.values() if type(x).__module__.startswith("numba."))
        others = {x.__module__ for x in called} - {self._py_func.__module__}
        return *super()._index_key(signature, codegen), *map(_source_digest, sorted(others))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first imports all of Numba's compiler, which takes a third of a second.
            rtsys.initialize(context)
            found = self._load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            found = None
        if found is None:
            _explain_the_wait()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # The disk is full.
            super().save_overload(signature, compiled)


@cache
def _explain_the_wait() -> None:
    if console.is_terminal:
        logger.info("Compiling kernels for this CPU. They are kept, so later runs start sooner.")


@cache
def _source_digest(module: str) -> str:
    return sha256(Path(sys.modules[module].__file__ or "").read_bytes()).hexdigest()


def array(tensor: Tensor) -> Array:
    """A contiguous array, which shares the tensor's memory if that is contiguous."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def parallel_for(kernel: Callable[..., None], count: int, steps_each: int, *arguments: Any) -> None:
    """Calls `kernel(start, stop, *arguments)` on ranges that cover `count` items, on torch's thread count.

    Args:
        kernel: a serial function that releases the GIL.
        count: the number of independent items.
        steps_each: roughly how many inner-loop steps an item takes. Small jobs stay on one thread.
        arguments: tensors among them are passed as NumPy arrays, so outputs must be contiguous.
    """
    arguments = tuple(array(item) if isinstance(item, Tensor) else item for item in arguments)
    threads = torch.get_num_threads()
    pieces = min(count, 4 * threads, count * steps_each // _STEPS_WORTH_A_THREAD)
    if threads == 1 or pieces < 2:
        kernel(0, count, *arguments)
        return
    waiting = iter(range(pieces))

    def work() -> None:
        for piece in waiting:
            kernel(count * piece // pieces, count * (piece + 1) // pieces, *arguments)

    if _has_openmp:
        _run_on_openmp(work, threads)
    else:
        _run_on_pool(work, threads)


def _run_on_openmp(work: Callable[[], None], threads: int) -> None:
    """Borrows torch's own threads. They spin for milliseconds after each op, and would hold up any others."""
    errors: list[BaseException] = []

    def guarded(_: object) -> None:
        try:
            work()
        except BaseException as error:  # ctypes would only print it.
            errors.append(error)

    _torch_library().GOMP_parallel(_CALLBACK(guarded), None, threads, 0)
    if errors:
        raise errors[0]
    work()  # Nothing is left, unless Ctrl-C came before the `try`.


def _run_on_pool(work: Callable[[], None], threads: int) -> None:
    """The caller works too, and takes over the share of any helper that is late."""
    helpers = []
    with suppress(RuntimeError):  # A pool takes no work once the main thread has ended.
        for _ in range(threads - 1):
            helpers.append(_pool(threads - 1).submit(work))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@lru_cache(maxsize=1)
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="rgbdet-ops")


@cache
def _torch_library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, and OpenMP would wait for them for ever."""
    global _has_openmp
    _has_openmp = False
    _pool.cache_clear()


_has_openmp = sys.platform == "linux" and hasattr(_torch_library(), "GOMP_parallel")
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
