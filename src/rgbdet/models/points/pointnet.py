"""PointNet++: from a cloud to seeds with features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rgbdet import ops
from rgbdet.models.layers import NormedLinear, normed_mlp
from rgbdet.models.settings.parts import AbstractionSettings, PointSettings


class PointSet(NamedTuple):
    """Points with features: a level of the backbone, the seeds, the votes or the candidates."""

    positions: Tensor
    """(B, N, 3) in metres."""
    features: Tensor
    """(B, N, C)"""


class FirstLayer(NamedTuple):
    """A set abstraction's first linear layer, split into its weights for positions and for features."""

    point_axes: Tensor
    centre_axes: Tensor
    weight: Tensor
    """For the features."""
    bias: Tensor | None


class SetAbstraction(nn.Module):
    """Gives each centre the maximum, over its neighbours, of an MLP on their offsets and features."""

    fused_weights: FirstLayer | None = None
    """What `first_layer` gives, in a copy whose weights no longer change."""

    def __init__(self, settings: AbstractionSettings, width_in: int) -> None:
        super().__init__()
        self.settings = settings
        self.first = NormedLinear(3 + width_in, settings.widths[0])
        self.rest = normed_mlp(*settings.widths)

    def forward(self, points: PointSet, centres: Tensor, index: Tensor | None = None) -> PointSet:
        """Pools the points around each centre.

        Args:
            points: (B, N), with `width_in` channels.
            centres: (B, M, 3) in metres.
            index: (B, M, K) each centre's neighbours. By default they come from a ball query.

        Returns:
            The (B, M) centres, with the last of the settings' `widths` as their channels.
        """
        radius, count = self.settings.radius, self.settings.neighbours
        if index is None:
            index = ops.ball_query(points.positions.detach(), centres.detach(), radius, count)
        # The first layer is linear, so it is applied once to each point and each centre, before pairing them.
        point_axes, centre_axes, weight, bias = self.fused_weights or self.first_layer()
        feature_terms = ops.linear(points.features, weight, bias)
        point_terms = ops.position_terms(points.positions, point_axes, feature_terms)
        centre_terms = ops.position_terms(centres, centre_axes)

        layers = [layer for layer in self.rest if isinstance(layer, NormedLinear)]
        if self.settings.pool_early and self.first.norm.training:
            # Where the norm's scale is negative, pool the minimum, as inference does once it is folded in.
            sign = self.first.norm.weight.detach().sign()
            pooled = ops.neighbour_max(point_terms * sign, index) * sign + centre_terms
            features = self.rest(self.first.activate(pooled))
        elif self.settings.pool_early:
            features = self.rest((ops.neighbour_max(point_terms, index) + centre_terms).relu_())
        elif self.first.norm.training:
            pairs = self.first.activate(ops.pair_sums(point_terms, centre_terms, index, feature_terms.dtype))
            features = layers[-1].pooled(self.rest[:-1](pairs)) if layers else ops.group_max(pairs)
        else:
            features = ops.pooled_mlp(point_terms, centre_terms, index, [layer.folded() for layer in layers])
        return PointSet(centres, features)

    def first_layer(self) -> FirstLayer:
        """The first layer's weights. Outside training, its batch norm is folded in."""
        weight, bias = (self.first.linear.weight, None) if self.first.norm.training else self.first.folded()
        axes = (weight[:, :3].T / self.settings.radius).contiguous()
        return FirstLayer(axes, -axes, weight[:, 3:].contiguous(), bias)


class PointUNet(nn.Module):
    """Set abstractions down, then feature propagation back up.

    Args:
        levels: the set abstractions.
        width_in, width: of the features that come in, and of those that are propagated.
        up_to: the level whose features it gives. 0 is the input, and 1 the first abstraction.
    """

    def __init__(self, levels: list[AbstractionSettings], width_in: int, width: int, up_to: int) -> None:
        super().__init__()
        widths = [width_in, *(level.widths[-1] for level in levels)]
        self.counts = [level.count for level in levels]
        self.down = nn.ModuleList(map(SetAbstraction, levels, widths))
        self.up = nn.ModuleList()
        self.width = widths[-1]
        for skip_width in reversed(widths[up_to:-1]):
            self.up.append(normed_mlp(self.width + skip_width, width, width))
            self.width = width

    def encode(self, points: PointSet, centres: Tensor) -> PointSet:
        """(B, M, 3) `centres` are in furthest-point order, so each level's centres are a prefix of them."""
        levels = [points]
        for abstraction, count in zip(self.down, self.counts, strict=True):
            levels.append(abstraction(levels[-1], centres[:, :count].contiguous()))
        coarse = levels.pop()
        for propagation in self.up:
            fine = levels.pop()
            spread = ops.interpolate_three_nearest(*coarse, fine.positions)
            coarse = PointSet(fine.positions, propagation(torch.cat([spread, fine.features], dim=-1)))
        return coarse


class PointNet(PointUNet):
    """VoteNet's backbone. The centres of its second level are the seeds."""

    def __init__(self, settings: PointSettings) -> None:
        super().__init__(settings.levels, 1, settings.seed_width, up_to=2)

    def forward(self, cloud: Tensor) -> PointSet:
        """The seeds of a `Batch`'s (B, N, 4) points, in furthest-point order."""
        points = PointSet(cloud[..., :3].contiguous(), cloud[..., 3:])
        index = ops.furthest_points(points.positions, max(self.counts))
        return self.encode(points, ops.gather_rows(points.positions, index))
