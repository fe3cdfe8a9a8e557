"""What `detect` prints and saves for each frame."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.io import labelcloud
from rgbdet.io.atomic import encode_text
from rgbdet.io.box_table import encode_csv
from rgbdet.io.labels import boxes_to_json, format_labels
from rgbdet.io.output_folder import OutputFolder
from rgbdet.io.ply_writer import encode_box_mesh
from rgbdet.viz.page import frame_page, render_page
from rgbdet.viz.palette import class_colors
from rgbdet.viz.pictures import encode_png, render_boxes
from rgbdet.viz.views import lightened
from rgbdet.workflows.labelling import project_files
from rgbdet.workflows.room import Room

FORMATS = ("json", "png", "csv", "ply", "html", "labelcloud")
DEFAULT_FORMATS = ("json", "png")

_PROJECT = "labelcloud"
_ROOM = "room/objects"


class Exporter:
    """Makes each frame's record, and with `out` saves its files in `formats`.

    `poses` adds each box's pose in the camera's frame. `target_from_camera` adds its corners and pose in
    another frame, such as a robot's.
    """

    def __init__(
        self,
        out: str | Path | None = None,
        formats: Collection[str] = DEFAULT_FORMATS,
        *,
        poses: bool = False,
        target_from_camera: np.ndarray | None = None,
    ) -> None:
        for unknown in set(formats) - set(FORMATS):
            raise InputError(f"{unknown!r} is not an output format. Choose from {', '.join(FORMATS)}.")
        self.folder = None if out is None else OutputFolder(Path(out))
        self.formats, self.poses, self.target_from_camera = formats, poses, target_from_camera

    def check(self, inputs: Iterable[Path], *, room_of: Path | None = None) -> None:
        """Refuses an output folder that cannot be used with these inputs, or for a recording's room."""
        if self.folder is None:
            return
        out = self.folder.root
        resolved, to_label = out.resolve(), "labelcloud" in self.formats
        for folder in map(Path.resolve, {path if path.is_dir() else path.parent for path in inputs}):
            # Even under names of their own, pictures and labels would pass for frames on the next run.
            if folder == resolved or (to_label and folder.is_relative_to(resolved / _PROJECT)):
                raise InputError(
                    f"--out {out} holds input files, which results would get mixed up with. "
                    f"Choose a folder of its own, such as {out / 'detections'}."
                )
        stated = labelcloud.labelcloud_format(out / _PROJECT / "labels") if to_label else None
        if stated not in (None, labelcloud.DEGREES):
            raise InputError(
                f"{out / _PROJECT} is set to the format {stated}, and would misread new files in "
                f"{labelcloud.DEGREES}. Choose another --out."
            )
        for name in (_ROOM + suffix for suffix in (".json", ".html", ".csv", ".boxes.ply") if room_of):
            # The room is saved last, which is too late to find this out.
            if objection := self.folder.objection(name, room_of):
                raise InputError(f"{objection}. Move it, or choose another --out.")
        self.folder.create()

    def record(self, frame: Frame, boxes: Boxes) -> dict[str, Any]:
        """The frame's line of `detect --json`."""
        target = self.target_from_camera
        return boxes_to_json(
            boxes, frame.name, details=frame.report(), poses=self.poses, target_from_camera=target
        )

    def save(self, frame: Frame, boxes: Boxes) -> None:
        """Writes all the frame's files, or raises `InputError` if that would replace somebody's work."""
        if self.folder is None:
            return
        name, target = frame.name, self.target_from_camera
        colors = class_colors([boxes.classes])
        files: dict[str, bytes | None] = {}
        if "json" in self.formats:
            files[f"{name}.json"] = encode_text(format_labels(self.record(frame, boxes)))
        if "png" in self.formats:
            files[f"{name}.png"] = encode_png(render_boxes(frame, {name: boxes}))
        if "csv" in self.formats:
            files[f"{name}.csv"] = encode_csv(boxes, name, target)
        if "ply" in self.formats:
            files[f"{name}.boxes.ply"] = encode_box_mesh(boxes, colors, target)
        if "html" in self.formats:
            files[f"{name}.html"] = encode_text(frame_page(frame, boxes))
        if "labelcloud" in self.formats and frame.point_count:
            files |= {f"{_PROJECT}/{path}": content for path, content in project_files(frame, boxes).items()}
            # labelCloud saves this file at every start, with the classes that the user has added.
            settings = f"{_PROJECT}/labels/{labelcloud.CLASSES_FILE}"
            if not self.folder.objection(settings):
                self.folder.write({settings: encode_text(labelcloud.format_labelcloud_classes(colors))})
        self.folder.write(files, frame.origin)

    def save_room(self, room: Room, name: str, origin: Path | None = None) -> None:
        """Writes the room's list and its page, and the list as CSV and PLY if those are among the formats."""
        if self.folder is None:
            return
        objects, (points, colors) = room.objects(), room.cloud()
        page = render_page(name, points, lightened(colors), objects.boxes, objects.ids.tolist(), room.path())
        files = {
            f"{_ROOM}.json": encode_text(format_labels(room.record(name, poses=self.poses))),
            f"{_ROOM}.html": encode_text(page),
        }
        if "csv" in self.formats:
            files[f"{_ROOM}.csv"] = encode_csv(objects.boxes, name)
        if "ply" in self.formats:
            files[f"{_ROOM}.boxes.ply"] = encode_box_mesh(
                objects.boxes, class_colors([objects.boxes.classes])
            )
        self.folder.write(files, origin)
