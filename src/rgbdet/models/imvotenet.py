"""ImVoteNet (Qi et al., 2020): a 2D detector's boxes tell each seed where its object's centre lies."""

from collections.abc import Sequence

from torch import Tensor, nn

from rgbdet.geometry.batch import Batch
from rgbdet.models.detector_stream import DetectorStream
from rgbdet.models.fusion.image_votes import ImageVotes
from rgbdet.models.heads.box_head import BoxHead
from rgbdet.models.points.pointnet import PointSet
from rgbdet.models.points.voting import Voting
from rgbdet.models.settings.architectures import ImVoteNetSettings
from rgbdet.models.votenet import VoteOutputs, VotingSystem, voting_losses

_TOWER_WEIGHT = 0.3
"""The weight of the point tower's loss and of the image tower's, as in the paper. The joint one has 0.4."""


class Tower(nn.Module):
    """A VoteNet on one modality's features. Training it keeps the joint tower from ignoring that modality."""

    def __init__(self, settings: ImVoteNetSettings, width: int, class_count: int) -> None:
        super().__init__()
        self.voting = Voting(settings.points, width, width, is_fps_ordered=False)
        self.heads = nn.ModuleList(
            [BoxHead(settings.head, settings.points.candidates.widths[-1], class_count)]
        )

    def forward(self, seeds: PointSet) -> VoteOutputs:
        """Votes, proposes and predicts from (B, N) seeds with one modality's features."""
        votes = self.voting(seeds)
        candidates = self.voting.propose(seeds, votes)
        prediction = self.heads[0](candidates.features, candidates.positions)
        return VoteOutputs(seeds, votes, candidates, [prediction])


class ImVoteNet(VotingSystem):
    """The joint tower detects. The point tower and the image tower run only in training."""

    def __init__(self, settings: ImVoteNetSettings, classes: Sequence[str]) -> None:
        detector = DetectorStream(settings, classes)
        super().__init__(settings, classes, detector)
        width, seed_count = self.backbone.width, settings.points.levels[1].count
        self.image_votes = ImageVotes(settings.image_votes, width, len(detector.classes), seed_count)
        self.add_detection_stages(Voting(settings.points, 2 * width, width, is_fps_ordered=False))
        self.towers = nn.ModuleList(Tower(settings, width, len(classes)) for _ in ("points", "image"))

    def forward(self, batch: Batch) -> VoteOutputs:
        """Appends the image votes to the seeds, and then runs VoteNet's stages."""
        seeds, image, batch = self.run_backbones(batch)
        seeds = self.fuse_seeds(seeds, image, batch)
        seeds = self.image_votes(seeds, batch)
        votes = self.voting(seeds)
        candidates = self.voting.propose(seeds, votes)
        predictions = self.run_heads(candidates, seeds, image, batch)
        towers = self.run_towers(seeds) if self.training else ()
        return VoteOutputs(seeds, votes, candidates, predictions, towers=towers)

    def run_towers(self, seeds: PointSet) -> list[VoteOutputs]:
        """Runs the point tower on the first half of the seeds' features, and the image tower on the rest."""
        halves = zip(self.towers, seeds.features.chunk(2, dim=-1), strict=True)
        return [tower(PointSet(seeds.positions, features)) for tower, features in halves]

    def losses(self, outputs: VoteOutputs, batch: Batch) -> dict[str, Tensor]:
        """Each term's weighted mean over the three towers."""
        assert batch.truth is not None
        sides = [voting_losses(*pair, batch.truth) for pair in zip(outputs.towers, self.towers, strict=False)]
        return {
            name: term + _TOWER_WEIGHT * sum(side[name] - term for side in sides)
            for name, term in super().losses(outputs, batch).items()
        }
