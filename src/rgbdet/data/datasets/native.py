"""The project's own layout: depth/, color/, camera/ and labels/, with optional splits and classes."""

from pathlib import Path
from typing import Any

from rgbdet.data.datasets.labelled_files import LabelledFiles
from rgbdet.data.datasets.manifest import read_manifest
from rgbdet.data.datasets.splits import read_names
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.cameras import read_camera
from rgbdet.io.folders import find_frames
from rgbdet.io.frame_settings import given_settings
from rgbdet.io.labels import boxes_from_json
from rgbdet.io.reading import read_json


class NativeDataset(LabelledFiles):
    description = "rgbdet's own layout"

    def __init__(self, root: Path) -> None:
        if manifest := read_manifest(root):
            if not manifest.complete:
                raise InputError(f"{root} is only partly prepared. Run the same `rgbdet prepare` again.")
            self.label_set = manifest.label_set
        super().__init__(root, find_frames(root), root / "labels")
        listing = root / "classes.txt"
        self._choose_classes(listing, read_names(listing) if listing.is_file() else None)

    def _labels_of(self, name: str) -> tuple[Boxes, dict[str, Any]]:
        path = self._label_file(name)
        record = read_json(path)
        is_stated = isinstance(record, dict) and record.get("upright_from_camera")
        camera = None if is_stated else self._paths(name)[2]
        tilt = read_camera(camera).upright_from_camera if camera else None
        return boxes_from_json(record, path, tilt), given_settings(record, path)
