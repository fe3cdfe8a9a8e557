"""Boxes as CSV."""

import csv
import io

import numpy as np
from numpy.typing import ArrayLike

from rgbdet.geometry.boxes import Boxes
from rgbdet.io.labels import DECIMALS

_BOX_COLUMNS = ("score", "x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "yaw_rad")
_POSE_COLUMNS = ("x_m", "y_m", "z_m", "qx", "qy", "qz", "qw")
_FORMULA_STARTS = ("=", "+", "-", "@")


def encode_csv(boxes: Boxes, frame: str, target_from_camera: ArrayLike | None = None) -> bytes:
    """Returns a CSV file with a row for each box: its upright parameters, its poses, and its id if any.

    Args:
        boxes: the frame's boxes, in metres and radians.
        frame: the name for the first column.
        target_from_camera: a (4, 4) transform. It adds each box's pose in that frame to the camera's.
    """
    poses = {"camera": boxes.poses()}
    if target_from_camera is not None:
        poses["target"] = boxes.poses(target_from_camera)
    numbers = np.column_stack([boxes.scores, boxes.array, *map(_positions_and_quaternions, poses.values())])

    text = io.StringIO()
    table = csv.writer(text)
    pose_columns = (f"{name}_{column}" for name in poses for column in _POSE_COLUMNS)
    table.writerow(["frame", "label", *_BOX_COLUMNS, *pose_columns, *([] if boxes.ids is None else ["id"])])
    for box, row in zip(boxes, numbers.round(DECIMALS) + 0.0, strict=True):
        table.writerow(
            [_as_text(frame), _as_text(box.label), *row.tolist(), *([] if box.id is None else [box.id])]
        )
    # Excel needs the byte-order mark to read anything beyond ASCII, and scripts are better off without it.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig", "replace")


def _positions_and_quaternions(poses: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    if not len(poses):
        return np.empty((0, 7))
    return np.c_[poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)]


def _as_text(cell: str) -> str:
    """Prefixes an apostrophe where a spreadsheet would run the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
