"""Finding the floor, so that reflections under it can be dropped.

Models were trained with the floor at a low quantile of height. That quantile is taken after reflections are
dropped. Points count as reflections only on evidence, since what lies under a bed or a worktop is real.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.cloud import voxel_ids

QUANTILE = 0.0099
"""VoteNet's floor is this quantile of height."""
MARGIN, SLOPE = 0.08, 0.02
"""Noise and errors of tilt put real points this far under the floor: metres, and metres a metre of range."""
MIN_CAMERA_HEIGHT = 0.1
"""Metres. An origin that is nearer to the floor is a corner of a floor plan, not a camera."""

STRAYS = 0.0007
"""The share of points that may pass for solid by chance."""
_MIN_POINTS = 200
"""With fewer, the lowest one stands for the floor."""
_MAX_UNDER, _MAX_UNDER_GAP = 0.12, 0.05
"""The largest share of the points that may be reflections: under a plane, and under a gap."""
_PLANE_CORE, _PLANE_REACH = 0.04, 0.12
"""Metres from a level plane within which most of its points lie, and all of them."""
_MIN_PLANE_SHARE, _MIN_PLANE_SPACING = 0.004, 0.15
"""A plane has this share of the points, and is this many metres from a larger one."""
_MIN_MASS_HEIGHT = 0.45
"""Metres. What hangs under the room and is this tall is a reflection, even if a few points join the two."""
_FURNITURE_HEIGHTS = (0.2, 1.2)
"""Metres. A plane this far over another may be a bed or a table on the floor."""
_MIN_SCAN_FLOOR = 8
"""Square metres: more than any bed or table."""
_BELOW_ANY_BED = -1.1
"""Metres from the camera. Beds and worktops are seldom this far below one."""
_MAX_HEIGHT = 20
"""Metres. A higher `camera_height` is in another unit."""


@dataclass(frozen=True)
class Floor:
    """The floor's height in the upright frame, in metres."""

    z: float
    cut: float
    """Points under this level, less `SLOPE` times their range, are dropped."""
    source: str
    """`camera_height`, `recording`, `plane`, or `lowest points` where no floor is in view."""


def check_camera_height(height: float | None, *, is_cloud: bool) -> None:
    """Refuses a camera's height, in metres, that is not indoors. A cloud's origin may be anywhere."""
    if height is not None and not (np.isfinite(height) if is_cloud else 0 < height < _MAX_HEIGHT):
        raise InputError(
            f"--camera-height {height:g} cannot be right. Give metres above the floor, such as 1.3."
        )


def find_floor(points: np.ndarray, solid: np.ndarray, one_view: bool) -> Floor:
    """Finds the floor, and the level under which points are reflections.

    Args:
        points: (N, 3) upright, in metres.
        solid: (N,) mask of the points on surfaces, as opposed to strays.
        one_view: whether all were seen from the origin.
    """
    if len(points) < _MIN_POINTS:
        return Floor(float(min(points[:, 2], default=0)), -np.inf, "lowest points")
    points = points[solid] if solid.mean() > 0.5 else points
    points = points[np.argsort(points[:, 2])]
    z = points[:, 2]
    planes = _level_planes(z)
    first = _under_gap(z, planes) if one_view else 0
    for level in planes:
        under = int(np.searchsorted(z, level - _PLANE_REACH))
        if first < under and _are_reflections(points[first:], level, planes, one_view):
            first = under
    floor, lowest = (float(z[first + int(share * (len(z) - first))]) for share in (QUANTILE, STRAYS))
    seen = any(abs(level - floor) < _PLANE_REACH for level in planes)
    return Floor(floor, lowest - MARGIN, "plane" if seen else "lowest points")


def _level_planes(z: np.ndarray) -> list[float]:
    """Heights, lowest first, at which the sorted `z` crowd together with few below."""
    levels = z[: int(2 * _MAX_UNDER * len(z)) + 1 : max(1, len(z) // 1000)]
    offsets = np.array([-_PLANE_REACH, -_PLANE_CORE, _PLANE_CORE, _PLANE_REACH])
    below, start, end, above = np.searchsorted(z, levels + offsets[:, None])
    support = end - start
    crowded = (support > _MIN_PLANE_SHARE * len(z)) & (support > 2 * np.maximum(start - below, above - end))
    support = np.where(crowded & (below < _MAX_UNDER * len(z)), support, 0)
    planes = []
    while support.any():
        best = support.argmax()
        planes.append(float(z[(start[best] + end[best]) // 2]))
        support[np.abs(levels - levels[best]) < _MIN_PLANE_SPACING] = 0
    return sorted(planes)


def _under_gap(z: np.ndarray, planes: list[float]) -> int:
    """How many of the lowest points hang under the rest with nothing, or next to nothing, between."""

    def are_level(count: int) -> bool:
        return any(np.mean(np.abs(z[:count] - level) < _PLANE_REACH / 2) > 0.5 for level in planes)

    lowest = z[: int(_MAX_UNDER_GAP * len(z)) + 1]
    for last in np.flatnonzero(np.diff(lowest) > _PLANE_REACH)[::-1].tolist():
        # A level patch down there is the floor itself, unless what it lies under can only be the floor.
        under_floor = any(
            z[last] < level < min(z[last + 1] + _PLANE_REACH, _BELOW_ANY_BED) for level in planes
        )
        if under_floor or not are_level(last + 1):
            return last + 1
    # A few points may bridge the gap over a mass that is too deep and too tall to be part of the room.
    few = 1 + len(z) // 400
    for last in np.flatnonzero(lowest[few:] - lowest[:-few] > _MIN_PLANE_SPACING)[::-1].tolist():
        is_mass = last > QUANTILE * len(z) and z[0] + _MIN_MASS_HEIGHT < z[last] < _BELOW_ANY_BED
        if is_mass and not are_level(last + 1):
            return last + few
    return 0


def _are_reflections(points: np.ndarray, level: float, planes: list[float], one_view: bool) -> bool:
    """Whether the plane at this level is the floor, so that the sorted points under it are not real."""
    under, start, end, top = np.searchsorted(
        points[:, 2], level + np.array([-_PLANE_REACH, -0.05, 0.05, 0.25])
    )
    # Walls pass through every level, so leave out whatever continues upwards.
    columns = voxel_ids(points[start:top] * (1, 1, 0), 0.15)
    plane = points[start:end, :2][~np.isin(columns[: end - start], columns[end - start :])]
    if under > len(plane):
        return False
    stands_on_another = any(_FURNITURE_HEIGHTS[0] < level - other < _FURNITURE_HEIGHTS[1] for other in planes)
    if not one_view:
        square_metres = len(np.unique(np.floor(plane * 2), axis=0)) / 4
        return square_metres > _MIN_SCAN_FLOOR and under < len(plane) / (5 if stands_on_another else 2)
    deep = level < _BELOW_ANY_BED
    if level > -MIN_CAMERA_HEIGHT or (stands_on_another and not deep):
        return False
    # A reflection is seen through the floor; what is under a table is seen past its edge.
    some = points[: under : max(1, under // 40)]
    outline = cv2.convexHull(plane.astype(np.float32))
    crossings = (some[:, :2] * (level / some[:, 2:])).tolist()
    through = np.mean([cv2.pointPolygonTest(outline, each, False) > 0 for each in crossings])
    return bool(through > (0.5 if deep else 0.9))
