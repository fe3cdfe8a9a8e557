"""The project's own layout: depth/, color/, camera/ and labels/, with optional splits and classes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.base import StoredFrame
from rgbdet.data.datasets.labelled_files import LabelledFiles
from rgbdet.data.datasets.manifest import read_manifest
from rgbdet.data.datasets.splits import read_names
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.levelling import LEVEL_CAMERA
from rgbdet.io.cameras import read_camera
from rgbdet.io.clicks import Click, split_clicks
from rgbdet.io.folders import find_frames
from rgbdet.io.frame_settings import given_settings
from rgbdet.io.labels import boxes_from_json
from rgbdet.io.reading import read_json


class NativeDataset(LabelledFiles):
    """The labelled frames in the folder `root`, with any instance masks in instances/."""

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
        record = split_clicks(read_json(path), path)[0]
        tilt = None
        if isinstance(record, dict) and not record.get("upright_from_camera"):
            camera = self._paths(name)[2]
            tilt = read_camera(camera).upright_from_camera if camera else None
            tilt = LEVEL_CAMERA if tilt is None and record.get("boxes") == [] else tilt
        boxes = boxes_from_json(record, path, tilt, numbered=self._mask_file(name).exists())
        return boxes, given_settings(record, path)

    def _clicks_of(self, name: str) -> list[Click]:
        return split_clicks(read_json(path := self._label_file(name)), path)[1]

    def _states_up(self, name: str) -> bool:
        record = split_clicks(read_json(path := self._label_file(name)), path)[0]
        return bool(record.get("upright_from_camera") or record["boxes"])

    @override
    def instances(self, index: int) -> np.ndarray | None:
        if not (path := self._mask_file(self.names[index])).exists():
            return None
        mask = cv2.imdecode(np.frombuffer(path.read_bytes() or b" ", np.uint8), cv2.IMREAD_UNCHANGED)
        if mask is None or mask.ndim != 2:
            raise InputError(
                f"{path} is not an image of one channel. Save the ids as 16-bit grey, or remove it."
            )
        return mask

    @override
    def contents(self, index: int) -> list[bytes]:
        return [*super().contents(index), *self._stored_mask(index).values()]

    @override
    def stored(self, index: int) -> StoredFrame:
        stored = super().stored(index)
        return replace(stored, files={**stored.files, **self._stored_mask(index)})

    def _stored_mask(self, index: int) -> dict[tuple[str, str], bytes]:
        path = self._mask_file(self.names[index])
        return {("instances", ".png"): path.read_bytes()} if path.exists() else {}

    def _mask_file(self, name: str) -> Path:
        return self.root / "instances" / f"{name}.png"
