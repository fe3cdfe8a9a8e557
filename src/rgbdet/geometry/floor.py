"""Finding the floor, so that reflections under it can be dropped.

Models were trained with the floor at a low quantile of height. That is kept, but taken over the points that
are really there. Points are disbelieved only on evidence, since what lies under a bed or a worktop is real.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.cloud import voxel_ids

QUANTILE = 0.0099
MARGIN, SLOPE = 0.08, 0.02
"""Noise and errors of tilt put real points this far under the floor: metres, and metres a metre of range."""

_STRAYS = 0.0007
"""The share of points that may pass for solid by chance."""
_FEWEST_POINTS = 200
_MOST_UNDER = 0.12
_BELOW_ANY_BED = -1.1
"""Relative to the camera. Beds and worktops are seldom this far below one."""


@dataclass(frozen=True)
class Floor:
    z: float
    cut: float
    """Points under this level, less `SLOPE` times their range, are dropped."""
    source: str
    """`camera_height`, `recording`, `plane`, or `lowest points` where no floor is in view."""


def check_camera_height(height: float | None, *, is_cloud: bool) -> None:
    """A cloud's origin may be anywhere, but a camera is in the room."""
    if height is not None and not (np.isfinite(height) if is_cloud else 0 < height < 20):
        raise InputError(
            f"--camera-height {height:g} cannot be right. Give metres above the floor, such as 1.3."
        )


def find_floor(points: np.ndarray, solid: np.ndarray, one_view: bool) -> Floor:
    """The floor of (N, 3) upright points. `solid` marks those on surfaces, as opposed to stray ones."""
    if len(points) < _FEWEST_POINTS:
        return Floor(float(min(points[:, 2], default=0)), -np.inf, "lowest points")
    points = points[solid] if solid.mean() > 0.5 else points
    points = points[np.argsort(points[:, 2])]
    z = points[:, 2]
    planes = _level_planes(z)
    first = _under_gap(z, planes) if one_view else 0
    for level in planes:
        under = int(np.searchsorted(z, level - 0.12))
        if first < under and _are_reflections(points[first:], level, planes, one_view):
            first = under
    floor, lowest = (float(z[first + int(share * (len(z) - first))]) for share in (QUANTILE, _STRAYS))
    seen = any(abs(level - floor) < 0.12 for level in planes)
    return Floor(floor, lowest - MARGIN, "plane" if seen else "lowest points")


def _level_planes(z: np.ndarray) -> list[float]:
    """Heights, lowest first, at which the sorted `z` crowd together with few below."""
    levels = z[: int(2 * _MOST_UNDER * len(z)) + 1 : max(1, len(z) // 1000)]
    below, start, end, above = np.searchsorted(z, levels + np.array([[-0.12], [-0.04], [0.04], [0.12]]))
    support = end - start
    crowded = (support > 0.004 * len(z)) & (support > 2 * np.maximum(start - below, above - end))
    support = np.where(crowded & (below < _MOST_UNDER * len(z)), support, 0)
    planes = []
    while support.any():
        best = support.argmax()
        planes.append(float(z[(start[best] + end[best]) // 2]))
        support[np.abs(levels - levels[best]) < 0.15] = 0
    return sorted(planes)


def _under_gap(z: np.ndarray, planes: list[float]) -> int:
    """How many of the lowest points hang under the rest with nothing, or next to nothing, between."""

    def are_level(count: int) -> bool:
        return any(np.mean(np.abs(z[:count] - level) < 0.06) > 0.5 for level in planes)

    lowest = z[: int(0.05 * len(z)) + 1]
    for last in np.flatnonzero(np.diff(lowest) > 0.12)[::-1].tolist():
        # A level patch down there is the floor itself, unless what it lies under can only be the floor.
        under_floor = any(z[last] < level < min(z[last + 1] + 0.12, _BELOW_ANY_BED) for level in planes)
        if under_floor or not are_level(last + 1):
            return last + 1
    # A few points may bridge the gap over a mass that is too deep and too tall to be part of the room.
    few = 1 + len(z) // 400
    for last in np.flatnonzero(lowest[few:] - lowest[:-few] > 0.15)[::-1].tolist():
        is_mass = last > QUANTILE * len(z) and z[0] + 0.45 < z[last] < _BELOW_ANY_BED
        if is_mass and not are_level(last + 1):
            return last + few
    return 0


def _are_reflections(points: np.ndarray, level: float, planes: list[float], one_view: bool) -> bool:
    """Whether the plane at this level is the floor, so that the sorted points under it are not real."""
    under, start, end, top = np.searchsorted(points[:, 2], level + np.array([-0.12, -0.05, 0.05, 0.25]))
    # Walls pass through every level, so leave out whatever continues upwards.
    columns = voxel_ids(points[start:top] * (1, 1, 0), 0.15)
    plane = points[start:end, :2][~np.isin(columns[: end - start], columns[end - start :])]
    if under > len(plane):
        return False
    stands_on_another = any(0.2 < level - other < 1.2 for other in planes)
    if not one_view:
        square_metres = len(np.unique(np.floor(plane * 2), axis=0)) / 4
        return square_metres > 8 and under < len(plane) / (5 if stands_on_another else 2)
    deep = level < _BELOW_ANY_BED
    if level > -0.1 or (stands_on_another and not deep):
        return False
    # A reflection is seen through the floor; what is under a table is seen past its edge.
    some = points[: under : max(1, under // 40)]
    outline = cv2.convexHull(plane.astype(np.float32))
    crossings = (some[:, :2] * (level / some[:, 2:])).tolist()
    through = np.mean([cv2.pointPolygonTest(outline, each, False) > 0 for each in crossings])
    return bool(through > (0.5 if deep else 0.9))
