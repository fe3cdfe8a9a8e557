"""Labelled frames, read in place from each layout that users have."""

import os
from pathlib import Path

from rgbdet.data.datasets.base import Dataset, Layout
from rgbdet.data.datasets.clicked_photos import ClickedPhotos, find_click_files
from rgbdet.data.datasets.download import Download, find_download
from rgbdet.data.datasets.frame_folders import FrameFolders, find_frame_folders
from rgbdet.data.datasets.labelcloud import LabelCloudDataset, is_labelcloud
from rgbdet.data.datasets.manifest import MANIFEST
from rgbdet.data.datasets.mmdet3d import MMDet3DInfos, find_info_pickles
from rgbdet.data.datasets.native import NativeDataset
from rgbdet.data.datasets.trainval import Trainval, label_folders
from rgbdet.data.datasets.upright_clouds import TRAINVAL
from rgbdet.data.datasets.votenet import VoteNetFolders, find_votenet_folders
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw
from rgbdet.io.sunrgbd import LABEL_SETS

__all__ = ["Dataset", "open_dataset", "open_layout"]


def open_dataset(
    root: str | Path, split: str = "val", *, yaw: Yaw | None = None, labels: str | None = None
) -> Dataset:
    """Opens one split of a dataset.

    Args:
        root: a folder in any known layout.
        split: `train`, `val` or `all`.
        yaw: which way an mmdetection3d pickle's angles run, where its files do not settle that.
        labels: `v1`, `v2` or `v2-complete`, where a SUN RGB-D layout holds more than one set.
    """
    return open_layout(root, yaw=yaw, labels=labels).select(split)


def open_layout(root: str | Path, *, yaw: Yaw | None = None, labels: str | None = None) -> Layout:
    """Opens every labelled frame, with the arguments of `open_dataset`. Its `select` gives a split."""
    root = Path(os.path.abspath(root))  # noqa: PTH100 (resolving links would lose the folders beside it)
    if labels not in (None, *LABEL_SETS):
        raise InputError(f"{labels!r} is not a set of labels. Use one of {', '.join(LABEL_SETS)}.")
    if yaw not in (None, "cw", "ccw"):
        raise InputError(f"{yaw!r} is not a direction of yaw. Use cw or ccw.")
    if not root.exists():
        raise InputError(f"{root}: There is no such dataset. Check the path.")
    dataset = _recognise(root, yaw, labels)
    if labels and dataset.label_set != LABEL_SETS[labels]:
        raise InputError(
            f"{root} holds {dataset.label_set or 'its own labels'}, not {LABEL_SETS[labels]}. "
            "Leave out --labels, or prepare that set from the SUN RGB-D download."
        )
    return dataset


def _recognise(root: Path, yaw: Yaw | None, labels: str | None) -> Layout:
    """Detects the layout. If a folder holds several stages of a preparation, the latest is used."""
    if (root / MANIFEST).is_file():
        return NativeDataset(root)
    if pickles := find_info_pickles(root):
        return MMDet3DInfos(root if root.is_dir() else root.parent, pickles, yaw)
    if clicked := find_click_files(root):
        return ClickedPhotos(root, clicked)
    if (folder := root / "labels").is_dir():
        return LabelCloudDataset(root, folder) if is_labelcloud(folder) else NativeDataset(root)
    if root.is_dir() and (folders := find_votenet_folders(root, labels)):
        return VoteNetFolders(root, folders)
    for trainval in (root, root / TRAINVAL):
        if label_folders(trainval) and (trainval / "calib").is_dir():
            return Trainval(trainval, labels)
    if parts := find_download(root):
        return Download(root, parts, labels)
    if frames := find_frame_folders(root):
        return FrameFolders(root, frames)
    if is_labelcloud(root):
        return LabelCloudDataset(root, root)
    if (exported := root / "labelcloud" / "labels").is_dir():
        return LabelCloudDataset(exported.parent, exported)
    raise InputError(
        f"{root} is not a dataset. Give a folder that holds depth/ and labels/, frames with LabelMe's or "
        "COCO's files, a labelCloud project, the SUN RGB-D download, or SUN RGB-D as prepared for VoteNet or "
        "mmdetection3d. To start labels from a model's boxes, run `rgbdet detect FRAMES` with "
        "--out FRAMES/labels, or with --format labelcloud."
    )
