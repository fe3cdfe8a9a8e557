"""The linear layer through oneDNN, which fuses the ReLU and on AMD processors is twice as fast as MKL."""

import platform

import torch
from torch import Tensor

from rgbdet.ops.dispatch import kernel

_HAS_ONEDNN = platform.machine() in ("x86_64", "AMD64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")

# Below this, oneDNN's set-up costs more than it saves.
_FEWEST_PRODUCTS = 2**21


@kernel(torch.float32, inference_only=True)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    allowed = _HAS_ONEDNN and torch.backends.mkldnn.enabled and not torch.is_autocast_enabled("cpu")
    if not allowed or x.numel() * len(weight) < _FEWEST_PRODUCTS:
        return NotImplemented
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(
        x, weight.contiguous(), bias, "relu" if relu else "none", [], ""
    )
