"""One view of a scene: what a detector is given."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rgbdet.geometry.camera import Camera
from rgbdet.geometry.levelling import LEVEL_CAMERA, upright_from_up
from rgbdet.io.cameras import read_camera

Up = ArrayLike | Literal["auto"] | None


class Frame:
    """Depth or a cloud, its photo if it has one, and the direction of gravity."""

    name: str
    depth: np.ndarray | None
    """(H, W) float32 metres, 0 where there is no reading; None for a cloud."""
    color: np.ndarray | None
    """(H, W, 3) uint8 RGB, the right way up."""
    camera: Camera | None
    upright_from_camera: np.ndarray
    notes: tuple[str, ...] = ()

    def __init__(
        self,
        depth: ArrayLike,
        color: ArrayLike | None,
        camera: Camera,
        *,
        up: Up = None,
        camera_height: float | None = None,
        pose: ArrayLike | None = None,
        timestamp: float | None = None,
        name: str = "frame",
    ) -> None:
        depth = np.asarray(depth)
        units = camera.depth_units_per_metre or (1000 if depth.dtype.kind in "iu" else 1)
        self.depth = depth.astype(np.float32) / np.float32(units)
        self.color = None if color is None else np.asarray(color)
        self.camera, self.name, self.pose, self.timestamp = camera, name, pose, timestamp
        self.camera_height = camera_height
        stated = LEVEL_CAMERA if camera.upright_from_camera is None else camera.upright_from_camera
        self.upright_from_camera = stated if up is None else upright_from_up(np.asarray(up, float))

    @classmethod
    def read(
        cls,
        depth: str | Path,
        color: str | Path | None = None,
        camera: str | Path | Camera | None = None,
        *,
        up: Up = None,
    ) -> "Frame":
        photo = None if color is None else cv2.imread(str(color), cv2.IMREAD_COLOR_RGB)
        camera = camera if isinstance(camera, Camera) else read_camera(camera)
        return cls(cv2.imread(str(depth), cv2.IMREAD_UNCHANGED), photo, camera, up=up, name=Path(depth).stem)

    @classmethod
    def from_points(
        cls,
        points: ArrayLike,
        *,
        upright_from_camera: ArrayLike | None = None,
        point_colors: ArrayLike | None = None,
        color: ArrayLike | None = None,
        camera: Camera | None = None,
        name: str = "frame",
    ) -> "Frame":
        """A frame from (N, 3) points in the input's own axes, which are `camera`'s where there is a photo."""
        frame = cls.__new__(cls)
        frame.name, frame.depth, frame.color, frame.camera, frame.camera_height = (
            name,
            None,
            color,
            camera,
            None,
        )
        frame.upright_from_camera = (
            np.eye(3) if upright_from_camera is None else np.asarray(upright_from_camera)
        )
        frame.points = (np.asarray(points) @ frame.upright_from_camera.T).astype(np.float32)
        return frame

    @property
    def point_count(self) -> int:
        return len(self.points)

    @cached_property
    def points(self) -> np.ndarray:
        """(N, 3) float32: every reading, in the upright frame."""
        rows, columns = np.nonzero(self.depth)
        points = self.camera.unproject(columns, rows, self.depth[rows, columns])
        return points @ self.upright_from_camera.T.astype(np.float32)

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, 3) float32 upright points in random order, with repeats only if there are too few."""
        return self.points[rng.choice(self.point_count, count, replace=self.point_count < count)]

    @cached_property
    def floor(self) -> float:
        """The floor's z in the upright frame."""
        return float(np.quantile(self.points[::8, 2], 0.0099))

    @property
    def projection(self) -> np.ndarray | None:
        """The 3 x 4 matrix from upright points to pixels of `color`; None without a photo."""
        if self.color is None or self.camera is None:
            return None
        intrinsics = self.camera.resized(self.color.shape[1], self.color.shape[0]).matrix
        return np.c_[intrinsics @ np.linalg.inv(self.upright_from_camera), np.zeros(3)]
