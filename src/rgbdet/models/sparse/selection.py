"""From the anchor-free head's predictions to detections."""

from torch import Tensor

from rgbdet import ops
from rgbdet.models.settings.parts import NmsSettings
from rgbdet.models.sparse.head import HeadOutput, decode_boxes
from rgbdet.models.system import Detections


def best_locations(scores: Tensor, exists: Tensor, count: int) -> Tensor:
    """(B, up to `count`) indices of the best of (B, L, classes) `scores`, among those that `exists` marks."""
    return scores.amax(-1).where(exists, -1).topk(min(count, scores.shape[1])).indices


def select(predicted: HeadOutput, exists: Tensor, settings: NmsSettings, *, mirrored: bool) -> Detections:
    """Decodes the boxes, and runs rotated NMS on their footprints within each class.

    Args:
        predicted: at (B, L) locations. One box may be kept under several classes.
        exists: (B, L), False for padding.
        settings: the thresholds.
        mirrored: negate the yaws for NMS, as the authors' code does.
    """
    boxes, scores = decode_boxes(predicted.positions, predicted.code), predicted.scores
    footprints = boxes.clone()
    footprints[..., 2], footprints[..., 5] = 0, 1
    if mirrored:
        footprints[..., 6].neg_()
    by_class = scores.mT
    eligible = (by_class > settings.min_objectness) & exists[:, None]
    footprints = footprints.repeat_interleave(by_class.shape[1], dim=0)
    kept = ops.suppress_overlapping(
        footprints, by_class.flatten(0, 1), eligible.flatten(0, 1), settings.max_overlap
    )
    return Detections(boxes, scores, kept.view(by_class.shape).mT)
