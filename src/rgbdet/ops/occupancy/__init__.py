"""Voxelising the points inside each box, in that box's own axes."""

import torch
from torch import Tensor

from rgbdet.ops.containment import box_terms
from rgbdet.ops.dispatch import op


@op("BN3", "BM7")
def occupancy(points: Tensor, boxes: Tensor, side: int, layers: int) -> Tensor:
    """Counts the points in each cell of a grid that fills each box. There is no gradient.

    Args:
        points: (B, N, 3) in metres.
        boxes: (B, M, 7) centre and size in metres, and yaw in radians.
        side: cells along the box's own x, and along its y.
        layers: cells along z.

    Returns:
        (B, M, side, side, layers) counts, in the points' type.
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
