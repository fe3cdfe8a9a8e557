"""Which points belong to which box's object, from geometry alone.

A box also holds parts of the floor, the table or the wall that its object touches. Those are planes that go
on outside the box, so each is fitted there and cut away. Points that several boxes still claim go to the
smallest, as a book's do on its shelf.
"""

from dataclasses import dataclass

import numpy as np

from rgbdet.geometry.boxes import box_axes
from rgbdet.geometry.visibility import FACE_NORMALS

_NOISE = (0.003, 0.0015)
"""A depth's standard deviation is the first in metres, plus the second times the square of the distance."""
_RESOLUTION = 0.001
"""Metres. Most depth is stored in whole millimetres."""
_SCAN_DISTANCE = 2.0
"""Metres from which a scan's points are taken to have been measured."""
_MARGIN = 0.04
"""A box may be short by this share of its longest side, besides the noise."""
_RING = (0.3, 0.05, 0.2)
"""Planes are looked for this far round a box: a share of its longest side, and the least and most metres."""
_PLANE_POINTS, _PLANE_SHARE = 12, 0.55
"""A plane must hold this many of the points that are near it outside the box, and this share."""
_MAX_FITTED = 400
"""More points would not place a plane better."""
_MAX_SLOPE = 0.2
"""A plane that leans more against a box's face is not what the object rests on."""
_PLANE_DEPTH = 0.2
"""The share of a box that such a plane may cut off. One deeper inside is more likely the object's own."""
_NOISE_REACH, _CUT = 2.0, 1.5
"""Standard deviations within which a point may be a surface's, and is cut away with a plane."""
_THIN = 4.0
"""Depth cannot tell a thing from its plane if its thickness is under this many times their noise."""
_TOP_THICKNESS = 0.06
"""Metres. This much of a table's top is the table's, even inside the box of a chair that is pushed under."""
_LEG_ROOM = 0.5
"""Metres that a box reaches below that top, if it is pushed under it and not set into it like a sink."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Each box's own points in a frame. A box is given by its index."""

    cloud: np.ndarray
    """(N, 3) the frame's `points`, in metres in its upright frame."""
    owners: np.ndarray
    """(N,) the index of each point's box, or -1."""
    image: np.ndarray | None
    """(H, W) the same for each pixel of the frame's `depth`. None for a cloud."""

    def points(self, index: int) -> np.ndarray:
        """(M, 3) the points of one box's object."""
        return self.cloud[self.owners == index]

    def mask(self, index: int) -> np.ndarray:
        """One object's mask: (H, W) over the pixels of a depth image, or (N,) over a cloud's points."""
        return (self.owners if self.image is None else self.image) == index


def assign_points(points: np.ndarray, boxes: np.ndarray, *, is_one_view: bool = True) -> np.ndarray:
    """Returns (N,) the index of the box whose object each point lies on, or -1.

    Args:
        points: (N, 3) metres, with z up.
        boxes: (K, 7) centre, size and yaw in the same frame.
        is_one_view: whether all points were seen from the origin.
    """
    owners, excess = np.full(len(points), -1, np.int32), np.full(len(points), np.inf, np.float32)
    tops = boxes[:, 2] + boxes[:, 5] / 2
    columns = np.ascontiguousarray(points.T)
    for index in np.argsort(-boxes[:, 3:6].prod(axis=1), kind="stable"):
        claimed, outside = _claim(columns, boxes[index], is_one_view)
        rivals = owners[claimed]
        is_a_top = (np.abs(columns[2].take(claimed) - tops[rivals]) < _TOP_THICKNESS) & (excess[claimed] == 0)
        is_a_top &= tops[rivals] - boxes[index, 2] + boxes[index, 5] / 2 > _LEG_ROOM
        wins = (outside <= excess[claimed]) & ~is_a_top
        owners[claimed[wins]], excess[claimed[wins]] = index, outside[wins]
    return owners


def _claim(columns: np.ndarray, box: np.ndarray, is_one_view: bool) -> tuple[np.ndarray, np.ndarray]:
    """Of (3, N) points, the indices of those that may be a box's, and the metres that each is outside it."""
    # Python's own floats leave the arrays in single precision, where NumPy's would widen them.
    center, half, (axes,) = box[:3], (box[3:6] / 2).tolist(), box_axes(box[None])
    distance = float(np.linalg.norm(center)) if is_one_view else _SCAN_DISTANCE
    noise, longest = _NOISE[0] + _NOISE[1] * distance**2, 2 * max(half)
    margin = _NOISE_REACH * noise + _MARGIN * min(longest, 1)
    ring = margin + float(np.clip(_RING[0] * longest, *_RING[1:]))

    reach = np.add(half, ring) @ np.abs(axes)
    is_near = np.ones(columns.shape[1], dtype=bool)
    for column, low, high in zip(columns, (center - reach).tolist(), (center + reach).tolist(), strict=True):
        is_near &= (column > low) & (column < high)
    near = np.flatnonzero(is_near)
    # Relative to the box, single precision is enough even for map coordinates.
    x, y, z = (columns.take(near, axis=1) - center[:, None].astype(columns.dtype)).astype(np.float32)
    cos, sin = axes[0, :2].tolist()
    local = x * cos + y * sin, y * cos - x * sin, z
    beyond = [np.abs(along) - each for along, each in zip(local, half, strict=True)]
    outside = np.maximum(np.maximum(*beyond[:2]), beyond[2])
    is_own = outside < margin

    eye = axes @ -center
    for normal in FACE_NORMALS[FACE_NORMALS[:, 2] <= 0]:
        axis = int(np.abs(normal).argmax())
        # A plane on the camera's side is the object's own front, which may be flush with its neighbours'.
        if is_one_view and axis < 2 and eye @ normal > 0:
            continue
        first, second = (each for each in range(3) if each != axis)
        heights = float(normal[axis]) * local[axis] - half[axis]
        aside = np.maximum(beyond[first], beyond[second])
        is_around = (aside > margin) & (aside < ring) & (np.abs(heights) < margin + min(half[axis], ring) / 2)
        around = np.flatnonzero(is_around & (heights > -_PLANE_DEPTH * 2 * half[axis] - noise))
        places = np.array([local[first][around], local[second][around]])
        if (fit := _fit_plane(places, heights[around].astype(np.float64), noise)) is None:
            continue
        (slope, other_slope, offset), spread = fit[0].tolist(), fit[1]
        clearance = slope * local[first] + other_slope * local[second] + offset - heights
        is_own &= (aside < 0) | (clearance > _NOISE_REACH * spread + noise / 2)
        # A picture or a keyboard keeps all that is within its outline.
        if 2 * half[axis] > _THIN * (_NOISE_REACH * spread + noise):
            is_own &= clearance > _CUT * spread + _RESOLUTION
    return near[is_own], (outside[is_own] - noise).clip(0)


def _fit_plane(places: np.ndarray, heights: np.ndarray, noise: float) -> tuple[np.ndarray, float] | None:
    """Fits (N,) heights over (2, N) places robustly.

    Returns:
        The two slopes and the offset, and the points' standard deviation about that; or None for no plane.
    """
    if len(heights) < _PLANE_POINTS:
        return None
    step = 1 + len(heights) // _MAX_FITTED
    rows, heights = np.c_[places.T[::step], np.ones(len(heights[::step]))], heights[::step]
    ordered = np.sort(heights)
    densest = (np.searchsorted(ordered, ordered + 2 * noise) - np.arange(len(ordered))).argmax()
    residuals = heights - ordered[densest] - noise
    # The penalty on slopes keeps a plane that is seen on only one side from tipping.
    penalty = np.diag([1, 1, 0]) * (noise / _MAX_SLOPE) ** 2
    for _ in range(3):
        is_inlier = np.abs(residuals) < _NOISE_REACH * noise
        inliers = rows[is_inlier]
        plane = np.linalg.solve(inliers.T @ inliers + len(inliers) * penalty, inliers.T @ heights[is_inlier])
        residuals = heights - rows @ plane
    is_supported = is_inlier.sum() >= max(_PLANE_POINTS, _PLANE_SHARE * len(heights))
    if not is_supported or np.abs(plane[:2]).max() > _MAX_SLOPE:
        return None
    return plane, float(residuals[is_inlier].std())
