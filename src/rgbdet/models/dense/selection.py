"""NMS by the candidates' members. A seated person and the chair overlap as boxes, but not as seeds."""

import torch

from rgbdet import ops
from rgbdet.models.dense.voting import Candidates
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.settings.parts import SelectionSettings
from rgbdet.models.system import Detections

_SAME_SEEDS = 0.6
"""Two candidates whose memberships have this cosine are one object, whatever their classes."""


def select_objects(prediction: Prediction, candidates: Candidates, settings: SelectionSettings) -> Detections:
    """One box for each object, from the last head's `prediction` for (B, M) candidates."""
    quality, classes = prediction.objectness_logits.softmax(-1)[..., 1], prediction.class_logits.softmax(-1)
    members = torch.nn.functional.normalize(candidates.weights, dim=-1)
    conflicts = members @ members.mT > _SAME_SEEDS
    kept = ops.suppress(conflicts, quality, quality > settings.min_objectness)
    index = torch.arange(quality.shape[1], device=quality.device).expand_as(quality)
    scores = quality[..., None] * classes
    return Detections(prediction.boxes, scores, kept[..., None].expand_as(scores), index, prediction.features)
