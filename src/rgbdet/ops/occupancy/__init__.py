"""Counting points on a grid in each box's own axes."""

import torch
from torch import Tensor

from rgbdet.ops.containment import box_terms
from rgbdet.ops.dispatch import op


@op("BN3", "BM7")
def occupancy(points: Tensor, boxes: Tensor, side: int, layers: int) -> Tensor:
    """(B, M, side, side, layers): how many of (B, N, 3) points lie in each cell of (B, M, 7) boxes.

    The cells run along a box's own x, y and z. There is no gradient.
    """
    x, y, z = (points[:, None, :, axis] - boxes[:, :, None, axis] for axis in range(3))
    *halves, cos, sin = box_terms(boxes)[:, :, None, 3:].unbind(-1)
    offsets, cell, is_inside = (x * cos + y * sin, y * cos - x * sin, z), torch.zeros_like(x), x == x
    for offset, half, cells in zip(offsets, halves, (side, side, layers), strict=True):
        place = (offset + half) * (cells / 2 / half)
        cell, is_inside = cell * cells + place.floor(), is_inside & (place >= 0) & (place < cells)
    counts = x.new_zeros(*boxes.shape[:2], side * side * layers)
    counts = counts.scatter_add(2, cell.where(is_inside, 0).long(), is_inside.to(x.dtype))
    return counts.unflatten(2, (side, side, layers))
