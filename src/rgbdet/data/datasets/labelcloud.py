"""A labelCloud project: pointclouds/ and labels/, or clouds beside their label files."""

from pathlib import Path
from typing import Any

from rgbdet.data.datasets.labelled_files import LabelledFiles
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.cameras import read_camera
from rgbdet.io.folders import FrameFiles, find_frames
from rgbdet.io.frame_settings import FLOORS, given_settings
from rgbdet.io.labelcloud import CLASSES_FILE, labelcloud_classes, read_labelcloud
from rgbdet.io.reading import read_json


class LabelCloudDataset(LabelledFiles):
    """The clouds of the project in `root`, with labelCloud's files in the folder `labels`."""

    description = "a labelCloud project"

    def __init__(self, root: Path, labels: Path) -> None:
        clouds = root / "pointclouds" if (root / "pointclouds").is_dir() else root
        frames = {files.name: FrameFiles(files.name, files.depth) for files in find_frames(clouds)}
        # `detect` keeps the frames that it made the clouds from, which have every point and a photo.
        if (root / "depth").is_dir():
            frames |= {files.name: files for files in find_frames(root)}
        super().__init__(root, list(frames.values()), labels)
        # Read once, so that a warning about a file is given once.
        self._boxes = {name: self._read_boxes(name) for name in self.names}
        # labelCloud's list holds every class on offer, and a model has no use for those that never occur.
        self._choose_classes(labels / CLASSES_FILE, None)
        listed = labelcloud_classes(labels) or ()
        self.classes = tuple(name for name in dict.fromkeys([*listed, *self.classes]) if name in self.classes)

    def _labels_of(self, name: str) -> tuple[Boxes, dict[str, Any]]:
        path = self.root / FLOORS / f"{name}.json"
        return self._boxes[name], given_settings(read_json(path), path) if path.is_file() else {}

    def _read_boxes(self, name: str) -> Boxes:
        camera = self._paths(name)[2]
        tilt = read_camera(camera).upright_from_camera if camera else None
        if camera and tilt is None:
            raise InputError(
                f'{camera} has no "upright_from_camera", which says how the labelled cloud was levelled. '
                "Restore the file that `rgbdet detect` wrote, or remove depth/ to train on the clouds."
            )
        return read_labelcloud(self._label_file(name), tilt)


def is_labelcloud(labels: Path) -> bool:
    """Whether the folder's first label file is in labelCloud's format."""
    first = next(labels.glob("[!._]*.json"), None)
    record = None if first is None else read_json(first)
    return isinstance(record, dict) and "objects" in record
