"""Box overlap on the GPU: the definition's integral, one pair a thread."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.dispatch import kernel
from rgbdet.ops.gpu_runtime import launch
from rgbdet.ops.overlap.broadcasting import pair_up

_BLOCK = 128


@kernel(torch.float32, inference_only=True)
def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    a, b, iou, grid = pair_up(a, b)
    strides = [
        stride for boxes in (a, b) for stride in boxes.contiguous().expand(*grid.shape, 7).stride()[:3]
    ]
    launch(
        _fill, (triton.cdiv(iou.numel(), _BLOCK),), a, b, grid, iou.numel(), *grid.shape[1:], *strides, _BLOCK
    )
    return iou


@triton.jit
def _box(box: tl.tensor) -> tuple[tl.tensor, ...]:
    x, y, z = tl.load(box), tl.load(box + 1), tl.load(box + 2)
    return x, y, z, tl.load(box + 3), tl.load(box + 4), tl.load(box + 5), tl.load(box + 6)


@triton.jit
def _clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _clamp_segment(first: tl.tensor, last: tl.tensor, limit: tl.tensor) -> tuple[tl.tensor, ...]:
    low, high = _clamp(first, -limit, limit), _clamp(last, -limit, limit)
    length = tl.where(tl.abs(last - first) < 1e-12, 1.0, last - first)
    return low, high, _clamp((low - first) / length, 0.0, 1.0), 1 - _clamp((last - high) / length, 0.0, 1.0)


@triton.jit
def _area_under(
    x0: tl.tensor, y0: tl.tensor, x1: tl.tensor, y1: tl.tensor, half_x: tl.tensor, half_y: tl.tensor
) -> tl.tensor:
    left, right, start, end = _clamp_segment(x0, x1, half_x)
    low, high, enter, leave = _clamp_segment(y0 + (y1 - y0) * start, y0 + (y1 - y0) * end, half_y)
    return (right - left) * (low + (high - low) * (1 - (enter + leave) / 2))


@triton.jit(do_not_specialize=["pairs", "rows", "columns", "a_i", "a_j", "a_k", "b_i", "b_j", "b_k"])
def _fill(
    a: tl.tensor,
    b: tl.tensor,
    iou: tl.tensor,
    pairs: int,
    rows: int,
    columns: int,
    a_i: int,
    a_j: int,
    a_k: int,
    b_i: int,
    b_j: int,
    b_k: int,
    BLOCK: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    within = tl.minimum(pair, pairs - 1)
    i, j, k = within // columns // rows, within // columns % rows, within % columns
    ax, ay, az, a_dx, a_dy, a_dz, a_yaw = _box(a + i * a_i + j * a_j + k * a_k)
    bx, by, bz, b_dx, b_dy, b_dz, b_yaw = _box(b + i * b_i + j * b_j + k * b_k)

    # In a's axes: b's centre, and the offsets (ux, uy) and (vx, vy) of two adjacent corners.
    cos, sin = tl.cos(a_yaw), tl.sin(a_yaw)
    x, y = (bx - ax) * cos + (by - ay) * sin, (by - ay) * cos - (bx - ax) * sin
    cos, sin = tl.cos(b_yaw - a_yaw) * 0.5, tl.sin(b_yaw - a_yaw) * 0.5
    ux, uy = b_dx * cos - b_dy * sin, b_dx * sin + b_dy * cos
    vx, vy = b_dx * cos + b_dy * sin, b_dx * sin - b_dy * cos
    area = _area_under(x + ux, y + uy, x + vx, y + vy, a_dx * 0.5, a_dy * 0.5)
    area += _area_under(x + vx, y + vy, x - ux, y - uy, a_dx * 0.5, a_dy * 0.5)
    area += _area_under(x - ux, y - uy, x - vx, y - vy, a_dx * 0.5, a_dy * 0.5)
    area += _area_under(x - vx, y - vy, x + ux, y + uy, a_dx * 0.5, a_dy * 0.5)

    height = tl.minimum(az + a_dz * 0.5, bz + b_dz * 0.5) - tl.maximum(az - a_dz * 0.5, bz - b_dz * 0.5)
    touch = (area > 0) & (height > 0) & (a_dx > 0) & (a_dy > 0) & (b_dx > 0) & (b_dy > 0)
    shared = tl.where(touch, area * height, 0.0)
    union = tl.maximum(a_dx * a_dy * a_dz + b_dx * b_dy * b_dz - shared, 1e-30)
    tl.store(iou + pair, tl.minimum(shared / union, 1.0), pair < pairs)
