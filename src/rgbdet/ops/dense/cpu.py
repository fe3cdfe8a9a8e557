"""Dense layers on the CPU. oneDNN fuses the ReLU and on AMD processors is twice as fast as MKL."""

import platform
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.cpu_runtime import Array, compiled_with_reordering, has_feature, parallel_for
from rgbdet.ops.dispatch import kernel

_HAS_ONEDNN = platform.machine() in ("x86_64", "AMD64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")

# Below this, oneDNN's set-up costs more than it saves. Only AMD's processors have SSE4a.
_MIN_PRODUCTS = 2**21 if has_feature("sse4a") else 2**25
# Below this, the sum stays in the cache anyway.
_MIN_SUMS = 2**18


@kernel(torch.float32, inference_only=True)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    if x.numel() * len(weight) < _MIN_PRODUCTS or not _may_use_onednn():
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


@kernel(torch.float32, inference_only=True)
def residual_norm(rows: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    if rows.numel() < _MIN_SUMS:
        return NotImplemented
    normed = rows.new_empty(rows.shape)
    matrices = (each.flatten(0, 1) for each in (rows, update, normed))
    parallel_for(_residual_norm, rows.shape[:2].numel(), len(weight) // 4, *matrices, weight, bias, eps)
    return normed


@compiled_with_reordering
def _residual_norm(
    start: int, stop: int, rows: Array, update: Array, normed: Array, weight: Array, bias: Array, eps: float
) -> None:
    width = len(weight)
    for row in range(start, stop):
        total = squares = np.float32(0)
        for c in range(width):
            normed[row, c] = rows[row, c] + update[row, c]
            total += normed[row, c]
        mean = total / np.float32(width)
        for c in range(width):
            squares += (normed[row, c] - mean) * (normed[row, c] - mean)
        scale = np.float32(1 / np.sqrt(squares / width + eps))
        for c in range(width):
            normed[row, c] = (normed[row, c] - mean) * scale * weight[c] + bias[c]


def _may_use_onednn() -> bool:
    return _HAS_ONEDNN and bool(torch.backends.mkldnn.enabled) and not torch.is_autocast_enabled("cpu")
