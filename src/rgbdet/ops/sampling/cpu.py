"""Furthest point sampling over buckets of nearby points, most of which a new pick cannot change."""

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.cpu_runtime import Array, array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel

_BUCKET = 128
_CELLS = 32  # along each axis of the grid that orders the points
_SPACED_BITS = np.array([int(f"{cell:b}", 8) for cell in range(_CELLS)], np.uint16)
_LAST_INDEX = 2**31 - 1


@kernel(torch.float32)
def furthest_points(points: Tensor, count: int) -> Tensor:
    clouds, picks = array(points), points.new_zeros(len(points), count, dtype=torch.long)
    parallel_for(_sample_clouds, len(clouds), 30 * points.shape[1], clouds, picks)
    return picks


def _sample_clouds(start: int, stop: int, clouds: Array, picks: Array) -> None:
    for cloud, picked in zip(clouds[start:stop], picks[start:stop], strict=True):
        # The last bucket is filled up with repeats of a point, which change no pick.
        index = np.pad(_morton_order(cloud), (0, -len(cloud) % _BUCKET), "edge").reshape(-1, _BUCKET)
        xyz = cloud.T.take(index, axis=1)
        nearest = np.full(index.shape, np.inf, np.float32)
        keys = np.full(len(index), np.float32(np.inf).view(np.int32), np.int64) << 32
        gaps = np.empty(len(index), np.float32)
        _sample(cloud, xyz, index, xyz.min(2), xyz.max(2), nearest, gaps, keys, picked)


def _morton_order(cloud: Array) -> Array:
    axes = np.ascontiguousarray(cloud.T)
    with np.errstate(all="ignore"):  # Any order gives the same picks, so odd coordinates may land anywhere.
        axes = axes - axes.min(1, keepdims=True)
        x, y, z = _SPACED_BITS.take((axes * (_CELLS / axes.max())).astype(np.intp), mode="clip")
    return (x << 2 | y << 1 | z).argsort(kind="stable").astype(np.int32)


@compiled
def _sample(
    cloud: Array,
    xyz: Array,
    index: Array,
    low: Array,
    high: Array,
    nearest: Array,
    gaps: Array,
    keys: Array,
    picks: Array,
) -> None:
    """A key is a distance's bits above an inverted index, so the largest is the next pick, even in a tie."""
    zero = np.float32(0)
    for step in range(1, len(picks)):
        x, y, z = cloud[picks[step - 1], 0], cloud[picks[step - 1], 1], cloud[picks[step - 1], 2]
        # Rounding is monotonic, so no point of a bucket can come out nearer than its box does.
        for bucket in range(len(keys)):
            dx = max(low[0, bucket] - x, x - high[0, bucket], zero)
            dy = max(low[1, bucket] - y, y - high[1, bucket], zero)
            dz = max(low[2, bucket] - z, z - high[2, bucket], zero)
            gaps[bucket] = dx * dx + dy * dy + dz * dz
        best = 0
        for bucket in range(len(keys)):
            if step == 1 or np.float32(gaps[bucket]).view(np.int32) < keys[bucket] >> 32:
                key = 0
                for slot in range(index.shape[1]):
                    dx, dy, dz = xyz[0, bucket, slot] - x, xyz[1, bucket, slot] - y, xyz[2, bucket, slot] - z
                    distance = min(nearest[bucket, slot], dx * dx + dy * dy + dz * dz)
                    nearest[bucket, slot] = distance
                    bits = np.int64(np.float32(distance).view(np.int32))
                    key = max(key, bits << 32 | (index[bucket, slot] ^ _LAST_INDEX))
                keys[bucket] = key
        for bucket in range(len(keys)):
            best = max(best, keys[bucket])
        picks[step] = ~best & _LAST_INDEX
