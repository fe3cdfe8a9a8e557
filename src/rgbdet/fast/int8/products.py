"""Matrix products in 8 bits, with a scale for each row of the input and each row of the weights.

A scale for each token has half the error of one for the whole tensor, and needs no calibration.
Every width is a multiple of `LANES`.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from rgbdet.fast.int8.vectors import (
    HAS_VNNI,
    LANES,
    ROWS,
    filled,
    lane_max,
    lane_min,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_tile,
    prefetch,
    rounded,
    store,
    store_words,
)
from rgbdet.ops.cpu_runtime import Array, array, compiled

MAX_CODE = 255
# Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
MAX_WEIGHT = 127 if HAS_VNNI else 63
_MIN_RANGE = 1e-12
_CACHE_LINE = 64


class Weights(NamedTuple):
    """An (outputs, depth) matrix, as `multiply` reads it."""

    panels: Array
    """As `multiply_tile` takes them."""
    terms: Array
    """(3, outputs): each output's scale, the sum of its weights, and its bias."""


class Rows(NamedTuple):
    """A (rows, depth) matrix, whose values are `low + step * code`."""

    codes: Array
    """uint8, with spare rows that fill the last tile."""
    terms: Array
    """(rows, 2): each row's step and low."""


def pack_layer(weight: Tensor, bias: Tensor | None, gains: Tensor | None = None) -> Weights:
    """A linear layer, whose outputs are then multiplied by `gains`."""
    weights = pack(array(weight))
    weights.terms[2] = 0 if bias is None else array(bias)
    weights.terms[:] *= 1 if gains is None else array(gains)
    return weights


@compiled
def empty(rows: int, width: int) -> Array:
    """A float32 matrix that starts on a cache line, so that no vector straddles two."""
    flat = np.empty(rows * width + _CACHE_LINE // 4, np.float32)
    skip = np.intp(_CACHE_LINE - flat.ctypes.data % _CACHE_LINE) // 4
    return flat[skip : skip + rows * width].reshape(rows, width)


@compiled
def empty_rows(count: int, depth: int) -> Rows:
    """Room for `count` quantised rows."""
    return Rows(np.empty((count + ROWS, depth), np.uint8), np.empty((count, 2), np.float32))


@compiled
def pack(matrix: Array) -> Weights:
    """Quantises (outputs, depth) float32 weights, and gives them a bias of zero."""
    outputs, depth = matrix.shape
    panels, terms = empty(outputs // LANES, depth // 4 * LANES).view(np.int32), empty(np.intp(3), outputs)
    codes = np.empty((1, depth), np.int8)
    words = codes.view(np.int32)
    for row in range(outputs):
        peaks, sums = filled(_MIN_RANGE), filled(0)
        for column in range(0, depth, LANES):
            values = load(matrix, row, column)
            peaks = maximum(peaks, maximum(values, 0 - values))
        step = lane_max(peaks) / MAX_WEIGHT
        for column in range(0, depth, LANES):
            steps = rounded(load(matrix, row, column) * (1 / step))
            store(codes, 0, column, steps)
            sums = sums + steps
        terms[0, row], terms[1, row], terms[2, row] = step, step * lane_sum(sums), 0
        strip, lane = row // LANES, row % LANES
        for word in range(depth // 4):
            panels[strip, word * LANES + lane] = words[0, word]
    return Weights(panels, terms)


@compiled
def pack_columns(matrix: Array) -> Weights:
    """`pack` of the transpose of a (depth, outputs) matrix."""
    depth, outputs = matrix.shape
    panels, terms = empty(outputs // LANES, depth // 4 * LANES).view(np.int32), empty(np.intp(3), outputs)
    for left in range(0, outputs, LANES):
        peaks, sums = filled(_MIN_RANGE), filled(0)
        for row in range(depth):
            values = load(matrix, row, left)
            peaks = maximum(peaks, maximum(values, 0 - values))
        for row in range(0, depth, 4):
            a = rounded(load(matrix, row, left) * (MAX_WEIGHT / peaks))
            b = rounded(load(matrix, row + 1, left) * (MAX_WEIGHT / peaks))
            c = rounded(load(matrix, row + 2, left) * (MAX_WEIGHT / peaks))
            d = rounded(load(matrix, row + 3, left) * (MAX_WEIGHT / peaks))
            store_words(panels, left // LANES, row // 4 * LANES, (a, b, c, d))
            sums = sums + a + b + c + d
        store(terms, 0, left, peaks / MAX_WEIGHT)
        store(terms, 1, left, peaks / MAX_WEIGHT * sums)
        store(terms, 2, left, filled(0))
    return Weights(panels, terms)


@compiled
def quantize(matrix: Array) -> Rows:
    """Spreads each row of a float32 matrix over the 256 codes."""
    count, depth = matrix.shape
    codes, terms = empty_rows(count, depth)
    for row in range(count):
        lows = highs = load(matrix, row, 0)
        for column in range(LANES, depth, LANES):
            values = load(matrix, row, column)
            lows, highs = minimum(lows, values), maximum(highs, values)
        low = lane_min(lows)
        step = (lane_max(highs) - low + _MIN_RANGE) / MAX_CODE
        for column in range(0, depth, LANES):
            store(codes, row, column, rounded((load(matrix, row, column) - low) * (1 / step)))
        terms[row, 0], terms[row, 1] = step, low
    return Rows(codes, terms)


@compiled
def multiply(rows: Rows, weights: Weights) -> Array:
    """The float32 (rows, outputs) result of a linear layer."""
    result = empty(len(rows.terms), weights.terms.shape[1])
    multiply_into(result, rows, np.intp(0), weights, empty(np.intp(ROWS), np.intp(LANES)))
    return result


@compiled
def multiply_into(result: Array, rows: Rows, first: int, weights: Weights, tile: Array) -> None:
    """As `multiply`, for as many rows from `first` as fit in `result`. `tile` is (ROWS, LANES) to work in."""
    (codes, of_rows), (panels, of_outputs) = rows, weights
    count = min(len(result), len(of_rows) - first)
    # A layer's weights come from main memory, so each tile asks for its share of the next strip.
    ahead = panels.shape[1] // (count + ROWS) if count > ROWS else 0
    for left in range(0, of_outputs.shape[1], LANES):
        for top in range(0, count, ROWS):
            for word in range(top * ahead, (top + ROWS) * ahead, _CACHE_LINE // 4):
                prefetch(panels, left // LANES + 1, word)
            multiply_tile(codes, first + top, panels, left // LANES, tile)
            scale, total = load(of_outputs, 0, left), load(of_outputs, 1, left)
            bias = load(of_outputs, 2, left)
            for row in range(top, min(top + ROWS, count)):
                step, low = of_rows[first + row, 0], of_rows[first + row, 1]
                store(result, row, left, load(tile, row - top, 0) * scale * step + (total * low + bias))
