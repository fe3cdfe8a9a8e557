"""What a camera could see, judged from a thumbnail of its depth."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera

_SIZE = (48, 48)
_PROBES = np.array(list(product((-0.35, 0, 0.35), repeat=3)))
_SLACK = 0.15
"""Metres around a box in which a surface is taken to be the object itself."""
_FARTHEST = 6.0
"""Metres beyond which no detection is expected."""


class Sight(NamedTuple):
    depth: np.ndarray
    projection: np.ndarray
    """3 x 4, from the world to pixels of `depth`."""
    position: np.ndarray

    @classmethod
    def of(cls, depth: np.ndarray, camera: Camera, pose: np.ndarray) -> "Sight":
        small = cv2.resize(depth, _SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        return cls(small, camera.resized(*_SIZE).matrix @ np.linalg.inv(pose)[:3], pose[:3, 3])


def visible_shares(boxes: Boxes, sights: Sequence[Sight]) -> np.ndarray:
    """(sights, boxes): the share that is in the image, near enough, and not behind something else.

    The boxes' own axes, those of `Boxes.poses`, are the world's.
    """
    poses, local = boxes.poses(), _PROBES * boxes.sizes[:, None]
    distances, measured = _look_at(local @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3], sights)
    positions = np.array([sight.position for sight in sights])
    eyes = (positions[:, None, None] - poses[:, None, :3, 3]) @ poses[:, :3, :3]
    surfaces = eyes + (local - eyes) * (measured / distances)[..., None]
    is_the_object = (np.abs(surfaces) < boxes.sizes[:, None] / 2 + _SLACK).all(axis=-1)
    return ((measured > 0) & (is_the_object | (measured > distances))).mean(axis=-1)


def contradicted_share(points: np.ndarray, sights: Sequence[Sight]) -> float:
    """Of each sight's (sights, N, 3) points, the share that others looked at and saw straight through."""
    distances, measured = _look_at(points, sights)
    measured[np.diag_indices(len(sights))] = 0
    beyond = (measured - distances)[measured > 0]
    clear = beyond[beyond > -2 * _SLACK]
    return float(np.mean(clear > 2 * _SLACK)) if len(clear) > points.shape[1] / 2 else 0


def _look_at(points: np.ndarray, sights: Sequence[Sight]) -> tuple[np.ndarray, np.ndarray]:
    """(sights, M, N) depths of (M, N, 3) points, and the readings at their pixels: 0 if out of view."""
    depths, projections, _ = map(np.stack, zip(*sights, strict=True))
    scaled = points @ projections[:, None, :, :3].swapaxes(2, 3) + projections[:, None, None, :, 3]
    distances = scaled[..., 2].clip(1e-3)
    pixels = np.rint(scaled[..., :2] / distances[..., None])
    in_view = ((pixels >= 0) & (pixels < _SIZE)).all(axis=-1) & (distances > 0.2) & (distances < _FARTHEST)
    columns, rows = np.moveaxis(np.where(in_view[..., None], pixels, 0).astype(np.intp), -1, 0)
    return distances, depths[np.arange(len(sights))[:, None, None], rows, columns] * in_view
