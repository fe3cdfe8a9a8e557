"""Counting points on boxes' grids on the GPU: one program for each box and block of points."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.containment import box_terms
from rgbdet.ops.dispatch import kernel
from rgbdet.ops.gpu_runtime import launch_exactly

_BLOCK = 1024


@kernel(torch.float32)
def occupancy(points: Tensor, boxes: Tensor, side: int, layers: int) -> Tensor:
    counts, size = boxes.new_zeros(*boxes.shape[:2], side, side, layers), points.shape[1]
    grid = (triton.cdiv(size, _BLOCK), boxes.shape[1], len(boxes))
    launch_exactly(_count, grid, points, box_terms(boxes), counts, size, side, layers, _BLOCK)
    return counts


@triton.jit(do_not_specialize=["size"])
def _count(
    points: tl.tensor,
    terms: tl.tensor,
    counts: tl.tensor,
    size: int,
    SIDE: tl.constexpr,
    LAYERS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    frame = tl.program_id(2).to(tl.int64)
    box = frame * tl.num_programs(1) + tl.program_id(1)
    point = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    points, terms, exists = points + (frame * size + point) * 3, terms + box * 8, point < size
    x = tl.load(points, exists, 0) - tl.load(terms)
    y = tl.load(points + 1, exists, 0) - tl.load(terms + 1)
    z = tl.load(points + 2, exists, 0) - tl.load(terms + 2)
    half_x, half_y, half_z = tl.load(terms + 3), tl.load(terms + 4), tl.load(terms + 5)
    cos, sin = tl.load(terms + 6), tl.load(terms + 7)
    i = (x * cos + y * sin + half_x) * (SIDE / 2 / half_x)
    j = (y * cos - x * sin + half_y) * (SIDE / 2 / half_y)
    k = (z + half_z) * (LAYERS / 2 / half_z)
    is_inside = exists & (i >= 0) & (i < SIDE) & (j >= 0) & (j < SIDE) & (k >= 0) & (k < LAYERS)
    cell = (i.to(tl.int32) * SIDE + j.to(tl.int32)) * LAYERS + k.to(tl.int32)
    # Sums of ones are exact, so their order does not matter.
    ones = tl.full([BLOCK], 1, tl.float32)
    tl.atomic_add(counts + box * (SIDE * SIDE * LAYERS) + cell, ones, is_inside, sem="relaxed")
