"""Launching Triton kernels.

Sizes that vary with the input are listed in a kernel's `do_not_specialize`, so that they cause no recompile.
"""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Runs on the first argument's device. Tensors are made contiguous, so outputs must be so already."""
    arguments = tuple(item.contiguous() if isinstance(item, Tensor) else item for item in arguments)
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **options)


def launch_exactly(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """As `launch`, with no fused multiply-add, so that selections equal the definitions'."""
    launch(kernel, grid, *arguments, enable_fp_fusion=False, **options)


def uses_matrix_units(tensor: Tensor) -> bool:
    """Whether `tl.dot` runs on tensor cores on this tensor's card. Triton uses none before Ampere."""
    return tensor.is_cpu or torch.cuda.get_device_capability(tensor.device) >= (8, 0)


def working_dtype(tensor: Tensor) -> torch.dtype:
    """The type in which a matrix product would take this tensor: autocast's, where that is on."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype
