"""Dense layers on the GPU. The ReLUs that cuBLAS and cuDNN fuse are not promised to pass a NaN on."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.dispatch import HALF, SINGLE_AND_HALF, kernel
from rgbdet.ops.gpu_runtime import launch, working_dtype

_TILE = 2048  # rows times channels: 16 a thread
_MAX_WIDTH = 4096  # channels: a whole row must fit in one program's registers


@kernel(*HALF, inference_only=True)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    if not relu or bias is None or not x.dtype == weight.dtype == working_dtype(x):
        return NotImplemented
    return torch._addmm_activation(bias, x.reshape(-1, x.shape[-1]), weight.T).view(*x.shape[:-1], -1)


@kernel(*HALF, inference_only=True)
def relu_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    shortcut: Tensor | None = None,
) -> Tensor:
    # The matrix units take channels in eights.
    if not x.dtype == weight.dtype == working_dtype(x) or weight.shape[0] % 8 or weight.shape[1] % 8:
        return NotImplemented
    if shortcut is None and (*weight.shape[2:], *stride, *padding) == (1, 1, 1, 1, 0, 0):
        return linear.run(x.permute(0, 2, 3, 1), weight.flatten(1), bias, True).permute(0, 3, 1, 2)
    if not x.is_cuda or not torch.backends.cudnn.enabled or torch.version.hip:
        return NotImplemented
    try:
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, weight, bias, stride, padding, (1, 1), 1)
        return torch.cudnn_convolution_add_relu(x, weight, shortcut, 1, bias, stride, padding, (1, 1), 1)
    except RuntimeError:  # cuDNN cannot fuse every layer on every card.
        return NotImplemented


@kernel(*SINGLE_AND_HALF, inference_only=True)
def residual_norm(rows: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    normed = rows.new_empty(rows.shape, dtype=torch.promote_types(rows.dtype, update.dtype))
    return _over_rows(_residual_norm, normed, rows, update, weight, bias, eps)


@kernel(*SINGLE_AND_HALF, inference_only=True)
def zero_rows_(rows: Tensor, mask: Tensor) -> Tensor:
    """Reads only the mask."""
    return _over_rows(_zero_rows, rows, mask) if rows.is_contiguous() else NotImplemented


@kernel(*SINGLE_AND_HALF, inference_only=True)
def position_terms(positions: Tensor, axes: Tensor, terms: Tensor | None = None) -> Tensor:
    if not positions.dtype == axes.dtype == torch.float32:
        return NotImplemented
    sums = axes.new_empty(*positions.shape[:2], axes.shape[1])
    return _over_rows(_position_terms, sums, positions, axes, terms)


def _over_rows(work: triton.JITFunction, out: Tensor, *arguments: object) -> Tensor:
    frames, count, width = out.shape
    if width > _MAX_WIDTH:
        return NotImplemented
    padded = triton.next_power_of_2(width)
    rows = max(_TILE // padded, 1)
    launch(work, (triton.cdiv(frames * count, rows),), out, *arguments, frames * count, width, rows, padded)
    return out


@triton.jit
def _own_tile(
    count: int, WIDTH: tl.constexpr, ROWS: tl.constexpr, PADDED: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's rows and channels, their places in a matrix, and which of those exist."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.arange(0, PADDED)[None, :]
    return row, channel, row * WIDTH + channel, (row < count) & (channel < WIDTH)


@triton.jit(do_not_specialize=["count"])
def _residual_norm(
    normed: tl.tensor,
    rows: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    eps: float,
    count: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    _, channel, place, exists = _own_tile(count, WIDTH, ROWS, PADDED)
    x = tl.load(rows + place, exists, 0).to(tl.float32) + tl.load(update + place, exists, 0).to(tl.float32)
    x = tl.where(exists, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0.0)
    x *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / WIDTH + eps)
    x = x * tl.load(weight + channel, channel < WIDTH, 0) + tl.load(bias + channel, channel < WIDTH, 0)
    tl.store(normed + place, x, exists)


@triton.jit(do_not_specialize=["count"])
def _zero_rows(
    rows: tl.tensor,
    mask: tl.tensor,
    count: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    row, _, place, exists = _own_tile(count, WIDTH, ROWS, PADDED)
    tl.store(rows + place, tl.zeros([ROWS, PADDED], tl.float32), exists & tl.load(mask + row, row < count, 0))


@triton.jit(do_not_specialize=["count"])
def _position_terms(
    sums: tl.tensor,
    positions: tl.tensor,
    axes: tl.tensor,
    terms: tl.tensor,
    count: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    row, channel, place, exists = _own_tile(count, WIDTH, ROWS, PADDED)
    total = tl.zeros([ROWS, PADDED], tl.float32)
    if terms is not None:
        total += tl.load(terms + place, exists, 0).to(tl.float32)
    for axis in tl.static_range(3):
        along = tl.load(positions + 3 * row + axis, row < count, 0)
        total += along * tl.load(axes + axis * WIDTH + channel, channel < WIDTH, 0)
    tl.store(sums + place, total, exists)
