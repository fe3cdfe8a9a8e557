"""Counting points on boxes' grids on the CPU."""

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.containment import box_terms
from rgbdet.ops.cpu_runtime import Array, compiled, spread
from rgbdet.ops.dispatch import kernel


@kernel(torch.float32)
def occupancy(points: Tensor, boxes: Tensor, side: int, layers: int) -> Tensor:
    counts = boxes.new_zeros(*boxes.shape[:2], side, side, layers)
    for cloud, terms, counted in zip(points, box_terms(boxes), counts, strict=True):
        spread(_count, len(terms), len(cloud), cloud, terms, counted)
    return counts


@compiled
def _count(start: int, stop: int, points: Array, terms: Array, counts: Array) -> None:
    side, layers = counts.shape[2:]
    for box in range(start, stop):
        cx, cy, cz, half_x, half_y, half_z, cos, sin = terms[box]
        scale_x, scale_y = np.float32(side / 2) / half_x, np.float32(side / 2) / half_y
        scale_z = np.float32(layers / 2) / half_z
        for point in range(len(points)):
            x, y, z = points[point, 0] - cx, points[point, 1] - cy, points[point, 2] - cz
            i, j = (x * cos + y * sin + half_x) * scale_x, (y * cos - x * sin + half_y) * scale_y
            k = (z + half_z) * scale_z
            if (i >= 0) & (i < side) & (j >= 0) & (j < side) & (k >= 0) & (k < layers):
                counts[box, int(i), int(j), int(k)] += 1
