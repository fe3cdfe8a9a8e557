"""The bundled model: a VoteNet for objects of any size, with TSFF's vote mapping, DeMF and a refiner."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn
from typing_extensions import override

from rgbdet.geometry.batch import Batch, floor_of
from rgbdet.models.dense.added import AddedClasses
from rgbdet.models.dense.head import CorrectionHead
from rgbdet.models.dense.losses import assign_seeds, head_losses, member_loss, vote_losses
from rgbdet.models.dense.naming import Naming
from rgbdet.models.dense.seeds import SeedEncoder, Seeds
from rgbdet.models.dense.selection import select_objects
from rgbdet.models.dense.voting import Candidates, DenseVoting, Votes
from rgbdet.models.fusion.demf import Demf
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.refiner import Refiner, RefinerAlone
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.image.stream import frozen_stream
from rgbdet.models.points.pointnet import PointSet, PointUNet
from rgbdet.models.settings.architectures import DenseVoteNetSettings
from rgbdet.models.system import Detections, System, with_part
from rgbdet.models.votenet import VoteOutputs, VotingSystem


class DenseVoteNet(VotingSystem):
    """Every seed votes for a class and a whole box, and no stage has a radius in metres."""

    def __init__(
        self, settings: DenseVoteNetSettings, classes: Sequence[str], *, with_image: bool = True
    ) -> None:
        """`with_image=False` leaves the image stream out."""
        points, taught = settings.points, settings.taught
        class_count = self._network_classes = taught.network_classes if taught else len(classes)
        image = frozen_stream(settings.image) if settings.image and with_image else None
        backbone = SeedEncoder(points.levels[0], points.seed_width, settings.inputs.points)
        super().__init__(settings, classes, image, backbone)
        self.context = PointUNet(points.levels[1:], points.seed_width, points.seed_width, up_to=0)
        self.voting = DenseVoting(points.candidates, points.seed_width, class_count)
        width = points.candidates.widths[-1]
        self.fusion = settings.fusion and Demf(settings.fusion, width, settings.image)
        head_count = 1 + (settings.fusion.layers if settings.fusion else 0)
        self.heads = nn.ModuleList(
            CorrectionHead(width, settings.head.width, class_count) for _ in range(head_count)
        )
        self.refiner = Refiner(settings.refiner, class_count) if settings.refiner else None
        self.naming = Naming(settings.naming) if settings.naming else None
        self.added, self.taught_refiners = None, nn.ModuleList()
        if taught and self.naming:
            if max(class_count - 1, *(each.label for each in taught.classes)) >= len(classes):
                raise ValueError("taught has more classes than the model")
            self.added = AddedClasses(taught.classes, len(self.naming.mean))
            self.taught_refiners.extend(
                Refiner(settings.refiner, n) for n in taught.refiners if settings.refiner
            )
        self.can_find_by_text, self.photo_classes = bool(self.naming), self.classes[class_count:]

    @override
    def forward(self, batch: Batch) -> VoteOutputs:
        seeds, image, batch = self.run_backbones(batch)
        seeds = self.fuse_seeds(seeds, image, batch)
        seeds = self.add_context(seeds)
        votes = self.voting(seeds)
        candidates = self.voting.propose(votes)
        predictions = self.correct_boxes(candidates, seeds, image, batch)
        outputs = self.refine(VoteOutputs(seeds, votes, candidates, predictions), batch)
        if self.added is None:
            return outputs
        refiners = [self.refiner if n is None else self.taught_refiners[n] for n in self.added.refiner_ids]
        return outputs._replace(added=self.added(outputs, batch, self.naming, refiners))

    def add_context(self, seeds: Seeds) -> Seeds:
        """Lets each seed see the seeds around it, whose features by now hold the photo's too."""
        around = self.context.encode(PointSet(seeds.in_view, seeds.features), seeds.in_view)
        return seeds._replace(features=seeds.features + around.features)

    def correct_boxes(
        self, candidates: Candidates, seeds: Seeds, image: ImageFeatures | None, batch: Batch
    ) -> list[Prediction]:
        """Each head corrects the boxes of the one before, and DeMF's layers stand between them."""
        boxes, floor = [candidates.boxes], floor_of(batch.points)
        outline = candidates.outline(seeds)

        def correct(head: nn.Module, features: Tensor, _positions: Tensor) -> Prediction:
            prediction = head(features, boxes[-1], candidates, outline, seeds, floor)
            boxes.append(prediction.boxes)
            return prediction

        heads = [partial(correct, head) for head in self.heads]
        if self.fusion:
            return self.fusion(candidates.features, candidates.positions, heads, image, batch)
        return [heads[0](candidates.features, candidates.positions)]

    @override
    def select(self, outputs: VoteOutputs, batch: Batch) -> Detections:
        assert isinstance(outputs.candidates, Candidates)
        return select_objects(outputs.predictions[-1], outputs.candidates, self.settings.selection)

    @override
    def decode(self, outputs: VoteOutputs, batch: Batch) -> Detections:
        found = super().decode(outputs, batch)
        if self.added is None:
            return found
        return self.added.join(found, outputs.added, len(self.classes), self.settings.selection)

    @override
    def with_names(self, names: Sequence[str]) -> "DenseVoteNet":
        assert self.naming
        earlier, first = self.added or AddedClasses([], len(self.naming.mean)), len(self.classes)
        model = with_part(
            self, "added", earlier.with_names(names, range(first, first + len(names)), self.naming)
        )
        model.classes, model.photo_classes = (*self.classes, *names), (*self.photo_classes, *names)
        return model

    def trainable(self) -> System:
        """A taught model's network is frozen, and only its newest refiner trains."""
        newest = self.taught_refiners[-1] if self.taught_refiners else None
        return RefinerAlone(self, newest) if isinstance(newest, Refiner) else super().trainable()

    def first_stage_losses(self, outputs: VoteOutputs, batch: Batch) -> dict[str, Tensor]:
        """The losses of the votes, of their grouping and of the heads."""
        seeds, votes, candidates, predictions = outputs[:4]
        assert isinstance(seeds, Seeds) and isinstance(votes, Votes) and isinstance(candidates, Candidates)
        assert batch.truth is not None
        targets = assign_seeds(seeds, votes, batch)
        return {
            **vote_losses(votes, targets, batch.truth),
            "members": member_loss(candidates, targets),
            **head_losses(predictions, candidates, targets, batch.truth),
        }

    @override
    def row_names(self) -> dict[str, list[str]]:
        # No class has an empty name, so that is the background's.
        classes = list(self.classes[: self._network_classes])
        rows = {f"heads.{n}": classes for n in range(len(self.heads))}
        rows["voting"] = [*classes, ""]
        own = {f"{part}.classifier.{leaf}": rows[part] for part in rows for leaf in ("weight", "bias")}
        return dict.fromkeys(super().row_names(), classes) | own
