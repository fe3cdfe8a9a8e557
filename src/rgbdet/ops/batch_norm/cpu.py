"""Fused batch norm on the CPU. It passes over the rows half as often as PyTorch's separate steps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel

# Rows that are summed in float32. Their sums are added in float64.
_BLOCK = 256
# Below this, PyTorch's steps stay in the cache and have less overhead.
_MIN_VALUES = 2**15


@kernel(torch.float32)
def batch_norm_relu_max(
    groups: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> Tensor:
    count = groups.shape[:2].numel()
    if groups.numel() < _MIN_VALUES or count < 2:
        return NotImplemented
    groups = groups.contiguous()
    # Measured from the first row, so that a large mean does not swamp the variance.
    rows = groups.detach().flatten(0, 1)
    offset, square = _sum_blocks(_sum_moments, rows, rows[0]) / count
    mean, variance = (rows[0] + offset).float(), (square - offset**2).clamp(min=0).float()
    running_mean.lerp_(mean, momentum)
    running_var.lerp_(variance * (count / (count - 1)), momentum)
    return _NormReluMax.apply(groups, weight, bias, mean, (variance + eps).rsqrt())


class _NormReluMax(torch.autograd.Function):
    """The norm and the ReLU keep each channel's order or reverse it, so pooling can come first."""

    @staticmethod
    def forward(
        context: Any, groups: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_std: Tensor
    ) -> Tensor:
        count, size, width = groups.shape
        scale, winners = weight * inverse_std, groups[:, 0]
        if size > 1:
            winners = groups.new_empty(count, width)
            parallel_for(_pool, count, size * width // 8, groups, scale, winners)
        pooled = torch.empty_like(winners)
        parallel_for(_activate, count, width // 8, winners, mean, scale, bias, pooled)
        context.save_for_backward(groups, winners, bias, mean, scale, inverse_std)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_pooled: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        groups, winners, bias, mean, scale, inverse_std = context.saved_tensors
        (count, size, width), d_groups = groups.shape, torch.empty_like(groups)
        layer = (d_pooled.contiguous(), mean, scale, bias)
        d_bias, d_scale = _sum_blocks(_sum_gradients, winners, *layer).float()
        # Through the batch's mean and variance, every row gets a gradient that is linear in its value.
        slope, level = (each * -scale / (count * size) for each in (d_scale * inverse_std**2, d_bias))
        parallel_for(_spread, count, size * width // 8, groups, winners, *layer, slope, level, d_groups)
        return d_groups, d_scale * inverse_std, d_bias, None, None


def _sum_blocks(add_up: Any, rows: Tensor, *arguments: Tensor) -> Tensor:
    """(2, C) float64 totals of the two sums that a kernel takes over each block of (N, C) rows."""
    sums = rows.new_empty(-(-len(rows) // _BLOCK), 2, rows.shape[1])
    parallel_for(add_up, len(sums), _BLOCK * rows.shape[1] // 8, rows, *arguments, sums)
    return sums.sum(0, dtype=torch.float64)


@compiled
def _sum_moments(start: int, stop: int, rows: Array, origin: Array, sums: Array) -> None:
    for block in range(start, stop):
        totals = np.zeros((2, rows.shape[1]), np.float32)
        for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(rows))):
            for c in range(rows.shape[1]):
                value = rows[row, c] - origin[c]
                totals[0, c] += value
                totals[1, c] += value * value
        sums[block] = totals


@compiled
def _pool(start: int, stop: int, groups: Array, scale: Array, winners: Array) -> None:
    for group in range(start, stop):
        best = winners[group]
        for c in range(len(best)):
            best[c] = groups[group, 0, c]
        for row in groups[group, 1:]:
            for c in range(len(row)):
                best[c] = row[c] if (row[c] - best[c]) * scale[c] > 0 else best[c]


@compiled
def _activate(start: int, stop: int, rows: Array, mean: Array, scale: Array, bias: Array, out: Array) -> None:
    for row in range(start, stop):
        for c in range(rows.shape[1]):
            value = (rows[row, c] - mean[c]) * scale[c] + bias[c]
            out[row, c] = np.float32(0) if value < 0 else value


@compiled
def _sum_gradients(
    start: int, stop: int, rows: Array, d_out: Array, mean: Array, scale: Array, bias: Array, sums: Array
) -> None:
    for block in range(start, stop):
        totals = np.zeros((2, rows.shape[1]), np.float32)
        for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(rows))):
            values, gradients = rows[row], d_out[row]
            for c in range(len(values)):
                centred, gradient = values[c] - mean[c], gradients[c]
                gradient = gradient if centred * scale[c] + bias[c] > 0 else np.float32(0)
                totals[0, c] += gradient
                totals[1, c] += gradient * centred
        sums[block] = totals


@compiled
def _spread(
    start: int,
    stop: int,
    groups: Array,
    winners: Array,
    d_out: Array,
    mean: Array,
    scale: Array,
    bias: Array,
    slope: Array,
    level: Array,
    d_groups: Array,
) -> None:
    owed = np.empty_like(mean)
    for group in range(start, stop):
        best = winners[group]
        for c in range(len(owed)):
            owed[c] = d_out[group, c] * scale[c] * np.float32((best[c] - mean[c]) * scale[c] + bias[c] > 0)
        for slot in range(groups.shape[1]):
            row, d_row = groups[group, slot], d_groups[group, slot]
            for c in range(len(owed)):
                # On a tie, the first row gets the gradient.
                paid = owed[c] * np.float32(row[c] == best[c])
                d_row[c] = paid + (row[c] - mean[c]) * slope[c] + level[c]
                owed[c] -= paid
