"""Greedy NMS on the CPU."""

import torch
from torch import Tensor

from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for
from rgbdet.ops.dispatch import FLOATS, kernel


@kernel(*FLOATS)
def suppress(conflicts: Tensor, scores: Tensor, eligible: Tensor) -> Tensor:
    frames, boxes = scores.shape
    kept, free = scores.new_zeros(frames, boxes, dtype=torch.bool), eligible.clone()
    order = scores.argsort(dim=1, descending=True, stable=True)
    parallel_for(_nms, frames, boxes * boxes // 64, conflicts, order, free, kept)
    return kept


@compiled
def _nms(start: int, stop: int, conflicts: Array, order: Array, free: Array, kept: Array) -> None:
    for frame in range(start, stop):
        for box in order[frame]:
            if free[frame, box]:
                kept[frame, box] = True
                for other in range(free.shape[1]):
                    free[frame, other] &= not conflicts[frame, box, other]
