"""Counting points in boxes on the CPU."""

import torch
from torch import Tensor

from rgbdet.ops.containment import box_terms
from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel


@kernel(torch.float32, torch.float64)
def count_points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    counts = boxes.new_empty(boxes.shape[:2], dtype=torch.long)
    for cloud, terms, counted in zip(points, box_terms(boxes), counts, strict=True):
        parallel_for(_count, len(terms), len(cloud) // 8, cloud.T, terms, counted)
    return counts


@compiled
def _count(start: int, stop: int, axes: Array, terms: Array, counts: Array) -> None:
    for box in range(start, stop):
        cx, cy, cz, half_x, half_y, half_z, cos, sin = terms[box]
        inside = 0
        for point in range(axes.shape[1]):
            x, y, z = axes[0, point] - cx, axes[1, point] - cy, axes[2, point] - cz
            inside += (
                (abs(x * cos + y * sin) < half_x) & (abs(y * cos - x * sin) < half_y) & (abs(z) <= half_z)
            )
        counts[box] = inside
