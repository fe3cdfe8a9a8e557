"""Sparse convolution on the CPU: only pairs that exist are multiplied, and no row is copied to do so."""

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel
from rgbdet.ops.indexed.register_tile import COLUMNS, ROWS, add_products

# Output rows whose sums stay in the second-level cache while every offset is added to them.
_BLOCK = 512


@kernel()
def find_keys(keys: Tensor, queries: Tensor, steps: Tensor) -> Tensor:
    table = keys.new_empty(len(steps), len(queries), dtype=torch.int32)
    parallel_for(_find, len(steps), 4 * len(queries), keys, queries, steps, table)
    return table


@compiled
def _find(start: int, stop: int, keys: Array, queries: Array, steps: Array, table: Array) -> None:
    last = len(keys) - 1
    for k in range(start, stop):
        row = 0
        for m in range(len(queries)):
            # Queries mostly rise, so the answer is usually a few rows on from the one before.
            wanted = queries[m] + steps[k]
            if (row > 0 and keys[row - 1] >= wanted) or (row + 32 < last and keys[row + 32] < wanted):
                row = min(int(np.searchsorted(keys, wanted)), last)
            while row < last and keys[row] < wanted:
                row += 1
            table[k, m] = row if keys[row] == wanted else -1


@kernel(torch.float32, inference_only=True)
def gathered_product(features: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    offsets, depth, width = weights.shape
    out = features.new_empty(table.shape[1], width)
    tiles = -(-len(out) // _BLOCK) * -(-width // COLUMNS)
    parallel_for(_multiply, tiles, min(len(out), _BLOCK) * offsets * depth, features, weights, table, out)
    return out


@compiled
def _multiply(start: int, stop: int, features: Array, weights: Array, table: Array, out: Array) -> None:
    offsets, depth, width = weights.shape
    # The last row of `sums` takes the products that only fill up a register tile.
    panel, sums = _aligned_rows(depth), _aligned_rows(_BLOCK + 1)
    inputs, outputs = np.empty(_BLOCK + ROWS, np.intp), np.empty(_BLOCK + ROWS, np.intp)
    for tile in range(start, stop):
        block, strip = divmod(tile, -(-width // COLUMNS))
        top, left = block * _BLOCK, strip * COLUMNS
        rows, columns = min(_BLOCK, len(out) - top), min(COLUMNS, width - left)
        sums[:rows] = 0
        for k in range(offsets):
            count = 0
            for row in range(rows):
                inputs[count], outputs[count] = table[k, top + row], row
                count += 0 <= table[k, top + row] < len(features)
            if count:
                inputs[count : count + ROWS], outputs[count : count + ROWS] = 0, _BLOCK
                for channel in range(depth):
                    _copy(weights[k, channel, left:], panel[channel], columns)
                for first in range(0, count, ROWS):
                    add_products(features, inputs[first:], panel, sums, outputs[first:])
        for row in range(rows):
            _copy(sums[row], out[top + row, left:], columns)


@compiled
def _aligned_rows(count: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    flat = np.zeros(count * COLUMNS + 16, np.float32)
    skip = np.intp(16 - flat.ctypes.data % 64 // 4)
    return flat[skip : skip + count * COLUMNS].reshape(count, COLUMNS)


@compiled
def _copy(source: Array, target: Array, count: int) -> None:
    # Assigning a slice is several times slower.
    for index in range(count):
        target[index] = source[index]
