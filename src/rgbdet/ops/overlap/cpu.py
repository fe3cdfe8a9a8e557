"""Box overlap on the CPU: the definition's integral in float64, for the pairs that can touch."""

import math

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel
from rgbdet.ops.overlap import MIN_EDGE_LENGTH, MIN_UNION
from rgbdet.ops.overlap.broadcasting import pair_up


@kernel(torch.float32, torch.float64, inference_only=True)
def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    a, b, iou, grid = pair_up(a, b)
    parallel_for(_paired_iou, iou.numel(), 10, a, b, grid)
    return iou


@kernel(torch.float32, torch.float64)
def suppress_overlapping(boxes: Tensor, scores: Tensor, eligible: Tensor, max_overlap: float) -> Tensor:
    rows, count = scores.shape
    kept = eligible.clone(memory_format=torch.contiguous_format)
    order = scores.argsort(dim=1, descending=True, stable=True)
    parallel_for(_rotated_nms, rows, count * count, boxes[None], order, kept, float(max_overlap))
    return kept


@compiled
def _rotated_nms(start: int, stop: int, boxes: Array, order: Array, kept: Array, max_overlap: float) -> None:
    for row in range(start, stop):
        winners, count = np.empty(order.shape[1], np.int64), 0
        for index in order[row]:
            if kept[row, index]:
                box = _box(boxes, 0, row, index)
                for winner in range(count):
                    if _iou(_box(boxes, 0, row, winners[winner]), box) > max_overlap:
                        kept[row, index] = False
                        break
                else:
                    winners[count] = index
                    count += 1


@compiled
def _paired_iou(start: int, stop: int, a: Array, b: Array, iou: Array) -> None:
    _, rows, columns = iou.shape
    for line in range(start // columns, (stop - 1) // columns + 1):
        i, j = divmod(line, rows)
        ai, aj = min(i, a.shape[0] - 1), min(j, a.shape[1] - 1)
        bi, bj = min(i, b.shape[0] - 1), min(j, b.shape[1] - 1)
        for k in range(max(start - line * columns, 0), min(stop - line * columns, columns)):
            first, second = _box(a, ai, aj, min(k, a.shape[2] - 1)), _box(b, bi, bj, min(k, b.shape[2] - 1))
            iou[i, j, k] = _iou(first, second)


@compiled
def _box(boxes: Array, i: int, j: int, k: int) -> tuple[float, ...]:
    x, y, z = np.float64(boxes[i, j, k, 0]), np.float64(boxes[i, j, k, 1]), np.float64(boxes[i, j, k, 2])
    dx, dy, dz = np.float64(boxes[i, j, k, 3]), np.float64(boxes[i, j, k, 4]), np.float64(boxes[i, j, k, 5])
    return x, y, z, dx, dy, dz, np.float64(boxes[i, j, k, 6])


@compiled
def _iou(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    ax, ay, az, a_dx, a_dy, a_dz, a_yaw = a
    bx, by, bz, b_dx, b_dy, b_dz, b_yaw = b
    x, y = bx - ax, by - ay
    height = min(az + a_dz / 2, bz + b_dz / 2) - max(az - a_dz / 2, bz - b_dz / 2)
    reach = (math.sqrt(a_dx * a_dx + a_dy * a_dy) + math.sqrt(b_dx * b_dx + b_dy * b_dy)) / 2
    if not (x * x + y * y < reach * reach and min(height, a_dx, a_dy, b_dx, b_dy) > 0):
        return 0.0

    cos, sin = math.cos(a_yaw), math.sin(a_yaw)
    x, y = x * cos + y * sin, y * cos - x * sin
    cos, sin = math.cos(b_yaw - a_yaw), math.sin(b_yaw - a_yaw)
    if 2 * abs(x) >= a_dx + abs(b_dx * cos) + abs(b_dy * sin):
        return 0.0
    if 2 * abs(y) >= a_dy + abs(b_dx * sin) + abs(b_dy * cos):
        return 0.0
    area = 0.0
    x0, y0 = x - b_dx / 2 * cos - b_dy / 2 * sin, y - b_dx / 2 * sin + b_dy / 2 * cos
    for along, across in ((b_dx, b_dy), (b_dx, -b_dy), (-b_dx, -b_dy), (-b_dx, b_dy)):
        x1, y1 = x + along / 2 * cos - across / 2 * sin, y + along / 2 * sin + across / 2 * cos
        left, right, start, end = _clamp_segment(x0, x1, a_dx / 2)
        low, high, enter, leave = _clamp_segment(y0 + (y1 - y0) * start, y0 + (y1 - y0) * end, a_dy / 2)
        area += (right - left) * (low + (high - low) * (1 - (enter + leave) / 2))
        x0, y0 = x1, y1
    shared = area * height if area > 0 else 0.0
    return min(shared / max(a_dx * a_dy * a_dz + b_dx * b_dy * b_dz - shared, MIN_UNION), 1.0)


@compiled
def _clamp_segment(first: float, last: float, limit: float) -> tuple[float, float, float, float]:
    low, high = min(max(first, -limit), limit), min(max(last, -limit), limit)
    scale = 1.0 if abs(last - first) < MIN_EDGE_LENGTH else 1 / (last - first)
    return low, high, min(max((low - first) * scale, 0.0), 1.0), 1 - min(max((last - high) * scale, 0.0), 1.0)
