"""DeMF on a new point stream, a transformer over patches of points. docs/extending.md trains and runs it."""

import torch
from torch import nn

from rgbdet import ops
from rgbdet.models.fusion.demf import Demf
from rgbdet.models.heads.box_head import BoxHead
from rgbdet.models.heads.selection import select
from rgbdet.models.image.stream import frozen_stream
from rgbdet.models.layers import ExactLinear, normed_mlp
from rgbdet.models.points.pointnet import PointSet
from rgbdet.models.system import System
from rgbdet.models.votenet import VoteOutputs, voting_losses


class PatchDemf(System):
    def __init__(self, settings, classes):
        super().__init__(settings, classes)
        width, head_count = settings.head.width, 1 + settings.fusion.layers
        self.embed, self.shift = normed_mlp(4, width, width), ExactLinear(width, 3)
        self.mix = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True)
        self.image = frozen_stream(settings.image)
        self.fusion = Demf(settings.fusion, width, settings.image)
        self.heads = nn.ModuleList(BoxHead(settings.head, width, len(classes)) for _ in range(head_count))

    def forward(self, batch):
        points, heights = batch.points[..., :3].contiguous(), batch.points[..., 3:]
        centres = ops.gather_rows(points, ops.furthest_points(points, self.settings.points.candidates.count))
        index = ops.ball_query(points, centres, radius=0.6, count=32)
        offsets = ops.gather_rows(points, index) - centres[:, :, None]
        features = self.mix(self.embed(torch.cat([offsets, ops.gather_rows(heights, index)], -1)).amax(2))
        positions = centres + self.shift(features)

        # All that DeMF asks of a point stream: its candidates' features and positions, and their heads.
        predictions = self.fusion(features, positions, self.heads, self.image(batch), batch)
        candidates = PointSet(positions, features)
        return VoteOutputs(PointSet(centres, features), candidates, candidates, predictions)

    def losses(self, outputs, batch):
        return voting_losses(outputs, self.heads, batch.truth)

    def decode(self, outputs, batch):
        return select(outputs.predictions, batch.points[..., :3], self.settings.selection)
