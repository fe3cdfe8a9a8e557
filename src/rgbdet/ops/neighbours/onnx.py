"""Neighbour searches by TopK, since ONNX has no sorted search."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import kernel
from rgbdet.ops.neighbours import squared_distances, squared_radius

# For each square metre outside the ball. Any excess then ranks a point after all that are inside.
_PENALTY = 2.0**60


@kernel(torch.float32)
def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """Distances come from a matrix product, so a point within rounding of the radius may change sides."""
    total = points.shape[1]
    if count > total:
        return NotImplemented
    ones, limit = torch.ones_like(points[..., :1]), squared_radius(radius, points.dtype)
    of_points = torch.cat([-2 * points, points.square().sum(-1, keepdim=True), ones], dim=-1)
    excess = centres.square().sum(-1, keepdim=True) - limit
    of_centres = _PENALTY * torch.cat([centres, torch.ones_like(excess), excess], dim=-1)
    ranks = (of_centres @ of_points.mT).relu() + torch.arange(total, dtype=points.dtype)
    index = ranks.topk(count, largest=False).values.clamp(max=total).long()
    return torch.where(index < total, index, index[..., :1] % total)


@kernel(torch.float32)
def three_nearest(sources: Tensor, targets: Tensor) -> Tensor:
    return squared_distances(targets, sources).topk(min(3, sources.shape[1]), largest=False).indices
