"""Pooling over neighbours on the GPU. A bad index is clamped, since checking it would wait for the device."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from rgbdet.ops.dispatch import HALF, SINGLE_AND_HALF, kernel
from rgbdet.ops.gpu_runtime import launch

_CENTRES, _CHANNELS = 8, 128
_PAIRS, _SLICE = 64, 32
_FUSED_WIDTHS = (32, 64, 128, 256)
_FUSED_NEIGHBOURS = (4, 8, 16, 32, 64)


@kernel(*SINGLE_AND_HALF)
def neighbour_max(features: Tensor, index: Tensor) -> Tensor:
    return _NeighbourMax.apply(features, index)


@kernel(*SINGLE_AND_HALF, inference_only=True)
def pooled_mlp(
    point_terms: Tensor, centre_terms: Tensor, index: Tensor, layers: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """Gathers, applies two layers in half precision and pools, without writing the pairs to memory."""
    device = point_terms.device
    dtype = (
        torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else point_terms.dtype
    )
    (frames, centres, neighbours), (_, points, width) = index.shape, point_terms.shape
    widths = [width, *(len(weight) for weight, _ in layers)]
    fits = len(layers) == 2 and neighbours in _FUSED_NEIGHBOURS and all(w in _FUSED_WIDTHS for w in widths)
    fits = fits and [weight.shape[1] for weight, _ in layers] == widths[:2]
    # Older cards lack the shared memory, and Triton does not use their matrix units.
    too_old = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    if dtype not in HALF or not fits or too_old:
        return NotImplemented
    pooled = point_terms.new_empty(frames, centres, widths[2], dtype=dtype)
    parameters = [tensor for weight, bias in layers for tensor in (weight.to(dtype), bias)]
    tensors = point_terms, centre_terms, index, *parameters, pooled
    grid = triton.cdiv(centres * neighbours, _PAIRS), frames
    launch(_pooled_mlp, grid, *tensors, points, centres, neighbours, *widths, _PAIRS, _SLICE, num_stages=2)
    return pooled


class _NeighbourMax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, index: Tensor) -> Tensor:
        (frames, centres, neighbours), (_, points, channels) = index.shape, features.shape
        largest = features.new_empty(frames, centres, channels)
        winners = torch.empty_like(largest, dtype=torch.int32)
        grid = triton.cdiv(centres, _CENTRES), triton.cdiv(channels, _CHANNELS), frames
        sizes = points, centres, neighbours, channels, _CENTRES, _CHANNELS
        launch(_find_maxima, grid, features, index, largest, winners, *sizes)
        context.save_for_backward(winners)
        context.shape = features.shape
        return largest

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_largest: Tensor) -> tuple[Tensor, None]:
        sums = d_largest.new_zeros(context.shape, dtype=torch.float32)
        return sums.scatter_add_(1, context.saved_tensors[0].long(), d_largest.float()), None


@triton.jit
def _neighbour(index: tl.tensor, points: int) -> tl.tensor:
    return tl.minimum(tl.maximum(tl.load(index).to(tl.int32), 0), points - 1)


@triton.jit(do_not_specialize=["points", "centres", "neighbours"])
def _find_maxima(
    features: tl.tensor,
    index: tl.tensor,
    largest: tl.tensor,
    winners: tl.tensor,
    points: int,
    centres: int,
    neighbours: int,
    channels: int,
    CENTRES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    frame = tl.program_id(2).to(tl.int64)
    centre = tl.program_id(0) * CENTRES + tl.arange(0, CENTRES)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    row = frame * centres + tl.minimum(centre, centres - 1)
    best, winner = tl.zeros([CENTRES, CHANNELS], tl.float32), tl.zeros([CENTRES, CHANNELS], tl.int32)
    for slot in range(neighbours):
        point = _neighbour(index + row * neighbours + slot, points)
        value = tl.load(features + (frame * points + point) * channels + channel, channel < channels, 0).to(
            tl.float32
        )
        wins = (value > best) | (value != value) | (slot == 0)
        best, winner = tl.where(wins, value, best), tl.where(wins, point, winner)
    exists = (centre < centres) & (channel < channels)
    tl.store(largest + row * channels + channel, best, exists)
    tl.store(winners + row * channels + channel, winner, exists)


@triton.jit(do_not_specialize=["points", "centres"])
def _pooled_mlp(
    point_terms: tl.tensor,
    centre_terms: tl.tensor,
    index: tl.tensor,
    hidden_weight: tl.tensor,
    hidden_bias: tl.tensor,
    last_weight: tl.tensor,
    last_bias: tl.tensor,
    pooled: tl.tensor,
    points: int,
    centres: int,
    NEIGHBOURS: tl.constexpr,
    FIRST: tl.constexpr,
    HIDDEN: tl.constexpr,
    LAST: tl.constexpr,
    PAIRS: tl.constexpr,
    SLICE: tl.constexpr,
) -> None:
    """The hidden layer is made a slice at a time, so that neither weight need fit in shared memory."""
    frame = tl.program_id(1).to(tl.int64)
    pair = tl.minimum(tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)[:, None], centres * NEIGHBOURS - 1)
    point = _neighbour(index + frame * centres * NEIGHBOURS + pair, points)
    first, last = tl.arange(0, FIRST), tl.arange(0, LAST)
    rows = tl.load(point_terms + (frame * points + point) * FIRST + first[None, :]).to(tl.float32)
    rows += tl.load(centre_terms + (frame * centres + pair // NEIGHBOURS) * FIRST + first[None, :])
    rows = tl.maximum(rows, 0.0).to(pooled.dtype.element_ty)

    total = tl.zeros([PAIRS, LAST], tl.float32)
    for start in range(0, HIDDEN, SLICE):
        unit = start + tl.arange(0, SLICE)
        hidden = tl.dot(rows, tl.load(hidden_weight + unit[None, :] * FIRST + first[:, None]))
        hidden = tl.maximum(hidden + tl.load(hidden_bias + unit)[None, :], 0.0).to(rows.dtype)
        total = tl.dot(hidden, tl.load(last_weight + last[None, :] * HIDDEN + unit[:, None]), total)

    # The bias and the ReLU keep the order, so they can follow the maximum.
    largest = tl.max(tl.reshape(total, [PAIRS // NEIGHBOURS, NEIGHBOURS, LAST]), 1)
    largest = tl.maximum(largest + tl.load(last_bias + last)[None, :], 0.0)
    centre = tl.program_id(0) * (PAIRS // NEIGHBOURS) + tl.arange(0, PAIRS // NEIGHBOURS)[:, None]
    tl.store(pooled + (frame * centres + centre) * LAST + last[None, :], largest, centre < centres)
