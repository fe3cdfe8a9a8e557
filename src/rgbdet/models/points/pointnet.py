"""PointNet++: from a cloud to seeds with features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rgbdet import ops
from rgbdet.models.layers import NormedLinear, normed_mlp
from rgbdet.models.settings import AbstractionSettings, PointSettings


class PointSet(NamedTuple):
    positions: Tensor
    """(B, N, 3)"""
    features: Tensor
    """(B, N, C)"""


class SetAbstraction(nn.Module):
    """Gives each centre the maximum, over its neighbours, of an MLP on their offsets and features."""

    def __init__(self, settings: AbstractionSettings, width_in: int) -> None:
        super().__init__()
        self.settings = settings
        self.first = NormedLinear(3 + width_in, settings.widths[0])
        self.rest = normed_mlp(*settings.widths)

    def forward(self, points: PointSet, centres: Tensor, index: Tensor | None = None) -> PointSet:
        """A (B, M, K) `index` names the neighbours. Otherwise they are the first within the radius."""
        radius, count = self.settings.radius, self.settings.neighbours
        if index is None:
            index = ops.ball_query(points.positions.detach(), centres.detach(), radius, count)
        weight, bias = (self.first.linear.weight, None) if self.first.norm.training else self.first.folded()

        # The first layer is linear, so it is applied once to each point and each centre, before pairing them.
        axes = weight[:, :3].T / radius
        feature_terms = ops.linear(points.features, weight[:, 3:], bias)
        point_terms = _add_position_terms(feature_terms, points.positions, axes)
        centre_terms = _add_position_terms(axes.new_zeros(1), centres, -axes)

        if self.settings.pool_early:
            # A norm that turns a channel over would otherwise find its maximum only before it is folded in.
            sign = self.first.norm.weight.detach().sign() if self.first.norm.training else 1
            pooled = ops.neighbour_max(point_terms * sign, index) * sign + centre_terms
            features = self.rest(self.first.activate(pooled) if self.first.norm.training else pooled.relu())
        elif self.first.norm.training:
            pairs = (ops.gather_rows(point_terms, index) + centre_terms[:, :, None]).to(feature_terms.dtype)
            pairs = self.rest(self.first.activate(pairs)).flatten(1, 2)
            own_pairs = torch.arange(pairs.shape[1], device=index.device).view_as(index[0]).expand_as(index)
            features = ops.neighbour_max(pairs, own_pairs)
        else:
            layers = [layer.folded() for layer in self.rest if isinstance(layer, NormedLinear)]
            features = ops.pooled_mlp(point_terms, centre_terms, index, layers)
        return PointSet(centres, features)


def _add_position_terms(terms: Tensor, positions: Tensor, axes: Tensor) -> Tensor:
    """`terms + positions @ axes`, in full precision: these are large numbers whose differences matter."""
    for axis in range(3):
        terms = torch.addcmul(terms, positions[..., axis, None], axes[axis].contiguous())
    return terms


class PointNet(nn.Module):
    """Set abstractions down, then feature propagation back up to the second level."""

    def __init__(self, settings: PointSettings) -> None:
        super().__init__()
        widths = [1, *(level.widths[-1] for level in settings.levels)]
        self.counts = [level.count for level in settings.levels]
        self.down = nn.ModuleList(map(SetAbstraction, settings.levels, widths))
        self.up = nn.ModuleList()
        self.width = widths[-1]
        for skip_width in reversed(widths[2:-1]):
            self.up.append(normed_mlp(self.width + skip_width, settings.seed_width, settings.seed_width))
            self.width = settings.seed_width

    def forward(self, cloud: Tensor) -> PointSet:
        """The seeds of a (B, N, 4) cloud, in furthest-point order."""
        levels = [PointSet(cloud[..., :3].contiguous(), cloud[..., 3:])]
        # Sampling again from a furthest-point sample gives its prefix, so one sampling serves every level.
        centres = ops.gather_rows(
            levels[0].positions, ops.furthest_points(levels[0].positions, max(self.counts))
        )
        for abstraction, count in zip(self.down, self.counts, strict=True):
            levels.append(abstraction(levels[-1], centres[:, :count].contiguous()))
        coarse = levels.pop()
        for propagation in self.up:
            fine = levels.pop()
            spread = ops.interpolate_three_nearest(*coarse, fine.positions)
            coarse = PointSet(fine.positions, propagation(torch.cat([spread, fine.features], dim=-1)))
        return coarse
