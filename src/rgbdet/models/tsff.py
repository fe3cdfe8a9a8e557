"""TSFF (PeerJ Computer Science 10:e2260): the image is fused in before voting, and again after it."""

from collections.abc import Sequence

from rgbdet.geometry.batch import Batch
from rgbdet.models.detector_stream import DetectorStream
from rgbdet.models.fusion.constraint import Constraint
from rgbdet.models.points.voting import Voting
from rgbdet.models.settings.architectures import TsffSettings
from rgbdet.models.votenet import VoteOutputs, VotingSystem


class Tsff(VotingSystem):
    """Vote mapping adds the image's features to the seeds. The constraint lets 2D boxes choose the votes."""

    def __init__(self, settings: TsffSettings, classes: Sequence[str]) -> None:
        detector = DetectorStream(settings, classes)
        super().__init__(settings, classes, detector)
        self.constraint = settings.constraint and Constraint(
            settings.constraint,
            settings.points.candidates.widths[-1],
            len(detector.classes),
            knows_all=set(classes) <= set(detector.classes),
        )
        width = self.backbone.width
        self.add_detection_stages(Voting(settings.points, width, width), settings.refiner)

    def forward(self, batch: Batch) -> VoteOutputs:
        """VoteNet's stages, with vote mapping before voting and the constraint in place of proposing."""
        seeds, image, batch = self.run_backbones(batch)
        seeds = self.fuse_seeds(seeds, image, batch)
        votes = self.voting(seeds)
        if self.constraint:
            candidates, constrained = self.constraint(votes, self.voting.aggregation, batch)
        else:
            candidates, constrained = self.voting.propose(seeds, votes), None
        predictions = self.run_heads(candidates, seeds, image, batch)
        return self.refine(VoteOutputs(seeds, votes, candidates, predictions, constrained=constrained), batch)
