"""The MATLAB files of the SUN RGB-D download: each frame's files, calibration, boxes and split."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.io.archives import Location
from rgbdet.io.matlab import matlab_variable
from rgbdet.io.reading import decoding, error_context
from rgbdet.io.sunrgbd import CLASSES, box_row, camera_of, corners_2d, ground_truth_boxes

SENSORS = ("kv1", "kv2", "realsense", "xtion")

_CURE = "Download it again"
_FROM_SENSOR = re.compile(rf"(?:.*/SUNRGBD/|.*?)(?<![^/])((?:{'|'.join(SENSORS)})/.*)")


@dataclass(frozen=True)
class Entry:
    """One frame. Its paths start at the sensor's folder."""

    depth: str
    photo: str
    camera: Camera
    boxes: Boxes
    left_out: int
    """How many boxes of the benchmark's classes the label set lacks."""

    @property
    def folder(self) -> str:
        """The frame's folder, such as `kv1/NYUdata/NYU0001`."""
        return self.depth.rsplit("/", 2)[0]


def read_entries(file_3d: Location, file_2d: Location | None, labels: str) -> list[Entry]:
    """Returns the frames in the order of their ids.

    Args:
        file_3d: the file with `SUNRGBDMeta`.
        file_2d: the file with `SUNRGBDMeta2DBB`; None for version 1, whose 2D boxes are in `file_3d`.
        labels: a key of `LABEL_SETS`.
    """
    frames = _variable(file_3d, "SUNRGBDMeta")
    frames_2d = frames if file_2d is None else _variable(file_2d, "SUNRGBDMeta2DBB")
    if len(frames) != len(frames_2d):
        raise InputError(
            f"{file_3d} has {len(frames)} frames and {file_2d} has {len(frames_2d)}. Download both again."
        )
    with error_context(str(file_3d)), decoding("as SUN RGB-D publishes it", _CURE):
        return [_entry(frame, frame_2d, labels) for frame, frame_2d in zip(frames, frames_2d, strict=True)]


def read_split(file: Location) -> dict[str, set[str]]:
    """The frame folders of each split. What detection papers call validation is the dataset's test set."""
    lists = {"train": _variable(file, "alltrain"), "val": _variable(file, "alltest")}
    return {split: {_from_sensor(path) for path in paths} for split, paths in lists.items()}


def _variable(file: Location, name: str) -> np.ndarray:
    stream = file.open()
    with error_context(stream.name), decoding(f"a MATLAB file that holds {name}", _CURE):
        return np.ravel(matlab_variable(stream.getvalue(), name))


def _text(value: Any) -> str:
    return "".join(np.ravel(value).tolist())


def _from_sensor(value: Any) -> str:
    """A path on the authors' server, cut to start at the sensor's folder, with single slashes."""
    path = re.sub(r"[/\\]+", "/", _text(value).strip()).rstrip("/")
    match = _FROM_SENSOR.fullmatch(path)
    return match[1] if match else path


def _entry(frame: np.void, frame_2d: np.void, labels: str) -> Entry:
    depth, photo = _from_sensor(frame["depthpath"]), _from_sensor(frame["rgbpath"])
    if (camera := camera_of(frame["K"], frame["Rtilt"].astype(np.float64))) is None:
        raise ValueError(f"{depth} has no valid K and Rtilt")
    objects, objects_2d = _structs(frame["groundtruth3DBB"]), _structs(frame_2d["groundtruth2DBB"])
    names = [_text(box["classname"]) for box in objects]
    rows = [_row(box) for box in objects]

    # The published extraction pairs the two lists by position, and ends a frame's list at the first misfit.
    corners = []
    for name, row, box_2d in zip(names, rows, objects_2d, strict=False):
        if not row or box_2d["gtBb2D"].size < 4 or (labels != "v1" and _text(box_2d["classname"]) != name):
            break
        corners.append(corners_2d(box_2d["gtBb2D"]))
    kept = len(names) if labels == "v2-complete" else len(corners)
    corners += [[np.nan] * 4] * (kept - len(corners))

    numbers = [row or [np.nan] * 7 for row in rows[:kept]]
    boxes = ground_truth_boxes(numbers, names[:kept], corners, upright_from_camera=camera.upright_from_camera)
    return Entry(depth, photo, camera, boxes, left_out=sum(name in CLASSES for name in names) - len(boxes))


def _row(box: np.void) -> list[float] | None:
    fields = box["centroid"], box["coeffs"], box["orientation"]
    return box_row(*fields) if all(field.size for field in fields) else None


def _structs(array: np.ndarray) -> np.ndarray:
    """A struct array's items. An empty list is stored as a numeric array."""
    return np.ravel(array) if array.dtype.names else np.empty(0)
