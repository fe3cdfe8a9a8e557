"""Deformable attention on the GPU, forward and backward. A row is one head of one query."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from rgbdet.ops.deformable import level_table
from rgbdet.ops.dispatch import SINGLE_AND_HALF, kernel
from rgbdet.ops.gpu_runtime import launch

_FORWARD_TILE, _BACKWARD_TILE = 1024, 512  # rows times channels: 16 bytes a thread of half, and of float32


@kernel(*SINGLE_AND_HALF)
def deformable_attention(
    values: Tensor, level_shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor
) -> Tensor:
    levels = _on_device(level_table(values, level_shapes, places), values.device)
    return _Attention.apply(values, places, weights, levels).flatten(2)


@kernel(*SINGLE_AND_HALF, inference_only=True)
def attend_around(
    values: Tensor,
    level_shapes: Sequence[tuple[int, int]],
    level_sizes: Tensor,
    references: Tensor,
    offsets: Tensor,
    logits: Tensor,
) -> Tensor:
    levels = _on_device(level_table(values, level_shapes, offsets), values.device)
    sums = values.new_empty(*offsets.shape[:3], values.shape[3])
    _launch_over_rows(_forward, _FORWARD_TILE, values, offsets, logits, references, levels, sums)
    return sums.flatten(2)


@cache  # Never dropped, since a CUDA graph may still read it.
def _on_device(levels: tuple[tuple[int, ...], ...], device: torch.device) -> Tensor:
    return torch.tensor(levels, dtype=torch.int32, device=device)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, places: Tensor, weights: Tensor, levels: Tensor) -> Tensor:
        context.save_for_backward(values, places, weights)
        context.levels = levels
        sums = values.new_empty(*places.shape[:3], values.shape[3])
        _launch_over_rows(_forward, _FORWARD_TILE, values, places, weights, None, levels, sums)
        return sums

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_sums: Tensor) -> tuple[Tensor | None, ...]:
        values, places, weights = context.saved_tensors
        d_values = (
            values.new_zeros(values.shape, dtype=torch.float32) if context.needs_input_grad[0] else None
        )
        gradients = d_values, places.new_empty(places.shape), weights.new_empty(weights.shape)
        _launch_over_rows(
            _backward, _BACKWARD_TILE, values, places, weights, context.levels, d_sums, *gradients
        )
        return *gradients, None


def _launch_over_rows(work: Any, tile: int, values: Tensor, places: Tensor, *others: Tensor | None) -> None:
    frames, queries, heads, levels, samples, _ = places.shape
    tokens, channels = values.shape[1], values.shape[3]
    padded = triton.next_power_of_2(channels)
    rows = max(tile // padded, 1)
    sizes = tokens, queries, heads, levels, samples, channels, rows, padded
    launch(work, (triton.cdiv(queries * heads, rows), frames), values, places, *others, *sizes)


@triton.jit
def _own_rows(
    tokens: int,
    queries: int,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """This program's rows and whether they exist; their channels, and where those lie in the first token."""
    frame = tl.program_id(1).to(tl.int64)
    own = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    row = frame * queries * HEADS + tl.minimum(own, queries * HEADS - 1)
    channel = tl.arange(0, PADDED)[None, :]
    return row, own < queries * HEADS, channel, (frame * tokens * HEADS + own % HEADS) * CHANNELS + channel


@triton.jit
def _split(fraction: tl.tensor, size: tl.tensor, cells: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Along one axis: the cell before a sample, and how far beyond that cell's centre it lies."""
    place = tl.load(fraction).to(tl.float32) * size - 0.5 + cells
    low = tl.floor(place)
    return tl.where((low >= -1) & (low < size), low, -2.0).to(tl.int32), place - low


@triton.jit
def _log_sum_exp(logits: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Unrolled: a column that a loop carries gets a layout of its own, which each sample pays for."""
    largest = tl.load(logits).to(tl.float32)
    for step in tl.static_range(1, COUNT):
        largest = tl.maximum(largest, tl.load(logits + step).to(tl.float32))
    mass = tl.zeros_like(largest)
    for step in tl.static_range(COUNT):
        mass += tl.exp(tl.load(logits + step).to(tl.float32) - largest)
    return largest + tl.log(mass)


@triton.jit
def _level(levels: tl.tensor, level: int) -> tuple[tl.tensor, ...]:
    return tl.load(levels + 3 * level), tl.load(levels + 3 * level + 1), tl.load(levels + 3 * level + 2)


@triton.jit
def _corner(
    x: tl.tensor,
    y: tl.tensor,
    right: tl.tensor,
    down: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CORNER: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """One of the four cells around a sample, whether it is on the map, and its shares along x and y."""
    x, y = x + CORNER % 2, y + CORNER // 2
    on_map = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return y * width + x, on_map, right if CORNER % 2 else 1 - right, down if CORNER // 2 else 1 - down


@triton.jit(do_not_specialize=["tokens", "queries"])
def _forward(
    values: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    references: tl.tensor,
    levels: tl.tensor,
    sums: tl.tensor,
    tokens: int,
    queries: int,
    HEADS: tl.constexpr,
    LEVELS: tl.constexpr,
    SAMPLES: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """With `references`, `places` are offsets from them in cells, and `weights` are logits."""
    row, exists, channel, offset = _own_rows(tokens, queries, HEADS, CHANNELS, ROWS, PADDED)
    total = tl.zeros([ROWS, PADDED], tl.float32)
    if references is not None:
        log_mass = _log_sum_exp(weights + row * (LEVELS * SAMPLES), LEVELS * SAMPLES)
    for step in range(LEVELS * SAMPLES):
        first, height, width = _level(levels, step // SAMPLES)
        sample = row * (LEVELS * SAMPLES) + step
        weight = tl.load(weights + sample).to(tl.float32)
        if references is None:
            x, right = _split(places + 2 * sample, width, 0.0)
            y, down = _split(places + 2 * sample + 1, height, 0.0)
        else:
            reference = references + (row // HEADS * LEVELS + step // SAMPLES) * 2
            x, right = _split(reference, width, tl.load(places + 2 * sample).to(tl.float32))
            y, down = _split(reference + 1, height, tl.load(places + 2 * sample + 1).to(tl.float32))
            weight = tl.exp(weight - log_mass)
        for corner in tl.static_range(4):
            cell, on_map, share_x, share_y = _corner(x, y, right, down, height, width, corner)
            value = tl.load(
                values + offset + (first + cell) * (HEADS * CHANNELS), on_map & (channel < CHANNELS), 0
            )
            total += weight * share_x * share_y * value.to(tl.float32)
    tl.store(sums + row * CHANNELS + channel, total, exists & (channel < CHANNELS))


@triton.jit(do_not_specialize=["tokens", "queries"])
def _backward(
    values: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    levels: tl.tensor,
    d_sums: tl.tensor,
    d_values: tl.tensor,
    d_places: tl.tensor,
    d_weights: tl.tensor,
    tokens: int,
    queries: int,
    HEADS: tl.constexpr,
    LEVELS: tl.constexpr,
    SAMPLES: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    row, exists, channel, offset = _own_rows(tokens, queries, HEADS, CHANNELS, ROWS, PADDED)
    wanted = exists & (channel < CHANNELS)
    d_sum = tl.load(d_sums + row * CHANNELS + channel, wanted, 0).to(tl.float32)
    for step in range(LEVELS * SAMPLES):
        first, height, width = _level(levels, step // SAMPLES)
        sample = row * (LEVELS * SAMPLES) + step
        x, right = _split(places + 2 * sample, width, 0.0)
        y, down = _split(places + 2 * sample + 1, height, 0.0)
        weight = tl.load(weights + sample).to(tl.float32)
        blend = tl.zeros([ROWS, PADDED], tl.float32)
        slope_x, slope_y = blend, blend
        for corner in tl.static_range(4):
            cell, on_map, share_x, share_y = _corner(x, y, right, down, height, width, corner)
            address = offset + (first + cell) * (HEADS * CHANNELS)
            value = tl.load(values + address, on_map & wanted, 0).to(tl.float32)
            blend += share_x * share_y * value
            slope_x += (share_y if corner % 2 else -share_y) * value
            slope_y += (share_x if corner // 2 else -share_x) * value
            if d_values is not None:
                tl.atomic_add(
                    d_values + address, weight * share_x * share_y * d_sum, on_map & wanted, sem="relaxed"
                )
        tl.store(d_weights + sample, tl.sum(blend * d_sum, 1, keep_dims=True), exists)
        tl.store(d_places + 2 * sample, weight * width * tl.sum(slope_x * d_sum, 1, keep_dims=True), exists)
        tl.store(
            d_places + 2 * sample + 1, weight * height * tl.sum(slope_y * d_sum, 1, keep_dims=True), exists
        )
