"""NMS by the candidates' members. A seated person and the chair overlap as boxes, but not as seeds."""

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.models.dense.voting import Candidates
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.settings.parts import SelectionSettings
from rgbdet.models.system import Detections

_SAME_SEEDS = 0.7
"""Two candidates whose memberships have this cosine are one object, whatever their classes."""


def select_objects(prediction: Prediction, candidates: Candidates, settings: SelectionSettings) -> Detections:
    """One box for each object, from the last head's `prediction` for (B, M) candidates."""
    quality = prediction.objectness_logits.softmax(-1)[..., 1]
    # On new frames, the geometric mean with the seeds' verdict is better than the head's alone.
    classes = ((prediction.class_logits + candidates.class_log_priors) / 2).softmax(-1)
    scores = quality[..., None] * classes
    found = distinct_objects(prediction.boxes, scores, quality, candidates, settings.min_objectness)
    return found._replace(features=prediction.features)


def distinct_objects(
    boxes: Tensor,
    scores: Tensor,
    ranks: Tensor,
    candidates: Candidates,
    min_rank: float,
    same_seeds: float = _SAME_SEEDS,
) -> Detections:
    """The candidates' (B, M, 7) boxes and (B, M, classes) scores, after NMS by (B, M) `ranks`."""
    members = torch.nn.functional.normalize(candidates.weights, dim=-1)
    kept = ops.suppress(members @ members.mT > same_seeds, ranks, ranks > min_rank)
    index = torch.arange(ranks.shape[1], device=ranks.device).expand_as(ranks)
    return Detections(boxes, scores, kept[..., None].expand_as(scores), index)
