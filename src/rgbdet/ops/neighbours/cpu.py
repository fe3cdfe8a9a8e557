"""Neighbour searches on the CPU."""

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.cpu_runtime import Array, array, compiled, parallel_for
from rgbdet.ops.dispatch import kernel
from rgbdet.ops.neighbours import DISTANCE_EPSILON, squared_radius

_CELLS = 16  # along each axis of a grid that wraps around, and so fits any scene


@kernel(torch.float32, torch.float64)
def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """Each cell, a diameter wide, lists in index order the points that a centre inside it could reach."""
    if points.dtype != centres.dtype:
        return NotImplemented
    index = points.new_empty(*centres.shape[:2], count, dtype=torch.long)
    scale = 1 / max(2.01 * abs(radius), 1e-18)
    for cloud, middles, found in zip(array(points), array(centres), array(index), strict=True):
        ends, listed = np.zeros(_CELLS**3 + 1, np.int64), np.empty(8 * len(cloud), np.uint32)
        _list_by_cell(cloud, scale, ends, listed)
        limit = cloud.dtype.type(squared_radius(radius, points.dtype))
        parallel_for(_first_hits, len(middles), 8 * count, cloud, middles, scale, limit, ends, listed, found)
    return index


@kernel(torch.float32, torch.float64)
def three_nearest(sources: Tensor, targets: Tensor) -> Tensor:
    index = sources.new_empty(*targets.shape[:2], 3, dtype=torch.long)
    for cloud, wanted, found in zip(sources, targets, index, strict=True):
        parallel_for(_three_nearest, len(wanted), len(cloud), cloud, wanted, found)
    return index[..., : sources.shape[1]]


@kernel(torch.float32, inference_only=True)
def interpolate_three_nearest(sources: Tensor, features: Tensor, targets: Tensor) -> Tensor:
    index = three_nearest.run(sources, targets)
    spread = features.new_empty(*targets.shape[:2], features.shape[2])
    for parts in zip(sources, features, targets, index, spread, strict=True):
        parallel_for(_interpolate, targets.shape[1], features.shape[2] // 4, *parts)
    return spread


@compiled
def _interpolate(
    start: int, stop: int, sources: Array, features: Array, targets: Array, index: Array, spread: Array
) -> None:
    weights = np.empty(index.shape[1], np.float32)
    for target in range(start, stop):
        x, y, z, total = targets[target, 0], targets[target, 1], targets[target, 2], 0.0
        for slot, source in enumerate(index[target]):
            dx, dy, dz = sources[source, 0] - x, sources[source, 1] - y, sources[source, 2] - z
            weights[slot] = 1 / (np.sqrt(dx * dx + dy * dy + dz * dz) + DISTANCE_EPSILON)
            total += weights[slot]
        spread[target] = 0
        for slot, source in enumerate(index[target]):
            share = np.float32(weights[slot] / total)
            for c in range(features.shape[1]):
                spread[target, c] += share * features[source, c]


@compiled
def _step(place: float) -> int:
    """The floor of a place on the grid, shifted to be positive and safe to take of NaN."""
    return int(min(place + 2.0**40, 2.0**41)) if place > -(2.0**40) else 0


@compiled
def _cell(x: int, y: int, z: int) -> int:
    return (x % _CELLS * _CELLS + y % _CELLS) * _CELLS + z % _CELLS


@compiled
def _list_by_cell(cloud: Array, scale: float, ends: Array, listed: Array) -> None:
    """A counting sort: cell c gets `listed[ends[c] : ends[c + 1]]`."""
    for filling in range(2):
        for point in range(len(cloud)):
            x = _step(cloud[point, 0] * scale - 0.5)
            y = _step(cloud[point, 1] * scale - 0.5)
            z = _step(cloud[point, 2] * scale - 0.5)
            for corner in range(8):
                after = _cell(x + (corner >> 2), y + (corner >> 1 & 1), z + (corner & 1)) + 1
                if filling:
                    listed[ends[after]] = point
                ends[after] += 1
        if not filling:
            total = 0
            for cell in range(len(ends)):
                ends[cell], total = total, total + ends[cell]


@compiled
def _first_hits(
    start: int,
    stop: int,
    cloud: Array,
    centres: Array,
    scale: float,
    limit: float,
    ends: Array,
    listed: Array,
    found: Array,
) -> None:
    for centre in range(start, stop):
        x, y, z = centres[centre, 0], centres[centre, 1], centres[centre, 2]
        cell = _cell(_step(x * scale), _step(y * scale), _step(z * scale))
        hits = 0
        for point in listed[ends[cell] : ends[cell + 1]]:
            if hits == found.shape[1]:
                break
            dx, dy, dz = cloud[point, 0] - x, cloud[point, 1] - y, cloud[point, 2] - z
            # A miss is overwritten by the next point, which is quicker than a branch.
            found[centre, hits] = point
            hits += dx * dx + dy * dy + dz * dz < limit
        for slot in range(hits, found.shape[1]):
            found[centre, slot] = found[centre, 0] if hits else 0


@compiled
def _three_nearest(start: int, stop: int, sources: Array, targets: Array, found: Array) -> None:
    for target in range(start, stop):
        x, y, z = targets[target, 0], targets[target, 1], targets[target, 2]
        first = second = third = (np.inf, 0)
        for source in range(len(sources)):
            dx, dy, dz = sources[source, 0] - x, sources[source, 1] - y, sources[source, 2] - z
            distance = np.float64(dx * dx + dy * dy + dz * dz)
            if distance < third[0]:
                third = (distance, source)
                if distance < second[0]:
                    second, third = third, second
                    if distance < first[0]:
                        first, second = second, first
        found[target, 0], found[target, 1], found[target, 2] = first[1], second[1], third[1]
