"""Finding the floor, so that reflections under it can be dropped.

Models were trained with the floor at a low quantile of height. That is kept, but taken over the points that
are really there. Points are disbelieved only on evidence, since what lies under a bed or a worktop is real.
"""

from dataclasses import dataclass

import cv2
import numpy as np

QUANTILE = 0.0099
MARGIN, SLOPE = 0.08, 0.02
"""Noise and errors of tilt put real points this far under the floor: metres, and metres a metre of range."""

_MOST_UNDER = 0.12
_BELOW_ANY_WORKTOP = -1.0
"""Relative to the camera. Beds and worktops are seldom this far below one."""


@dataclass(frozen=True)
class Floor:
    z: float
    cut: float
    """Points under this level, less `SLOPE` times their range, are dropped."""
    source: str
    """`camera_height`, `plane`, or `lowest points` where no floor is in view."""


def find_floor(points: np.ndarray, solid: np.ndarray, one_view: bool) -> Floor:
    """The floor of (N, 3) upright points. `solid` marks those on surfaces, as opposed to stray ones."""
    if not len(points):
        return Floor(0.0, -np.inf, "lowest points")
    points = points[solid] if solid.mean() > 0.5 else points
    points = points[np.argsort(points[:, 2])]
    z = points[:, 2]
    planes = _level_planes(z)
    first = _under_gap(z) if one_view else 0
    for level in planes:
        start, under, end = np.searchsorted(z, (level - 0.05, level - 0.12, level + 0.05))
        if first < under and _are_reflections(
            points[first:under], points[start:end], level, planes, one_view
        ):
            first = int(under)
    floor = float(z[first + int(QUANTILE * (len(z) - first))])
    seen = any(abs(level - floor) < 0.12 for level in planes)
    return Floor(floor, float(z[first]) - MARGIN, "plane" if seen else "lowest points")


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


def _under_gap(z: np.ndarray) -> int:
    """How many of the lowest points hang under the rest with nothing between."""
    low = z[: int(0.05 * len(z)) + 1]
    gaps = np.flatnonzero((np.diff(low) > 0.15) & (low[1:] < _BELOW_ANY_WORKTOP))
    return int(gaps[-1]) + 1 if len(gaps) else 0


def _are_reflections(
    under: np.ndarray, plane: np.ndarray, level: float, planes: list[float], one_view: bool
) -> bool:
    if len(under) > len(plane):
        return False
    stands_on_another = any(0.2 < level - other < 1.2 for other in planes)
    if not one_view:
        square_metres = len(np.unique(np.floor(plane[:, :2] * 2), axis=0)) / 4
        return square_metres > 8 and len(under) < len(plane) / (5 if stands_on_another else 2)
    if level > -0.1 or (stands_on_another and level > _BELOW_ANY_WORKTOP):
        return False
    # A reflection is seen through the floor; what is under a table is seen past its edge.
    crossings = under[:, :2] * (level / under[:, 2:])
    outline = cv2.convexHull(plane[:, :2].astype(np.float32))
    some = crossings[:: max(1, len(crossings) // 40)].tolist()
    return np.mean([cv2.pointPolygonTest(outline, each, False) > 0 for each in some]) > 0.7
