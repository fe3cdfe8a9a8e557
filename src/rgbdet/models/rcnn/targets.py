"""Target assignment and sampling for both stages, and their box loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.geometry.box_tensors import center_and_size
from rgbdet.models.rcnn.boxes import encode_deltas, pixel_scale


class SampledBoxes(NamedTuple):
    """(B, S) sampled anchors or proposals, with their targets."""

    rows: Tensor
    """Their indices among the boxes that were sampled from."""
    exists: Tensor
    """False where a frame has too few."""
    is_positive: Tensor
    labels: Tensor
    deltas: Tensor
    """(B, S, 4) from each to its true box; zero unless it is positive."""


def assign_and_sample(
    boxes: Tensor, usable: Tensor, batch: Batch, overlaps: tuple[float, float], count: int, positives: int
) -> SampledBoxes:
    """Assigns boxes to true boxes by IoU, and samples some at random to train on.

    Args:
        boxes: (B, N, 4) in pixels.
        usable: (B, N) which may be sampled.
        batch: with its `truth`.
        overlaps: a box is negative below the first IoU. It is positive from the second, or if it is a true
            box's best match and not negative.
        count: the samples for each frame.
        positives: the most of those that are positive.
    """
    from torchvision.ops import box_iou

    truth = batch.truth
    assert truth is not None
    true = truth.boxes_2d.nan_to_num() * pixel_scale(batch)
    pairs = box_iou(boxes, true).where(truth.is_in_photo[:, None] & usable[..., None], 0)
    overlap, nearest = pairs.max(-1)
    low, high = overlaps
    is_best = ((pairs == pairs.amax(1, keepdim=True)) & (pairs >= low)).any(-1)
    is_positive, is_negative = (overlap >= high) | is_best, usable & (overlap < low)
    is_negative &= ~truth.is_ignored_2d(center_and_size(boxes)[0] / batch.image_sizes[:, None])

    noise, count = torch.rand_like(overlap), min(count, boxes.shape[1])
    chosen = (noise + is_positive).topk(min(positives, count)).indices
    is_taken = is_positive & torch.zeros_like(usable).scatter(1, chosen, True)
    priority, rows = noise.where(is_negative, -1).masked_fill(is_taken, 2).topk(count)
    nearest, is_positive = nearest.gather(1, rows), priority == 2
    deltas = encode_deltas(ops.gather_rows(boxes, rows), ops.gather_rows(true, nearest))
    labels = truth.labels.gather(1, nearest).clamp(min=0)
    return SampledBoxes(rows, priority >= 0, is_positive, labels, deltas.where(is_positive[..., None], 0))


def box_loss(deltas: Tensor, samples: SampledBoxes, scales: Tensor | float = 1) -> Tensor:
    """The L1 loss of the positives' (B, S, 4) deltas in units of `scales`, averaged over all samples."""
    errors = ((deltas - samples.deltas) / scales).abs().sum(-1)
    return errors.where(samples.is_positive, 0).sum() / samples.exists.sum().clamp(min=1)
