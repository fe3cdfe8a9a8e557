"""Neighbour searches on the GPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import kernel
from rgbdet.ops.gpu_runtime import launch_exactly
from rgbdet.ops.neighbours import squared_radius

_CENTRES = 4
_TARGETS, _SOURCES = 8, 128


@kernel(torch.float32)
def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """A warp scans 1,024 points at a time for a few centres, until they are full.

    Each lane tests 32 consecutive points into the bits of a word, so one running sum orders all the hits.
    """
    frames, queries, _ = centres.shape
    padded = functional.pad(points.detach(), (0, 0, 0, -points.shape[1] % 1024), value=torch.inf)
    tiles = padded.reshape(frames, -1, 32, 32 * 3).transpose(2, 3)
    index = points.new_empty(frames, queries, count, dtype=torch.long)
    limit = squared_radius(radius, points.dtype)
    arguments = tiles, centres, index, limit, tiles.shape[1], queries, count, _CENTRES
    launch_exactly(_first_hits, (triton.cdiv(queries, _CENTRES), frames), *arguments, num_warps=1)
    return index


@kernel(torch.float32)
def three_nearest(sources: Tensor, targets: Tensor) -> Tensor:
    (frames, queries, _), size = targets.shape, sources.shape[1]
    index = sources.new_empty(frames, queries, 3, dtype=torch.long)
    grid = triton.cdiv(queries, _TARGETS), frames
    launch_exactly(_three_nearest, grid, sources, targets, index, size, queries, _TARGETS, _SOURCES)
    return index[..., :size]


@triton.jit
def _own_queries(xyz: tl.tensor, queries: int, BLOCK: tl.constexpr) -> tuple[tl.tensor, ...]:
    """As columns: this program's rows of (B, M, 3) queries, whether they exist, and their coordinates."""
    query = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    row = tl.program_id(1).to(tl.int64) * queries + tl.minimum(query, queries - 1)
    return (
        row,
        query < queries,
        tl.load(xyz + row * 3),
        tl.load(xyz + row * 3 + 1),
        tl.load(xyz + row * 3 + 2),
    )


@triton.jit
def _squared_distances(points: tl.tensor, stride: int, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    dx, dy, dz = tl.load(points) - x, tl.load(points + stride) - y, tl.load(points + 2 * stride) - z
    return dx * dx + dy * dy + dz * dz


@triton.jit(do_not_specialize=["tile_count", "queries", "count"])
def _first_hits(
    tiles: tl.tensor,
    centres: tl.tensor,
    index: tl.tensor,
    limit: float,
    tile_count: int,
    queries: int,
    count: int,
    CENTRES: tl.constexpr,
) -> None:
    row, exists, x, y, z = _own_queries(centres, queries, CENTRES)
    tiles += tl.program_id(1).to(tl.int64) * tile_count * 3072
    lane = tl.arange(0, 32)[None, :]
    found = tl.zeros([CENTRES, 1], tl.int32)
    first = tl.zeros([CENTRES, 32], tl.int32)  # one lane will hold the first hit, and the others zero

    tile = 0
    while (tile < tile_count) & (tl.min(found) < count):
        words, hits = tl.zeros([CENTRES, 32], tl.uint32), tl.zeros([CENTRES, 32], tl.int32)
        for bit in tl.static_range(32):
            hit = _squared_distances(tiles + tile * 3072 + bit * 96 + lane, 32, x, y, z) < limit
            words |= hit.to(tl.uint32) << bit
            hits += hit.to(tl.int32)
        slot = found + tl.cumsum(hits, 1) - hits
        for _ in range(tl.max(tl.where(slot < count, hits, 0))):
            rest = words & (words - 1)
            # The exponent of the lowest set bit, as a float, is that bit's position.
            position = ((words ^ rest).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
            point = tile * 1024 + lane * 32 + position
            tl.store(index + row * count + slot, point, exists & (words != 0) & (slot < count))
            first = tl.where((words != 0) & (slot == 0), point, first)
            words, slot = rest, slot + 1
        found += tl.sum(hits, 1, keep_dims=True)
        tile += 1

    filler = tl.max(first, 1, keep_dims=True)
    for start in range(0, count, 32):
        spare = start + lane
        tl.store(index + row * count + spare, filler, exists & (spare >= found) & (spare < count))


@triton.jit(do_not_specialize=["size", "queries"])
def _three_nearest(
    sources: tl.tensor,
    targets: tl.tensor,
    index: tl.tensor,
    size: int,
    queries: int,
    TARGETS: tl.constexpr,
    SOURCES: tl.constexpr,
) -> None:
    """A key is a distance's bits above an index. Each pass finds the least key above the last pass's."""
    row, exists, x, y, z = _own_queries(targets, queries, TARGETS)
    sources += tl.program_id(1).to(tl.int64) * size * 3
    last = tl.full([TARGETS, 1], -1, tl.int64)
    for rank in range(3):
        least = tl.full([TARGETS, SOURCES], 0x7FFFFFFFFFFFFFFF, tl.int64)
        for start in range(0, size, SOURCES):
            source = tl.minimum(start + tl.arange(0, SOURCES)[None, :], size - 1)
            bits = _squared_distances(sources + source * 3, 1, x, y, z).to(tl.int32, bitcast=True)
            key = (bits & 0x7FFFFFFF).to(tl.int64) << 32 | source
            least = tl.where(key > last, tl.minimum(key, least), least)
        last = tl.min(least, 1, keep_dims=True)
        tl.store(index + row * 3 + rank, last & 0x7FFFFFFF, exists)
