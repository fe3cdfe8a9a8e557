"""From the anchor-free head's guesses to detections."""

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.models.settings import SelectionSettings
from rgbdet.models.sparse.head import Guesses, decode_boxes
from rgbdet.models.system import Detections

# Each class that is suppressed in one call takes a copy of the matrix of conflicts.
_CLASSES_AT_ONCE = 16


def best_locations(scores: Tensor, exists: Tensor, count: int) -> Tensor:
    """(B, count or fewer) the locations whose best class scores highest."""
    return scores.amax(-1).where(exists, -1).topk(min(count, scores.shape[1])).indices


def select(guesses: Guesses, exists: Tensor, settings: SelectionSettings, *, mirrored: bool) -> Detections:
    """Suppresses within each class by the overlap of footprints. One box may stay under several classes."""
    boxes, scores = decode_boxes(guesses.positions, guesses.code), guesses.scores
    eligible = (scores > settings.min_objectness) & exists[..., None]
    footprints = boxes * boxes.new_tensor([1, 1, 0, 1, 1, 0, -1 if mirrored else 1])
    footprints[..., 5] = 1
    kept = torch.zeros_like(eligible)
    for scene, prints in enumerate(footprints):
        rows = eligible[scene].any(1).nonzero()[:, 0]
        conflicts = ops.paired_iou(prints[rows, None], prints[None, rows]) > settings.max_overlap
        for first in range(0, scores.shape[2], _CLASSES_AT_ONCE):
            part = (scene, rows, slice(first, first + _CLASSES_AT_ONCE))
            by_class = scores[part].T
            kept[part] = ops.suppress(conflicts.expand(len(by_class), -1, -1), by_class, eligible[part].T).T
    return Detections(boxes, scores, kept)
