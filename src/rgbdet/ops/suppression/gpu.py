"""Greedy NMS on the GPU, with one program per frame and one step per kept box."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.dispatch import FLOATS, kernel
from rgbdet.ops.gpu_runtime import launch

_BOXES_A_WARP = 512  # 16 a thread
_MAX_WARPS = 32  # CUDA's limit of 1,024 threads a block


@kernel(*FLOATS)
def suppress(conflicts: Tensor, scores: Tensor, eligible: Tensor) -> Tensor:
    frames, boxes = scores.shape
    warps = triton.next_power_of_2(triton.cdiv(boxes, _BOXES_A_WARP))
    if warps > _MAX_WARPS:
        return NotImplemented
    kept = scores.new_empty(frames, boxes, dtype=torch.bool)
    order = scores.argsort(dim=1, descending=True, stable=True)
    launch(_nms, (frames,), conflicts, order, eligible, kept, boxes, warps * _BOXES_A_WARP, num_warps=warps)
    return kept


@triton.jit(do_not_specialize=["boxes"])
def _nms(
    conflicts: tl.tensor,
    order: tl.tensor,
    eligible: tl.tensor,
    kept: tl.tensor,
    boxes: int,
    BLOCK: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * boxes
    rank = tl.arange(0, BLOCK)
    exists = rank < boxes
    box = tl.load(order + start + rank, exists, 0).to(tl.int32)
    # The least key is the best box still free, and says which box that is.
    taken: tl.constexpr = BLOCK * BLOCK
    key = tl.where(tl.load(eligible + start + box, exists, 0), rank * BLOCK + box, taken)
    keep = tl.zeros([BLOCK], tl.int1)
    best = tl.min(key)
    while best < taken:
        keep |= key == best
        beaten = tl.load(conflicts + (start + best % BLOCK) * boxes + box)
        key = tl.where(beaten | keep, taken, key)
        best = tl.min(key)
    tl.store(kept + start + box, keep, exists)
