"""The one place that chooses between an op's definition and its kernels."""

from collections.abc import Callable
from functools import update_wrapper
from importlib import import_module
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Op(Generic[Arguments, Result]):
    """Decorates a plain PyTorch definition, whose first argument decides the device.

    The kernels are the functions of the same name in the `cpu` and `gpu` modules beside it.
    """

    def __init__(self, definition: Callable[Arguments, Result]) -> None:
        self.definition = definition
        update_wrapper(self, definition)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.definition(*args, **kwargs)
