"""A pinhole camera."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.lens import Lens, Pair


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, and whatever else a camera file states.

    The camera frame has x right, y down and z forward, in metres. The centre of the top-left pixel is (0, 0).
    Width and height are 0 where the source does not say what size of image the intrinsics are for.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    depth_units_per_metre: float | None = None
    upright_from_camera: np.ndarray | None = field(default=None, compare=False)
    lens: Lens | None = None
    """Distortion. `matrix` and `project` describe the image with it removed."""
    color_camera: "Camera | None" = None
    """The camera that took the photo, where depth is not registered to colour."""
    color_from_depth: np.ndarray | None = field(default=None, compare=False)
    """The 4 x 4 transform from this camera's frame to `color_camera`'s."""
    modes: "tuple[Camera, ...]" = ()
    """The same camera at resolutions that are cropped, and so cannot be had by `resized`."""
    source: str = field(default="the camera", compare=False, repr=False)
    """What messages call it."""

    def __post_init__(self) -> None:
        if not (np.isfinite([self.fx, self.fy, self.cx, self.cy]).all() and min(self.fx, self.fy) > 0):
            raise InputError(
                f"The intrinsics fx={self.fx:g}, fy={self.fy:g}, cx={self.cx:g}, cy={self.cy:g} are not a "
                "calibrated camera's. Give finite numbers in pixels, with positive focal lengths."
            )

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in pixels."""
        return self.width, self.height

    @property
    def matrix(self) -> np.ndarray:
        """The 3 x 3 intrinsic matrix, K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def resized(self, width: int, height: int) -> "Camera":
        """The same view at another resolution."""
        if (width, height) == self.size:
            return self
        (fx, _, cx), (_, fy, cy), _ = (resize_matrix(self.size, (width, height)) @ self.matrix).tolist()
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def unproject(self, columns: np.ndarray, rows: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """(N, 3) points in the camera frame, from pixels and their depths along the optical axis."""
        x, y = (columns - self.cx) / self.fx, (rows - self.cy) / self.fy
        if self.lens is not None:
            x, y = self.lens.undistort(x, y)
        return np.stack([x * depths, y * depths, depths], axis=-1, dtype=np.float32)

    def bend_pixels(self, bend: Callable[[np.ndarray, np.ndarray], Pair]) -> Pair:
        """(H, W) float32 x/z and y/z of each pixel, put through a lens's `distort` or `undistort`."""
        # A lens is so smooth that interpolating between every few pixels is true to a fiftieth of one.
        step = max(1, int(min(self.fx, self.fy) / 160))
        columns, rows = ((np.arange(-1, length // step + 2) + 0.5) * step - 0.5 for length in self.size)
        coarse = bend(*np.meshgrid((columns - self.cx) / self.fx, (rows - self.cy) / self.fy))
        x, y = (cv2.resize(each.astype(np.float32), None, fx=step, fy=step) for each in coarse)
        image = np.s_[step : step + self.height, step : step + self.width]
        return np.ascontiguousarray(x[image]), np.ascontiguousarray(y[image])

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) pixels of points in the camera frame. Points that are not in front give NaN."""
        return project(np.c_[self.matrix, np.zeros(3)], points)


def project(projection: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(..., 2) pixels of (..., 3) points under a 3 x 4 matrix. Points that are not in front give NaN."""
    # Each coordinate is one long row, which NumPy works through far faster than many short ones.
    scaled = projection[:, :3] @ points.reshape(-1, 3).T + projection[:, 3:]
    pixels = scaled[:2] / np.where(scaled[2] > 0, scaled[2], np.nan)
    return pixels.T.reshape(*points.shape[:-1], 2)


def resize_matrix(old: tuple[int, int], new: tuple[int, int]) -> np.ndarray:
    """The 3 x 3 map of pixels when an image goes from one (width, height) to another."""
    sx, sy = new[0] / old[0], new[1] / old[1]
    return np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])
