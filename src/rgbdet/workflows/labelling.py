"""A folder that labelCloud opens as a project and that `train` reads as a dataset."""

import json
from dataclasses import replace

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.photo import upright_photo
from rgbdet.io import labelcloud
from rgbdet.io.atomic import encode_text
from rgbdet.io.cameras import encode_camera
from rgbdet.io.frame_settings import FLOORS, given_settings
from rgbdet.io.labels import VERSION
from rgbdet.io.output_folder import EditedError, OutputFolder
from rgbdet.io.ply_writer import encode_ply
from rgbdet.viz.clouds import subsample_cloud
from rgbdet.viz.palette import class_colors

PROJECT = "labelcloud"

_MAX_POINTS = 5_000_000
"""Every pixel of a depth image is kept, and a large scan is thinned for labelCloud to draw."""


def check_project(out: OutputFolder) -> None:
    """Raises `InputError` if the project in `out` is set to another label format than is written."""
    stated = labelcloud.labelcloud_format(out.root / PROJECT / "labels")
    if stated not in (None, labelcloud.DEGREES):
        raise InputError(
            f"{out.root / PROJECT} is set to the format {stated}, and would misread new files in "
            f"{labelcloud.DEGREES}. Choose another --out."
        )


def frame_files(out: OutputFolder, frame: Frame, boxes: Boxes) -> dict[str, bytes | None]:
    """Returns the files that add a frame to the project, by their paths in `out`.

    It also writes the list of classes, unless labelCloud has saved that since.
    """
    labels = out.root / PROJECT / f"labels/{frame.name}.json"
    cloud = out.root / PROJECT / f"pointclouds/{frame.name}.ply"
    if cloud.exists() and not labels.exists():
        # That is how a frame is left out of training, which must not learn from unchecked proposals.
        raise EditedError(f"{labels} was deleted, and stays so. For new proposals, delete {cloud} too.")
    # labelCloud saves this file at every start, with the classes that the user has added.
    if out.is_replaceable(classes := f"{PROJECT}/labels/{labelcloud.CLASSES_FILE}"):
        out.write({classes: encode_text(labelcloud.format_labelcloud_classes(class_colors([boxes.classes])))})
    return {f"{PROJECT}/{path}": content for path, content in _project_files(frame, boxes).items()}


def _project_files(frame: Frame, boxes: Boxes) -> dict[str, bytes | None]:
    """One frame's files by their paths in the folder, with None for those that it does not have.

    labelCloud gets an upright cloud. Training gets the depth, the photo and a camera with that cloud's tilt,
    in forms that need none of the options that the frame was read with.
    """
    name, report = frame.name, frame.report()
    floor = given_settings(report, name).get("floor")
    points, colors = subsample_cloud(frame, _MAX_POINTS)
    optional = (f"depth/{name}.png", f"depth/{name}.ply", f"color/{name}.jpg", f"camera/{name}.json")
    files: dict[str, bytes | None] = {
        **dict.fromkeys(optional),
        f"{FLOORS}/{name}.json": json.dumps({"version": VERSION, "floor": floor}).encode() if floor else None,
        f"labels/{name}.json": labelcloud.format_labelcloud(boxes, f"{name}.ply").encode(),
        f"pointclouds/{name}.ply": encode_ply(points, colors if frame.has_point_colors else None),
    }
    if frame.camera is None or (frame.depth is None and frame.color is None):
        return files

    camera, tilt = frame.camera, frame.upright_from_camera
    if frame.color is not None and frame.projection is not None:
        # The frame's photo has been rotated and undistorted. Undo the rotation, and leave the lens out.
        quarters = report["up"]["photo_turned"] // 90
        photo = np.ascontiguousarray(np.rot90(frame.color, quarters))
        camera = _without_photo_lens(camera)
        files[f"color/{name}.jpg"] = cv2.imencode(".jpg", cv2.cvtColor(photo, cv2.COLOR_RGB2BGR))[1].tobytes()
        if frame.depth is None:
            # A cloud's own axes need not be its camera's.
            tilt = np.linalg.solve(frame.projection[:, :3], upright_photo(photo, camera, quarters)[1][:, :3])
    if frame.depth is None:
        files[f"depth/{name}.ply"] = encode_ply(points @ np.linalg.inv(tilt).T, colors)
    else:
        millimetres = np.rint(frame.depth * 1000).astype(np.uint16)
        files[f"depth/{name}.png"] = cv2.imencode(".png", millimetres)[1].tobytes()
    camera = replace(camera, depth_units_per_metre=1000, upright_from_camera=tilt)
    files[f"camera/{name}.json"] = encode_camera(camera)
    return files


def _without_photo_lens(camera: Camera) -> Camera:
    taker = camera.color_camera or camera
    if taker.lens is None:
        return camera
    color_from_depth = np.eye(4) if camera.color_from_depth is None else camera.color_from_depth
    return replace(camera, color_camera=replace(taker, lens=None), color_from_depth=color_from_depth)
