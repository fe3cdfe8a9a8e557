"""Seeds whose spacing and neighbourhoods follow the scene's scale.

Sampling and grouping happen in view space, where a length is a share of the distance from the camera. A cup
at 0.4 m and a sofa at 6 m then get about as many seeds, and neighbourhoods that suit them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.layers import normed_mlp
from rgbdet.models.settings.parts import AbstractionSettings

MIN_RANGE = 0.1
"""Metres. No depth camera reads nearer, and a frame with no depth has all its points at the origin."""
_DEPTH_WEIGHT = 0.6
"""Of the log range in view space. At 1, floors seen at a grazing angle would take too many seeds."""
_POINTS_A_SEED = 4
"""Seeds are chosen among this many points each. With more, sampling is slower and finds more stray points."""
_PATCH_SCALES = (1.0, 2.5)
"""The radii of the patches that describe a seed's surface, in units of the first level's radius."""
_CUES_A_PATCH, _CUES_A_SEED = 12, 9


class Seeds(NamedTuple):
    """(B, S) seeds in furthest-point order."""

    positions: Tensor
    """(B, S, 3) metres."""
    features: Tensor
    """(B, S, C)"""
    point_index: Tensor
    """(B, S) their places in the cloud."""
    in_view: Tensor
    """(B, S, 3) their positions in view space."""
    directions: Tensor
    """(B, S, 2) their surface's direction from above, at four times its angle. It is short unless upright."""


def ranges_of(positions: Tensor) -> Tensor:
    """(..., 1) metres from the camera to (..., 3) positions."""
    return positions.norm(dim=-1, keepdim=True).clamp(min=MIN_RANGE)


def to_view_space(points: Tensor) -> Tensor:
    """Maps (B, N, 3) points so that nearby distances are divided by the range, and directions are kept.

    Across the mean viewing direction it is a stereographic projection, and along it the log of the range.
    """
    ranges = ranges_of(points)
    rays = points / ranges
    axis = functional.normalize(rays.mean(1, keepdim=True), dim=-1)
    along = (rays * axis).sum(-1, keepdim=True)
    return 2 * (rays - along * axis) / (1 + along).clamp(min=0.1) + _DEPTH_WEIGHT * axis * ranges.log()


class SeedEncoder(nn.Module):
    """Samples the seeds, and describes the surface at each by its moments.

    A PointNet would take far longer to learn to measure a normal than these sums take.
    """

    def __init__(self, settings: AbstractionSettings, width: int, point_count: int) -> None:
        """A cloud of `point_count` points gets `settings.count` seeds, and half of it half as many."""
        super().__init__()
        self.settings, self.width, self.point_count = settings, width, point_count
        self.mlp = normed_mlp(len(_PATCH_SCALES) * _CUES_A_PATCH + _CUES_A_SEED, *settings.widths, width)

    def forward(self, cloud: Tensor) -> Seeds:
        """The seeds of a `Batch`'s (B, N, 4) points."""
        count, points = self.settings.count * cloud.shape[1] // self.point_count, cloud[..., :3]
        in_view = to_view_space(points)
        index = ops.furthest_points(in_view[:, : _POINTS_A_SEED * count].contiguous(), count)
        seeds, seeds_in_view = ops.gather_rows(cloud, index), ops.gather_rows(in_view, index)
        positions, heights = seeds[..., :3], seeds[..., 3:]
        patches = []
        for scale in _PATCH_SCALES:
            radius = scale * self.settings.radius
            neighbours = ops.ball_query(in_view, seeds_in_view, radius, self.settings.neighbours)
            patches.append(_describe_patches(points, positions, neighbours, radius))
        directions, ranges = (patches[0][..., :2] + patches[1][..., :2]) / 2, ranges_of(positions)
        place = [
            heights.clamp(-0.2, 3.0),
            heights.clamp(0.0, 0.2),
            positions[..., 2:].clamp(-2, 2),
            ranges.log(),
        ]
        cues = [*patches, *place, positions / ranges, room_direction(directions).expand_as(directions)]
        return Seeds(positions, self.mlp(torch.cat(cues, dim=-1)), index, seeds_in_view, directions)


def room_direction(directions: Tensor) -> Tensor:
    """(B, 1, 2) the unit vector along which most of (B, S, 2) `Seeds.directions` lie."""
    return functional.normalize(directions.mean(1, keepdim=True), dim=-1, eps=1e-3)


def _describe_patches(points: Tensor, seeds: Tensor, neighbours: Tensor, radius: float) -> Tensor:
    """(B, S, 12): the direction at four times and twice its angle, the normal, its fullness and flatness."""
    ranges = ranges_of(seeds)
    offsets = (ops.gather_rows(points, neighbours) - seeds[:, :, None]) / (radius * ranges[..., None])
    mean = offsets.mean(2)
    x, y, z = (offsets - mean[:, :, None]).permute(3, 0, 1, 2).contiguous()
    xx, yy, zz, xy, xz, yz = ((a * b).mean(-1) for a, b in ((x, x), (y, y), (z, z), (x, y), (x, z), (y, z)))
    # The covariance's adjugate is the normal times itself, for a flat patch. It needs no eigenvectors.
    nxx, nyy, nzz = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    nxy, nxz, nyz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    trace = nxx + nyy + nzz + 1e-5
    cos, sin = (nxx - nyy) / trace, 2 * nxy / trace
    adjugate = torch.stack([nxx, nxy, nxz, nxy, nyy, nyz, nxz, nyz, nzz], -1).unflatten(-1, (3, 3))
    normal = functional.normalize(-(adjugate * seeds[:, :, None]).sum(-1), dim=-1, eps=1e-6)
    thickness = ((xx * nxx + xy * nxy + xz * nxz).clamp(min=0) / trace + 1e-8).sqrt()
    filled = (neighbours != neighbours[..., :1]).to(points.dtype).mean(-1)
    scalars = torch.stack([cos * cos - sin * sin, 2 * cos * sin, cos, sin, thickness, filled], dim=-1)
    return torch.cat([scalars, normal, mean], dim=-1)
