"""From every candidate's box to detections, for a whole batch and without leaving the device."""

from collections.abc import Sequence
from math import pi

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.codings import extent
from rgbdet.models.settings import SelectionSettings
from rgbdet.models.system import Detections


def select(predictions: Sequence[Prediction], points: Tensor, settings: SelectionSettings) -> Detections:
    """Pools the heads' boxes, drops empty ones, and suppresses by objectness within each best class."""
    pooled = Prediction(*(torch.cat(parts, dim=1) for parts in zip(*predictions, strict=True)))
    objectness = pooled.objectness_logits.softmax(-1)[..., 1]
    boxes, classes = pooled.boxes, pooled.class_logits.softmax(-1)
    eligible = ops.count_points_in_boxes(points, boxes) >= settings.min_points
    eligible &= objectness > settings.min_objectness
    if settings.merge:
        boxes, classes = _merged(boxes, classes, objectness * eligible, settings.max_overlap)
        overlaps = ops.paired_iou(boxes[:, :, None], boxes[:, None])
    else:
        hulls = _hulls(boxes)
        overlaps = ops.aligned_iou(hulls[:, :, None], hulls[:, None])
    labels = classes.argmax(-1)
    conflicts = (overlaps > settings.max_overlap) & (labels[:, :, None] == labels[:, None])
    kept = ops.suppress(conflicts, objectness, eligible)
    scores = objectness[..., None] * classes
    return Detections(boxes, scores, kept[..., None].expand_as(scores))


def _merged(boxes: Tensor, classes: Tensor, confidence: Tensor, min_overlap: float) -> tuple[Tensor, Tensor]:
    """Each box and its class probabilities as a mean of those that overlap it. It keeps its own front."""
    overlaps = ops.paired_iou(boxes[:, :, None], boxes[:, None])
    weights = functional.normalize(overlaps * (overlaps > min_overlap) * confidence[:, None], p=1, dim=-1)
    turns = (boxes[:, None, :, 6] - boxes[:, :, None, 6]) / (pi / 2)
    crosswise = weights * (turns.round() % 2)
    # Means of small differences, so that a reduced-precision matrix product cannot move a box.
    centres = boxes[..., :3] + (weights[..., None] * (boxes[:, None, :, :3] - boxes[:, :, None, :3])).sum(2)
    sizes = boxes[..., 3:6]
    swapped = torch.cat([sizes[..., :2].flip(-1), sizes[..., 2:]], dim=-1)
    yaws = boxes[..., 6:] + (weights * (turns - turns.round())).sum(-1, keepdim=True) * (pi / 2)
    sizes = (weights - crosswise) @ sizes + crosswise @ swapped
    return torch.cat([centres, sizes, (yaws + pi) % (2 * pi) - pi], dim=-1), weights @ classes


def _hulls(boxes: Tensor) -> Tensor:
    dx, dy, dz, yaw = boxes[..., 3:].unbind(-1)
    cos, sin = yaw.cos().abs(), yaw.sin().abs()
    return extent(boxes[..., :3], torch.stack([dx * cos + dy * sin, dx * sin + dy * cos, dz], dim=-1))
