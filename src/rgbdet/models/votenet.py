"""VoteNet, alone or with the image fused in by vote mapping, DeMF or both."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rgbdet.geometry.batch import Batch
from rgbdet.models.fusion.demf import Demf
from rgbdet.models.fusion.vote_mapping import VoteMapping
from rgbdet.models.heads.box_head import BoxHead, Prediction
from rgbdet.models.heads.codings import SizeBins
from rgbdet.models.heads.selection import select
from rgbdet.models.heads.targets import assign, masked_mean, vote_targets
from rgbdet.models.image.stream import frozen_stream
from rgbdet.models.points.directions import SurfaceDirections
from rgbdet.models.points.pointnet import PointNet, PointSet
from rgbdet.models.points.voting import Voting
from rgbdet.models.settings import ModelSettings
from rgbdet.models.system import Detections, System


class VoteOutputs(NamedTuple):
    seeds: PointSet
    votes: PointSet
    candidates: PointSet
    predictions: list[Prediction]
    """One from each head."""


class VoteNet(System):
    def __init__(self, settings: ModelSettings, classes: Sequence[str], *, with_image: bool = True) -> None:
        """`with_image=False` leaves the image stream out, for a model that can do without photos."""
        super().__init__(settings, classes)
        self.image = frozen_stream(settings.image) if settings.image and with_image else None
        self.backbone = PointNet(settings.points)
        self.vote_mapping = None
        if settings.image and settings.vote_mapping:
            self.vote_mapping = VoteMapping(self.backbone.width, settings.image.width)
        self.voting = Voting(settings.points, self.backbone.width)
        width = settings.points.candidates.widths[-1]
        # What this gives is in the form of the solid coding's angles.
        self.directions = SurfaceDirections(width) if settings.head.coding == "solid" else None
        self.fusion = settings.fusion and Demf(settings.fusion, width, settings.image)
        head_count = 1 + (settings.fusion.layers if settings.fusion else 0)
        self.heads = nn.ModuleList(BoxHead(settings.head, width, len(classes)) for _ in range(head_count))

    def forward(self, batch: Batch) -> VoteOutputs:
        image = self.image and self.image(batch)
        seeds = self.backbone(batch.points)
        votes, candidates = self.voting(
            self.vote_mapping(seeds, image, batch) if self.vote_mapping else seeds
        )
        if self.directions:
            candidates = self.directions(candidates, seeds.positions, batch.points[..., :3])
        if self.fusion:
            predictions = self.fusion(candidates.features, candidates.positions, self.heads, image, batch)
        else:
            predictions = [self.heads[0](candidates.features, candidates.positions)]
        return VoteOutputs(seeds, votes, candidates, predictions)

    def losses(self, outputs: VoteOutputs, batch: Batch) -> dict[str, Tensor]:
        truth, positions, heads = batch.truth, outputs.candidates.positions, self._box_heads()
        assert truth is not None
        centres, is_on_object = vote_targets(outputs.seeds.positions, truth)
        vote_errors = (outputs.votes.positions[:, :, None] - centres).abs().sum(-1).min(-1).values
        assigned = assign(positions, truth, must_be_inside=heads[0].coding.positives_must_be_inside)
        by_head = [
            head.losses(predicted, positions, assigned, truth)
            for head, predicted in zip(heads, outputs.predictions, strict=True)
        ]
        averaged = {name: torch.stack([terms[name] for terms in by_head]).mean() for name in by_head[0]}
        return {"vote": 10 * masked_mean(vote_errors, is_on_object), **averaged}

    def decode(self, outputs: VoteOutputs, batch: Batch) -> Detections:
        is_ensemble = self.settings.fusion and self.settings.fusion.ensemble
        predictions = outputs.predictions if is_ensemble else outputs.predictions[-1:]
        return select(predictions, batch.points[..., :3], self.settings.selection)

    def row_names(self) -> dict[str, list[str]]:
        return {
            f"heads.{index}.{layer}.{leaf}": names
            for index, head in enumerate(self._box_heads())
            for layer, names in (
                ("classifier", list(self.classes)),
                ("regressor", head.coding.channel_names(self.classes)),
            )
            for leaf in ("weight", "bias")
        }

    def set_mean_sizes(self, mean_sizes: Tensor) -> None:
        for head in self._box_heads():
            if isinstance(head.coding, SizeBins):
                head.coding.mean_sizes.copy_(mean_sizes)

    def _box_heads(self) -> list[BoxHead]:
        return [head for head in self.heads if isinstance(head, BoxHead)]
