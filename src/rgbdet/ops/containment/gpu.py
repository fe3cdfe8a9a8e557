"""Counting points in boxes on the GPU: one program a box."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.containment import box_terms
from rgbdet.ops.dispatch import kernel
from rgbdet.ops.gpu_runtime import launch_exactly


@kernel(torch.float32)
def count_points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    counts = boxes.new_empty(boxes.shape[:2], dtype=torch.long)
    axes = points.transpose(1, 2)
    launch_exactly(_count, counts.shape[::-1], axes, box_terms(boxes), counts, points.shape[1], 1024)
    return counts


@triton.jit(do_not_specialize=["size"])
def _count(axes: tl.tensor, terms: tl.tensor, counts: tl.tensor, size: int, BLOCK: tl.constexpr) -> None:
    frame = tl.program_id(1).to(tl.int64)
    box = frame * tl.num_programs(0) + tl.program_id(0)
    axes, terms = axes + frame * size * 3, terms + box * 8
    cx, cy, cz = tl.load(terms), tl.load(terms + 1), tl.load(terms + 2)
    half_x, half_y, half_z = tl.load(terms + 3), tl.load(terms + 4), tl.load(terms + 5)
    cos, sin = tl.load(terms + 6), tl.load(terms + 7)
    inside = tl.zeros([BLOCK], tl.int32)
    for start in range(0, size, BLOCK):
        point = start + tl.arange(0, BLOCK)
        exists = point < size
        x = tl.load(axes + point, exists, 0) - cx
        y = tl.load(axes + size + point, exists, 0) - cy
        z = tl.load(axes + 2 * size + point, exists, 0) - cz
        over_base = (tl.abs(x * cos + y * sin) < half_x) & (tl.abs(y * cos - x * sin) < half_y)
        inside += (exists & over_base & (tl.abs(z) <= half_z)).to(tl.int32)
    tl.store(counts + box, tl.sum(inside))
