"""What a camera could see, judged from a thumbnail of its depth."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from rgbdet.geometry.boxes import box_axes
from rgbdet.geometry.camera import Camera

_SIDE = 112
"""Pixels each way. One is about 2 cm wide at 2 m."""
_GRID = np.array([(x, y, 1) for x, y in product(range(3, _SIDE, 7), repeat=2)])
_NEAREST_WINDOW = np.ones((7, 7), np.uint8)
"""In half pixels. An edge that a pose misplaces by less than this is not taken for empty space."""
_RANGE = (0.2, 6.0)
"""Metres. Sensors measure nothing nearer, and no detection is expected farther."""
_SLACK = 0.15
"""Metres around a large box in which a surface is taken to be the object itself."""
_CONTRADICTION = 0.3
"""Metres by which two views of one surface cannot differ."""
_DISAGREEMENT = (0.05, 0.25)
"""Two frames disagree if each sees through the first share of the other, and one through the second."""
_LEAST_SHARED = 25
"""Frames that share fewer points than this cannot be compared."""
_FACE_GAP = 0.6
"""The share of that slack by which a face is probed outside its box."""
_BOX_ERROR = 0.03
"""Metres by which an object's surface may lie outside its box."""

FACE_NORMALS = np.array([(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)], float)
"""In a box's own axes. The four sides run counter-clockwise from its front."""

# Places in a box of unit size: a coarse and a fine grid inside it, and nine on each face, spread to
# near its edges, where a view shows best whether the object goes on.
_COARSE = np.array(list(product((-0.35, 0, 0.35), repeat=3)))
_FINE = np.array(list(product((-0.39, -0.13, 0.13, 0.39), repeat=3)))
_ON_FACES = np.array([_COARSE[_COARSE @ normal == 0] * 1.3 + normal / 2 for normal in FACE_NORMALS])
_ABOVE_SUPPORT = -0.3
"""In a box of unit size. What lies lower may be the floor or the table, which stays when the object goes."""
SURFACE_POINTS = len(_FINE)


class Keyframe(NamedTuple):
    """One frame's depth at a low resolution, and where it was taken."""

    depth: np.ndarray
    """Metres, 0 for no reading."""
    nearest: np.ndarray
    """The nearest reading around each pixel."""
    projection: np.ndarray
    """3 x 4, from the world to pixels of `depth`."""
    position: np.ndarray
    sample: np.ndarray
    """(N, 3) points in the world, on a coarse grid of pixels; NaN for no reading."""

    @classmethod
    def of(cls, depth: np.ndarray, camera: Camera, pose: np.ndarray) -> "Keyframe":
        """From (H, W) metres, their camera, and the (4, 4) transform from it to the world."""
        fine = camera.resized(2 * _SIDE, 2 * _SIDE)
        depth = cv2.resize(depth, fine.size, interpolation=cv2.INTER_NEAREST_EXACT)
        if camera.lens is not None:
            x, y = fine.bend_pixels(camera.lens.distort)
            depth = cv2.remap(depth, x * fine.fx + fine.cx, y * fine.fy + fine.cy, cv2.INTER_NEAREST)
        nearest = cv2.erode(np.where(depth > 0, depth, np.finfo(np.float32).max), _NEAREST_WINDOW)
        projection = np.diag([0.5, 0.5, 1]) @ fine.matrix @ np.linalg.inv(pose)[:3]
        depth, nearest, position = depth[::2, ::2].copy(), nearest[::2, ::2].copy(), pose[:3, 3]
        sampled = depth[_GRID[:, 1], _GRID[:, 0], None]
        scaled = np.where(sampled > 0, sampled, np.nan) * _GRID
        sample = scaled @ np.linalg.inv(projection[:, :3]).T + position
        return cls(depth, nearest, projection, position, sample)

    def may_show(self, boxes: np.ndarray) -> np.ndarray:
        """(N,) whether the spheres round (N, 7) boxes reach into the view."""
        x, y, z = self.projection
        planes = np.array([x + z / 2, y + z / 2, _SIDE * z - x, _SIDE * z - y, (0, 0, 0, _RANGE[1]) - z])
        inside = (boxes[:, :3] @ planes[:, :3].T + planes[:, 3]) / np.linalg.norm(planes[:, :3], axis=1)
        return inside.min(axis=1) > -np.linalg.norm(boxes[:, 3:6], axis=1) / 2


class _Readings(NamedTuple):
    """Each is (keyframes, ...) metres: the depths of some points, and what was measured at their pixels."""

    distances: np.ndarray
    measured: np.ndarray
    """0 if out of view."""
    nearest: np.ndarray


class _Probes(NamedTuple):
    """What keyframes show along their rays through P places in each of N boxes."""

    is_clear: np.ndarray
    """(keyframes, N, P): nothing is in front of the place."""
    surfaces: np.ndarray
    """(keyframes, N, P, 3): where the ray ends, in the box's axes."""


def visible_shares(boxes: np.ndarray, keyframes: Sequence[Keyframe]) -> np.ndarray:
    """(keyframes, N): the share of each of (N, 7) boxes that is in the image and not hidden."""
    probes = _probe(boxes, _COARSE * boxes[:, None, 3:6], keyframes)
    return (probes.is_clear | _within(probes.surfaces, boxes, _slack(boxes))).mean(axis=2)


def face_visibility(boxes: np.ndarray, keyframe: Keyframe) -> tuple[np.ndarray, np.ndarray]:
    """Whether a view shows where each of (N, 7) boxes ends.

    Returns:
        Two (N, 6) shares of the space just outside each face of `FACE_NORMALS`: that which is seen to be
        empty, and that behind the object or what it rests on. The rest is outside the image, behind
        something else, or filled by more of the object.
    """
    sizes, gaps = boxes[:, None, None, 3:6], _slack(boxes)[:, None, None] * _FACE_GAP
    places = _ON_FACES * sizes + FACE_NORMALS[:, None] * gaps[..., None]
    probes = _probe(boxes, places.reshape(len(boxes), _ON_FACES.size // 3, 3), [keyframe])
    surfaces, is_clear = probes.surfaces.reshape(places.shape), probes.is_clear.reshape(places.shape[:3])
    is_near = _within(probes.surfaces, boxes, _slack(boxes)).reshape(is_clear.shape)
    past_face = np.einsum("nfpi,fi->nfp", surfaces - places, FACE_NORMALS) + gaps
    is_behind = is_near & (past_face < gaps / 2) & ~is_clear
    return is_clear.mean(axis=2), is_behind.mean(axis=2)


def surface_points(boxes: np.ndarray, keyframe: Keyframe) -> np.ndarray:
    """(N, SURFACE_POINTS, 3) measured points in each of (N, 7) boxes, in the world; NaN to fill up."""
    surfaces = _probe(boxes, _FINE * boxes[:, None, 3:6], [keyframe]).surfaces[0]
    is_kept = _within(surfaces, boxes, np.minimum(_BOX_ERROR, _slack(boxes) / 3))
    surfaces[~is_kept | (surfaces[..., 2] < _ABOVE_SUPPORT * boxes[:, 5:6])] = np.nan
    return surfaces @ box_axes(boxes) + boxes[:, None, :3]


def seen_through(points: np.ndarray, keyframes: Sequence[Keyframe]) -> tuple[np.ndarray, np.ndarray]:
    """Tests whether the surfaces at (N, P, 3) points are still there.

    Returns:
        Two (keyframes, N) counts: the points that a frame looked straight through, and those where it met a
        surface. The others are NaN, out of view or hidden.
    """
    distances, measured, nearest = _look_at(points, keyframes)
    tolerance = _depth_tolerance(distances)
    is_through = (measured > 0) & (nearest > distances + tolerance)
    is_met = (measured > 0) & (np.abs(measured - distances) < tolerance)
    return is_through.sum(axis=2), is_met.sum(axis=2)


def contradicts(keyframe: Keyframe, others: Sequence[Keyframe]) -> bool:
    """Whether a frame disagrees with most of the others that overlap it.

    When a thing comes or goes, only one of two frames sees through the other. With a wrong pose both do.
    """
    forward = np.squeeze(seen_through(keyframe.sample[None], others), 2)
    backward = np.squeeze(seen_through(np.array([each.sample for each in others]), [keyframe]), 1)
    through, tested = np.array([forward[0], backward[0]]), np.array([forward.sum(0), backward.sum(0)])
    shares = np.sort(through / tested.clip(1), axis=0).T[(tested >= _LEAST_SHARED).all(axis=0)]
    disagrees = (shares > _DISAGREEMENT).all(axis=1)
    return bool(disagrees.sum() > len(shares) / 2)


def contradicted_share(points: np.ndarray, keyframes: Sequence[Keyframe]) -> float:
    """Of each frame's (keyframes, N, 3) points, the share that the others saw straight through."""
    distances, measured, _ = _look_at(points, keyframes)
    measured[np.diag_indices(len(keyframes))] = 0
    beyond = (measured - distances)[measured > 0]
    clear = beyond[beyond > -_CONTRADICTION]
    return float(np.mean(clear > _CONTRADICTION)) if len(clear) > points.shape[1] / 2 else 0


def _depth_tolerance(distances: np.ndarray) -> np.ndarray:
    """Metres: a pose's error, and a sensor's, which grows with the square of the distance."""
    return 0.04 + 0.01 * distances**2


def _slack(boxes: np.ndarray) -> np.ndarray:
    return np.minimum(_SLACK, boxes[:, 3:6].max(axis=1) / 3)


def _probe(boxes: np.ndarray, places: np.ndarray, keyframes: Sequence[Keyframe]) -> _Probes:
    """Looks at (N, P, 3) places, given in metres along each box's own axes."""
    axes = box_axes(boxes)
    distances, measured, _ = _look_at(places @ axes + boxes[:, None, :3], keyframes)
    positions = np.array([keyframe.position for keyframe in keyframes])
    eyes = (positions[:, None, None] - boxes[:, None, :3]) @ axes.swapaxes(1, 2)
    surfaces = eyes + (places - eyes) * np.where(measured > 0, measured / distances, np.nan)[..., None]
    return _Probes(measured > distances, surfaces)


def _within(places: np.ndarray, boxes: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Whether (..., N, P, 3) places in the axes of (N, 7) boxes are within (N,) metres of them."""
    x, y, z = np.moveaxis(np.abs(places) < (boxes[:, 3:6] / 2 + margins[:, None])[:, None], -1, 0)
    return x & y & z


def _look_at(points: np.ndarray, keyframes: Sequence[Keyframe]) -> _Readings:
    depths, nearest, projections = map(np.array, zip(*(each[:3] for each in keyframes), strict=True))
    scaled = projections[:, :, :3] @ points.reshape(-1, 3).T + projections[:, :, 3:]
    distances = scaled[:, 2].clip(1e-3)
    columns, rows = np.rint(scaled[:, 0] / distances), np.rint(scaled[:, 1] / distances)
    in_view = (np.minimum(columns, rows) >= 0) & (np.maximum(columns, rows) < _SIDE)
    in_view &= (distances > _RANGE[0]) & (distances < _RANGE[1])
    pixels = np.where(in_view, rows * _SIDE + columns, 0).astype(np.intp)
    pixels += np.arange(len(keyframes))[:, None] * _SIDE**2
    readings = distances, depths.take(pixels) * in_view, nearest.take(pixels)
    return _Readings(*(each.reshape(len(keyframes), *points.shape[:-1]) for each in readings))
