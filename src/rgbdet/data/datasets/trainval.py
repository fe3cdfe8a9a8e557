"""sunrgbd_trainval/, which the MATLAB scripts of VoteNet and mmdetection3d extract."""

from pathlib import Path

import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.splits import SPLITS, read_names
from rgbdet.data.datasets.upright_clouds import UprightClouds
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.matlab import matlab_variable
from rgbdet.io.sunrgbd import LABEL_SETS, read_label_text

LABEL_FOLDERS = {"v2": "label", "v1": "label_v1"}


class Trainval(UprightClouds):
    """The folder `root`, with the set of `labels` if it has that, and otherwise its default set."""

    description = "sunrgbd_trainval"

    def __init__(self, root: Path, labels: str | None) -> None:
        self.root = self._trainval = root
        held = label_folders(root)
        labels = labels if labels in held else next(iter(held))
        self.label_set, self._labels = LABEL_SETS[labels], held[labels]
        lists = {split: root / f"{split}_data_idx.txt" for split in SPLITS}
        self.splits = {
            split: [line.zfill(6) for line in read_names(path)]
            for split, path in lists.items()
            if path.is_file()
        }
        labelled = {path.stem for path in self._labels.glob("[!.]*.txt")}
        self.names = sorted(set().union(*self.splits.values()) or labelled)
        if not self.names:
            raise InputError(f"{self._labels} holds no label files. Run `rgbdet prepare` on the download.")
        files = (file for name in self.names for file in (self._cloud_file(name), self._label_file(name)))
        if absent := [file for file in files if not file.is_file()]:
            raise InputError(
                f"{absent[0]} is missing ({len(absent)} files are), as after an interrupted extraction. "
                "Repeat it, or run `rgbdet prepare` on the download."
            )

    @override
    def boxes(self, index: int) -> Boxes:
        return read_label_text(self._label_file(self.names[index]))

    def _label_file(self, name: str) -> Path:
        return self._labels / f"{name}.txt"

    def _cloud_file(self, name: str) -> Path:
        return self.root / "depth" / f"{name}.mat"

    def _read_cloud(self, path: Path) -> np.ndarray:
        return matlab_variable(path.read_bytes(), "instance")


def label_folders(root: Path) -> dict[str, Path]:
    """The sets of label text in a folder, the default first."""
    return {labels: root / name for labels, name in LABEL_FOLDERS.items() if (root / name).is_dir()}
