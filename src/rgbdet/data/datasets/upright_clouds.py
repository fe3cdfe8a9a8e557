"""What the layouts of VoteNet and mmdetection3d share: clouds that are upright already, and their photos."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path

import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.base import Layout, StoredFrame
from rgbdet.data.datasets.storing import store_upright_cloud
from rgbdet.frame import Frame, Up
from rgbdet.geometry.arrays import as_color_bytes
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.io.color import read_photo
from rgbdet.io.ply_writer import encode_ply
from rgbdet.io.reading import decoding, error_context
from rgbdet.io.sunrgbd import CLASSES, read_calibration, with_image_size

TRAINVAL = "sunrgbd_trainval"
# In metres. Two files' boxes are the same if they agree to a millimetre, since the files round differently.
BOX_TOLERANCE = 1e-3
# This box's centre differs between the two sets of labels, and so tells them apart.
_NIGHT_STAND_OF_FRAME_1 = {"v1": (2.43182, 4.84091, -0.75), "v2": (2.583086, 4.811675, -0.786667)}


class UprightClouds(Layout):
    """A layout whose clouds' own axes are the upright frame, as in `detect` on one of its files."""

    classes = CLASSES
    _trainval: Path

    @abstractmethod
    def _cloud_file(self, name: str) -> Path: ...

    @abstractmethod
    def _read_cloud(self, path: Path) -> np.ndarray:
        """Rows of x, y, z, and then any colour."""

    def _photo_file(self, name: str) -> Path:
        return self._trainval / "image" / f"{name}.jpg"

    def _camera(self, name: str) -> Camera | None:
        path = self._trainval / "calib" / f"{name}.txt"
        return read_calibration(path) if path.is_file() else None

    @override
    def frame(self, index: int, *, color: bool = True, up: Up = None) -> Frame:
        name = self.names[index]
        points, colors = self._points(name)
        photo, camera = self._view(name) if color else (None, None)
        tilt = None if camera is None else camera.upright_from_camera
        with error_context(self._cloud_file(name)):
            return Frame.from_points(
                points,
                point_colors=colors,
                color=photo,
                camera=camera,
                camera_from_points=None if tilt is None else np.linalg.inv(tilt),
                depth_unit="m",
                up=np.eye(3) if up is None else up,
                name=name,
            )

    def in_own_axes(self, index: int, boxes: Boxes) -> Boxes:
        """Boxes from the original depth image state a rotation from the camera, not from the cloud."""
        camera, found = self._camera(self.names[index]), boxes.upright_from_camera
        tilt = None if camera is None else camera.upright_from_camera
        if tilt is None or found[2] @ tilt[2] <= found[2, 2]:
            return boxes
        return replace(boxes, upright_from_camera=found @ np.linalg.inv(tilt))

    @override
    def contents(self, index: int) -> list[bytes]:
        name = self.names[index]
        paths = self._cloud_file(name), self._photo_file(name), self._trainval / "calib" / f"{name}.txt"
        return [path.read_bytes() for path in paths if path.is_file()]

    @override
    def stored(self, index: int) -> StoredFrame:
        name = self.names[index]
        (points, colors), (_, camera) = self._points(name), self._view(name)
        colors = None if colors is None else as_color_bytes(colors, "The points' colour")
        if camera is None:
            return StoredFrame({("depth", ".ply"): encode_ply(points, colors)}, self.boxes(index))
        return store_upright_cloud(
            points, colors, self._photo_file(name).read_bytes(), camera, self.boxes(index)
        )

    def _points(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        path = self._cloud_file(name)
        with error_context(path), decoding("a cloud of this layout"):
            cloud = self._read_cloud(path)
            return cloud[:, :3], cloud[:, 3:6] if cloud.shape[1] >= 6 else None

    def _view(self, name: str) -> tuple[np.ndarray, Camera] | tuple[None, None]:
        path, camera = self._photo_file(name), self._camera(name)
        if camera is None or not path.is_file():
            return None, None
        photo = read_photo(path)[0]
        return photo, with_image_size(camera, photo)


def labels_of_frame_1(centers: np.ndarray) -> str | None:
    """`v1`, `v2` or None: the set of labels that frame 000001's (N, 3) box centres belong to."""
    sets = _NIGHT_STAND_OF_FRAME_1.items()
    return next((key for key, center in sets if (abs(centers - center).max(1) < BOX_TOLERANCE).any()), None)
