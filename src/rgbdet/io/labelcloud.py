"""Label files of the annotation program labelCloud, whose boxes are in their cloud's own frame."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.labels import DECIMALS, check_boxes, class_name
from rgbdet.io.reading import read_json

log = logging.getLogger(__name__)

CLASSES_FILE = "_classes.json"
DEGREES, RADIANS = "centroid_abs", "centroid_rel"
"""labelCloud's names for two formats whose files look alike."""

_TILT_WARNING = np.radians(10)
"""Labellers leave boxes tilted by a few degrees. Beyond this, levelling one is worth a warning."""


class _Vector(msgspec.Struct):
    x: float
    y: float
    z: float


class _Dimensions(msgspec.Struct):
    length: float
    width: float
    height: float


class _Object(msgspec.Struct, omit_defaults=True):
    name: str
    centroid: _Vector | None = None
    dimensions: _Dimensions | None = None
    rotations: _Vector | None = None
    vertices: list[tuple[float, float, float]] | None = None


class _Labels(msgspec.Struct):
    objects: list[_Object]
    format: str | None = None
    """Only rgbdet writes this. labelCloud drops it on saving, so it cannot become stale."""


class _Class(msgspec.Struct):
    name: str


class _Settings(msgspec.Struct):
    classes: list[_Class] | None = None
    format: str | None = None


def read_labelcloud(path: str | Path, upright_from_camera: ArrayLike | None = None) -> Boxes:
    """Reads a label file in either centroid format or in the vertices format.

    Args:
        path: the JSON file. Its cloud must have z up.
        upright_from_camera: the (3, 3) rotation that levelled the cloud, if it was made from a frame.

    Returns:
        Upright boxes, in metres and radians.
    """
    path = Path(path)
    # labelCloud leaves this copy behind when it turns a cloud.
    original = path.parent.parent / "pointclouds/original_pointclouds" / f"{path.stem}.ply"
    if upright_from_camera is not None and original.exists():
        raise InputError(
            f"{path}: its cloud was aligned in labelCloud, so the boxes no longer fit the depth and photo. "
            "Delete this frame's files in depth/, color/ and camera/ to train on the cloud alone."
        )
    try:
        labels = msgspec.convert(read_json(path), _Labels, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Save it again from labelCloud, as {DEGREES}.") from None
    unit = _radians_per_unit(labels, path)
    rows = np.array([_row(entry, unit, path) for entry in labels.objects]).reshape(-1, 8)
    boxes = Boxes.from_labels(
        rows[:, :7],
        [class_name(entry.name) for entry in labels.objects],
        upright_from_camera=np.eye(3) if upright_from_camera is None else upright_from_camera,
    )
    check_boxes(boxes, path)
    if (rows[:, 7] > _TILT_WARNING).any():
        log.warning(
            "%s: a box leans by %.0f degrees, and is stood upright.", path, np.degrees(rows[:, 7].max())
        )
    return boxes


def labelcloud_classes(folder: Path) -> tuple[str, ...] | None:
    """Returns the class names in a label folder's `CLASSES_FILE`, or None."""
    classes = _settings(folder).classes
    return None if classes is None else tuple(class_name(entry.name) for entry in classes)


def labelcloud_format(folder: Path) -> str | None:
    """Returns the label format that a label folder's `CLASSES_FILE` sets, or None."""
    return _settings(folder).format


def format_labelcloud(boxes: Boxes, cloud: str) -> str:
    """Returns the label file's text for `pointclouds/{cloud}`, a cloud in the boxes' upright frame."""
    rows = np.c_[boxes.centers, boxes.sizes, np.degrees(boxes.yaws) % 360].round(DECIMALS).tolist()
    objects = [
        _Object(label, _Vector(*row[:3]), _Dimensions(*row[3:6]), _Vector(0, 0, row[6]))
        for label, row in zip(boxes.labels, rows, strict=True)
    ]
    header = {"folder": "pointclouds", "filename": cloud, "path": f"pointclouds/{cloud}", "format": DEGREES}
    # Names stay escaped, since labelCloud reads in the system's encoding.
    return json.dumps({**header, "objects": msgspec.to_builtins(objects)}, indent="\t")


def format_labelcloud_classes(colors: Mapping[str, tuple[int, int, int]]) -> str:
    """Returns the text of `CLASSES_FILE`, from each class's RGB colour."""
    classes = [
        {"name": name, "id": index, "color": f"#{bytes(color).hex()}"}
        for index, (name, color) in enumerate(colors.items())
    ]
    return json.dumps(
        {"classes": classes, "default": 0, "type": "object_detection", "format": DEGREES}, indent=4
    )


def _settings(folder: Path) -> _Settings:
    path = folder / CLASSES_FILE
    try:
        return msgspec.convert(read_json(path), _Settings) if path.exists() else _Settings()
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Start labelCloud in its project to save it again.") from None


def _radians_per_unit(labels: _Labels, path: Path) -> float:
    angles = [msgspec.structs.astuple(entry.rotations) for entry in labels.objects if entry.rotations]
    largest = np.abs(angles).max(initial=0)
    if largest == 0:
        return 1
    stated = labels.format or labelcloud_format(path.parent)
    must_be_degrees = largest > np.pi + 0.01
    if stated == RADIANS and must_be_degrees:
        raise InputError(
            f"{path}: an angle of {largest:g} is in degrees, but the format is set to {RADIANS} (radians). "
            f'Set "format" to "{DEGREES}" in the file, or in {CLASSES_FILE} if all the files are in degrees.'
        )
    if stated not in (DEGREES, RADIANS) and not must_be_degrees:
        raise InputError(
            f"{path}: its angles could be degrees or radians. Put labelCloud's {CLASSES_FILE} beside it, "
            f'with "format" set to "{DEGREES}" for degrees or "{RADIANS}" for radians.'
        )
    return 1 if stated == RADIANS else np.pi / 180


def _row(entry: _Object, unit: float, path: Path) -> list[float]:
    """Centre, size, yaw, and the angle by which the box leans."""
    if entry.centroid and entry.dimensions and entry.rotations:
        center, size = msgspec.structs.astuple(entry.centroid), msgspec.structs.astuple(entry.dimensions)
        roll, pitch, yaw = np.multiply(msgspec.structs.astuple(entry.rotations), unit)
        return [*center, *size, np.arctan2(np.sin(yaw), np.cos(yaw)), np.arccos(np.cos(roll) * np.cos(pitch))]
    if entry.vertices and len(entry.vertices) == 8:
        vertices = np.array(entry.vertices)
        along, across, up = vertices[[3, 1, 4]] - vertices[0]
        lengths = np.linalg.norm([along, across, up], axis=1)
        lean = np.arctan2(np.hypot(up[0], up[1]), up[2])
        return [*vertices.mean(axis=0), *lengths, np.arctan2(along[1], along[0]), lean]
    raise InputError(
        f'{path}: {entry.name!r} has neither "centroid", "dimensions" and "rotations", nor eight "vertices". '
        f"Save it again from labelCloud, as {DEGREES}."
    )
