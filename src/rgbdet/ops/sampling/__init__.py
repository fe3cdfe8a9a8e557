"""Exact furthest point sampling (FPS)."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op
from rgbdet.ops.neighbours import squared_distances


@op("BN3")
def furthest_points(points: Tensor, count: int) -> Tensor:
    """Furthest point sampling (FPS), as in PointNet++: each pick is the furthest from all earlier ones.

    The first pick is index 0, and ties go to the lowest index. Any prefix is itself such a sample.

    Args:
        points: (B, N, 3).
        count: how many to pick.

    Returns:
        (B, count) int64 indices into N.
    """
    picks = points.new_zeros(len(points), count, dtype=torch.long)
    nearest = torch.full_like(points[..., 0], torch.inf)
    for step in range(1, count):
        latest = points.take_along_dim(picks[:, step - 1, None, None], dim=1)
        nearest = nearest.minimum(squared_distances(latest, points)[:, 0])
        picks[:, step] = nearest.argmax(dim=1)
    return picks
