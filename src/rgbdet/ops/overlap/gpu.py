"""Box overlap on the GPU: the definition's integral, one pair a thread."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.dispatch import kernel
from rgbdet.ops.gpu_runtime import launch
from rgbdet.ops.overlap import MIN_EDGE_LENGTH, MIN_UNION
from rgbdet.ops.overlap.broadcasting import pair_up

_BLOCK = 128
_BOXES_AT_ONCE = 1024
_MIN_EDGE_LENGTH, _MIN_UNION = tl.constexpr(MIN_EDGE_LENGTH), tl.constexpr(MIN_UNION)


@kernel(torch.float32, inference_only=True)
def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    a, b, iou, grid = pair_up(a, b)
    strides = [
        stride for boxes in (a, b) for stride in boxes.contiguous().expand(*grid.shape, 7).stride()[:3]
    ]
    launch(
        _paired_iou,
        (triton.cdiv(iou.numel(), _BLOCK),),
        a,
        b,
        grid,
        iou.numel(),
        *grid.shape[1:],
        *strides,
        _BLOCK,
    )
    return iou


@kernel(torch.float32)
def suppress_overlapping(boxes: Tensor, scores: Tensor, eligible: Tensor, max_overlap: float) -> Tensor:
    rows, count = scores.shape
    order = scores.argsort(dim=1, descending=True, stable=True)
    ranked = boxes.gather(1, order[..., None].expand(-1, -1, 7))
    kept = eligible.gather(1, order).contiguous()
    launch(_rotated_nms, (rows,), ranked, kept, count, float(max_overlap), _BOXES_AT_ONCE, num_warps=16)
    return kept.scatter(1, order, kept)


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
    length = tl.where(tl.abs(last - first) < _MIN_EDGE_LENGTH, 1.0, last - first)
    return low, high, _clamp((low - first) / length, 0.0, 1.0), 1 - _clamp((last - high) / length, 0.0, 1.0)


@triton.jit
def _area_under(
    x0: tl.tensor, y0: tl.tensor, x1: tl.tensor, y1: tl.tensor, half_x: tl.tensor, half_y: tl.tensor
) -> tl.tensor:
    left, right, start, end = _clamp_segment(x0, x1, half_x)
    low, high, enter, leave = _clamp_segment(y0 + (y1 - y0) * start, y0 + (y1 - y0) * end, half_y)
    return (right - left) * (low + (high - low) * (1 - (enter + leave) / 2))


@triton.jit(do_not_specialize=["pairs", "rows", "columns", "a_i", "a_j", "a_k", "b_i", "b_j", "b_k"])
def _paired_iou(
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
    first, second = a + i * a_i + j * a_j + k * a_k, b + i * b_i + j * b_j + k * b_k
    tl.store(iou + pair, _iou(first, second), pair < pairs)


@triton.jit(do_not_specialize=["count"])
def _rotated_nms(
    boxes: tl.tensor, kept: tl.tensor, count: int, max_overlap: float, BLOCK: tl.constexpr
) -> None:
    """One program a row, in blocks of its boxes, which come best first. `kept` starts as the eligible."""
    boxes += tl.program_id(0).to(tl.int64) * count * 7
    kept += tl.program_id(0).to(tl.int64) * count
    for first in range(0, count, BLOCK):
        rank = first + tl.arange(0, BLOCK)
        own, stays = boxes + tl.minimum(rank, count - 1) * 7, tl.load(kept + rank, rank < count, 0)
        start = boxes + tl.zeros_like(rank)
        if tl.max(stays.to(tl.int32)) > 0:
            for earlier in range(first):
                if tl.load(kept + earlier):
                    stays &= _iou(start + earlier * 7, own) <= max_overlap
            best = tl.min(tl.where(stays, rank, count))
            while best < count:
                stays &= (rank <= best) | (_iou(start + best * 7, own) <= max_overlap)
                best = tl.min(tl.where(stays & (rank > best), rank, count))
            tl.store(kept + rank, stays, rank < count)
        tl.debug_barrier()


@triton.jit
def _iou(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    ax, ay, az, a_dx, a_dy, a_dz, a_yaw = _box(a)
    bx, by, bz, b_dx, b_dy, b_dz, b_yaw = _box(b)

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
    union = tl.maximum(a_dx * a_dy * a_dz + b_dx * b_dy * b_dz - shared, _MIN_UNION)
    return tl.minimum(shared / union, 1.0)
