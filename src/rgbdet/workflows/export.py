"""What `detect` prints and saves for each frame."""

from collections.abc import Collection
from copy import copy
from hashlib import sha256
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.atomic import encode_text
from rgbdet.io.box_table import encode_csv
from rgbdet.io.labels import boxes_to_json, format_labels
from rgbdet.io.output_folder import Origin, OtherInputError, OutputFolder
from rgbdet.io.ply_writer import encode_box_mesh, encode_ply
from rgbdet.viz.clouds import brighten
from rgbdet.viz.page import frame_page, render_page
from rgbdet.viz.palette import class_colors
from rgbdet.viz.pictures import encode_png, render_boxes
from rgbdet.workflows import labelling
from rgbdet.workflows.recording import Recording
from rgbdet.workflows.room import Room

FORMATS = ("json", "png", "csv", "ply", "mask", "points", "html", "labelcloud")
DEFAULT_FORMATS = ("json", "png")

_FRAME_FILES = (
    "{}.json",
    "{}.png",
    "{}.csv",
    "{}.boxes.ply",
    "{}.mask.png",
    "{}.points.ply",
    "{}.html",
    labelling.PROJECT + "/labels/{}.json",
)
_ROOM, _UNFINISHED_ROOM = "room/objects", "room/unfinished"
_ROOM_SUFFIXES = (".json", ".html", ".csv", ".boxes.ply")


class Exporter:
    """Makes each frame's record, and saves its files.

    Args:
        out: the folder to save in. Without one, nothing is saved.
        formats: some of `FORMATS`, or `all`.
        poses: adds each box's (4, 4) pose in the camera's frame.
        target_from_camera: a (4, 4) transform in metres. It adds each box's corners and pose in another
            frame, such as a robot's.
    """

    def __init__(
        self,
        out: str | Path | None = None,
        formats: Collection[str] = DEFAULT_FORMATS,
        *,
        poses: bool = False,
        target_from_camera: np.ndarray | None = None,
    ) -> None:
        for unknown in set(formats) - {*FORMATS, "all"}:
            raise InputError(f"{unknown!r} is not an output format. Choose from {', '.join(FORMATS)}.")
        self.folder = None if out is None else OutputFolder(Path(out))
        self.formats = FORMATS if "all" in formats else formats
        self.poses, self.target_from_camera = poses, target_from_camera
        self._numbers: dict[str, int] = {}

    def check(self, recording: Recording, *, with_room: bool = False) -> None:
        """Refuses an output folder that cannot be used for this recording, before any work is done."""
        if self.folder is None:
            return
        out = self.folder.root
        resolved, to_label = out.resolve(), "labelcloud" in self.formats
        for folder in map(
            Path.resolve, {path if path.is_dir() else path.parent for path in recording.inputs}
        ):
            # Even under names of their own, pictures and labels would pass for frames on the next run.
            if folder == resolved or (to_label and folder.is_relative_to(resolved / labelling.PROJECT)):
                raise InputError(
                    f"--out {out} holds input files, which results would get mixed up with. "
                    f"Choose a folder of its own, such as {out / 'detections'}."
                )
        self.folder.create()
        if to_label:
            labelling.check_project(self.folder)
        for suffix in _ROOM_SUFFIXES if with_room else ():
            self.folder.check(_ROOM + suffix, recording.path)

    def record(self, frame: Frame, boxes: Boxes) -> dict[str, Any]:
        """Returns the frame's line of `detect --json`, as a dict."""
        target = self.target_from_camera
        return boxes_to_json(
            boxes, frame.name, details=frame.report(), poses=self.poses, target_from_camera=target
        )

    def save(self, frame: Frame, boxes: Boxes, record: dict[str, Any] | None = None) -> str:
        """Writes a frame's files in the chosen formats.

        Frames made from arrays often share one name. If it holds another frame's results, a number is added:
        `frame`, `frame-2`, `frame-3`.

        Args:
            frame: the frame that `boxes` were found in.
            boxes: in its upright frame.
            record: `self.record(frame, boxes)`, if that has been made already.

        Returns:
            The name that the files were saved under.

        Raises:
            InputError: if that would replace an edited file, or the results for another input file.
        """
        if self.folder is None:
            return frame.name
        if frame.origin is not None:
            self._write(self.folder, frame, boxes, record, frame.origin)
            return frame.name
        renamed, origin, number = copy(frame), _content_digest(frame), self._numbers.get(frame.name, 1)
        while True:
            renamed.name = frame.name if number == 1 else f"{frame.name}-{number}"
            try:
                # Checking first saves drawing the pictures for a name that is taken.
                for pattern in _FRAME_FILES:
                    self.folder.check(pattern.format(renamed.name), origin)
                self._write(self.folder, renamed, boxes, record and record | {"frame": renamed.name}, origin)
            except OtherInputError:
                number += 1
            else:
                self._numbers[frame.name] = number
                return renamed.name

    def _write(
        self, folder: OutputFolder, frame: Frame, boxes: Boxes, record: dict[str, Any] | None, origin: Origin
    ) -> None:
        name = frame.name
        files = self._lists(name, name, boxes, self.target_from_camera)
        if "json" in self.formats:
            files[f"{name}.json"] = encode_text(format_labels(record or self.record(frame, boxes)))
        if "png" in self.formats:
            files[f"{name}.png"] = encode_png(render_boxes(frame, {name: boxes}))
        if "html" in self.formats:
            files[f"{name}.html"] = encode_text(frame_page(frame, boxes))
        if "mask" in self.formats or "points" in self.formats:
            files |= self._segments(frame, boxes)
        if "labelcloud" in self.formats and frame.point_count:
            files |= labelling.frame_files(folder, frame, boxes)
        folder.write(files, origin)

    def save_room(self, room: Room, name: str, origin: Path | None = None) -> None:
        """Writes the room's list and its page, and the list as CSV and PLY if those are among the formats.

        An unfinished room has files of its own, so that it never replaces a whole one.
        """
        if self.folder is None:
            return
        stem, objects = _UNFINISHED_ROOM if room.is_unfinished else _ROOM, room.objects()
        files = self._lists(stem, name, objects.boxes)
        files[f"{stem}.json"] = encode_text(format_labels(room.record(name, poses=self.poses)))
        points, colors = room.cloud()
        page = render_page(name, points, brighten(colors), objects.boxes, room.path())
        files[f"{stem}.html"] = encode_text(page)
        self.folder.write(files, origin)
        if not room.is_unfinished:
            self.folder.remove(_UNFINISHED_ROOM + suffix for suffix in _ROOM_SUFFIXES)

    def _segments(self, frame: Frame, boxes: Boxes) -> dict[str, bytes | None]:
        """Both files number the boxes from 1, in the order of the JSON."""
        segmentation = frame.segment(boxes)
        files: dict[str, bytes | None] = {}
        if "mask" in self.formats and segmentation.image is not None:
            image = (segmentation.image + 1).astype(np.uint16)
            files[f"{frame.name}.mask.png"] = cv2.imencode(".png", image)[1].tobytes()
        if "points" in self.formats:
            owned = segmentation.owners >= 0
            points, target = frame.points[owned] @ frame.upright_from_camera, self.target_from_camera
            points = points if target is None else points @ target[:3, :3].T + target[:3, 3]
            colors = None if frame.point_colors is None else frame.point_colors[owned]
            files[f"{frame.name}.points.ply"] = encode_ply(
                points, colors, boxes=segmentation.owners[owned] + 1
            )
        return files

    def _lists(
        self, stem: str, name: str, boxes: Boxes, target: np.ndarray | None = None
    ) -> dict[str, bytes | None]:
        files: dict[str, bytes | None] = {}
        if "csv" in self.formats:
            files[f"{stem}.csv"] = encode_csv(boxes, name, target)
        if "ply" in self.formats:
            files[f"{stem}.boxes.ply"] = encode_box_mesh(boxes, class_colors([boxes.classes]), target)
        return files


def _content_digest(frame: Frame) -> str:
    """Identifies a frame that was not read from a file."""
    digest = sha256(repr(frame.timestamp).encode())
    for array in (frame.points if frame.depth is None else frame.depth, frame.color, frame.pose):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
