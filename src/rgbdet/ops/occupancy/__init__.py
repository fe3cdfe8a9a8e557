"""Voxelising the points inside each box, in that box's own axes."""

import torch
from torch import Tensor

from rgbdet.ops.containment import box_offsets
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
    offsets, halves = box_offsets(points, boxes), (boxes[..., 3:6] / 2).split(1, dim=-1)
    cell, is_inside = torch.zeros_like(offsets[0]), ~offsets[0].isnan()
    for offset, half, cells in zip(offsets, halves, (side, side, layers), strict=True):
        place = (offset + half) * (cells / 2 / half)
        cell, is_inside = cell * cells + place.floor(), is_inside & (place >= 0) & (place < cells)
    counts = cell.new_zeros(*boxes.shape[:2], side * side * layers)
    counts = counts.scatter_add(2, cell.where(is_inside, 0).long(), is_inside.to(cell.dtype))
    return counts.unflatten(2, (side, side, layers))
