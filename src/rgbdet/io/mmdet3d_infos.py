"""mmdetection3d's info pickles: a list of frames up to its version 1.0, and a dict from 1.1."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rgbdet.geometry.camera import Camera
from rgbdet.geometry.levelling import LEVEL_CAMERA
from rgbdet.io.pickles import read_plain_pickle
from rgbdet.io.reading import decoding, error_context
from rgbdet.io.sunrgbd import CLASSES, IGNORE, camera_of


@dataclass(frozen=True)
class Info:
    """One frame's entry. `cloud` and `photo` are file names without their folders."""

    cloud: str
    values_per_point: int
    photo: str | None
    camera: Camera | None
    rows: np.ndarray
    """(N, 7) centre, size and the angle as stored, whose sign the file does not state."""
    labels: list[str]
    corners: np.ndarray | None
    """(N, 4) 2D boxes in pixels."""


@dataclass(frozen=True)
class Infos:
    """The contents of one info pickle."""

    frames: list[Info]
    classes: tuple[str, ...] | None
    """None for the list format, which does not name them."""


def read_infos(path: Path) -> Infos:
    """Reads an info pickle of either format, without running anything from it."""
    content = read_plain_pickle(path)
    cure = "Give sunrgbd_infos_train.pkl or sunrgbd_infos_val.pkl as its converter wrote them"
    with error_context(path), decoding("an info file in mmdetection3d's SUN RGB-D format", cure):
        if isinstance(content, list):
            return Infos([_from_list(entry) for entry in content], None)
        categories = content.get("metainfo", {}).get("categories")
        names = (
            {label: name for name, label in categories.items()} if categories else dict(enumerate(CLASSES))
        )
        classes = tuple(name for label, name in sorted(names.items()) if label >= 0)
        return Infos([_from_dict(entry, names | {-1: IGNORE}) for entry in content["data_list"]], classes)


def _from_list(entry: dict[str, Any]) -> Info:
    annotations = entry["annos"] if entry["annos"]["gt_num"] else {}
    labels = [str(name) for name in annotations.get("name", ())]
    camera = None
    if "calib" in entry:
        intrinsics, tilt = (np.array(entry["calib"][key], np.float64).reshape(3, 3) for key in ("K", "Rt"))
        # Early versions left K transposed.
        camera = camera_of(intrinsics.T if intrinsics[2, 0] else intrinsics, tilt)
    return Info(
        Path(entry["pts_path"]).name,
        int(entry["point_cloud"]["num_features"]),
        Path(entry["image"]["image_path"]).name if "image" in entry else None,
        camera,
        _rows(annotations.get("gt_boxes_upright_depth", ()), len(labels), 7),
        labels,
        _rows(annotations["bbox"], len(labels), 4) if "bbox" in annotations else None,
    )


def _from_dict(entry: dict[str, Any], names: dict[int, str]) -> Info:
    instances = entry.get("instances") or ()
    view = (entry.get("images") or {}).get("CAM0") or {}
    return Info(
        Path(entry["lidar_points"]["lidar_path"]).name,
        int(entry["lidar_points"]["num_pts_feats"]),
        Path(view["img_path"]).name if view.get("img_path") else None,
        None if view.get("depth2img") is None else _factorised(np.array(view["depth2img"], np.float64)),
        _rows([instance["bbox_3d"] for instance in instances], len(instances), 7),
        [names[instance["bbox_label_3d"]] for instance in instances],
        _rows([instance.get("bbox") or [np.nan] * 4 for instance in instances], len(instances), 4),
    )


def _rows(values: Any, count: int, width: int) -> np.ndarray:
    return np.array(values, np.float64).reshape(count, width)


def _factorised(projection: np.ndarray) -> Camera | None:
    """Splits a projection matrix into intrinsics and a rotation, by RQ decomposition."""
    from scipy.linalg import rq

    intrinsics, camera_from_upright = rq(projection[:3, :3])
    signs = np.sign(np.diag(intrinsics))
    return camera_of(intrinsics * signs, (signs[:, None] * camera_from_upright).T @ LEVEL_CAMERA.T)
