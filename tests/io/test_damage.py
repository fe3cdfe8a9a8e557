"""Whatever is done to a file, its reader gives a sound result or an error that names it."""

import json
import pickle
import shutil

import cv2
import numpy as np
import pytest
from pypcd4 import Encoding, PointCloud

from rgbdet import Frame, InputError, Recording, read_camera
from rgbdet.data.datasets import open_dataset
from rgbdet.data.datasets.manifest import Manifest, write_manifest
from rgbdet.geometry.calibration import fit_camera
from rgbdet.io.cameras import encode_camera
from rgbdet.io.labelcloud import format_labelcloud, format_labelcloud_classes
from rgbdet.io.labels import boxes_to_json, read_predictions
from rgbdet.io.packed_depth import pack_depth
from rgbdet.io.ply_writer import encode_ply
from tests import miniature
from tests.damage import damaged
from tests.io import test_cameras, test_clouds, test_depth
from tests.scenes import render_room, write_dataset
from tests.walks import box_walk, write_walk

ROOM = render_room(size=(32, 24))
CHECKSUMMED = (".png", ".zst", ".npz", ".zip", ".r3d", ".mat")


def checked(frame):
    assert np.isfinite([frame.floor, *frame.points.ravel(), *frame.upright_from_camera.ravel()]).all()
    json.dumps(frame.report(), allow_nan=False)
    return frame.points, frame.color


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def depth(folder, name):
    if name.endswith(".zst"):
        path = saved(folder / name, pack_depth(ROOM.depth))
    else:
        metres = np.float32(ROOM.depth / 1000)
        path = test_depth.save(folder / name, {"Z": metres} if name.endswith(".exr") else ROOM.depth)
    return path, lambda: checked(Frame.read(path, camera=ROOM.camera))


def photo(folder, name):
    cv2.imwrite(str(path := folder / name), ROOM.color)
    np.save(folder / "depth.npy", ROOM.depth)
    return path, lambda: checked(Frame.read(folder / "depth.npy", path, ROOM.camera))


def camera(folder, name):
    path = saved(folder / name, test_cameras.FILES[name])
    return path, lambda: encode_camera(fit_camera(read_camera(path), (1280, 720)))


def cloud(folder, name):
    path = folder / name
    if name == "compressed.pcd":
        rows = np.tile(np.c_[test_clouds.XYZ, test_clouds.PACKED.view(np.float32)], (2, 1))
        PointCloud.from_xyzrgb_points(rows).save(path, Encoding.BINARY_COMPRESSED)
    elif name.endswith(".npy"):
        np.save(path, test_clouds.XYZ)
    else:
        saved(path, test_clouds.FILES[name][0])
    return path, lambda: checked(Frame.read(path))


def predictions(folder, name):
    path = saved(folder / name, json.dumps(boxes_to_json(ROOM.boxes, "a", corners=False)))
    return path, lambda: [boxes.corners() for boxes in read_predictions(path).values()]


def write_own(root):
    write_dataset(root, [ROOM])
    record = boxes_to_json(ROOM.boxes, "000", details=ROOM.frame(camera_height=1.4).report(), corners=False)
    saved(root / "labels/000.json", json.dumps(record))
    saved(root / "classes.txt", "\n".join(ROOM.boxes.classes))
    write_manifest(root, Manifest("ours", "digest", complete=True))


def write_labelcloud(root):
    saved(root / "pointclouds/a.ply", encode_ply(ROOM.frame().points, None))
    saved(root / "labels/a.json", format_labelcloud(ROOM.boxes, "a.ply"))
    saved(root / "labels/_classes.json", format_labelcloud_classes({"crate": (1, 2, 3)}))


def write_frame_folder(root):
    shot = miniature.shots()[0]
    shutil.move(miniature.write_download(root / "whole", [shot]) / "SUNRGBD" / shot.folder, root / "a")
    np.savetxt(root / "a/intrinsics.txt", shot.K, "%g")
    np.savetxt(saved(root / "a/extrinsics/1.txt", ""), np.eye(4)[:3], "%g")
    polygon = {"X": [0, 1, 1, 0], "Z": [3, 3, 2, 2], "Ymin": 0.2, "Ymax": 1}
    objects = [{"name": "bed", "polygon": [polygon]}]
    saved(root / "a/annotation3Dfinal/index.json", json.dumps({"objects": objects}))


SHOTS = miniature.shots()[:1]
LAYOUTS = {
    "own": write_own,
    "labelCloud": write_labelcloud,
    "frame folder": write_frame_folder,
    "download": lambda root: miniature.write_download(root, SHOTS),
    "zipped": lambda root: miniature.write_download(root, SHOTS, zipped=True),
    "trainval": lambda root: miniature.write_trainval(root, SHOTS),
    "VoteNet": lambda root: miniature.write_votenet(root, SHOTS),
    "list": lambda root: miniature.write_mmdet3d(root, SHOTS, sign=1),
    "dict": lambda root: miniature.write_mmdet3d(root, SHOTS, sign=1, as_dict=True),
}


def dataset(folder, name):
    layout, pattern = name.split(":")
    LAYOUTS[layout](folder)

    def read():
        opened = pickle.loads(pickle.dumps(open_dataset(folder, "all", yaw="ccw")))
        corners = opened.boxes(0).corners()
        assert np.isfinite(corners).all()
        return checked(opened.frame(0)), corners, opened.stored(0).files

    return min(folder.rglob(pattern)), read


def recording(folder, name):
    kind, pattern = name.split(":")
    path = write_walk(kind, folder / "walk", box_walk(2, sweep=10))

    def read():
        opened = Recording(path)
        frames = [checked(frame) for frame in opened]
        if fault := next(iter(opened.skipped.values()), opened.fault):
            raise InputError(fault)
        return frames

    return min(folder.rglob(pattern)), read


FILES = {
    depth: ["a.png", "a.tif", "a.exr", "a.npy", "a.zst"],
    photo: ["a.jpg", "a.png", "a.webp"],
    camera: list(test_cameras.FILES),
    cloud: [*test_clouds.FILES, "compressed.pcd", "a.npy"],
    predictions: ["a.jsonl"],
    dataset: [
        *("own:labels/*", "own:camera/*", "own:prepared.json", "own:train.txt", "own:classes.txt"),
        *("labelCloud:a.json", "labelCloud:_classes.json"),
        *("frame folder:index.json", "frame folder:intrinsics.txt", "frame folder:extrinsics/*"),
        *("download:*3DBB*", "download:*2DBB*", "download:allsplit.mat", "zipped:SUNRGBD.zip"),
        *("trainval:label/*", "trainval:calib/*", "trainval:depth/*", "trainval:train_*"),
        *("VoteNet:*.npz", "VoteNet:*.npy", "list:*.pkl", "dict:*.pkl", "dict:*.bin"),
    ],
    recording: [
        *("folder:pose_0.txt", "TUM:depth.txt", "TUM:groundtruth.txt", "Record3D:*.r3d"),
        *("Stray Scanner:odometry.csv", "Stray Scanner:confidence/*", "Stray Scanner:camera_matrix.csv"),
        *("ROS 1:*.bag", "ROS 2 SQLite:*.db3", "ROS 2 MCAP:*.mcap", "ROS 2 MCAP:metadata.yaml"),
    ],
}
CASES = [(make, name) for make, names in FILES.items() for name in names]


def check_damaged(folder, path, read, whole, content):
    path.write_bytes(content)
    try:
        result = read()
    except InputError as error:
        assert str(folder) in str(error)
    else:
        if path.suffix in CHECKSUMMED:
            np.testing.assert_equal(result, whole)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("make", "name"), CASES, ids=[f"{make.__name__} {name}" for make, name in CASES])
def test_damage_is_harmless_or_named(tmp_path, make, name):
    path, read = make(tmp_path, name)
    whole = read()
    for content in damaged(path.read_bytes(), seed=0, count=5 if make is recording else 9):
        check_damaged(tmp_path, path, read, whole, content)
