"""VoteNet, alone or with the image fused in: into its seeds, among its votes, or into its candidates."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rgbdet.geometry.batch import Batch, GroundTruth
from rgbdet.models.detector_stream import DetectorStream
from rgbdet.models.fusion.constraint import Constrained, Constraint
from rgbdet.models.fusion.demf import Demf
from rgbdet.models.fusion.image_votes import ImageVotes
from rgbdet.models.fusion.vote_mapping import VoteMapping
from rgbdet.models.heads.box_head import BoxHead, Prediction, box_heads
from rgbdet.models.heads.refiner import Refined, Refiner, lessons
from rgbdet.models.heads.selection import rescore, select, shortlist
from rgbdet.models.heads.targets import assign, masked_mean, vote_targets
from rgbdet.models.image.stream import beside_image, frozen_stream
from rgbdet.models.points.directions import SurfaceDirections
from rgbdet.models.points.pointnet import PointNet, PointSet
from rgbdet.models.points.voting import Voting
from rgbdet.models.settings import ModelSettings
from rgbdet.models.system import Detections, System

_TOWER_WEIGHT = 0.3
"""Of each side tower's loss. The joint tower's has the rest."""


class VoteOutputs(NamedTuple):
    seeds: PointSet
    votes: PointSet
    candidates: PointSet
    predictions: list[Prediction]
    """One from each head."""
    constrained: Constrained | None = None
    towers: Sequence["VoteOutputs"] = ()
    second_stage: tuple[Detections, Refined] | None = None
    """The first stage's best boxes, and what the refiner made of them."""


class Tower(nn.Module):
    """ImVoteNet trains one on the points' features alone and one on the image's, so that both are learnt."""

    def __init__(self, settings: ModelSettings, width: int, class_count: int) -> None:
        super().__init__()
        self.voting = Voting(settings.points, width, width, seeds_are_spread=False)
        self.heads = nn.ModuleList(
            [BoxHead(settings.head, settings.points.candidates.widths[-1], class_count)]
        )

    def forward(self, seeds: PointSet) -> VoteOutputs:
        votes = self.voting(seeds)
        candidates = self.voting.candidates(seeds.positions, votes)
        return VoteOutputs(
            seeds, votes, candidates, [self.heads[0](candidates.features, candidates.positions)]
        )


class VoteNet(System):
    can_capture_inference = can_capture_training = True

    def __init__(self, settings: ModelSettings, classes: Sequence[str], *, with_image: bool = True) -> None:
        """`with_image=False` leaves a plain image stream out, for a model that can do without photos."""
        super().__init__(settings, classes)
        detector = DetectorStream(settings, classes) if settings.has_detector_2d else None
        self.image = detector or (frozen_stream(settings.image) if settings.image and with_image else None)
        self.backbone = PointNet(settings.points)
        seed_width, width = self.backbone.width, settings.points.candidates.widths[-1]
        self.vote_mapping = self.image_votes = self.constraint = None
        if settings.image and settings.vote_mapping:
            self.vote_mapping = VoteMapping(seed_width, settings.image.width)
        if detector and settings.image_votes:
            seed_count = settings.points.levels[1].count
            self.image_votes = ImageVotes(settings.image_votes, seed_width, len(detector.classes), seed_count)
        if detector and settings.constraint:
            knows_all = set(classes) <= set(detector.classes)
            self.constraint = Constraint(
                settings.constraint, width, len(detector.classes), knows_all=knows_all
            )
        joint_width = 2 * seed_width if self.image_votes else seed_width
        self.voting = Voting(settings.points, joint_width, seed_width, seeds_are_spread=not self.image_votes)
        # What this gives is in the form of the solid coding's angles.
        self.directions = SurfaceDirections(width) if settings.head.coding == "solid" else None
        self.fusion = settings.fusion and Demf(settings.fusion, width, settings.image)
        head_count = 1 + (settings.fusion.layers if settings.fusion else 0)
        self.heads = nn.ModuleList(BoxHead(settings.head, width, len(classes)) for _ in range(head_count))
        self.towers = nn.ModuleList(
            Tower(settings, seed_width, len(classes)) for _ in range(2 if self.image_votes else 0)
        )
        self.refiner = Refiner(settings.refiner, len(classes)) if settings.refiner else None

    def forward(self, batch: Batch) -> VoteOutputs:
        batch, seeds = beside_image(self.image, batch, partial(self.backbone, batch.points))
        image = self.image and self.image(batch)
        if self.vote_mapping:
            seeds = self.vote_mapping(seeds, image, batch)
        if self.image_votes:
            seeds = self.image_votes(seeds, batch)
        votes = self.voting(seeds)
        if self.constraint:
            candidates, constrained = self.constraint(votes, self.voting.aggregation, batch)
        else:
            candidates, constrained = self.voting.candidates(seeds.positions, votes), None
        if self.directions:
            candidates = self.directions(candidates, seeds.positions, batch.points[..., :3])
        if self.fusion:
            predictions = self.fusion(candidates.features, candidates.positions, self.heads, image, batch)
        else:
            predictions = [self.heads[0](candidates.features, candidates.positions)]
        halves = zip(self.towers if self.training else (), seeds.features.chunk(2, dim=-1), strict=False)
        towers = [tower(PointSet(seeds.positions, features)) for tower, features in halves]
        second_stage = self._refine(self.refiner, predictions, batch) if self.refiner else None
        return VoteOutputs(seeds, votes, candidates, predictions, constrained, towers, second_stage)

    def _refine(
        self, refiner: Refiner, predictions: list[Prediction], batch: Batch
    ) -> tuple[Detections, Refined]:
        with torch.no_grad():
            found = shortlist(self._select(predictions, batch), refiner.settings.count)
        boxes, labels = found.boxes, found.scores.argmax(-1)
        if self.training and batch.truth:
            return found, refiner(*lessons(boxes, labels, batch.truth), batch.points)
        # A second look starts from a grid that is nearly square to the object.
        return found, refiner(refiner(boxes, labels, batch.points).boxes, labels, batch.points)

    def losses(self, outputs: VoteOutputs, batch: Batch) -> dict[str, Tensor]:
        assert batch.truth is not None
        terms = voting_losses(outputs, self.heads, batch.truth)
        if self.refiner and outputs.second_stage:
            return terms | self.refiner.losses(outputs.second_stage[1], batch.truth)
        if not outputs.towers:
            return terms
        sides = [
            voting_losses(each, tower, batch.truth)
            for each, tower in zip(outputs.towers, self.towers, strict=True)
        ]
        return {
            name: term + _TOWER_WEIGHT * sum(side[name] - term for side in sides)
            for name, term in terms.items()
        }

    def decode(self, outputs: VoteOutputs, batch: Batch) -> Detections:
        if outputs.second_stage:
            return rescore(*outputs.second_stage, self.settings.selection)
        return self._select(outputs.predictions, batch)

    def _select(self, predictions: list[Prediction], batch: Batch) -> Detections:
        is_ensemble = self.settings.fusion and self.settings.fusion.ensemble
        pooled = predictions if is_ensemble else predictions[-1:]
        return select(pooled, batch.points[..., :3], self.settings.selection)

    def row_names(self) -> dict[str, list[str]]:
        by_class = ("of_class.weight", "classifier.weight", "classifier.bias") if self.refiner else ()
        return super().row_names() | {f"refiner.{name}": list(self.classes) for name in by_class}


def voting_losses(outputs: VoteOutputs, owner: nn.Module, truth: GroundTruth) -> dict[str, Tensor]:
    """The votes' term, and the mean of each other term over the heads in `owner`."""
    positions, heads = outputs.candidates.positions, list(box_heads(owner).values())
    centres, is_on_object = vote_targets(outputs.seeds.positions, truth)
    vote_errors = (outputs.votes.positions[:, :, None] - centres).abs().sum(-1).min(-1).values
    assigned = assign(positions, truth, must_be_inside=heads[0].coding.positives_must_be_inside)
    by_head = [
        head.losses(predicted, positions, assigned, truth)
        for head, predicted in zip(heads, outputs.predictions, strict=True)
    ]
    averaged = {name: torch.stack([terms[name] for terms in by_head]).mean() for name in by_head[0]}
    return {"vote": 10 * masked_mean(vote_errors, is_on_object), **averaged}
