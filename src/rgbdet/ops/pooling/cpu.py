"""Pooling over neighbours on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rgbdet.ops.cpu_runtime import Array, array, compiled, parallel_for
from rgbdet.ops.dense import linear
from rgbdet.ops.dispatch import FLOATS, SINGLE_AND_HALF, kernel

_CHUNK_FLOATS = 2**18  # of the widest layer's output, for each thread


@kernel(*FLOATS)
def neighbour_max(features: Tensor, index: Tensor) -> Tensor:
    return _NeighbourMax.apply(features, _checked(index, features))


@kernel(*FLOATS)
def group_max(pairs: Tensor) -> Tensor:
    frames, centres, neighbours, _ = pairs.shape
    own = torch.arange(centres * neighbours).view(centres, neighbours).expand(frames, -1, -1)
    return _NeighbourMax.apply(pairs.flatten(1, 2), own)


@kernel(*SINGLE_AND_HALF, inference_only=True)
def pooled_mlp(
    point_terms: Tensor, centre_terms: Tensor, index: Tensor, layers: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """Takes the pairs a cache-sized chunk at a time, without those that repeat a centre's first neighbour."""
    if not point_terms.dtype == centre_terms.dtype == torch.float32:
        return NotImplemented
    frames, centres, _ = index.shape
    widths = [point_terms.shape[2], *(len(weight) for weight, _ in layers)]
    points, middles = array(point_terms.flatten(0, 1)), array(centre_terms.flatten(0, 1))
    pairs = np.empty((index.numel(), 2), np.uint32)
    pairs = pairs[: _list_pairs(array(_checked(index, point_terms)), point_terms.shape[1], pairs)]

    # Every chunk has one size, since oneDNN compiles for each shape that it meets.
    size = min(max(_CHUNK_FLOATS * torch.get_num_threads() // max(widths), 1), index.numel())
    chunk, pooled = (
        point_terms.new_zeros(size, widths[0]),
        point_terms.new_zeros(frames * centres, widths[-1]),
    )
    for start in range(0, len(pairs), size):
        _sum_terms(points, middles, pairs[start : start + size], chunk.numpy())
        rows = chunk
        for weight, bias in layers:
            rows = linear(rows, weight, bias, relu=True)
        _raise_maxima(array(rows.float()), pairs[start : start + size], pooled.numpy())
    return pooled.view(frames, centres, -1).to(rows.dtype)


def _checked(index: Tensor, rows: Tensor) -> Tensor:
    lowest, highest = index.aminmax()
    if lowest < 0 or highest >= rows.shape[1]:
        raise IndexError(f"neighbours {lowest} to {highest} are not all among {rows.shape[1]} points")
    return index.long()


class _NeighbourMax(torch.autograd.Function):
    """Half types are widened a frame at a time, which stays in the cache."""

    @staticmethod
    def forward(context: Any, features: Tensor, index: Tensor) -> Tensor:
        (frames, centres, neighbours), channels = index.shape, features.shape[2]
        largest = features.new_empty(frames, centres, channels)
        winners = torch.empty_like(largest, dtype=torch.int32)
        found = features.new_empty(
            centres, channels, dtype=torch.promote_types(features.dtype, torch.float32)
        )
        for frame in range(frames):
            rows = features[frame].to(found.dtype)
            parallel_for(
                _find_maxima, centres, neighbours * channels // 8, rows, index[frame], found, winners[frame]
            )
            largest[frame] = found
        context.save_for_backward(winners)
        context.shape = features.shape
        return largest

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_largest: Tensor) -> tuple[Tensor, None]:
        (winners,) = context.saved_tensors
        d_features = d_largest.new_empty(context.shape)
        sums = d_largest.new_empty(
            context.shape[1:], dtype=torch.promote_types(d_largest.dtype, torch.float32)
        )
        for frame in range(len(winners)):
            _credit_winners(
                array(d_largest[frame].to(sums.dtype)), array(winners[frame]), array(sums.zero_())
            )
            d_features[frame] = sums
        return d_features, None


@compiled
def _find_maxima(start: int, stop: int, rows: Array, index: Array, largest: Array, winners: Array) -> None:
    for centre in range(start, stop):
        first = index[centre, 0]
        for c in range(rows.shape[1]):
            largest[centre, c], winners[centre, c] = rows[first, c], first
        for slot in range(1, index.shape[1]):
            point = np.int32(index[centre, slot])
            if point != first:
                for c in range(rows.shape[1]):
                    value, best, winner = rows[point, c], largest[centre, c], winners[centre, c]
                    wins = (value > best) | (value != value)
                    largest[centre, c] = value if wins else best
                    winners[centre, c] = point if wins else winner


@compiled
def _credit_winners(d_largest: Array, winners: Array, d_rows: Array) -> None:
    for centre in range(len(winners)):
        for c in range(winners.shape[1]):
            d_rows[np.uint32(winners[centre, c]), c] += d_largest[centre, c]


@compiled
def _list_pairs(index: Array, points_a_frame: int, pairs: Array) -> int:
    """Fills rows of (centre, point), both counted through the whole batch, and gives their number."""
    frames, centres, slots = index.shape
    count = 0
    for frame in range(frames):
        for centre in range(centres):
            for slot in range(slots):
                point = index[frame, centre, slot]
                pairs[count, 0], pairs[count, 1] = frame * centres + centre, frame * points_a_frame + point
                count += slot == 0 or point != index[frame, centre, 0]
    return count


@compiled
def _larger(a: float, b: float) -> float:
    """Unlike `max`, it passes on a NaN."""
    return b if (b > a) | (b != b) else a


@compiled
def _sum_terms(point_terms: Array, centre_terms: Array, pairs: Array, rows: Array) -> None:
    for row in range(len(pairs)):
        centre, point = pairs[row, 0], pairs[row, 1]
        for c in range(rows.shape[1]):
            rows[row, c] = _larger(np.float32(0), point_terms[point, c] + centre_terms[centre, c])


@compiled
def _raise_maxima(rows: Array, pairs: Array, pooled: Array) -> None:
    for row in range(len(pairs)):
        centre = pairs[row, 0]
        for c in range(rows.shape[1]):
            pooled[centre, c] = _larger(pooled[centre, c], rows[row, c])
