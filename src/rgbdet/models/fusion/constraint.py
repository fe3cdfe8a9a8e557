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
    """How the constraint grouped N votes by K 2D boxes, and chose M candidates."""

    copies: Tensor
    """(B, K + 1, N): which votes project into each 2D box. The last row marks those in no box."""
    labels: Tensor
    """(B, M) each candidate's row of `copies`."""
    boxes: Boxes2d


class Constraint(nn.Module):
    """Samples and groups the votes within each 2D box, and adds the box's class to the features."""

    def __init__(
        self, settings: ConstraintSettings, width: int, class_count: int, *, knows_all: bool
    ) -> None:
        """Builds the class embedding.

        Args:
            settings: the thresholds.
            width: the candidates' channels.
            class_count: the 2D detector's.
            knows_all: whether it has all the model's classes. If not, half of the candidates are reserved for
                votes in no box.
        """
        super().__init__()
        self.settings, self.class_count, self.knows_all = settings, class_count, knows_all
        self.embed = Linear(class_count, width, bias=False)

    def forward(
        self, votes: PointSet, aggregation: SetAbstraction, batch: Batch
    ) -> tuple[PointSet, Constrained]:
        """The (B, M) candidates that `aggregation` pools from (B, N) votes in furthest-point order."""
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
    """`Constrained.copies` for (B, N, 3) votes in metres."""
    places, _, is_ahead = batch.project_unclamped(votes)
    places = places.clamp(_EDGE, 1 - _EDGE)[:, None]
    low, high = boxes.corners[:, :, None].chunk(2, dim=-1)
    is_inside = ((low <= places) & (places <= high)).all(-1) & boxes.exists[..., None] & is_ahead[:, None]
    return torch.cat([is_inside, ~is_inside.any(1, keepdim=True)], dim=1)


def sample_round_robin(copies: Tensor, count: int, reserved: int) -> tuple[Tensor, Tensor]:
    """Chooses candidates by taking the next vote from each 2D box in turn.

    Args:
        copies: as in `Constrained`.
        count: how many to choose.
        reserved: how many are votes in no box. Such votes also fill any places that the boxes cannot.

    Returns:
        (B, count) rows of `copies`, and (B, count) indices of the votes.
    """
    _, label_count, vote_count = copies.shape
    in_boxes, in_none = copies.cumsum(-1).split([label_count - 1, 1], dim=1)
    rounds = torch.cat([in_boxes, (in_none + vote_count) * (in_none > reserved)], dim=1)
    # Each key includes its index, since devices would break ties differently.
    rounds = rounds.masked_fill(~copies, 3 * vote_count).flatten(1)
    keys = rounds * rounds.shape[1] + torch.arange(rounds.shape[1], device=rounds.device)
    chosen = keys.topk(count, largest=False).indices
    return chosen // vote_count, chosen % vote_count
