"""The bundled model: a VoteNet for objects of any size, with TSFF's vote mapping, DeMF and a refiner."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from rgbdet.geometry.batch import Batch
from rgbdet.models.dense.head import CorrectionHead
from rgbdet.models.dense.losses import assign_seeds, head_losses, member_loss, vote_losses
from rgbdet.models.dense.seeds import SeedEncoder, Seeds
from rgbdet.models.dense.selection import select_objects
from rgbdet.models.dense.voting import Candidates, DenseVoting, Votes
from rgbdet.models.fusion.demf import Demf
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.refiner import Refiner
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.image.stream import frozen_stream
from rgbdet.models.points.pointnet import PointSet, PointUNet
from rgbdet.models.settings.architectures import DenseVoteNetSettings
from rgbdet.models.system import Detections
from rgbdet.models.votenet import VoteOutputs, VotingSystem


class DenseVoteNet(VotingSystem):
    """Every seed votes for a class and a whole box, and no stage has a radius in metres."""

    def __init__(
        self, settings: DenseVoteNetSettings, classes: Sequence[str], *, with_image: bool = True
    ) -> None:
        """`with_image=False` leaves the image stream out."""
        points, class_count = settings.points, len(classes)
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

    def forward(self, batch: Batch) -> VoteOutputs:
        seeds, image, batch = self.run_backbones(batch)
        seeds = self.fuse_seeds(seeds, image, batch)
        seeds = self.add_context(seeds)
        votes = self.voting(seeds)
        candidates = self.voting.propose(votes)
        predictions = self.correct_boxes(candidates, seeds, image, batch)
        return self.refine(VoteOutputs(seeds, votes, candidates, predictions), batch)

    def add_context(self, seeds: Seeds) -> Seeds:
        """Lets each seed see the seeds around it, whose features by now hold the photo's too."""
        around = self.context.encode(PointSet(seeds.in_view, seeds.features), seeds.in_view)
        return seeds._replace(features=seeds.features + around.features)

    def correct_boxes(
        self, candidates: Candidates, seeds: Seeds, image: ImageFeatures | None, batch: Batch
    ) -> list[Prediction]:
        """Each head corrects the boxes of the one before, and DeMF's layers stand between them."""
        boxes, floor = [candidates.boxes], batch.points[:, :1, 2:3] - batch.points[:, :1, 3:]
        outline = candidates.outline(seeds)

        def correct(head: nn.Module, features: Tensor, _positions: Tensor) -> Prediction:
            prediction = head(features, boxes[-1], candidates, outline, seeds, floor)
            boxes.append(prediction.boxes)
            return prediction

        heads = [partial(correct, head) for head in self.heads]
        if self.fusion:
            return self.fusion(candidates.features, candidates.positions, heads, image, batch)
        return [heads[0](candidates.features, candidates.positions)]

    def select(self, outputs: VoteOutputs, batch: Batch) -> Detections:
        assert isinstance(outputs.candidates, Candidates)
        return select_objects(outputs.predictions[-1], outputs.candidates, self.settings.selection)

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

    def row_names(self) -> dict[str, list[str]]:
        # No class has an empty name, so that is the background's.
        rows = {f"heads.{n}": list(self.classes) for n in range(len(self.heads))}
        rows["voting"] = [*self.classes, ""]
        own = {f"{part}.classifier.{leaf}": rows[part] for part in rows for leaf in ("weight", "bias")}
        return super().row_names() | own
