"""Faster R-CNN with a feature pyramid: the 2D detector of ImVoteNet and TSFF."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import override

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.image.pyramid import PyramidStream
from rgbdet.models.image.stream import FrozenBackbone
from rgbdet.models.rcnn.boxes import apply_deltas, batched_nms, pixel_scale
from rgbdet.models.rcnn.proposals import ProposalNetwork, RpnOutput, proposal_losses, propose
from rgbdet.models.rcnn.regions import RegionHead
from rgbdet.models.rcnn.targets import SampledBoxes, assign_and_sample
from rgbdet.models.settings.architectures import FasterRcnnSettings
from rgbdet.models.system import DETECTIONS_2D, Detections, System

# mmdetection's defaults: for detections, and for the second stage's target assignment (negative, positive).
_MIN_SCORE, _NMS_IOU, _ASSIGNMENT_IOUS = 0.05, 0.5, (0.5, 0.5)


class RcnnOutputs(NamedTuple):
    """What both stages predicted."""

    rpn: RpnOutput
    regions: Tensor
    """(B, R, 4) the proposals in pixels; in training, only the sampled ones."""
    exists: Tensor
    """(B, R): False for padding."""
    logits: Tensor
    """(B, R, classes + 1), with the background last."""
    deltas: Tensor
    """(B, R, classes, 4), for `apply_deltas`."""
    samples: SampledBoxes | None
    """The regions' targets, in training."""


class FasterRcnn(System):
    """Faster R-CNN (Ren et al., 2015) on a feature pyramid. `pretrained` starts from timm's backbone."""

    image: PyramidStream | FrozenBackbone
    can_capture_inference = True

    def __init__(
        self, settings: FasterRcnnSettings, classes: Sequence[str], *, pretrained: bool = False
    ) -> None:
        super().__init__(settings, classes)
        self.rcnn, image = settings.rcnn, settings.image
        self.image = FrozenBackbone(image) if image.pyramid else PyramidStream(image, pretrained=pretrained)
        width, strides = image.width, self.image.strides
        self.proposals = ProposalNetwork(width, strides, self.rcnn.anchor_size)
        self.regions = RegionHead(self.rcnn, width, strides, len(classes))

    def forward(self, batch: Batch) -> RcnnOutputs:
        """Proposes regions, samples among them and the true boxes in training, and runs the RoI head."""
        pyramid, count = self.image.levels(self.image.maps(batch)), self.rcnn.proposals
        rpn = self.proposals(pyramid)
        regions, exists = propose(rpn, batch, 2 * count if self.training else count, count)
        samples = None
        if self.training and batch.truth is not None:
            regions = torch.cat([regions, batch.truth.boxes_2d.nan_to_num() * pixel_scale(batch)], dim=1)
            exists, count = torch.cat([exists, batch.truth.is_in_photo], dim=1), self.rcnn.examples
            # At most a quarter are positive, as in Fast R-CNN.
            samples = assign_and_sample(regions, exists, batch, _ASSIGNMENT_IOUS, count, max(count // 4, 1))
            regions, exists = ops.gather_rows(regions, samples.rows), samples.exists
        logits, deltas = self.regions(pyramid, regions.where(exists[..., None], 0))
        return RcnnOutputs(rpn, regions, exists, logits, deltas, samples)

    @override
    def losses(self, outputs: RcnnOutputs, batch: Batch) -> dict[str, Tensor]:
        assert outputs.samples is not None and batch.truth is not None
        second = self.regions.losses(outputs.logits, outputs.deltas, outputs.samples, batch.truth)
        return proposal_losses(outputs.rpn, batch) | second

    @override
    def decode(self, outputs: RcnnOutputs, batch: Batch) -> Detections:
        corners, regions = pixel_scale(batch), outputs.regions[:, None]
        boxes = apply_deltas(regions, outputs.deltas.transpose(1, 2), corners[:, None])
        scores = (outputs.logits.softmax(-1)[..., :-1] * outputs.exists[..., None]).mT
        rows, exists = batched_nms(boxes, scores, _MIN_SCORE, _NMS_IOU, DETECTIONS_2D)
        classes = torch.arange(len(self.classes), device=scores.device)
        kept = (rows[..., None] // regions.shape[2] == classes) & exists[..., None]
        boxes, scores = ops.gather_rows(boxes.flatten(1, 2), rows), scores.flatten(1).gather(1, rows)
        return Detections(boxes / corners, scores[..., None] * kept, kept)

    @override
    def row_names(self) -> dict[str, list[str]]:
        # The background's row gets the empty name, which no class can have.
        rows = {
            "classifier": [*self.classes, ""],
            "regressor": [f"{part} {name}" for name in self.classes for part in "xywh"],
        }
        return {f"regions.{layer}.{leaf}": rows[layer] for layer in rows for leaf in ("weight", "bias")}
