"""Non-maximum suppression (NMS)."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op


@op("BMM", "BM", "BM")
def suppress(conflicts: Tensor, scores: Tensor, eligible: Tensor) -> Tensor:
    """Greedy non-maximum suppression (NMS), with any overlap and class rule.

    Boxes are visited by falling score, then by index. Each is kept unless a kept box conflicts with it.

    Args:
        conflicts: (B, M, M) bool. `conflicts[b, i, j]` says that box i, if kept, suppresses box j.
        scores: (B, M).
        eligible: (B, M) bool. Other boxes are not kept, and suppress nothing.

    Returns:
        (B, M) bool: the boxes that are kept.
    """
    frames = torch.arange(len(scores), device=scores.device)
    kept, free = torch.zeros_like(eligible), eligible.clone()
    for box in scores.argsort(dim=1, descending=True, stable=True).T:
        kept[frames, box] = free[frames, box]
        free &= ~(conflicts[frames, box] & kept[frames, box, None])
    return kept
