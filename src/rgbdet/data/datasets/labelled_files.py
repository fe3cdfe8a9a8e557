"""What our own layout and labelCloud's share: frames in ordinary files, each with a label file."""

import logging
import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.base import Layout, StoredFrame
from rgbdet.data.datasets.splits import read_split_lists
from rgbdet.data.photo_boxes import place_clicks
from rgbdet.errors import InputError
from rgbdet.frame import Frame, Up
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.cameras import encode_camera
from rgbdet.io.clicks import Click
from rgbdet.io.clouds import is_cloud
from rgbdet.io.depth import read_depth
from rgbdet.io.folders import FrameFiles
from rgbdet.io.frame_settings import as_frame_options
from rgbdet.io.labels import class_name
from rgbdet.io.packed_depth import PACKED_DEPTH_SUFFIX, pack_depth

log = logging.getLogger(__name__)


class LabelledFiles(Layout):
    """Those of `frames` that have a label file. Split lists are read from `root`.

    `labels` is a folder with a NAME.json for each frame, or else gives each frame's file by its name.
    """

    def __init__(self, root: Path, frames: Sequence[FrameFiles], labels: Path | Mapping[str, Path]) -> None:
        self.root, every = root, [files.name for files in frames]
        paths = _files_in(labels, every) if isinstance(labels, Path) else labels
        self._label_files = {name: str(paths[name]) for name in every if name in paths}
        if bare := [name for name in every if name not in paths]:
            log.warning("Frames with no label file are left out: %d, such as %s.", len(bare), bare[0])
        self.names = list(self._label_files)
        self.splits = read_split_lists(root, self.names)
        # One string a frame takes a tenth of the memory of three path objects.
        self._files = {
            files.name: "\0".join(str(path or "") for path in (files.depth, files.color, files.camera))
            for files in frames
        }

    @abstractmethod
    def _labels_of(self, name: str) -> tuple[Boxes, dict[str, Any]]:
        """Every box in the frame's label file, and the `given_settings` that it was labelled under."""

    def _clicks_of(self, name: str) -> list[Click]:
        """The frame's labels that have no 3D box, as its file states them."""
        return []

    def _states_up(self, name: str) -> bool:
        """Whether the frame's labels are in an upright frame. Clicks alone need none."""
        return True

    def _choose_classes(self, listing: Path, listed: Sequence[str] | None) -> None:
        self._listing = listing
        if listed is None:
            boxed = {label for name in self.names for label in self._labels_of(name)[0].labels}
            listed = sorted(boxed | {click.label for name in self.names for click in self._clicks_of(name)})
        elif not listed:
            raise InputError(f"{listing} lists no classes. List them, or delete it to use all that occur.")
        self.classes = tuple(dict.fromkeys(map(class_name, listed)))

    @override
    def frame(self, index: int, *, color: bool = True, up: Up = None) -> Frame:
        name = self.names[index]
        depth, photo, camera = self._paths(name)
        boxes, settings = self._labels_of(name)
        up = boxes.upright_from_camera if up is None and (len(boxes) or self._states_up(name)) else up
        if camera is None and not is_cloud(depth):
            raise InputError(f"{depth} has no camera file. Put one camera.json in {self.root}.")
        options = as_frame_options(settings)
        return Frame.read(depth, photo if color else None, camera, up=up, name=name, **options)

    @override
    def boxes(self, index: int) -> Boxes:
        boxes = self._labels_of(self.names[index])[0]
        self._check_listed(self.names[index], boxes.labels)
        ids = boxes.ids_in(self.classes)
        return replace(boxes, class_ids=ids, classes=self.classes, scores=np.ones(len(boxes)), notes=())

    @override
    def clicks(self, index: int) -> list[Click]:
        name = self.names[index]
        if not (clicks := self._clicks_of(name)):
            return []
        self._check_listed(name, [click.label for click in clicks])
        return place_clicks(clicks, self.frame(index), self._paths(name)[1])

    def _check_listed(self, name: str, labels: Sequence[str]) -> None:
        if unknown := [label for label in labels if label not in self.classes]:
            raise InputError(
                f"{self._label_file(name)} has the label {unknown[0]!r}, "
                f"which is not in {self._listing}. Correct the label, or add it to that list."
            )

    @override
    def contents(self, index: int) -> list[bytes]:
        name = self.names[index]
        return [path.read_bytes() for path in (*self._paths(name), self._label_file(name)) if path]

    @override
    def stored(self, index: int) -> StoredFrame:
        if clicks := self._clicks_of(self.names[index]):
            raise InputError(
                f"{clicks[0].source} has no 3D box, and a prepared dataset holds only those. "
                f"`rgbdet train finetune {self.root}` reads it as it is."
            )
        frame, (depth, photo, _) = self.frame(index), self._paths(self.names[index])
        if frame.depth is None:
            files = {("depth", depth.suffix): depth.read_bytes()}
        else:
            files = {("depth", PACKED_DEPTH_SUFFIX): pack_depth(read_depth(depth))}
        if photo:
            files["color", photo.suffix] = photo.read_bytes()
        if frame.camera:
            files["camera", ".json"] = encode_camera(frame.camera)
        return StoredFrame(files, self.boxes(index), self._labels_of(self.names[index])[1])

    def revision(self, index: int) -> str:
        """The sizes and modification times of the frame's files, and its settings."""
        statuses = [path.stat() for path in self._paths(self.names[index]) if path]
        settings = self._labels_of(self.names[index])[1].values()
        return str([*((status.st_size, status.st_mtime_ns) for status in statuses), *settings])

    def _label_file(self, name: str) -> Path:
        return Path(self._label_files[name])

    def _paths(self, name: str) -> tuple[Path, Path | None, Path | None]:
        depth, color, camera = self._files[name].split("\0")
        return Path(depth), Path(color) if color else None, Path(camera) if camera else None


def _files_in(folder: Path, frames: list[str]) -> dict[str, str]:
    """The path of each labelled frame's label file, whose suffix may be in either case."""
    files = sorted(os.listdir(folder))  # noqa: PTH208 (path objects would take most of the time)
    stems = {name[:-5]: name[-5:] for name in files if name[-5:].lower() == ".json" and name[0] != "."}
    stems.pop("_classes", None)
    if not stems:
        raise InputError(f"{folder} holds no label files. Each frame needs a NAME.json there.")
    if strays := sorted(stems.keys() - frames):
        raise InputError(
            f"{folder / strays[0]}.json has no frame of the same name ({len(strays)} such label files). "
            f"Name it after its depth image or cloud, such as {frames[0]}.json, or remove it."
        )
    return {name: f"{folder}{os.sep}{name}{suffix}" for name, suffix in stems.items()}
