"""Pooling over neighbours on the GPU. A bad index is clamped, since checking it would wait for the device."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from rgbdet.ops.dispatch import HALF, SINGLE_AND_HALF, kernel
from rgbdet.ops.gpu_runtime import launch, uses_matrix_units, working_dtype

_TILE, _CHANNELS = 1024, 128
_PAIRS, _SLICE = 64, 32
_FUSED_WIDTHS = (32, 64, 128, 256)
_FUSED_NEIGHBOURS = (4, 8, 16, 32, 64)


@kernel(*SINGLE_AND_HALF)
def neighbour_max(features: Tensor, index: Tensor) -> Tensor:
    return _NeighbourMax.apply(features, index)


@kernel(torch.float32)
def pair_sums(point_terms: Tensor, centre_terms: Tensor, index: Tensor, dtype: torch.dtype) -> Tensor:
    """The pairs are the largest tensors of a training step, and never exist in float32."""
    if torch.are_deterministic_algorithms_enabled():
        return NotImplemented
    return _PairSums.apply(point_terms, centre_terms, index, dtype)


@kernel(*SINGLE_AND_HALF, inference_only=True)
def pooled_mlp(
    point_terms: Tensor, centre_terms: Tensor, index: Tensor, layers: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """Gathers, applies two layers in half precision and pools, without writing the pairs to memory."""
    dtype = working_dtype(point_terms)
    (frames, centres, neighbours), (_, points, width) = index.shape, point_terms.shape
    widths = [width, *(len(weight) for weight, _ in layers)]
    fits = len(layers) == 2 and neighbours in _FUSED_NEIGHBOURS and all(w in _FUSED_WIDTHS for w in widths)
    fits = fits and [weight.shape[1] for weight, _ in layers] == widths[:2]
    # Older cards also lack the shared memory.
    if dtype not in HALF or not fits or not uses_matrix_units(point_terms):
        return NotImplemented
    pooled = point_terms.new_empty(frames, centres, widths[2], dtype=dtype)
    parameters = [tensor for weight, bias in layers for tensor in (weight.to(dtype), bias)]
    tensors = point_terms, centre_terms, index, *parameters, pooled
    grid = triton.cdiv(centres * neighbours, _PAIRS), frames
    launch(_pooled_mlp, grid, *tensors, points, centres, neighbours, *widths, _PAIRS, _SLICE, num_stages=2)
    return pooled


def _over_centres(work: Any, rows: Tensor, index: Tensor, *others: Tensor, **constants: bool) -> None:
    (frames, centres, neighbours), (_, points, channels) = index.shape, rows.shape
    width = min(triton.next_power_of_2(channels), _CHANNELS)
    sizes = points, centres, neighbours, channels, _TILE // width, width
    grid = triton.cdiv(centres, _TILE // width), triton.cdiv(channels, width), frames
    launch(work, grid, rows, index, *others, *sizes, **constants)


class _PairSums(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, point_terms: Tensor, centre_terms: Tensor, index: Tensor, dtype: torch.dtype
    ) -> Tensor:
        pairs = point_terms.new_empty(*index.shape, point_terms.shape[2], dtype=dtype)
        _over_centres(_pair_sums, point_terms, index, centre_terms, pairs, BACKWARD=False)
        context.save_for_backward(index)
        context.shapes = point_terms.shape, centre_terms.shape
        return pairs

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_pairs: Tensor) -> tuple[Tensor, Tensor, None, None]:
        d_points, d_centres = (d_pairs.new_zeros(shape, dtype=torch.float32) for shape in context.shapes)
        _over_centres(_pair_sums, d_points, *context.saved_tensors, d_centres, d_pairs, BACKWARD=True)
        return d_points, d_centres, None, None


class _NeighbourMax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, index: Tensor) -> Tensor:
        largest = features.new_empty(*index.shape[:2], features.shape[2])
        winners = torch.empty_like(largest, dtype=torch.int32)
        _over_centres(_find_maxima, features, index, largest, winners)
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


@triton.jit
def _own_centres(
    centres: int, channels: int, CENTRES: tl.constexpr, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's frame, its centres counted through the batch, its channels, and which of those exist."""
    frame = tl.program_id(2).to(tl.int64)
    centre = tl.program_id(0) * CENTRES + tl.arange(0, CENTRES)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    row = frame * centres + tl.minimum(centre, centres - 1)
    return frame, row, channel, (centre < centres) & (channel < channels)


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Passes on a NaN, so that an overflow cannot go unseen."""
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit(do_not_specialize=["points", "centres", "neighbours"])
def _pair_sums(
    point_terms: tl.tensor,
    index: tl.tensor,
    centre_terms: tl.tensor,
    pairs: tl.tensor,
    points: int,
    centres: int,
    neighbours: int,
    channels: int,
    CENTRES: tl.constexpr,
    CHANNELS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Backward, the three tensors are gradients, and the pairs' is added to the other two."""
    frame, row, channel, exists = _own_centres(centres, channels, CENTRES, CHANNELS)
    own = tl.load(centre_terms + row * channels + channel, exists, 0)
    for slot in range(neighbours):
        point = _neighbour(index + row * neighbours + slot, points)
        term = point_terms + (frame * points + point) * channels + channel
        pair = pairs + (row * neighbours + slot) * channels + channel
        if BACKWARD:
            gradient = tl.load(pair, exists, 0).to(tl.float32)
            tl.atomic_add(term, gradient, exists, sem="relaxed")
            own += gradient
        else:
            tl.store(pair, tl.load(term, exists, 0) + own, exists)
    if BACKWARD:
        tl.store(centre_terms + row * channels + channel, own, exists)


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
    frame, row, channel, exists = _own_centres(centres, channels, CENTRES, CHANNELS)
    best, winner = tl.zeros([CENTRES, CHANNELS], tl.float32), tl.zeros([CENTRES, CHANNELS], tl.int32)
    for slot in range(neighbours):
        point = _neighbour(index + row * neighbours + slot, points)
        value = tl.load(features + (frame * points + point) * channels + channel, exists, 0).to(tl.float32)
        wins = (value > best) | (value != value) | (slot == 0)
        best, winner = tl.where(wins, value, best), tl.where(wins, point, winner)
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
    rows = _larger(rows, 0.0).to(pooled.dtype.element_ty)

    total = tl.zeros([PAIRS, LAST], tl.float32)
    for start in range(0, HIDDEN, SLICE):
        unit = start + tl.arange(0, SLICE)
        hidden = tl.dot(rows, tl.load(hidden_weight + unit[None, :] * FIRST + first[:, None]))
        hidden = _larger(hidden + tl.load(hidden_bias + unit)[None, :], 0.0).to(rows.dtype)
        total = tl.dot(hidden, tl.load(last_weight + last[None, :] * HIDDEN + unit[:, None]), total)

    # The bias and the ReLU keep the order, so they can follow the maximum.
    largest = tl.reduce(tl.reshape(total, [PAIRS // NEIGHBOURS, NEIGHBOURS, LAST]), 1, _larger)
    largest = _larger(largest + tl.load(last_bias + last)[None, :], 0.0)
    centre = tl.program_id(0) * (PAIRS // NEIGHBOURS) + tl.arange(0, PAIRS // NEIGHBOURS)[:, None]
    tl.store(pooled + (frame * centres + centre) * LAST + last[None, :], largest, centre < centres)
