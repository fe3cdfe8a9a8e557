"""Hough voting: from seeds to votes, and from votes to candidates."""

from torch import nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.layers import ExactLinear, Linear, normed_mlp
from rgbdet.models.points.pointnet import PointSet, SetAbstraction
from rgbdet.models.settings import PointSettings


class Voting(nn.Module):
    def __init__(self, settings: PointSettings, width: int) -> None:
        super().__init__()
        self.settings = settings
        self.mlp = normed_mlp(width, width, width, bias=True)
        self.offset = ExactLinear(width, 3)
        self.residual = Linear(width, width)
        self.aggregation = SetAbstraction(settings.candidates, width)

    def forward(self, seeds: PointSet) -> tuple[PointSet, PointSet]:
        """The votes of seeds in furthest-point order, and the candidates that pool them."""
        hidden = self.mlp(seeds.features)
        features = functional.normalize(seeds.features + self.residual(hidden), dim=-1)
        votes = PointSet(seeds.positions + self.offset(hidden), features)

        count = self.settings.candidates.count
        if self.training and self.settings.sample_in_training == "votes":
            centres = ops.gather_rows(votes.positions, ops.furthest_points(votes.positions.detach(), count))
        else:
            centres = votes.positions[:, :count]
        return votes, self.aggregation(votes, centres)
