"""A calibrated frame as the files of the project's own layout."""

from dataclasses import replace

import numpy as np

from rgbdet.data.datasets.base import StoredFrame
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.io.cameras import encode_camera
from rgbdet.io.packed_depth import PACKED_DEPTH_SUFFIX, pack_depth
from rgbdet.io.ply_writer import encode_ply

# A stored cloud's rounding is allowed for. Both are well under the half step at which a value is ambiguous.
_PIXEL_TOLERANCE = 0.1
_MILLIMETRE_TOLERANCE = 0.25


def store_depth(millimetres: np.ndarray, jpeg: bytes, camera: Camera, boxes: Boxes) -> StoredFrame:
    """The files of a frame with an (H, W) uint16 depth image in millimetres and an encoded photo."""
    return _with_photo(PACKED_DEPTH_SUFFIX, pack_depth(millimetres), jpeg, camera, boxes)


def store_upright_cloud(
    points: np.ndarray, colors: np.ndarray | None, jpeg: bytes, camera: Camera, boxes: Boxes
) -> StoredFrame:
    """The files of a frame with (N, 3) upright points in metres, and optional (N, 3) colour bytes.

    A cloud that was made from a depth image is stored as that image, at a tenth of the size. Any other
    becomes a PLY file.
    """
    assert camera.upright_from_camera is not None
    points = points @ np.linalg.inv(camera.upright_from_camera).T
    boxes = replace(boxes, upright_from_camera=camera.upright_from_camera)
    millimetres = _depth_image(points, camera)
    if millimetres is None:
        return _with_photo(".ply", encode_ply(points, colors), jpeg, camera, boxes)
    return store_depth(millimetres, jpeg, camera, boxes)


def _depth_image(points: np.ndarray, camera: Camera) -> np.ndarray | None:
    """None unless every point lies on a pixel's ray, a whole number of millimetres away."""
    exact = np.c_[camera.project(points), points[:, 2] * 1000]
    whole = exact.round()
    tolerance = (_PIXEL_TOLERANCE, _PIXEL_TOLERANCE, _MILLIMETRE_TOLERANCE)
    if not (
        (abs(exact - whole) < tolerance) & (whole >= 0) & (whole < (camera.width, camera.height, 2**16))
    ).all():
        return None
    columns, rows, depths = whole.astype(np.int64).T
    image = np.zeros((camera.height, camera.width), np.uint16)
    image[rows, columns] = depths
    return image


def _with_photo(suffix: str, depth: bytes, jpeg: bytes, camera: Camera, boxes: Boxes) -> StoredFrame:
    if boxes.boxes_2d is not None:
        boxes = replace(boxes, boxes_2d=boxes.boxes_2d.clip(0, [camera.width - 1, camera.height - 1] * 2))
    files = {("depth", suffix): depth, ("color", ".jpg"): jpeg, ("camera", ".json"): encode_camera(camera)}
    return StoredFrame(files, boxes)
