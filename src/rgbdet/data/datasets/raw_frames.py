"""SUN RGB-D's own frames: bit-rotated depth images and their photos, in folders or in a zip archive."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.base import Layout, StoredFrame
from rgbdet.data.datasets.storing import store_depth
from rgbdet.frame import Frame, Up
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.io.archives import Location
from rgbdet.io.color import read_photo
from rgbdet.io.reading import error_context
from rgbdet.io.sunrgbd import CLASSES, read_sunrgbd_depth, with_image_size
from rgbdet.io.sunrgbd_metadata import Entry


class RawFrames(Layout):
    """Frames by name, whose `entries` give their cameras, their boxes and their paths within `files`."""

    classes = CLASSES

    def __init__(self, root: Path, files: Location, entries: Mapping[str, Entry]) -> None:
        self.root, self._files, self._entries = root, files, entries
        self.names = list(entries)

    @override
    def frame(self, index: int, *, color: bool = True, up: Up = None) -> Frame:
        entry = self._entries[self.names[index]]
        depth, camera = self._depth(entry)
        photo = self._photo(entry)[1] if color else None
        with error_context(str(self._files / entry.depth)):
            return Frame(depth, photo, camera, up=up, name=self.names[index])

    @override
    def boxes(self, index: int) -> Boxes:
        return self._entries[self.names[index]].boxes

    @override
    def contents(self, index: int) -> list[bytes]:
        entry = self._entries[self.names[index]]
        return [(self._files / name).open().getvalue() for name in (entry.depth, entry.photo)]

    @override
    def stored(self, index: int) -> StoredFrame:
        entry = self._entries[self.names[index]]
        depth, camera = self._depth(entry)
        return store_depth(depth, self._photo(entry)[0], camera, entry.boxes)

    def _depth(self, entry: Entry) -> tuple[np.ndarray, Camera]:
        depth = read_sunrgbd_depth((self._files / entry.depth).open())
        return depth, with_image_size(entry.camera, depth)

    def _photo(self, entry: Entry) -> tuple[bytes, np.ndarray]:
        file = (self._files / entry.photo).open()
        return file.getvalue(), read_photo(file)[0]
