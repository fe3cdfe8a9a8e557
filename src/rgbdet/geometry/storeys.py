"""Finding the storeys of a scan."""

import numpy as np

from rgbdet.geometry.cloud import voxel_ids

_COLUMN, _LAYER = 0.2, 0.1
"""The width and the height of a voxel, in metres."""
_LOWEST_STOREY = 2.0
"""Metres from one floor to the next. A level surface that is lower is furniture."""
_SMALLEST_FLOOR = 3.0
"""Square metres."""
_SMALLEST_SHARE = 0.15
"""Of the largest level surface's area. Anything smaller is a lamp, a beam or a landing."""
_HEADROOM = range(2, 7)
"""The layers over a floor that are empty in most of its columns, and that walls pass through."""
_THINNEST_SLAB = 3
"""Layers. Of two level surfaces that are this close, the lower is a ceiling. Seats and beds are higher."""
_MIN_WALL_VOXELS = 10
"""In each layer of a storey: two metres of wall. Over the top ceiling there are fewer."""
_MIN_WALL_SHARE = 0.4
"""Of a storey's usual voxels a layer. A headroom layer with fewer is a gap between two storeys."""


def find_storeys(points: np.ndarray, floor: float) -> list[float]:
    """The height of each floor, lowest first.

    A floor is a large level surface with free space over it and walls that rise from it. Over a ceiling
    there is either the next floor, or a gap in the walls.

    Args:
        points: (N, 3) in metres, with z up.
        floor: the height of the lowest floor.
    """
    points = points[points[:, 2] > floor]
    if not len(points) or points[:, 2].max() < floor + _LOWEST_STOREY + 1:
        return [floor]
    scaled = (points - (*points[0, :2], floor)) / (_COLUMN, _COLUMN, _LAYER)
    voxels, first = np.unique(voxel_ids(scaled, 1), return_index=True)
    layers, heights = scaled[first, 2].astype(int), points[first, 2]
    is_open = ~np.isin(voxels[:, None] + _HEADROOM, voxels).any(axis=1)
    occupied, level = (np.bincount(each, minlength=layers.max() + 20) for each in (layers, layers[is_open]))
    # A surface may straddle two layers.
    areas = (level + np.maximum(np.roll(level, 1), np.roll(level, -1))) * _COLUMN**2
    is_large = areas > max(_SMALLEST_FLOOR, _SMALLEST_SHARE * areas.max())
    is_peak = (level > np.roll(level, 1)) & (level >= np.roll(level, -1))

    def has_walls(layer: int) -> bool:
        usual = float(np.median(occupied[layer + _HEADROOM.stop :][:6]))
        lowest = occupied[np.add(layer, _HEADROOM)].min()
        return usual >= _MIN_WALL_VOXELS and int(lowest) > _MIN_WALL_SHARE * usual

    candidates = [layer for layer in np.flatnonzero(is_large & is_peak).tolist() if has_walls(layer)]
    floors = [floor]
    for layer in candidates:
        height = float(np.median(heights[is_open & (np.abs(layers - layer) <= 1)]))
        is_ceiling = any(0 < other - layer <= _THINNEST_SLAB for other in candidates)
        if height > floors[-1] + _LOWEST_STOREY and not is_ceiling:
            floors.append(height)
    return floors
