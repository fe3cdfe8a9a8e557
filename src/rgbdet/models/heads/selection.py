"""From every candidate's box to detections, by NMS, for a whole batch and without leaving the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.geometry.box_tensors import min_max_corners
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.refiner import Refined
from rgbdet.models.settings.parts import SelectionSettings
from rgbdet.models.system import Detections


def select(predictions: Sequence[Prediction], points: Tensor, settings: SelectionSettings) -> Detections:
    """Pools the heads' boxes, drops the empty ones, and runs NMS by objectness within each best class.

    Args:
        predictions: from each head, for the same (B, M) candidates.
        points: (B, N, 3) the cloud.
        settings: the thresholds.

    Returns:
        A box for each head and candidate.
    """
    pooled = Prediction._make(
        None if parts[0] is None else torch.cat(parts, dim=1) for parts in zip(*predictions, strict=True)
    )
    objectness = pooled.objectness_logits.softmax(-1)[..., 1]
    boxes, classes = pooled.boxes, pooled.class_logits.softmax(-1)
    eligible = ops.count_points_in_boxes(points, boxes) >= settings.min_points
    eligible &= objectness > settings.min_objectness
    hulls = _axis_aligned_hulls(boxes)
    overlaps = ops.aligned_iou(hulls[:, :, None], hulls[:, None])
    kept = _nms_within_class(overlaps, classes, objectness, eligible, settings)
    candidates = torch.arange(predictions[0].boxes.shape[1], device=boxes.device)
    candidates = candidates.repeat(len(boxes), len(predictions))
    return Detections(boxes, objectness[..., None] * classes, kept, candidates, pooled.features)


def top_k(found: Detections, count: int) -> Detections:
    """The `count` best boxes of each frame. If it has fewer, the rest are not `kept`."""
    index = (found.scores.sum(-1) + found.kept[..., 0]).topk(count).indices
    frames = torch.arange(len(index), device=index.device)[:, None]
    return Detections._make(None if part is None else part[frames, index] for part in found)


def may_reach(found: Detections, min_score: float | None) -> Tensor | None:
    """(B, K): the boxes that can score `min_score` after `rescore`. None stands for all.

    Rescoring only lowers a box's total, and a box suppresses only worse ones, so the rest need no refining.
    """
    return found.kept[..., 0] & (found.scores.sum(-1) >= min_score) if min_score else None


def rescore(found: Detections, refined: Refined, settings: SelectionSettings) -> Detections:
    """The refined boxes, scored by both stages. NMS runs again, since some have come to overlap."""
    # The classes' shares are a weighted geometric mean of the two stages'.
    weight = settings.refiner_class_weight
    classes = ((1 - weight) * found.scores.clamp(min=1e-20).log() + weight * refined.class_logits).softmax(-1)
    # The root leaves a fair score to small objects, whose IoU is never high.
    quality, boxes = found.scores.sum(-1) * refined.iou_logits.sigmoid().sqrt(), refined.boxes
    overlaps = ops.paired_iou(boxes[:, :, None], boxes[:, None])
    kept = _nms_within_class(overlaps, classes, quality, found.kept[..., 0], settings)
    return found._replace(boxes=boxes, scores=quality[..., None] * classes, kept=kept)


def _nms_within_class(
    overlaps: Tensor, classes: Tensor, scores: Tensor, eligible: Tensor, settings: SelectionSettings
) -> Tensor:
    labels = classes.argmax(-1)
    conflicts = (overlaps > settings.max_overlap) & (labels[:, :, None] == labels[:, None])
    return ops.suppress(conflicts, scores, eligible)[..., None].expand_as(classes)


def _axis_aligned_hulls(boxes: Tensor) -> Tensor:
    dx, dy, dz, yaw = boxes[..., 3:].unbind(-1)
    cos, sin = yaw.cos().abs(), yaw.sin().abs()
    return min_max_corners(
        boxes[..., :3], torch.stack([dx * cos + dy * sin, dx * sin + dy * cos, dz], dim=-1)
    )
