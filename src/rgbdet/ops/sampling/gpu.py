"""Furthest point sampling over buckets of nearby points: one program a cloud."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import kernel
from rgbdet.ops.gpu_runtime import launch, launch_exactly

# A warp holds as many buckets as a bucket holds points, so both are laid out alike and nothing is shuffled.
_WARPS, _SEATS = 16, 64
_BLOCK = 512


@kernel(torch.float32)
def furthest_points(points: Tensor, count: int) -> Tensor:
    points = points.detach().contiguous()
    frames, size, _ = points.shape
    width = max(_SEATS, triton.next_power_of_2(size) // (_WARPS * _SEATS))
    buckets = triton.cdiv(size, width)

    codes = points.new_empty(frames, size, dtype=torch.int32)
    launch(
        _morton_codes,
        (triton.cdiv(size, _BLOCK), frames),
        points,
        *points.aminmax(dim=1),
        codes,
        size,
        _BLOCK,
    )
    order = codes.argsort(dim=1)
    # The last bucket is filled up with repeats of a point, which change no pick.
    order = torch.cat([order, order[:, -1:].expand(-1, buckets * width - size)], dim=1)
    xyz = points.transpose(1, 2).gather(2, order[:, None].expand(-1, 3, -1)).view(frames, 3, buckets, width)

    # Neighbouring buckets change together, so they are assigned to different warps.
    boxes = functional.pad(torch.cat(xyz.aminmax(dim=3), dim=1), (0, _WARPS * _SEATS - buckets))
    boxes = boxes.view(frames, 6, _SEATS, _WARPS).transpose(2, 3)

    nearest, picks = points.new_full(order.shape, torch.inf), order.new_zeros(frames, count)
    tensors = points, xyz, order.int(), boxes, nearest, picks
    # Left alone, the assembler saves registers by waiting for some of a bucket's loads before the others.
    # ROCm has no such option.
    options = {"num_warps": _WARPS} | ({} if torch.version.hip else {"maxnreg": 128})
    launch_exactly(_sample, (frames,), *tensors, size, buckets, count, width, _WARPS, _SEATS, **options)
    return picks


@triton.jit(do_not_specialize=["size"])
def _morton_codes(
    points: tl.tensor, low: tl.tensor, high: tl.tensor, codes: tl.tensor, size: int, BLOCK: tl.constexpr
) -> None:
    frame = tl.program_id(1).to(tl.int64)
    point = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    extent = 1e-9
    for axis in tl.static_range(3):
        extent = tl.maximum(extent, tl.load(high + frame * 3 + axis) - tl.load(low + frame * 3 + axis))
    code = tl.zeros([BLOCK], tl.int32)
    for axis in tl.static_range(3):
        place = tl.load(points + (frame * size + point) * 3 + axis, point < size, 0)
        cell = ((place - tl.load(low + frame * 3 + axis)) / extent * 255).to(tl.int32)
        for bit in tl.static_range(8):
            code |= (cell >> bit & 1) << (3 * bit + axis)
    tl.store(codes + frame * size + point, code, point < size)


@triton.jit
def _load_xyz(pointers: tl.tensor, stride: int, mask: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    return (
        tl.load(pointers, mask, 0),
        tl.load(pointers + stride, mask, 0),
        tl.load(pointers + 2 * stride, mask, 0),
    )


@triton.jit
def _furthest(distances: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's largest distance, and the lowest index that has it."""
    largest = tl.max(distances, 1, keep_dims=True)
    return largest, tl.min(tl.where(distances == largest, index, 0x7FFFFFFF), 1, keep_dims=True)


@triton.jit(do_not_specialize=["size", "buckets", "count"])
def _sample(
    points: tl.tensor,
    xyz: tl.tensor,
    index: tl.tensor,
    boxes: tl.tensor,
    nearest: tl.tensor,
    picks: tl.tensor,
    size: int,
    buckets: int,
    count: int,
    WIDTH: tl.constexpr,
    WARPS: tl.constexpr,
    SEATS: tl.constexpr,
) -> None:
    """Distances are compared by their bits, as integers, which a warp reduces in one instruction."""
    frame = tl.program_id(0).to(tl.int64)
    points, picks = points + frame * size * 3, picks + frame * count
    slots = buckets * WIDTH
    xyz, index, nearest = xyz + frame * slots * 3, index + frame * slots, nearest + frame * slots

    warp, seat = tl.arange(0, WARPS)[:, None], tl.arange(0, SEATS)[None, :]
    exists = seat * WARPS + warp < buckets
    boxes += (frame * 6 * WARPS + warp) * SEATS + seat
    low_x, low_y, low_z = _load_xyz(boxes, WARPS * SEATS, True)
    high_x, high_y, high_z = _load_xyz(boxes + 3 * WARPS * SEATS, WARPS * SEATS, True)
    largest, owner = tl.full([WARPS, SEATS], -1, tl.int32), tl.zeros([WARPS, SEATS], tl.int32)

    pick = tl.zeros([], tl.int32)
    for step in range(1, count):
        x, y, z = _load_xyz(points + pick * 3, 1, True)
        # Rounding is monotonic, so no point of a bucket can come out nearer than its box does.
        gap_x = tl.maximum(tl.maximum(low_x - x, x - high_x), 0.0)
        gap_y = tl.maximum(tl.maximum(low_y - y, y - high_y), 0.0)
        gap_z = tl.maximum(tl.maximum(low_z - z, z - high_z), 0.0)
        gap = gap_x * gap_x + gap_y * gap_y + gap_z * gap_z
        stale = exists & ((gap.to(tl.int32, bitcast=True) < largest) | (largest < 0))

        for _ in range(tl.max(tl.sum(stale.to(tl.int32), 1))):
            chosen = tl.min(tl.where(stale, seat, SEATS), 1, keep_dims=True)
            busy = chosen < SEATS
            slot = (chosen * WARPS + warp) * WIDTH + tl.arange(0, WIDTH)[None, :]
            px, py, pz = _load_xyz(xyz + slot, slots, busy)
            before, members = tl.load(nearest + slot, busy, 0), tl.load(index + slot, busy, 0)
            distance = (px - x) * (px - x) + (py - y) * (py - y) + (pz - z) * (pz - z)
            distance = tl.where(distance < before, distance, before)
            tl.store(nearest + slot, distance, busy)
            new_largest, new_owner = _furthest(distance.to(tl.int32, bitcast=True), members)
            largest = tl.where(seat == chosen, new_largest, largest)
            owner = tl.where(seat == chosen, new_owner, owner)
            stale &= seat != chosen
        # A step touches each slot once at most, so this barrier orders every store before its next load.
        tl.debug_barrier()

        warp_largest, warp_owner = _furthest(largest, owner)
        key = tl.max(tl.max(warp_largest.to(tl.int64) << 32 | (warp_owner ^ 0x7FFFFFFF), 1))
        pick = key.to(tl.int32) ^ 0x7FFFFFFF
        tl.store(picks + step, pick)
