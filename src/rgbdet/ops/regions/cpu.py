"""RoIAlign on the CPU with the channels innermost, where torchvision's takes one channel at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel


@kernel(torch.float32, inference_only=True)
def pool_regions(
    boxes: Tensor, levels: Tensor, pyramid: Sequence[Tensor], strides: Sequence[int], side: int
) -> Tensor:
    channels = pyramid[0].shape[1]
    if any(maps.shape[:2] != (len(boxes), channels) for maps in pyramid):
        return NotImplemented
    pooled = boxes.new_zeros(*levels.shape, side, side, channels)
    for level, (maps, stride) in enumerate(zip(pyramid, strides, strict=True)):
        by_frame = zip(boxes / stride - 0.5, levels == level, maps.permute(0, 2, 3, 1), pooled, strict=True)
        for parts in by_frame:
            parallel_for(_pool, levels.shape[1], side * side * channels, *parts)
    return pooled.permute(0, 1, 4, 2, 3)


@compiled
def _pool(start: int, stop: int, boxes: Array, is_chosen: Array, cells: Array, pooled: Array) -> None:
    side, (height, width, channels) = pooled.shape[1], cells.shape
    for box in range(start, stop):
        if not is_chosen[box]:
            continue
        left, top, right, bottom = boxes[box]
        of_rows, of_columns = _shares(top, bottom, side, height), _shares(left, right, side, width)
        for column in range(side):
            used = np.flatnonzero(of_columns[column])
            for row in range(side):
                for y in range(height):
                    if of_rows[row, y] > 0:
                        for x in used:
                            share = of_rows[row, y] * of_columns[column, x]
                            for c in range(channels):
                                pooled[box, row, column, c] += share * cells[y, x, c]


@compiled
def _shares(first: float, last: float, bins: int, length: int) -> Array:
    """(bins, length): each cell's weight in each bin along one axis. Bilinear sampling is separable."""
    shares, size = np.zeros((bins, length), np.float32), (last - first) / np.float32(bins)
    samples = int(np.ceil(size)) if 0 < size < 2**20 else 0
    for index in range(bins):
        for sample in range(samples):
            place = float(first + (index + (sample + 0.5) / samples) * size)
            if -1 <= place <= length:
                place = min(max(place, 0.0), length - 1)
                low = int(place)
                shares[index, low] += (1 - (place - low)) / samples
                shares[index, min(low + 1, length - 1)] += (place - low) / samples
    return shares
