"""Counting points on boxes' grids on the CPU."""

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.containment import box_terms
from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel


@kernel(torch.float32)
def occupancy(points: Tensor, boxes: Tensor, side: int, layers: int) -> Tensor:
    counts = boxes.new_zeros(*boxes.shape[:2], side, side, layers)
    for cloud, terms, counted in zip(points, box_terms(boxes), counts, strict=True):
        parallel_for(_count, len(terms), len(cloud) // 4, cloud.T, terms, counted)
    return counts


@compiled
def _count(start: int, stop: int, axes: Array, terms: Array, counts: Array) -> None:
    side, layers = counts.shape[2:]
    cells, size = np.empty(axes.shape[1], np.int32), side * side * layers
    for box in range(start, stop):
        cx, cy, cz, half_x, half_y, half_z, cos, sin = terms[box]
        scale_x, scale_y = np.float32(side / 2) / half_x, np.float32(side / 2) / half_y
        scale_z = np.float32(layers / 2) / half_z
        for point in range(len(cells)):
            x, y, z = axes[0, point] - cx, axes[1, point] - cy, axes[2, point] - cz
            i, j = (x * cos + y * sin + half_x) * scale_x, (y * cos - x * sin + half_y) * scale_y
            k = (z + half_z) * scale_z
            is_inside = (i >= 0) & (i < side) & (j >= 0) & (j < side) & (k >= 0) & (k < layers)
            # Points come in random order, so a branch would be mispredicted. Spare cells take those outside.
            cell = (np.floor(i) * np.float32(side) + np.floor(j)) * np.float32(layers) + np.floor(k)
            cells[point] = cell if is_inside else np.float32(size + (point & 15))
        tally = np.zeros(size + 16, np.int32)
        for index in cells:
            tally[index] += 1
        counts[box] = tally[:size].reshape(side, side, layers)
