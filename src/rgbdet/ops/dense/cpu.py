"""Layers through oneDNN, which fuses the ReLU and on AMD processors is twice as fast as MKL."""

import platform
from collections.abc import Sequence

import torch
from torch import Tensor

from rgbdet.ops.dispatch import kernel

_HAS_ONEDNN = platform.machine() in ("x86_64", "AMD64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")

# Below this, oneDNN's set-up costs more than it saves.
_FEWEST_PRODUCTS = 2**21


@kernel(torch.float32, inference_only=True)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    if not _may_use_onednn() or x.numel() * len(weight) < _FEWEST_PRODUCTS:
        return NotImplemented
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(
        x, weight.contiguous(), bias, "relu" if relu else "none", [], ""
    )


@kernel(torch.float32, inference_only=True)
def relu_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    shortcut: Tensor | None = None,
) -> Tensor:
    if not _may_use_onednn():
        return NotImplemented
    x, layer = x.contiguous(memory_format=torch.channels_last), (weight, bias, padding, stride, (1, 1), 1)
    if shortcut is None:
        return torch.ops.mkldnn._convolution_pointwise(x, *layer, "relu", [], "")
    return torch.ops.mkldnn._convolution_pointwise.binary(x, shortcut, *layer, "add", 1.0, "relu", [], "")


def _may_use_onednn() -> bool:
    return _HAS_ONEDNN and bool(torch.backends.mkldnn.enabled) and not torch.is_autocast_enabled("cpu")
