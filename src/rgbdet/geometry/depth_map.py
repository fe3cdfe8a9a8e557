"""A depth image as a source of points, which unprojects only the pixels that are asked for."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from rgbdet.geometry.arrays import serial_product
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.units import Unit

_GRID_POINTS = 5000
"""Enough pixels to find the floor and gravity, at any resolution."""
MIN_GRID_READINGS = 500
"""If the grid hits fewer readings, depth is sparse, and the readings themselves are sampled."""
_JUMP, _JUMP_PIXELS = 0.02, 6
"""Neighbours on one surface differ in depth by less than this share (noise) plus this many pixels (slant)."""
_MAX_BEND = 0.05
"""The relative second difference of inverse depth under which a patch is flat."""


class DepthMap:
    """Metres by pixel, 0 where there is no reading. Points are in the camera frame, indexed row by row."""

    view: np.ndarray | None = np.array([0.0, 0, 1])

    def __init__(self, metres: np.ndarray, camera: Camera, unit: Unit) -> None:
        self.metres, self.camera, self.unit = metres, camera, unit
        self._step = _grid_step(*metres.shape)
        if camera.lens is not None:
            metres[_rays(camera)[2]] = 0

    def count(self) -> int:
        """The number of readings."""
        return int(np.count_nonzero(self.metres > 0))

    def median_distance(self) -> float | None:
        """The median depth in metres; None with no readings."""
        return round(self.unit.median / self.unit.per_metre, 3) or None

    def depths(self, indices: np.ndarray) -> np.ndarray:
        """(N,) metres along the optical axis at these indices."""
        return self.metres.take(indices)

    def points(self, indices: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """(N, 3) float32 points at (N,) indices, after a 3 x 3 rotation."""
        x, y, _ = _rays(self.camera)
        depths = self.metres.take(indices)
        if self.camera.lens is None:
            rows = indices // self.camera.width
            x, y = x.take(indices - rows * self.camera.width), y.take(rows)
        else:
            x, y = x.take(indices), y.take(indices)
        return serial_product(
            np.stack([x * depths, y * depths, depths], axis=1), rotation.T.astype(np.float32)
        )

    def above(self, up: np.ndarray, level: float, slope: float) -> np.ndarray:
        """(H * W,) mask of the readings over `level` metres along `up`, less `slope` times their depth."""
        x, y, _ = _rays(self.camera)
        up_x, up_y, up_z = up.tolist()
        heights = x * up_x + (y * up_y + (up_z + slope))
        heights *= self.metres
        return ((heights > level) & (self.metres > 0)).ravel()

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) points on a coarse grid, and (N,) a mask of those on a surface, not flying at an edge."""
        indices, width = grid_pixels(*self.metres.shape), self.metres.shape[1]
        indices = indices[self.metres.take(indices) > 0]
        if len(indices) < MIN_GRID_READINGS:
            indices = np.flatnonzero(self.metres)
            indices = indices[:: max(1, len(indices) // _GRID_POINTS)]
        depths = self.metres.take(indices)
        around = self.metres.take(indices + np.array([[-1], [1], [-width], [width]]), mode="clip")
        jumps = is_depth_jump(depths, around, self.camera.fx)
        return self.points(indices, np.eye(3)), jumps.sum(axis=0) < 2

    def patches(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) centres and (N, 3) unit normals of the flat patches on a coarse grid, facing the camera."""
        grid = self._block_means()
        # Differences span four blocks, to outreach the sensor's noise.
        centre, left, right = grid[:, 2:-2, 2:-2], grid[:, 2:-2, :-4], grid[:, 2:-2, 4:]
        top, bottom = grid[:, :-4, 2:-2], grid[:, 4:, 2:-2]
        normals = np.cross(bottom - top, right - left, axis=0)
        lengths = np.linalg.norm(normals, axis=0)
        flat = lengths > 0
        for before, after in ((left, right), (top, bottom)):
            # Inverse depth is linear across the image of a plane.
            bend = np.abs(centre[2] * (before[2] + after[2]) - 2 * before[2] * after[2])
            flat &= bend < _MAX_BEND * before[2] * after[2]
        return centre[:, flat].T, (normals[:, flat] / lengths[flat]).T

    def _block_means(self) -> np.ndarray:
        """(3, rows, columns): the mean point of each block of pixels, or 0 if it has no reading."""
        stride = max(1, self._step // 3)
        block = round(self._step / stride)
        rows, columns = (max(1, length // (block * stride)) for length in self.metres.shape)
        window = np.s_[: rows * block * stride : stride, : columns * block * stride : stride]
        x, y, _ = (np.broadcast_to(each, self.metres.shape)[window] for each in _rays(self.camera))
        z = np.ascontiguousarray(self.metres[window])
        *sums, share = (
            cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_AREA)
            for plane in (x * z, y * z, z, np.sign(z))
        )
        return np.stack(sums) / np.maximum(share, 1e-6)


def grid_pixels(height: int, width: int) -> np.ndarray:
    """The flat indices of a coarse grid of an image's pixels."""
    step = _grid_step(height, width)
    return (np.arange(step // 2, height, step)[:, None] * width + np.arange(step // 2, width, step)).ravel()


def _grid_step(height: int, width: int) -> int:
    return min(max(1, round((height * width / _GRID_POINTS) ** 0.5)), height, width)


def is_depth_jump(depths: Any, neighbours: Any, fx: Any) -> Any:
    """Whether adjacent pixels' readings differ too much to lie on one surface. Takes arrays or tensors."""
    return (abs(neighbours - depths) > (_JUMP + _JUMP_PIXELS / fx) * depths) & (neighbours > 0)


@lru_cache(maxsize=4)
def _rays(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x/z and y/z of each pixel and a mask of those outside the lens's model, all broadcastable to (H, W)."""
    if camera.lens is None:
        x = ((np.arange(camera.width) - camera.cx) / camera.fx).astype(np.float32)[None]
        y = ((np.arange(camera.height) - camera.cy) / camera.fy).astype(np.float32)[:, None]
    else:
        x, y = camera.bend_pixels(camera.lens.undistort)
    outside = np.isnan(x)
    return np.where(outside, 0, x), np.where(np.isnan(y), 0, y), outside
