"""Deformable attention on the CPU, forward and backward."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rgbdet.ops.cpu_runtime import Array, compiled, compiled_with_reordering, parallel_for
from rgbdet.ops.deformable import level_table
from rgbdet.ops.dispatch import FLOATS, kernel


@kernel(*FLOATS)
def deformable_attention(
    values: Tensor, level_shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor
) -> Tensor:
    levels = np.array(level_table(values, level_shapes, places))
    dtype = torch.promote_types(places.dtype, torch.float32)
    sums = _Attention.apply(values.to(dtype), places.to(dtype), weights.to(dtype), levels)
    return sums.flatten(2).to(values.dtype)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, places: Tensor, weights: Tensor, levels: Array) -> Tensor:
        context.save_for_backward(values, places, weights)
        context.levels = levels
        sums = values.new_zeros(*places.shape[:3], values.shape[3])
        steps = 16 * weights[0, 0].numel()
        parallel_for(_forward, len(places) * places.shape[1], steps, values, levels, places, weights, sums)
        return sums

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_sums: Tensor) -> tuple[Tensor | None, ...]:
        values, places, weights = context.saved_tensors
        gradients = [tensor.new_zeros(tensor.shape) for tensor in (values, places, weights)]
        # One thread takes all of a frame's head, so no two add to the same cell.
        maps, steps = len(values) * values.shape[2], 32 * weights[0, :, 0].numel()
        parallel_for(_backward, maps, steps, values, context.levels, places, weights, d_sums, *gradients)
        return *gradients, None


@compiled
def _taps(fraction: float, size: int) -> tuple[int, int, float, float, float, float]:
    """Along one axis: the two cells that a sample reads, their shares, and the shares' derivatives."""
    place = fraction * size - 0.5
    if not -1 <= place < size:
        nothing = 0.0 if place == place else np.nan
        return 0, 0, nothing, nothing, nothing, nothing
    low = int(np.floor(place))
    has_low, has_high = 1.0 * (low >= 0), 1.0 * (low + 1 < size)
    beyond = place - low
    return (
        max(low, 0),
        min(low + 1, size - 1),
        (1 - beyond) * has_low,
        beyond * has_high,
        -size * has_low,
        size * has_high,
    )


@compiled_with_reordering
def _forward(
    start: int, stop: int, values: Array, levels: Array, places: Array, weights: Array, sums: Array
) -> None:
    queries, heads, _, samples = weights.shape[1:]
    real = values.dtype.type
    for row in range(start, stop):
        b, q = divmod(row, queries)
        for h in range(heads):
            for level in range(len(levels)):
                first, height, width = levels[level, 0], levels[level, 1], levels[level, 2]
                for s in range(samples):
                    x0, x1, left, right, _, _ = _taps(places[b, q, h, level, s, 0], width)
                    y0, y1, upper, lower, _, _ = _taps(places[b, q, h, level, s, 1], height)
                    upper, lower = upper * weights[b, q, h, level, s], lower * weights[b, q, h, level, s]
                    w00, w01, w10, w11 = (
                        real(upper * left),
                        real(upper * right),
                        real(lower * left),
                        real(lower * right),
                    )
                    top, bottom = first + y0 * width, first + y1 * width
                    for c in range(values.shape[3]):
                        sums[b, q, h, c] += (
                            w00 * values[b, top + x0, h, c]
                            + w01 * values[b, top + x1, h, c]
                            + w10 * values[b, bottom + x0, h, c]
                            + w11 * values[b, bottom + x1, h, c]
                        )


@compiled_with_reordering
def _backward(
    start: int,
    stop: int,
    values: Array,
    levels: Array,
    places: Array,
    weights: Array,
    d_sums: Array,
    d_values: Array,
    d_places: Array,
    d_weights: Array,
) -> None:
    queries, heads, _, samples = weights.shape[1:]
    real = values.dtype.type
    for row in range(start * queries, stop * queries):
        (b, h), q = divmod(row // queries, heads), row % queries
        for level in range(len(levels)):
            first, height, width = levels[level, 0], levels[level, 1], levels[level, 2]
            for s in range(samples):
                x0, x1, left, right, d_left, d_right = _taps(places[b, q, h, level, s, 0], width)
                y0, y1, upper, lower, d_upper, d_lower = _taps(places[b, q, h, level, s, 1], height)
                weight = weights[b, q, h, level, s]
                d_weight = d_x = d_y = 0.0
                for corner in range(4):
                    x, across, d_across = (x1, right, d_right) if corner & 1 else (x0, left, d_left)
                    y, down, d_down = (y1, lower, d_lower) if corner & 2 else (y0, upper, d_upper)
                    token, share, dot = first + y * width + x, real(weight * across * down), real(0)
                    for c in range(values.shape[3]):
                        dot += d_sums[b, q, h, c] * values[b, token, h, c]
                        d_values[b, token, h, c] += share * d_sums[b, q, h, c]
                    d_weight += dot * across * down
                    d_x += dot * d_across * down
                    d_y += dot * across * d_down
                d_weights[b, q, h, level, s] = d_weight
                d_places[b, q, h, level, s, 0], d_places[b, q, h, level, s, 1] = weight * d_x, weight * d_y
