"""A masked frame's geometry. Pixels are indices into the flattened image, and points are upright."""

from collections.abc import Sequence

import cv2
import numpy as np

from rgbdet import Frame
from tools.masks.vocabulary import Vocabulary

EDGE_STEP = 0.04
"""Where depth changes by this share across three pixels, the point lies between two surfaces."""
NORMAL_WINDOW = 7
"""Pixels. A Kinect's depth comes in steps, which a smaller window would take for the surface's slope."""
UPRIGHT = 0.4
"""The largest z of an upright surface's normal."""
SAMPLE_SIZE = 12_000
FEWEST_FLOOR_PIXELS = 500
LEAST_CAMERA_HEIGHT = 1.2
"""Assumed when no floor is in view: the camera was held by someone standing."""


def thinned(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` rows. They are drawn at random, since a fixed stride would follow image columns."""
    return rows if len(rows) <= count else rows[np.random.default_rng(0).integers(len(rows), size=count)]


def main_direction(normals: np.ndarray) -> tuple[float, float]:
    """The yaw of upright surfaces modulo 90 degrees, and how well they agree on it, from 0 to 1."""
    x, y, _ = normals[np.abs(normals[:, 2]) < UPRIGHT].T
    mean = np.exp(4j * np.arctan2(y, x)).sum() / max(len(x), 1)
    return float(np.angle(mean)) / 4, float(abs(mean))


class Scene:
    def __init__(self, frame: Frame, mask: np.ndarray, vocabulary: Vocabulary) -> None:
        """`mask` has a class id for each pixel of the frame's depth."""
        self.frame, self.shape, self.ids, self.depth = frame, mask.shape, mask.ravel(), frame.depth.ravel()
        rows, columns = np.indices(mask.shape).reshape(2, -1)
        points = frame.camera.unproject(columns, rows, self.depth) @ frame.upright_from_camera.T
        self.points = points.astype(np.float32)
        smooth = cv2.blur(self.points.reshape(*mask.shape, 3), (NORMAL_WINDOW, NORMAL_WINDOW))
        self._tangents = [cv2.Sobel(smooth, -1, *order).reshape(-1, 3) for order in ((0, 1), (1, 0))]
        steps = cv2.morphologyEx(frame.depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        self.is_solid = (steps < EDGE_STEP * frame.depth).ravel()

        floor, walls = (
            self.solid(self.pixels_of(ids)) for ids in (vocabulary.floor_ids, vocabulary.wall_ids)
        )
        self._floor_points = self.points[thinned(floor, 2000)] if len(floor) >= FEWEST_FLOOR_PIXELS else None
        self.walls = thinned(walls, 4000)
        sample = thinned(np.flatnonzero(self.is_solid), SAMPLE_SIZE)
        self.room_yaw, _ = main_direction(self.normals(sample))
        self.obstacles = sample[~np.isin(self.ids[sample], vocabulary.unknown_ids + vocabulary.floor_ids)]
        """A sample of the pixels that are known to be a wall or an object. Each stands for so many:"""
        self.pixels_a_sample = self.is_solid.sum() / max(len(sample), 1)

    def pixels_of(self, ids: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.ids, ids, kind="sort"))

    def solid(self, pixels: np.ndarray) -> np.ndarray:
        """Those with a true depth."""
        return pixels[self.is_solid[pixels]]

    def image_of(self, pixels: np.ndarray) -> np.ndarray:
        image = np.zeros(self.shape, np.uint8)
        image.ravel()[pixels] = 1
        return image

    def regions_of(self, pixels: np.ndarray) -> np.ndarray:
        """For every pixel of the image, the number of its connected region among `pixels`, or 0."""
        return cv2.connectedComponents(self.image_of(pixels), connectivity=4)[1].ravel()

    def normals(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 3) unit vectors, on the camera's side of the surface."""
        normals = np.cross(*(tangent[pixels] for tangent in self._tangents))
        return normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-12)

    def floor_under(self, point: np.ndarray) -> float:
        """The z of the nearest tenth of the floor: a degree's error in the tilt is 7 cm at 4 m."""
        if self._floor_points is None:
            return min(self.frame.floor, -LEAST_CAMERA_HEIGHT)
        distances = np.linalg.norm(self._floor_points[:, :2] - point[:2], axis=1)
        return float(np.median(self._floor_points[distances <= np.quantile(distances, 0.1), 2]))

    def is_hidden(self, points: np.ndarray) -> np.ndarray:
        """Whether each of (N, 3) points is behind a surface or out of view."""
        in_camera = points @ self.frame.upright_from_camera
        places = np.nan_to_num(self.frame.camera.project(in_camera), nan=-1).round()
        in_view = ((places >= 0) & (places < self.shape[::-1])).all(1)
        columns, rows = np.where(in_view[:, None], places, 0).astype(int).T
        return ~in_view | (self.frame.depth[rows, columns] < in_camera[:, 2])
