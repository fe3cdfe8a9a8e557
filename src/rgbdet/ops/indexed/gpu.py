"""Sparse convolution on the GPU: matrix products whose tiles are gathered as they are loaded.

Work that would not fill the card is cut into parts, whose results are added in a fixed order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.dispatch import SINGLE_AND_HALF, kernel
from rgbdet.ops.gpu_runtime import launch, uses_matrix_units

_ROWS = 64
_QUERIES = 256
_ENOUGH_PROGRAMS = 256  # about two for each multiprocessor of an H100


@kernel()
def find_keys(keys: Tensor, queries: Tensor, steps: Tensor) -> Tensor:
    rows = keys.new_empty(len(steps), len(queries), dtype=torch.int32)
    grid = (triton.cdiv(len(queries), _QUERIES), len(steps))
    launch(_find_keys, grid, keys, queries, steps, rows, len(keys), len(queries), _QUERIES)
    return rows


@kernel(*SINGLE_AND_HALF, inference_only=True)
def gathered_product(features: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    if features.dtype != weights.dtype:
        return NotImplemented
    (offsets, depth, width), rows = weights.shape, table.shape[1]
    depth_tile, width_tile = _tile(depth, features), _tile(width, features, 2)
    grid = (triton.cdiv(rows, _ROWS), triton.cdiv(width, width_tile))
    each = triton.cdiv(offsets, triton.cdiv(_ENOUGH_PROGRAMS, grid[0] * grid[1]))
    parts = triton.cdiv(offsets, each)
    out = features.new_empty(parts, rows, width, dtype=torch.float32)
    sizes = (len(features), rows, offsets, each, depth, width, _ROWS, depth_tile, width_tile)
    launch(_gathered_product, (*grid, parts), features, weights, table, out, *sizes, *_arithmetic(features))
    return (out.sum(0) if parts > 1 else out[0]).to(features.dtype)


@kernel(*SINGLE_AND_HALF, inference_only=True)
def gathered_outer_product(features: Tensor, others: Tensor, table: Tensor) -> Tensor:
    if features.dtype != others.dtype:
        return NotImplemented
    (offsets, rows), depth, width = table.shape, features.shape[1], others.shape[1]
    depth_tile, width_tile = _tile(depth, features), _tile(width, features)
    tiles = triton.cdiv(depth, depth_tile) * triton.cdiv(width, width_tile)
    parts = min(triton.cdiv(4 * _ENOUGH_PROGRAMS, offsets * tiles), triton.cdiv(rows, 4 * _ROWS))
    out = features.new_empty(parts, offsets, depth, width, dtype=torch.float32)
    sizes = (len(features), rows, depth, width, _ROWS, depth_tile, width_tile)
    launch(
        _gathered_outer, (tiles, offsets, parts), features, others, table, out, *sizes, *_arithmetic(features)
    )
    return out.sum(0).to(features.dtype)


def _tile(channels: int, features: Tensor, lines: int = 1) -> int:
    """A tile's width in channels: at most `lines` cache lines of 128 bytes, and at least `tl.dot`'s 16."""
    item_size = features.element_size() if uses_matrix_units(features) else 4
    return max(16, min(triton.next_power_of_2(channels), lines * 128 // item_size))


def _arithmetic(features: Tensor) -> tuple[str, bool]:
    """The precision of `tl.dot`, and whether its tiles are widened to float32 as they are loaded.

    Without matrix units Triton multiplies in float32 anyway, and half-precision tiles spill registers.
    """
    if not uses_matrix_units(features):
        return "ieee", True
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee", False


@triton.jit(do_not_specialize=["key_count", "query_count"])
def _find_keys(
    keys: tl.tensor,
    queries: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    key_count: int,
    query_count: int,
    QUERIES: tl.constexpr,
) -> None:
    query, k = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES), tl.program_id(1).to(tl.int64)
    wanted = tl.load(queries + query, query < query_count, 0) + tl.load(steps + k)
    # Bisection for the last key that is not above the one wanted.
    row, span = tl.zeros_like(query), key_count
    while span > 1:
        half = span // 2
        row = tl.where(tl.load(keys + row + half) <= wanted, row + half, row)
        span -= half
    row = tl.where(tl.load(keys + row) == wanted, row, -1)
    tl.store(rows + k * query_count + query, row, query < query_count)


@triton.jit
def _load_rows(
    matrix: tl.tensor, row: tl.tensor, rows: int, column: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Zeros wherever the row or column is outside the matrix."""
    exists = ((row >= 0) & (row < rows))[:, None] & (column < WIDTH)[None, :]
    return tl.load(matrix + row.to(tl.int64)[:, None] * WIDTH + column[None, :], exists, 0.0)


@triton.jit(do_not_specialize=["inputs", "rows", "offsets", "each"])
def _gathered_product(
    features: tl.tensor,
    weights: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    inputs: int,
    rows: int,
    offsets: int,
    each: int,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH_TILE: tl.constexpr,
    WIDTH_TILE: tl.constexpr,
    PRECISION: tl.constexpr,
    WIDEN: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * WIDTH_TILE + tl.arange(0, WIDTH_TILE)
    part = tl.program_id(2)
    slices: tl.constexpr = (DEPTH + DEPTH_TILE - 1) // DEPTH_TILE
    sums = tl.zeros([ROWS, WIDTH_TILE], tl.float32)
    # One loop over offsets and channels, with no branch, so that loads run ahead of the products.
    for step in range(part * each * slices, tl.minimum(part * each + each, offsets) * slices):
        k = tl.cast(step // slices, tl.int64)
        channel = step % slices * DEPTH_TILE + tl.arange(0, DEPTH_TILE)
        source = tl.load(table + k * rows + row, row < rows, -1)
        gathered = _load_rows(features, source, inputs, channel, DEPTH)
        weight = _load_rows(weights + k * DEPTH * WIDTH, channel, DEPTH, column, WIDTH)
        if WIDEN:
            gathered, weight = gathered.to(tl.float32), weight.to(tl.float32)
        sums = tl.dot(gathered, weight, sums, input_precision=PRECISION)
    place = (part.to(tl.int64) * rows + row)[:, None] * WIDTH + column[None, :]
    tl.store(out + place, sums, (row < rows)[:, None] & (column < WIDTH)[None, :])


@triton.jit(do_not_specialize=["inputs", "rows"])
def _gathered_outer(
    features: tl.tensor,
    others: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    inputs: int,
    rows: int,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH_TILE: tl.constexpr,
    WIDTH_TILE: tl.constexpr,
    PRECISION: tl.constexpr,
    WIDEN: tl.constexpr,
) -> None:
    strips: tl.constexpr = (WIDTH + WIDTH_TILE - 1) // WIDTH_TILE
    channel = tl.program_id(0) // strips * DEPTH_TILE + tl.arange(0, DEPTH_TILE)
    column = tl.program_id(0) % strips * WIDTH_TILE + tl.arange(0, WIDTH_TILE)
    k, part = tl.program_id(1).to(tl.int64), tl.program_id(2)
    sums = tl.zeros([DEPTH_TILE, WIDTH_TILE], tl.float32)
    for top in range(part * ROWS, rows, tl.num_programs(2) * ROWS):
        row = top + tl.arange(0, ROWS)
        source = tl.load(table + k * rows + row, row < rows, -1)
        gathered = _load_rows(features, source, inputs, channel, DEPTH)
        other = _load_rows(others, row, rows, column, WIDTH)
        if WIDEN:
            gathered, other = gathered.to(tl.float32), other.to(tl.float32)
        sums = tl.dot(tl.trans(gathered), other, sums, input_precision=PRECISION)
    place = ((part * tl.num_programs(1) + k) * DEPTH + channel)[:, None] * WIDTH + column[None, :]
    tl.store(out + place, sums, (channel < DEPTH)[:, None] & (column < WIDTH)[None, :])
