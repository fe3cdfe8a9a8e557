"""The directions of the upright surfaces around each candidate.

Furniture is mostly parallel to its own sides and to the walls. PointNet++ takes very long to learn to
measure that, while a few sums over the points give it at once.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.layers import Linear
from rgbdet.models.points.pointnet import PointSet
from rgbdet.ops.neighbours import squared_distances

# The ball query around each seed, in metres and points. Stored models were trained with these.
_PATCH_RADIUS, _PATCH_POINTS = 0.22, 24
_SCALES = (0.3, 0.7, 5.0)
"""The Gaussian widths in metres around a candidate: for its own sides, its neighbours, and the room."""


class SurfaceDirections(nn.Module):
    """Embeds `directions_around` each candidate in `width` channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = Linear(5 * len(_SCALES), width)

    def forward(self, candidates: PointSet, seeds: Tensor, cloud: Tensor) -> PointSet:
        """Adds that embedding to the candidates' features. `seeds` and `cloud` are (B, N, 3) metres."""
        cues = directions_around(candidates.positions.detach(), seeds, cloud)
        return candidates._replace(features=candidates.features + self.embed(cues))


def directions_around(centres: Tensor, seeds: Tensor, cloud: Tensor) -> Tensor:
    """The dominant horizontal direction of the surfaces near each centre, at each of `_SCALES`.

    Directions are averaged as vectors at twice their angle, where opposite ones agree, and at four times it,
    where perpendicular ones agree too.

    Args:
        centres: (B, M, 3) in metres.
        seeds: (B, S, 3), the centres of the surface patches.
        cloud: (B, N, 3).

    Returns:
        (B, M, 5 * scales): the fourfold vector's direction and length, and the twofold vector.
    """
    index = ops.ball_query(cloud, seeds, _PATCH_RADIUS, _PATCH_POINTS)
    footprints = ops.gather_rows(cloud[..., :2], index)
    x, y = (footprints - footprints.mean(2, keepdim=True)).unbind(-1)
    # Seen from above, an upright surface is a line and gives a unit vector; a level one gives almost none.
    spread = (x * x + y * y).mean(-1) + 1e-6
    cos, sin = (x * x - y * y).mean(-1) / spread, 2 * (x * y).mean(-1) / spread
    filled = (index != index[..., :1]).to(cloud.dtype).mean(-1)
    confidence = filled.square() * (cos * cos + sin * sin)
    patches = torch.stack([cos * cos - sin * sin, 2 * cos * sin, cos, sin], dim=-1) * confidence[..., None]

    squared, cues = squared_distances(centres, seeds), []
    for scale in _SCALES:
        nearness = (squared / (-2 * scale**2)).clamp(min=-30).softmax(-1)
        fourfold, twofold = (nearness @ patches).chunk(2, dim=-1)
        cues += [
            functional.normalize(fourfold, dim=-1, eps=1e-4),
            4 * fourfold.norm(dim=-1, keepdim=True),
            4 * twofold,
        ]
    return torch.cat(cues, dim=-1)
