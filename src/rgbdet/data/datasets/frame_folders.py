"""Frame folders taken out of SUNRGBD.zip, read from their own files without the metadata."""

import json
import logging
from pathlib import Path

import numpy as np

from rgbdet.data.datasets.raw_frames import RawFrames
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.io.archives import Location
from rgbdet.io.reading import decoding, error_context
from rgbdet.io.sunrgbd import ground_truth_boxes, read_calibration
from rgbdet.io.sunrgbd_metadata import Entry

log = logging.getLogger(__name__)

_ANNOTATION = "annotation3Dfinal/index.json"


class FrameFolders(RawFrames):
    """The `folders` from `find_frame_folders`, each labelled by its own annotation file."""

    description = "SUN RGB-D frame folders"
    label_set = "SUN RGB-D v1 from the frames' annotation files"

    def __init__(self, root: Path, folders: list[Path]) -> None:
        super().__init__(
            root, Location(folders[0].parent), {folder.name: _entry(folder) for folder in folders}
        )
        if bare := [folder for folder in folders if not (folder / _ANNOTATION).is_file()]:
            log.warning(
                "Frames with no %s have no boxes: %d, such as %s.", _ANNOTATION, len(bare), bare[0].name
            )


def find_frame_folders(root: Path) -> list[Path]:
    """`root` if it is a frame folder, or else those directly in it."""
    found = [*root.glob("extrinsics"), *sorted(root.glob("*/extrinsics"))]
    return [path.parent for path in found if (path.parent / "intrinsics.txt").is_file()]


def _entry(folder: Path) -> Entry:
    camera = read_calibration(folder / "intrinsics.txt")
    depth, photo = _only_file(folder / "depth", ".png"), _only_file(folder / "image", ".jpg")
    return Entry(depth, photo, camera, _boxes(folder / _ANNOTATION, camera), left_out=0)


def _only_file(folder: Path, suffix: str) -> str:
    if not (paths := sorted(folder.glob(f"[!.]*{suffix}"))):
        raise InputError(f"{folder} holds no {suffix} file. Unpack that frame again.")
    return "/".join(paths[0].parts[-3:])


def _boxes(path: Path, camera: Camera) -> Boxes:
    with error_context(path), decoding("a SUN RGB-D annotation", "Unpack it again"):
        objects = json.loads(path.read_bytes())["objects"] if path.is_file() else []
        objects = [entry for entry in objects if entry and entry["polygon"]]
        # A name may end in a remark, as in "chair:occluded".
        names = [entry["name"].partition(":")[0].rstrip("_ ") for entry in objects]
        rows = [_row(entry["polygon"][0]) for entry in objects]
        return ground_truth_boxes(rows, names, upright_from_camera=camera.upright_from_camera)


def _row(polygon: dict) -> list[float]:
    """The annotation's y is down and its z forward. The first side of the rectangle is the object's front."""
    first, second, third = np.c_[polygon["X"], polygon["Z"]][:3]
    facing = second - third
    size: tuple[float, ...] = (
        np.hypot(*facing),
        np.hypot(*second - first),
        abs(polygon["Ymax"] - polygon["Ymin"]),
    )
    height = -(polygon["Ymin"] + polygon["Ymax"]) / 2
    return [*(first + third) / 2, height, *size, np.arctan2(facing[1], facing[0])]
