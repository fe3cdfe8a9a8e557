"""From every candidate's box to detections, for a whole batch and without leaving the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.codings import extent
from rgbdet.models.heads.refiner import Refined
from rgbdet.models.settings import SelectionSettings
from rgbdet.models.system import Detections


def select(predictions: Sequence[Prediction], points: Tensor, settings: SelectionSettings) -> Detections:
    """Pools the heads' boxes, drops empty ones, and suppresses by objectness within each best class."""
    pooled = Prediction(*(torch.cat(parts, dim=1) for parts in zip(*predictions, strict=True)))
    objectness = pooled.objectness_logits.softmax(-1)[..., 1]
    boxes, classes = pooled.boxes, pooled.class_logits.softmax(-1)
    eligible = ops.count_points_in_boxes(points, boxes) >= settings.min_points
    eligible &= objectness > settings.min_objectness
    hulls = _hulls(boxes)
    kept = _best_of_class(
        ops.aligned_iou(hulls[:, :, None], hulls[:, None]), classes, objectness, eligible, settings
    )
    return Detections(boxes, objectness[..., None] * classes, kept)


def shortlist(found: Detections, count: int) -> Detections:
    """The `count` best boxes of each frame. If it has fewer, the rest are not `kept`."""
    index = (found.scores.sum(-1) + found.kept[..., 0]).topk(count).indices
    return Detections(*(ops.gather_rows(part, index) for part in found))


def rescore(found: Detections, refined: Refined, settings: SelectionSettings) -> Detections:
    """The refined boxes, scored by both stages. Those that have come to overlap are suppressed again."""
    # The classes' shares are the geometric mean of the two opinions.
    classes = ((found.scores.clamp(min=1e-20).log() + refined.class_logits) / 2).softmax(-1)
    # The root leaves a fair score to small objects, whose IoU is never high.
    worth, boxes = found.scores.sum(-1) * refined.fit_logits.sigmoid().sqrt(), refined.boxes
    kept = _best_of_class(
        ops.paired_iou(boxes[:, :, None], boxes[:, None]), classes, worth, found.kept[..., 0], settings
    )
    return Detections(boxes, worth[..., None] * classes, kept)


def _best_of_class(
    overlaps: Tensor, classes: Tensor, worth: Tensor, eligible: Tensor, settings: SelectionSettings
) -> Tensor:
    labels = classes.argmax(-1)
    conflicts = (overlaps > settings.max_overlap) & (labels[:, :, None] == labels[:, None])
    return ops.suppress(conflicts, worth, eligible)[..., None].expand_as(classes)


def _hulls(boxes: Tensor) -> Tensor:
    dx, dy, dz, yaw = boxes[..., 3:].unbind(-1)
    cos, sin = yaw.cos().abs(), yaw.sin().abs()
    return extent(boxes[..., :3], torch.stack([dx * cos + dy * sin, dx * sin + dy * cos, dz], dim=-1))
