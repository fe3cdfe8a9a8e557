"""TSFF's constraint fusion: 2D boxes decide which votes become candidates, and which are pooled together."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.fusion.boxes_2d import Boxes2d, first_true
from rgbdet.models.layers import Linear
from rgbdet.models.points.pointnet import PointSet, SetAbstraction
from rgbdet.models.settings.parts import ConstraintSettings
from rgbdet.ops.neighbours import squared_distances

_EDGE = 0.01
"""Votes are clamped to this share inside the image, as a detected box seldom quite reaches its edge."""


class Constrained(NamedTuple):
    copies: Tensor
    """(B, K + 1, N): the votes that each 2D box has a copy of. The last row is the votes in no box."""
    labels: Tensor
    """(B, M) each candidate's row of `copies`."""
    boxes: Boxes2d


class Constraint(nn.Module):
    def __init__(
        self, settings: ConstraintSettings, width: int, class_count: int, *, knows_all: bool
    ) -> None:
        """Unless the 2D detector `knows_all` the classes, half of the candidates are votes in no box."""
        super().__init__()
        self.settings, self.class_count, self.knows_all = settings, class_count, knows_all
        self.embed = Linear(class_count, width, bias=False)

    def forward(
        self, votes: PointSet, aggregation: SetAbstraction, batch: Batch
    ) -> tuple[PointSet, Constrained]:
        """The candidates of votes in furthest-point order."""
        boxes = Boxes2d.of(batch, self.settings.min_score, self.class_count)
        if self.training:
            is_shown = torch.rand_like(boxes.corners[:, :1, 0]) >= self.settings.hidden_share
            boxes = boxes._replace(exists=boxes.exists & is_shown)
        pooling, positions = aggregation.settings, votes.positions.detach()
        copies = votes_in_boxes(positions, boxes, batch)
        labels, rows = sample_round_robin(copies, pooling.count, 0 if self.knows_all else pooling.count // 2)
        centres = ops.gather_rows(votes.positions, rows)

        is_near = squared_distances(centres.detach(), positions) < pooling.radius**2
        neighbours, is_found = first_true(is_near & ops.gather_rows(copies, labels), pooling.neighbours)
        pooled = aggregation(votes, centres, neighbours.where(is_found, neighbours[..., :1])).features
        semantics = boxes.semantics_at(labels, labels < boxes.exists.shape[1])
        return PointSet(centres, pooled + self.embed(semantics)), Constrained(copies, labels, boxes)


def votes_in_boxes(votes: Tensor, boxes: Boxes2d, batch: Batch) -> Tensor:
    """`Constrained.copies` of (B, N, 3) votes."""
    places, _, is_ahead = batch.project_unclamped(votes)
    places = places.clamp(_EDGE, 1 - _EDGE)[:, None]
    low, high = boxes.corners[:, :, None].chunk(2, dim=-1)
    is_inside = ((low <= places) & (places <= high)).all(-1) & boxes.exists[..., None] & is_ahead[:, None]
    return torch.cat([is_inside, ~is_inside.any(1, keepdim=True)], dim=1)


def sample_round_robin(copies: Tensor, count: int, reserved: int) -> tuple[Tensor, Tensor]:
    """(B, count) labels and votes. The boxes take turns, each giving its next vote.

    Votes in no box get `reserved` places, and any that the boxes cannot fill.
    """
    _, label_count, vote_count = copies.shape
    in_boxes, in_none = copies.cumsum(-1).split([label_count - 1, 1], dim=1)
    rounds = torch.cat([in_boxes, (in_none + vote_count) * (in_none > reserved)], dim=1)
    # With its own index in each key there are no ties, which devices would break differently.
    rounds = rounds.masked_fill(~copies, 3 * vote_count).flatten(1)
    keys = rounds * rounds.shape[1] + torch.arange(rounds.shape[1], device=rounds.device)
    chosen = keys.topk(count, largest=False).indices
    return chosen // vote_count, chosen % vote_count
