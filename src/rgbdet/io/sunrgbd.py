"""SUN RGB-D's conventions, which every layout made from it shares, and their conversion to ours."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.levelling import LEVEL_CAMERA
from rgbdet.geometry.units import unrotate_bits
from rgbdet.io.cameras import read_camera, sunrgbd_camera
from rgbdet.io.depth import read_depth
from rgbdet.io.images import ImageFile

CLASSES = tuple("bed table sofa chair toilet desk dresser night_stand bookshelf bathtub".split())  # noqa: SIM905
IGNORE = "(ignored)"
"""Stands for the name of a box that is a region to ignore."""
LABEL_SETS = {"v1": "SUN RGB-D v1", "v2": "SUN RGB-D v2 as extracted", "v2-complete": "SUN RGB-D v2 complete"}
"""Each set's name in options, and in reports."""

_MIN_SIZE = 0.001
"""Metres. A few published boxes are flat, and IoU needs a volume."""
_MAX_DEPTH_MM = 8000
"""The dataset's toolbox clamps depth here, and published models were trained on that."""


def read_sunrgbd_depth(file: ImageFile) -> np.ndarray:
    """Returns a depth PNG as (H, W) uint16 millimetres, clamped at 8 m like the dataset's toolbox."""
    return np.minimum(unrotate_bits(read_depth(file)), _MAX_DEPTH_MM)


def camera_of(intrinsics: np.ndarray, tilt: np.ndarray) -> Camera | None:
    """Returns the camera of the (3, 3) `K`, which counts pixels from 1, and `Rtilt`; None if invalid."""
    (fx, skew, cx), (shear, fy, cy), last = intrinsics.tolist()
    is_pinhole = min(fx, fy) > 1 and np.abs([skew / fx, shear / fy, *last[:2], last[2] - 1]).max() < 1e-3
    if not (is_pinhole and np.abs(tilt @ tilt.T - np.eye(3)).max() < 0.02 and np.linalg.det(tilt) > 0):
        return None
    return sunrgbd_camera(Camera(0, 0, fx, fy, cx, cy), tilt @ LEVEL_CAMERA)


def read_calibration(path: Path) -> Camera:
    """Reads a file of `sunrgbd_trainval/calib`, or a frame folder's `intrinsics.txt`, with its tilt."""
    camera = read_camera(path)
    if camera.upright_from_camera is None:
        raise InputError(f"{path} comes without the camera's tilt. Unpack or extract that frame again.")
    return camera


def with_image_size(camera: Camera, image: np.ndarray) -> Camera:
    """Adds the image's size and the unit of millimetres, which no calibration file states."""
    return replace(camera, width=image.shape[1], height=image.shape[0], depth_units_per_metre=1000)


def box_row(centroid: ArrayLike, coeffs: ArrayLike, orientation: ArrayLike) -> list[float]:
    """Returns centre, size and yaw. `coeffs` are half sizes, and the object faces along the second."""
    x, y, z = np.ravel(centroid).tolist()
    across, along, up = np.abs(np.ravel(coeffs), dtype=np.float64).tolist()
    facing_x, facing_y = np.ravel(orientation).tolist()[:2]
    return [x, y, z, 2 * along, 2 * across, 2 * up, float(np.arctan2(facing_y, facing_x))]


def corners_2d(left_top_width_height: ArrayLike) -> list[float]:
    """Converts a 2D box to left, top, right and bottom."""
    left, top, width, height = np.ravel(left_top_width_height).tolist()[:4]
    return [left, top, left + width, top + height]


def ground_truth_boxes(
    rows: ArrayLike,
    names: Sequence[str],
    corners: ArrayLike | None = None,
    *,
    classes: tuple[str, ...] = CLASSES,
    upright_from_camera: ArrayLike | None = None,
) -> Boxes:
    """Returns the finite boxes of these `classes`, with those named `IGNORE` as regions to ignore.

    Args:
        rows: (N, 7) centre, size and yaw, in metres and radians.
        names: N class names.
        corners: (N, 4) left, top, right and bottom, in pixels counted from 1.
        classes: the classes to keep, in the order of their ids.
        upright_from_camera: (3, 3). By default the identity, as for a cloud.
    """
    if corners is not None:
        corners = np.sort(np.reshape(corners, (-1, 2, 2)) - 1.0, axis=1)
    upright = np.eye(3) if upright_from_camera is None else upright_from_camera
    boxes = Boxes.from_labels(rows, names, upright_from_camera=upright, boxes_2d=corners)
    boxes = boxes[np.isfinite(boxes.array).all(axis=1)]
    # A flat box still counts in published scores, so it is kept.
    np.maximum(boxes.sizes, _MIN_SIZE, out=boxes.sizes)
    boxes = boxes.ignoring(boxes.ids_in([IGNORE]) == 0)
    boxes = replace(boxes, class_ids=boxes.ids_in(classes), classes=classes)
    return boxes[boxes.class_ids >= 0]


def read_label_text(path: Path) -> Boxes:
    """Reads a file of `sunrgbd_trainval/label` or `label_v1`."""
    names, rows, corners = [], [], []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        # Class names are free text, so the numbers are counted from the right.
        name, *fields = line.strip().rsplit(maxsplit=12)
        try:
            values = np.array(fields, dtype=np.float64).reshape(12)
        except ValueError:
            raise InputError(
                f"{path}, line {number}: expected a class name and 12 numbers. An interrupted extraction "
                "leaves files cut off: repeat it, or run `rgbdet prepare` on the download."
            ) from None
        names.append(name)
        corners.append(corners_2d(values[:4]))
        rows.append(box_row(values[4:7], values[7:10], values[10:]))
    return ground_truth_boxes(rows, names, corners)
