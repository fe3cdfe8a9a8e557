"""Hough voting: from seeds to votes, and from votes to candidates."""

from torch import nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.layers import ExactLinear, Linear, normed_mlp
from rgbdet.models.points.pointnet import PointSet, SetAbstraction
from rgbdet.models.settings.parts import PointSettings


class Voting(nn.Module):
    """VoteNet's voting module and vote aggregation."""

    def __init__(
        self, settings: PointSettings, width: int, hidden: int, *, is_fps_ordered: bool = True
    ) -> None:
        """Takes seeds of `width` channels. `is_fps_ordered` says that they are in furthest-point order."""
        super().__init__()
        self.settings, self.is_fps_ordered = settings, is_fps_ordered
        self.mlp = normed_mlp(width, width, hidden, bias=True)
        self.offset = ExactLinear(hidden, 3)
        self.residual = Linear(hidden, width)
        self.aggregation = SetAbstraction(settings.candidates, width)

    def forward(self, seeds: PointSet) -> PointSet:
        """One vote for each of (B, N) seeds: a position in metres, and features of unit length."""
        hidden = self.mlp(seeds.features)
        features = functional.normalize(seeds.features + self.residual(hidden), dim=-1)
        return PointSet(seeds.positions + self.offset(hidden), features)

    def propose(self, seeds: PointSet, votes: PointSet) -> PointSet:
        """The (B, M) candidates: votes chosen by furthest point sampling, each pooling those near it."""
        count = self.settings.candidates.count
        by_votes = self.training and self.settings.sample_in_training == "votes"
        if self.is_fps_ordered and not by_votes:
            return self.aggregation(votes, votes.positions[:, :count])
        chosen = ops.furthest_points(votes.positions.detach() if by_votes else seeds.positions, count)
        return self.aggregation(votes, ops.gather_rows(votes.positions, chosen))
