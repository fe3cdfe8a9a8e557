"""The region proposal network (RPN), with three anchors at each cell of the pyramid."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.heads.targets import masked_mean
from rgbdet.models.layers import at_least_float32
from rgbdet.models.rcnn.boxes import apply_deltas, batched_nms, pixel_scale
from rgbdet.models.rcnn.targets import assign_and_sample, box_loss

# All as in the Faster R-CNN paper. An anchor is negative below the first IoU and positive from the second.
_ASPECTS = (0.5, 1.0, 2.0)
_SAMPLES, _ASSIGNMENT_IOUS = 256, (0.3, 0.7)
_NMS_IOU = 0.7


class RpnOutput(NamedTuple):
    """The RPN's predictions for A anchors: level by level, then row by row."""

    anchors: Tensor
    """(A, 4) in pixels."""
    logits: Tensor
    """(B, A) objectness."""
    deltas: Tensor
    """(B, A, 4), for `apply_deltas`."""
    level_counts: list[int]


class ProposalNetwork(nn.Module):
    """The RPN's head, shared by all levels and by one more at twice the coarsest stride.

    Args:
        width: the pyramid's channels.
        strides: each level's pixels per cell.
        anchor_size: in cells.
    """

    shapes: Tensor

    def __init__(self, width: int, strides: Sequence[int], anchor_size: float) -> None:
        super().__init__()
        self.strides = [*strides, 2 * strides[-1]]
        self.hidden = nn.Conv2d(width, width, 3, padding=1)
        self.objectness = nn.Conv2d(width, len(_ASPECTS), 1)
        self.regressor = nn.Conv2d(width, 4 * len(_ASPECTS), 1)
        for layer in (self.hidden, self.objectness, self.regressor):
            nn.init.normal_(layer.weight, std=0.01)
        roots = torch.tensor(_ASPECTS).sqrt()
        halves = anchor_size / 2 * torch.stack([1 / roots, roots], dim=-1)
        self.register_buffer("shapes", torch.cat([-halves, halves], dim=-1), persistent=False)

    def forward(self, pyramid: Sequence[Tensor]) -> RpnOutput:
        """Predicts from (B, width, H, W) levels, finest first."""
        anchors, logits, deltas = [], [], []
        for level, stride in zip([*pyramid, pyramid[-1][..., ::2, ::2]], self.strides, strict=True):
            rows, columns = (torch.arange(side, device=level.device) for side in level.shape[2:])
            cells = torch.cartesian_prod(rows, columns).flip(-1).repeat(1, 2)
            anchors.append(stride * (cells[:, None] + self.shapes).flatten(0, 1))
            hidden = self.hidden(level).relu_()
            logits.append(self.objectness(hidden).permute(0, 2, 3, 1).flatten(1))
            deltas.append(self.regressor(hidden).permute(0, 2, 3, 1).reshape(len(level), -1, 4))
        return RpnOutput(
            torch.cat(anchors),
            at_least_float32(torch.cat(logits, dim=1)),
            at_least_float32(torch.cat(deltas, dim=1)),
            [len(level) for level in anchors],
        )


@torch.no_grad()
def propose(rpn: RpnOutput, batch: Batch, per_level: int, count: int) -> tuple[Tensor, Tensor]:
    """Decodes each level's `per_level` best anchors, and runs NMS within each level.

    Returns:
        (B, count, 4) boxes in pixels, best first, and (B, count) which are not padding.
    """
    # A level with too few anchors is padded with its last one, at a score that is never kept.
    places, scores, start = [], [], 0
    for logits in rpn.logits.split(rpn.level_counts, dim=1):
        best = functional.pad(logits, (0, per_level), value=-torch.inf).topk(per_level)
        places.append(start + best.indices.clamp(max=logits.shape[1] - 1))
        scores.append(best.values)
        start += logits.shape[1]
    index = torch.stack(places, dim=1)
    boxes = apply_deltas(rpn.anchors[index], ops.gather_rows(rpn.deltas, index), pixel_scale(batch)[:, None])
    rows, exists = batched_nms(boxes, torch.stack(scores, dim=1), -torch.inf, _NMS_IOU, count)
    return ops.gather_rows(boxes.flatten(1, 2), rows), exists


def proposal_losses(rpn: RpnOutput, batch: Batch) -> dict[str, Tensor]:
    """The RPN's objectness and box losses, on anchors sampled among those centred in the photo."""
    anchors = rpn.anchors.expand(len(rpn.logits), -1, -1)
    is_in_photo = (anchors[..., :2] + anchors[..., 2:] < 2 * batch.image_sizes[:, None]).all(-1)
    samples = assign_and_sample(anchors, is_in_photo, batch, _ASSIGNMENT_IOUS, _SAMPLES, _SAMPLES // 2)
    logits = rpn.logits.gather(1, samples.rows)
    loss = functional.binary_cross_entropy_with_logits(
        logits, samples.is_positive.to(logits.dtype), reduction="none"
    )
    return {
        "objectness": masked_mean(loss, samples.exists),
        "proposal": box_loss(ops.gather_rows(rpn.deltas, samples.rows), samples),
    }
