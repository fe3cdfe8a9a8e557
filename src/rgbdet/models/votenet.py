"""VoteNet (Qi et al., 2019), with DeMF as its fusion, and the stages that every voting model shares."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn
from typing_extensions import override

from rgbdet.geometry.batch import Batch, GroundTruth
from rgbdet.models.fusion.constraint import Constrained
from rgbdet.models.fusion.demf import Demf
from rgbdet.models.fusion.vote_mapping import VoteMapping
from rgbdet.models.heads.box_head import BoxHead, Prediction, box_heads
from rgbdet.models.heads.refiner import Refined, Refiner, RefinerAlone
from rgbdet.models.heads.selection import may_reach, rescore, select, top_k
from rgbdet.models.heads.targets import assign, masked_mean, vote_targets
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.image.stream import ImageStream, frozen_stream
from rgbdet.models.points.directions import SurfaceDirections
from rgbdet.models.points.pointnet import PointNet, PointSet
from rgbdet.models.points.voting import Voting
from rgbdet.models.settings.architectures import VoteNetSettings, VotingSettings
from rgbdet.models.settings.parts import RefinerSettings
from rgbdet.models.system import Detections, System
from rgbdet.ops.streams import side_by_side

_VOTE_WEIGHT = 10

AnySeeds = TypeVar("AnySeeds")


class Placed(Protocol):
    """A `PointSet`, or anything else with positions."""

    @property
    def positions(self) -> Tensor:
        """(B, N, 3) metres."""


class VoteOutputs(NamedTuple):
    """What each stage of a voting model gave."""

    seeds: Placed
    votes: Placed
    candidates: Placed
    predictions: list[Prediction]
    """One from each head."""
    second_stage: tuple[Detections, Refined] | None = None
    """The first stage's best boxes, and what the refiner made of them."""
    constrained: Constrained | None = None
    """From TSFF: which votes each 2D box kept."""
    towers: Sequence["VoteOutputs"] = ()
    """From ImVoteNet in training: its towers on the points alone and on the image alone."""
    added: Any = None
    """From the bundled model: what it found of taught and typed classes."""


class VotingSystem(System):
    """The shared stages: backbone, seed fusion, vote, propose, heads and refine."""

    settings: VotingSettings
    can_capture_inference = can_capture_training = True

    def __init__(
        self,
        settings: VotingSettings,
        classes: Sequence[str],
        image: ImageStream | None,
        backbone: Any = None,
    ) -> None:
        """Builds the seeds' stages. A subclass adds its own, then calls `add_detection_stages`.

        `backbone` replaces PointNet++. It gives seeds with features, and has their `width`.
        """
        super().__init__(settings, classes)
        self.image, self.vote_mapping = image, None
        self.backbone: Any = backbone or PointNet(settings.points)
        if settings.image and settings.vote_mapping:
            self.vote_mapping = VoteMapping(self.backbone.width, settings.image.width)

    def add_detection_stages(self, voting: Voting, refiner: RefinerSettings | None = None) -> None:
        """Builds the stages from the votes on."""
        settings, class_count = self.settings, len(self.classes)
        width = settings.points.candidates.widths[-1]
        self.voting: Any = voting
        # These cues are in the form of the solid coding's angles.
        self.directions = SurfaceDirections(width) if settings.head.coding == "solid" else None
        self.fusion = settings.fusion and Demf(settings.fusion, width, settings.image)
        head_count = 1 + (settings.fusion.layers if settings.fusion else 0)
        self.heads = nn.ModuleList(BoxHead(settings.head, width, class_count) for _ in range(head_count))
        self.refiner = Refiner(refiner, class_count) if refiner else None

    def run_backbones(self, batch: Batch) -> tuple[Any, ImageFeatures | None, Batch]:
        """The seeds, the image's features, and the batch with any 2D boxes. A GPU runs both at once."""
        if self.image is None:
            return self.backbone(batch.points), None, batch
        seeds, batch = side_by_side(
            partial(self.backbone, batch.points), partial(self.image.with_frozen, batch)
        )
        return seeds, self.image(batch), batch

    def fuse_seeds(self, seeds: AnySeeds, image: ImageFeatures | None, batch: Batch) -> AnySeeds:
        """TSFF's vote mapping, if the model has it."""
        return self.vote_mapping(seeds, image, batch) if self.vote_mapping else seeds

    def run_heads(
        self, candidates: PointSet, seeds: PointSet, image: ImageFeatures | None, batch: Batch
    ) -> list[Prediction]:
        """A prediction from the candidates, and with DeMF one more after each of its layers."""
        if self.directions:
            candidates = self.directions(candidates, seeds.positions, batch.points[..., :3])
        if self.fusion:
            return self.fusion(candidates.features, candidates.positions, self.heads, image, batch)
        return [self.heads[0](candidates.features, candidates.positions)]

    def refine(self, outputs: VoteOutputs, batch: Batch) -> VoteOutputs:
        """Adds the best boxes before and after the refiner, if the model has one."""
        # A frozen refiner would teach the first stage nothing.
        if self.refiner is None or (self.training and not self.refiner.training):
            return outputs
        with torch.no_grad():
            found = top_k(self.select(outputs, batch), self.refiner.settings.count)
        truth = batch.truth if self.training else None
        wanted = may_reach(found, batch.min_score)
        refined = self.refiner.refine(found.boxes, found.scores.argmax(-1), batch.points, truth, wanted)
        return outputs._replace(second_stage=(found, refined))

    @override
    def losses(self, outputs: VoteOutputs, batch: Batch) -> dict[str, Tensor]:
        assert batch.truth is not None
        terms = self.first_stage_losses(outputs, batch)
        if self.refiner and outputs.second_stage:
            terms |= self.refiner.losses(outputs.second_stage[1], batch.truth)
        return terms

    def first_stage_losses(self, outputs: VoteOutputs, batch: Batch) -> dict[str, Tensor]:
        """The losses of the votes and of the heads."""
        assert batch.truth is not None
        return voting_losses(outputs, self.heads, batch.truth)

    @override
    def decode(self, outputs: VoteOutputs, batch: Batch) -> Detections:
        if outputs.second_stage:
            return rescore(*outputs.second_stage, self.settings.selection)
        return self.select(outputs, batch)

    def select(self, outputs: VoteOutputs, batch: Batch) -> Detections:
        """The first stage's boxes after NMS."""
        is_ensemble = self.settings.fusion and self.settings.fusion.ensemble
        pooled = outputs.predictions if is_ensemble else outputs.predictions[-1:]
        return select(pooled, batch.points[..., :3], self.settings.selection)

    @override
    def trainable(self) -> System:
        trained = {name.partition(".")[0] for name, each in self.named_parameters() if each.requires_grad}
        return RefinerAlone(self, self.refiner) if self.refiner and trained == {"refiner"} else self

    @override
    def row_names(self) -> dict[str, list[str]]:
        by_class = ("of_class.weight", "classifier.weight", "classifier.bias") if self.refiner else ()
        return super().row_names() | {f"refiner.{name}": list(self.classes) for name in by_class}


class VoteNet(VotingSystem):
    """VoteNet, and with `fusion` DeMF-VoteNet (Yang et al., 2022, Figure 3)."""

    def __init__(self, settings: VoteNetSettings, classes: Sequence[str], *, with_image: bool = True) -> None:
        """`with_image=False` leaves the image stream out, for a model that can do without photos."""
        image = frozen_stream(settings.image) if settings.image and with_image else None
        super().__init__(settings, classes, image)
        width = self.backbone.width
        self.add_detection_stages(Voting(settings.points, width, width), settings.refiner)

    @override
    def forward(self, batch: Batch) -> VoteOutputs:
        seeds, image, batch = self.run_backbones(batch)
        seeds = self.fuse_seeds(seeds, image, batch)
        votes = self.voting(seeds)
        candidates = self.voting.propose(seeds, votes)
        predictions = self.run_heads(candidates, seeds, image, batch)
        return self.refine(VoteOutputs(seeds, votes, candidates, predictions), batch)


def voting_losses(outputs: VoteOutputs, owner: nn.Module, truth: GroundTruth) -> dict[str, Tensor]:
    """VoteNet's loss.

    Args:
        outputs: with one prediction for each `BoxHead` in `owner`.
        owner: the module that holds those heads.
        truth: the batch's true boxes.

    Returns:
        The votes' weighted term, and each head's terms averaged over the heads.
    """
    positions, heads = outputs.candidates.positions, list(box_heads(owner).values())
    centres, is_on_object = vote_targets(outputs.seeds.positions, truth)
    vote_errors = (outputs.votes.positions[:, :, None] - centres).abs().sum(-1).min(-1).values
    assigned = assign(
        positions, truth, heads[0].settings, must_be_inside=heads[0].coding.positives_must_be_inside
    )
    by_head = [
        head.losses(predicted, positions, assigned, truth)
        for head, predicted in zip(heads, outputs.predictions, strict=True)
    ]
    averaged = {name: torch.stack([terms[name] for terms in by_head]).mean() for name in by_head[0]}
    return {"vote": _VOTE_WEIGHT * masked_mean(vote_errors, is_on_object), **averaged}
