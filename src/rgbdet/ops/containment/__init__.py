"""Which points lie in which boxes."""

from torch import Tensor

from rgbdet.ops.dispatch import Op


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """(B, M, N) whether each of (B, M, 7) boxes holds each of (B, N, 3) points.

    Its top and bottom faces belong to a box and its sides do not. A box with a negative size holds nothing.
    """
    x, y, z = (points[:, None, :, axis] - boxes[:, :, None, axis] for axis in range(3))
    dx, dy, dz, yaw = boxes[:, :, None, 3:].unbind(-1)
    along, across = x * yaw.cos() + y * yaw.sin(), y * yaw.cos() - x * yaw.sin()
    return (along.abs() < dx / 2) & (across.abs() < dy / 2) & (z.abs() <= dz / 2)


@Op
def count_points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """(B, M) how many of (B, N, 3) points each of (B, M, 7) boxes holds."""
    return points_in_boxes(points, boxes).sum(-1)
