"""Which points lie in which boxes."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op
from rgbdet.ops.neighbours import split_against


def box_terms(boxes: Tensor) -> Tensor:
    """(..., 8) centres, half sizes, and the yaws' cosines and sines, of (..., 7) boxes."""
    return torch.cat(
        [boxes[..., :3], boxes[..., 3:6] / 2, boxes[..., 6:].cos(), boxes[..., 6:].sin()], dim=-1
    )


def box_offsets(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(B, M, N) x, y and z of (B, N, 3) points from the centres of (B, M, 7) boxes, in each box's axes."""
    x, y, z = (points[:, None, :, axis] - boxes[:, :, None, axis] for axis in range(3))
    cos, sin = boxes[..., 6:].cos(), boxes[..., 6:].sin()
    return x * cos + y * sin, y * cos - x * sin, z


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """Which points lie in which boxes.

    The top and bottom faces belong to a box and its sides do not. A box with a negative size holds nothing.

    Args:
        points: (B, N, 3) in metres.
        boxes: (B, M, 7) centre and size in metres, and yaw in radians.

    Returns:
        (B, M, N) bool.
    """
    (x, y, z), (half_x, half_y, half_z) = box_offsets(points, boxes), (boxes[..., 3:6] / 2).split(1, dim=-1)
    return (x.abs() < half_x) & (y.abs() < half_y) & (z.abs() <= half_z)


@op("BN3", "BM7")
def count_points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """(B, M) how many of (B, N, 3) points each of (B, M, 7) boxes holds."""
    return torch.cat([points_in_boxes(points, some).sum(-1) for some in split_against(boxes, points)], dim=1)
