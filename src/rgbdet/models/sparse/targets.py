"""FCAF3D's target assignment and losses."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import GroundTruth
from rgbdet.models.settings.parts import SparseSettings
from rgbdet.models.sparse.head import HeadOutput, decode_boxes
from rgbdet.ops.containment import box_offsets


class Targets(NamedTuple):
    """What each of (B, L) locations should predict."""

    box: Tensor
    """(B, L) an index into the true boxes, or -1 for background."""
    centreness: Tensor
    """(B, L); 0 for background."""


def assign(
    positions: Tensor,
    exists: Tensor,
    level_sizes: Sequence[int],
    truth: GroundTruth,
    settings: SparseSettings,
) -> Targets:
    """Assigns each true box its most central locations on one level. Where boxes compete, the smallest wins.

    Args:
        positions: (B, L, 3) in metres, level by level.
        exists: (B, L), False for padding.
        level_sizes: how many locations each level has, finest first.
        truth: the batch's true boxes.
        settings: gives `min_inside` and `positives`.
    """
    scenes = []
    # A scene at a time, since every location is compared with every box.
    for points, is_location, boxes, labels in zip(positions, exists, truth.boxes, truth.labels, strict=True):
        centreness = _centreness(points, boxes) * (is_location & (labels >= 0)[:, None])
        by_level = centreness.split(list(level_sizes), dim=1)
        has_enough = torch.stack([(part > 0).sum(1) >= settings.min_inside for part in by_level])
        # Going from fine to coarse, the level before the first one with too few locations in the box.
        chosen = (has_enough.cumprod(0).sum(0) - 1).clamp(min=0)
        centreness = torch.cat([part * (chosen == n)[:, None] for n, part in enumerate(by_level)], dim=1)
        ranked = functional.pad(centreness, (0, settings.positives + 1)).topk(settings.positives + 1).values
        volumes = torch.where(centreness > ranked[:, -1:], boxes[:, 3:6].prod(1, keepdim=True), torch.inf)
        smallest, box = volumes.min(0)
        is_positive = smallest.isfinite()
        scenes.append((box.where(is_positive, -1), centreness.gather(0, box[None])[0] * is_positive))
    return Targets(*(torch.stack(parts) for parts in zip(*scenes, strict=True)))


def _centreness(points: Tensor, boxes: Tensor) -> Tensor:
    """(T, L): 1 at a box's centre, and 0 on its faces and outside it."""
    distances = torch.stack(box_offsets(points[None], boxes[None]))[:, 0].abs()
    halves = boxes.T[3:6, :, None] / 2
    return ((halves - distances).clamp(min=0) / (halves + distances).clamp(min=1e-12)).prod(0).sqrt()


def head_losses(
    predicted: HeadOutput, exists: Tensor, targets: Targets, truth: GroundTruth
) -> dict[str, Tensor]:
    """Focal, centreness and IoU losses over the (B, L) locations that `exists` marks.

    Each is normalised within a scene, and then averaged over the scenes.
    """
    from torchvision.ops import sigmoid_focal_loss

    positives = scenes, _ = (targets.box >= 0).nonzero(as_tuple=True)
    box, centreness = targets.box[positives], targets.centreness[positives]
    counts = (targets.box >= 0).sum(1).clamp(min=1)

    logits = predicted.class_logits
    labels = truth.labels.gather(1, targets.box.clamp(min=0)).where(targets.box >= 0, -1)
    is_class = labels[..., None] == torch.arange(logits.shape[-1], device=labels.device)
    is_unknown = truth.is_ignored(predicted.positions)[..., None] | truth.unlabelled_mask(logits.shape[-1])
    is_known = (labels >= 0)[..., None] | ~is_unknown
    focal = sigmoid_focal_loss(logits, is_class.to(logits.dtype)) * is_known

    central = functional.binary_cross_entropy_with_logits(
        predicted.centreness_logits[positives][:, 0], centreness, reduction="none"
    )
    boxes = decode_boxes(predicted.positions[positives], predicted.code[positives])
    weights = centreness / targets.centreness.sum(1).clamp(min=1e-6)[scenes]
    return {
        "class": ((focal.sum(-1) * exists).sum(1) / counts).mean(),
        "centreness": (central / counts[scenes]).sum() / len(counts),
        "iou": (weights * (1 - ops.paired_iou(boxes, truth.boxes[scenes, box]))).sum() / len(counts),
    }
