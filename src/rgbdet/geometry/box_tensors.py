"""Geometry on tensors of boxes. A box is (..., 7): its centre and size in metres, and its yaw in radians."""

from math import pi

import torch
from torch import Tensor


def rotate_z(vectors: Tensor, yaw: Tensor) -> Tensor:
    """Rotates (..., 3) vectors counter-clockwise about z, by (..., 1) radians."""
    (x, y, z), cos, sin = vectors.chunk(3, dim=-1), yaw.cos(), yaw.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos, z], dim=-1)


def wrap_angle(angles: Tensor) -> Tensor:
    """The same directions, in [-pi, pi)."""
    return (angles + pi) % (2 * pi) - pi


def min_max_corners(center: Tensor, size: Tensor) -> Tensor:
    """The (..., 2 D) lowest and highest corners of axis-aligned boxes, from (..., D) centres and sizes."""
    return torch.cat([center - size / 2, center + size / 2], dim=-1)


def center_and_size(corners: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `min_max_corners`."""
    low, high = corners.chunk(2, dim=-1)
    return (low + high) / 2, high - low


def quarter_turns_between(yaw: Tensor, target: Tensor) -> Tensor:
    """The whole number of quarter turns that brings each `yaw` nearest to its `target`."""
    return ((target - yaw) / (pi / 2)).round()


def rotate_heading(boxes: Tensor, quarters: Tensor) -> Tensor:
    """The same solids, with their fronts (..., 1) quarter turns further round. Length and width may swap."""
    footprint = torch.where(quarters % 2 == 1, boxes[..., 3:5].flip(-1), boxes[..., 3:5])
    return torch.cat([boxes[..., :3], footprint, boxes[..., 5:6], boxes[..., 6:] + quarters * pi / 2], -1)


def align_heading(boxes: Tensor, others: Tensor) -> Tensor:
    """The same solids, each with the front that is nearest to the other box's."""
    return rotate_heading(boxes, quarter_turns_between(boxes[..., 6:], others[..., 6:]))
