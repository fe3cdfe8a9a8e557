"""VoteNet's sunrgbd_pc_bbox_votes_50k_{v1,v2}_{train,val} folders."""

import re
from pathlib import Path

import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.splits import SPLITS
from rgbdet.data.datasets.trainval import label_folders
from rgbdet.data.datasets.upright_clouds import TRAINVAL, UprightClouds, labels_of_frame_1
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.reading import decoding, error_context
from rgbdet.io.sunrgbd import CLASSES, LABEL_SETS, ground_truth_boxes, read_label_text

_CLOUD, _BOXES = "_pc.npz", "_bbox.npy"
_FOLDER_NAME = re.compile(r"(.*?)(?<![a-z])(train|val)")


class VoteNetFolders(UprightClouds):
    """Clouds in `NAME_pc.npz`, and boxes in `NAME_bbox.npy`."""

    description = "VoteNet's layout"

    def __init__(self, root: Path, folders: dict[str, Path]) -> None:
        """`folders` are from `find_votenet_folders`."""
        self.root = root
        first = next(iter(folders.values()))
        self._trainval = first.parent / TRAINVAL
        names = {
            split: sorted(path.name.removesuffix(_CLOUD) for path in folder.glob(f"[!.]*{_CLOUD}"))
            for split, folder in folders.items()
        }
        self._folders = {name: folders[split] for split in names for name in names[split]}
        self.names = sorted(self._folders)
        self.splits = {split: names[split] for split in SPLITS if split in names}
        self._set = _labels_in_name(first)
        if self._set is None and "000001" in self._folders:
            self._set = labels_of_frame_1(self._rows("000001")[:, :3])
        self.label_set = LABEL_SETS[self._set] if self._set else "SUN RGB-D, version not stated"
        self._label_text = label_folders(self._trainval).get(self._set or "")

    @override
    def boxes(self, index: int) -> Boxes:
        name = self.names[index]
        rows = self._rows(name)
        # The file has half sizes and a clockwise angle.
        boxes = ground_truth_boxes(
            rows[:, :7] * (1, 1, 1, 2, 2, 2, -1), [CLASSES[int(id_)] for id_ in rows[:, 7]]
        )
        # Only the label text has the 2D boxes.
        if self._label_text and (path := self._label_text / f"{name}.txt").is_file():
            text = read_label_text(path)
            if text.labels == boxes.labels and np.allclose(text.array, boxes.array, atol=1e-4):
                return text
        return boxes

    def _rows(self, name: str) -> np.ndarray:
        path = self._folders[name] / f"{name}{_BOXES}"
        with error_context(path), decoding("an array of boxes"):
            rows = np.load(path, allow_pickle=False)
            if rows.size and (rows.shape[1] != 8 or not np.isin(rows[:, 7], range(len(CLASSES))).all()):
                raise InputError(
                    "Each row should be a centre, three half sizes, an angle and one of SUN RGB-D's ten "
                    "classes. For other classes, use rgbdet's own layout."
                )
            return rows.reshape(-1, 8)

    def _cloud_file(self, name: str) -> Path:
        return self._folders[name] / f"{name}{_CLOUD}"

    def _read_cloud(self, path: Path) -> np.ndarray:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return arrays["pc"]


def find_votenet_folders(root: Path, labels: str | None) -> dict[str, Path]:
    """The folders of one set of `labels`: `root` and the other split's beside it, or a pair in `root`.

    They are keyed by split, or by `all` if the name gives none.
    """
    own = _holds_clouds(root)
    if own and not _FOLDER_NAME.fullmatch(root.name):
        return {"all": root}
    pairs: dict[str, dict[str, Path]] = {}
    for folder in sorted((root.parent if own else root).iterdir()):
        if (match := _FOLDER_NAME.fullmatch(folder.name)) and _holds_clouds(folder):
            pairs.setdefault(match[1], {})[match[2]] = folder
    choices = [pair for pair in pairs.values() if not own or root in pair.values()]
    wanted = [pair for pair in choices if _labels_in_name(next(iter(pair.values()))) == (labels or "v2")]
    if len(choices := wanted or choices) > 1:
        raise InputError(f"{root} holds several of VoteNet's datasets. Give one of the folders in it.")
    return choices[0] if choices else {}


def _holds_clouds(folder: Path) -> bool:
    return any(folder.glob(f"[!.]*{_CLOUD}"))


def _labels_in_name(folder: Path) -> str | None:
    match = re.search(r"_(v[12])_(?:train|val)$", folder.name)
    return match[1] if match else None
