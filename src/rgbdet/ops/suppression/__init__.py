"""Non-maximum suppression."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op


@op("BMM", "BM", "BM")
def suppress(conflicts: Tensor, scores: Tensor, eligible: Tensor) -> Tensor:
    """(B, M) which boxes greedy suppression keeps, going down the (B, M) scores; the lowest index on ties.

    An eligible box is kept unless `conflicts[b, kept, box]` holds for one kept before it. The caller makes
    that (B, M, M) matrix from whichever overlap and class rule it wants.
    """
    frames = torch.arange(len(scores), device=scores.device)
    kept, free = torch.zeros_like(eligible), eligible.clone()
    for box in scores.argsort(dim=1, descending=True, stable=True).T:
        kept[frames, box] = free[frames, box]
        free &= ~(conflicts[frames, box] & kept[frames, box, None])
    return kept
