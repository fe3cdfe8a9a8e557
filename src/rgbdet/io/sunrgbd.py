"""SUN RGB-D's conventions, which every layout made from it shares, and their conversion to ours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.levelling import LEVEL_CAMERA

CLASSES = tuple("bed table sofa chair toilet desk dresser night_stand bookshelf bathtub".split())  # noqa: SIM905
LABEL_SETS = {"v1": "SUN RGB-D v1", "v2": "SUN RGB-D v2 as extracted", "v2-complete": "SUN RGB-D v2 complete"}
"""Each set's name in options, and in reports."""

_SMALLEST_SIZE = 0.001


@dataclass(frozen=True)
class Calibration:
    """The two 3 x 3 matrices as the dataset gives them."""

    intrinsics: np.ndarray
    """`K`, for pixels counted from 1."""
    tilt: np.ndarray
    """`Rtilt`, from a level camera's upright frame to the true one."""

    @property
    def is_valid(self) -> bool:
        (fx, skew, _), (_, fy, _), _ = self.intrinsics
        return bool(
            min(fx, fy) > 1
            and abs(skew) < 1e-3 * fx
            and np.allclose([self.intrinsics[1, 0], *self.intrinsics[2]], [0, 0, 0, 1], atol=1e-3)
            and np.allclose(self.tilt @ self.tilt.T, np.eye(3), atol=1e-3)
            and np.linalg.det(self.tilt) > 0
        )

    @property
    def upright_from_camera(self) -> np.ndarray:
        return self.tilt @ LEVEL_CAMERA

    def camera(self, width: int, height: int) -> Camera:
        (fx, _, cx), (_, fy, cy), _ = self.intrinsics.tolist()
        return Camera(width, height, fx, fy, cx - 1, cy - 1, 1000, self.upright_from_camera)


def box_row(centroid: ArrayLike, coeffs: ArrayLike, orientation: ArrayLike) -> list[float]:
    """Centre, size and yaw. `coeffs` are half sizes, and the object faces along the second of them."""
    x, y, z = np.ravel(centroid).tolist()
    across, along, up = np.abs(np.ravel(coeffs), dtype=np.float64).tolist()
    facing_x, facing_y = np.ravel(orientation).tolist()[:2]
    return [x, y, z, 2 * along, 2 * across, 2 * up, float(np.arctan2(facing_y, facing_x))]


def corners_2d(left_top_width_height: ArrayLike) -> list[float]:
    left, top, width, height = np.ravel(left_top_width_height).tolist()[:4]
    return [left, top, left + width, top + height]


def true_boxes(
    rows: ArrayLike,
    names: Sequence[str],
    corners: ArrayLike | None = None,
    *,
    classes: tuple[str, ...] = CLASSES,
    upright_from_camera: ArrayLike | None = None,
) -> Boxes:
    """Those of `classes` among boxes whose 2D `corners` count pixels from 1. By default in a cloud's axes."""
    if corners is not None:
        corners = np.sort(np.reshape(corners, (-1, 2, 2)) - 1.0, axis=1)
    upright = np.eye(3) if upright_from_camera is None else upright_from_camera
    boxes = Boxes.from_labels(rows, names, upright_from_camera=upright, boxes_2d=corners)
    boxes = replace(boxes, class_ids=boxes.ids_in(classes), classes=classes)
    boxes = boxes[boxes.class_ids >= 0]
    # A flat box still counts in published scores, so it is kept.
    np.maximum(boxes.sizes, _SMALLEST_SIZE, out=boxes.sizes)
    return boxes


def read_label_text(path: Path) -> Boxes:
    """A file of `sunrgbd_trainval/label` or `label_v1`."""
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
    return true_boxes(rows, names, corners)


def read_calibration_text(path: Path) -> Calibration:
    """A file of `sunrgbd_trainval/calib`."""
    try:
        tilt, intrinsics = np.array(path.read_bytes().split(), np.float64).reshape(2, 3, 3).swapaxes(1, 2)
        if (calibration := Calibration(intrinsics, tilt)).is_valid:
            return calibration
    except ValueError:
        pass
    raise InputError(
        f"{path} should hold Rtilt and then K, each as nine numbers column by column. "
        "Extract it again, or run `rgbdet prepare` on the download."
    )
