"""mmdetection3d's SUN RGB-D layout: points/*.bin and the info pickles of any of its versions."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.splits import SPLITS
from rgbdet.data.datasets.trainval import label_folders
from rgbdet.data.datasets.upright_clouds import BOX_TOLERANCE, TRAINVAL, UprightClouds, labels_of_frame_1
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.io.mmdet3d_infos import Info, read_infos
from rgbdet.io.sunrgbd import CLASSES, IGNORE, LABEL_SETS, ground_truth_boxes, read_label_text

log = logging.getLogger(__name__)

_SIGNS = {"ccw": 1, "cw": -1}
_SPLIT_IN_NAME = re.compile(r"(?<=_)(?:train|val)(?=[._])")
# A box whose counter-clockwise yaw is known, so that a pickle's sign can be told without label files.
_BED_OF_FRAME_1 = np.array([[1.047307, 4.168696, -0.246859, 2.30207, 1.887584, 1.969614, -1.695649]])


class MMDet3DInfos(UprightClouds):
    """The frames that info pickles list, with their yaws converted to counter-clockwise."""

    description = "mmdetection3d's layout"

    def __init__(self, root: Path, pickles: dict[str, Path], yaw: str | None) -> None:
        """`pickles` are from `find_info_pickles`, and `yaw` is the user's `--dataset-yaw`."""
        self.root, self._trainval = root, root / TRAINVAL
        self._label_folders = list(label_folders(self._trainval).values())
        files = {split: read_infos(path) for split, path in pickles.items()}
        frames = {split: {Path(info.cloud).stem: info for info in files[split].frames} for split in files}
        self._infos = {name: info for part in frames.values() for name, info in part.items()}
        self.names = list(self._infos)
        if not self.names:
            raise InputError(f"{next(iter(pickles.values()))} lists no frames. Run its converter again.")
        self.splits = {split: list(frames[split]) for split in SPLITS if split in frames}

        found = {label for info in self._infos.values() for label in info.labels} - {IGNORE}
        listed = next((file.classes for file in files.values() if file.classes), CLASSES)
        self.classes = listed if found <= set(listed) else tuple(sorted(found))
        if self.classes == CLASSES:
            first = self._infos.get("000001")
            self.label_set = LABEL_SETS[(first and labels_of_frame_1(first.rows[:, :3])) or "v2"]

        # A pickle whose sign cannot be proven takes the other split's, if both have the same format.
        proven = {split: self._proven_yaw(frames[split]) for split in files}
        self._signs: dict[str, int] = {}
        for split, path in pickles.items():
            is_list = files[split].classes is None
            partners = (proven[other] for other in files if (files[other].classes is None) == is_list)
            sign = _choose_sign(path, proven[split] or next(filter(None, partners), None), is_list, yaw)
            self._signs |= dict.fromkeys(frames[split], sign)

        if faulty := [name for name, info in self._infos.items() if info.photo and not self._camera(name)]:
            log.warning(
                f"Frames with no valid camera are read without their photos: {len(faulty)}, such as "
                f"{faulty[0]}. Put their calibration in {self._trainval / 'calib'}."
            )

    @override
    def boxes(self, index: int) -> Boxes:
        name = self.names[index]
        info = self._infos[name]
        rows = info.rows * (1, 1, 1, 1, 1, 1, self._signs[name])
        return ground_truth_boxes(rows, info.labels, info.corners, classes=self.classes)

    def _proven_yaw(self, frames: dict[str, Info]) -> str | None:
        """`cw` or `ccw`, if only one of them agrees with a box whose yaw is known."""
        for name, info in frames.items():
            for known in self._known_boxes(name):
                same = abs(info.rows[:, None, :6] - known[:, :6]).max(axis=2) < BOX_TOLERANCE
                stored, true = info.rows[same.nonzero()[0], 6], known[same.nonzero()[1], 6]
                fitting = [
                    yaw for yaw, sign in _SIGNS.items() if (np.cos(sign * stored - true) > 1 - 1e-6).all()
                ]
                if len(fitting) == 1:
                    return fitting[0]
        return None

    def _known_boxes(self, name: str) -> Iterator[np.ndarray]:
        if name == "000001":
            yield _BED_OF_FRAME_1
        for folder in self._label_folders:
            if (path := folder / f"{name}.txt").is_file():
                yield read_label_text(path).array

    def _camera(self, name: str) -> Camera | None:
        return self._infos[name].camera or super()._camera(name)

    def _cloud_file(self, name: str) -> Path:
        return self._first_file(["points", "."], self._infos[name].cloud)

    def _photo_file(self, name: str) -> Path:
        return self._first_file([f"{TRAINVAL}/image", "image", "."], self._infos[name].photo or f"{name}.jpg")

    def _first_file(self, folders: Sequence[str], name: str) -> Path:
        paths = [self.root / folder / name for folder in folders]
        return next(filter(Path.is_file, paths), paths[0])

    def _read_cloud(self, path: Path) -> np.ndarray:
        return np.frombuffer(path.read_bytes(), "<f4").reshape(-1, self._infos[path.stem].values_per_point)


def find_info_pickles(root: Path) -> dict[str, Path]:
    """The pickles in a folder, or a given pickle and the other split's beside it.

    They are keyed by split, or by `all` if the name gives none.
    """
    if root.is_file():
        if root.suffix != ".pkl":
            return {}
        if not _split_of(root):
            return {"all": root}
        named = {split: root.with_name(_SPLIT_IN_NAME.sub(split, root.name)) for split in SPLITS}
        return {split: path for split, path in named.items() if path.is_file()}
    paths = sorted(root.glob("[!.]*_infos*.pkl"))
    paths = [path for path in paths if _split_of(path)] or paths
    pickles = {_split_of(path) or "all": path for path in paths}
    if len(pickles) < len(paths):
        raise InputError(f"{root} holds several info pickles. Give the one to read, such as {paths[-1]}.")
    return pickles


def _split_of(path: Path) -> str | None:
    match = _SPLIT_IN_NAME.search(path.name)
    return match[0] if match else None


def _choose_sign(path: Path, proven: str | None, is_list: bool, given: str | None) -> int:
    if proven and given not in (None, proven):
        raise InputError(f"{path} has {proven} angles, as known boxes show. Leave out --dataset-yaw {given}.")
    if not (yaw := proven or given or (None if is_list else "ccw")):
        raise InputError(
            f"{path} does not say which way its angles run. Give --dataset-yaw cw if FCAF3D, DeMF or "
            f"mmdetection3d up to 0.18 wrote it, or ccw for 1.0.0rc0 and later; or put "
            f"{TRAINVAL}/label beside it."
        )
    return _SIGNS[yaw]
