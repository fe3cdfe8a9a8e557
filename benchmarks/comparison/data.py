"""The comparison's datasets: one with better training labels, and one whose photos are shuffled."""

import json
from pathlib import Path

from rgbdet import Frame
from rgbdet.data.datasets import Dataset, open_dataset
from rgbdet.data.datasets.relabelled import Relabelled
from rgbdet.frame import Up
from rgbdet.io.atomic import atomic_path


def with_labels(root: Path, labelled: Path, out: Path) -> Path:
    """Makes a dataset in `out` that links to `root`'s frames, with `labelled`'s boxes of `root`'s classes."""
    if not out.exists():
        classes = open_dataset(root).classes
        with atomic_path(out) as folder:
            (folder / "labels").mkdir(parents=True)
            for part in ("color", "depth", "camera", "train.txt", "val.txt", "classes.txt"):
                (folder / part).symlink_to((root / part).resolve())
            for path in (labelled / "labels").glob("*.json"):
                record = json.loads(path.read_bytes())
                record["boxes"] = [box for box in record["boxes"] if box["label"] in classes]
                (folder / "labels" / path.name).write_text(json.dumps(record))
    return out


class ShuffledPhotos(Relabelled):
    """Each frame has the photo of the frame half the dataset away. The photos must all be of one size."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, dataset.classes)

    def frame(self, index: int, *, color: bool = True, up: Up = None) -> Frame:
        """The frame's own depth, camera and tilt, with the other photo."""
        own, other = super().frame(index, color=False), super().frame((index + len(self) // 2) % len(self))
        return Frame(own.depth, other.color, own.camera, up=own.upright_from_camera)
