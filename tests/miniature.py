"""SUN RGB-D in miniature: the download and each layout made from it, written with none of rgbdet's code."""

import pickle
import shutil
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.io import savemat
from scipy.spatial.transform import Rotation

CLASSES = [
    "bed",
    "table",
    "sofa",
    "chair",
    "toilet",
    "desk",
    "dresser",
    "night_stand",
    "bookshelf",
    "bathtub",
]
A = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
SERVER = "/n/fs/sun3d/data/SUNRGBD/"


class Thing(NamedTuple):
    name: str
    box: tuple = (0, 3, -0.5, 0.9, 1.9, 0.85, 0.6)
    left_top_width_height: tuple = (3, 4.5, 10, 12)

    @property
    def coeffs(self):
        return np.array(self.box)[[4, 3, 5]] / 2

    @property
    def orientation(self):
        return np.array([np.cos(self.box[6]), np.sin(self.box[6]), 0])

    @property
    def corners(self):
        left, top, width, height = self.left_top_width_height
        return [left, top, left + width, top + height]


def _millimetres():
    rows, columns = np.mgrid[:30, :40]
    depth = 3400 - 23 * rows + 7 * columns
    depth[:3, :5], depth[0, 30:] = 0, 9000
    return depth.astype(np.uint16)


@dataclass
class Shot:
    folder: str
    split: str
    things: list
    names_2d: list | None = None
    """Version 2's list of 2D boxes, if it differs from the 3D list."""
    things_v1: list | None = None
    millimetres: np.ndarray = field(default_factory=_millimetres)
    K: np.ndarray = field(default_factory=lambda: np.array([[36.5, 0, 20], [0, 37, 15.5], [0, 0, 1]]))
    Rtilt: np.ndarray = field(default_factory=lambda: Rotation.from_rotvec([-0.2, 0.05, 0.01]).as_matrix())

    @property
    def v1(self):
        return self.things if self.things_v1 is None else self.things_v1

    @property
    def wanted(self):
        return [thing for thing in self.things if thing.name in CLASSES]

    def save_photo(self, path):
        rows, columns = np.indices(self.millimetres.shape)
        photo = np.dstack([columns * 255 / columns.max(), rows * 255 / rows.max(), 0 * rows + 90])
        Image.fromarray(photo.astype(np.uint8)).save(_made(path), quality=98, subsampling=0)

    def cloud(self):
        """As the toolbox makes it: pixels from 1, column by column, held at 8 m. Its colour is grey."""
        columns, rows = np.nonzero(self.millimetres.T)
        depth = np.minimum(self.millimetres[rows, columns] / 1000, 8)
        optical = np.c_[columns + 1, rows + 1, np.ones(len(rows))] @ np.linalg.inv(self.K).T * depth[:, None]
        return np.c_[optical @ (self.Rtilt @ A).T, np.full((len(rows), 3), 0.5)].astype(np.float32)


def shots():
    chair = Thing("chair", (1, 3.1, -0.7, 0.5, 0.6, 0.9, -2.5), (25, 10, 8, 9))
    return [
        Shot("kv1/NYUdata/a/", "train", [Thing("sofa"), Thing("floor lamp"), chair]),
        Shot("xtion/sun3ddata/p/q/a/", "val", [Thing("table")], things_v1=[Thing("desk")]),
        Shot("kv2/kinect2data/b", "val", []),
    ]


def write_download(root, frames, *, zipped=False, frames_in="SUNRGBD"):
    """A frame whose folder ends in a slash has a doubled one in its files' paths, as in the real files."""
    for shot in frames:
        folder, depth = root / frames_in / shot.folder, shot.millimetres
        Image.fromarray((depth << 3) | (depth >> 13)).save(_made(folder / "depth/0_abs.png"))
        shot.save_photo(folder / "image/0.jpg")

    def metadata(things_of, with_2d):
        return _structs(
            {
                "Rtilt": shot.Rtilt,
                "depthpath": f"{SERVER}{shot.folder}/depth/0_abs.png",
                "rgbpath": f"{SERVER}{shot.folder}/image/0.jpg",
                "K": shot.K,
                "groundtruth3DBB": _structs(map(_struct_3d, things_of(shot))),
                **({"groundtruth2DBB": _structs(map(_struct_2d, things_of(shot)))} if with_2d else {}),
            }
            for shot in frames
        )

    lists_2d = [shot.things if shot.names_2d is None else map(Thing, shot.names_2d) for shot in frames]
    metadata_2d = _structs({"groundtruth2DBB": _structs(map(_struct_2d, things))} for things in lists_2d)
    split = {
        key: np.array([f"/home/kv1/SUNRGBD/{shot.folder}" for shot in frames if shot.split == part], object)
        for key, part in (("alltrain", "train"), ("alltest", "val"))
    }
    for name, variables in {
        "SUNRGBDMeta3DBB_v2.mat": {"SUNRGBDMeta": metadata(lambda shot: shot.things, False)},
        "SUNRGBDMeta2DBB_v2.mat": {"SUNRGBDMeta2DBB": metadata_2d},
        "SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat": {"SUNRGBDMeta": metadata(lambda shot: shot.v1, True)},
        "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat": split,
    }.items():
        savemat(_made(root / name), variables, do_compression=True)
    for name in ("SUNRGBD", "SUNRGBDtoolbox") if zipped else ():
        shutil.make_archive(root / name, "zip", root, name)
        shutil.rmtree(root / name)
    return root


def write_trainval(root, frames):
    root = root / "sunrgbd_trainval"
    for name, shot in _named(frames):
        shot.save_photo(root / f"image/{name}.jpg")
        savemat(_made(root / f"depth/{name}.mat"), {"instance": shot.cloud()}, do_compression=True)
        np.savetxt(_made(root / f"calib/{name}.txt"), [shot.Rtilt.T.ravel(), shot.K.T.ravel()], "%.5g")
        for folder, things in (("label", shot.things), ("label_v1", shot.v1)):
            _made(root / folder / f"{name}.txt").write_text("".join(map(_label_line, things)))
    for split in ("train", "val"):
        (root / f"{split}_data_idx.txt").write_text("".join(f"{int(n)}\n" for n, _ in _named(frames, split)))
    return root


def write_votenet(root, frames, version="v2"):
    for name, shot in _named(frames):
        folder = root / f"sunrgbd_pc_bbox_votes_50k_{version}_{shot.split}"
        np.savez_compressed(_made(folder / f"{name}_pc.npz"), pc=shot.cloud())
        things = shot.wanted if version == "v2" else [thing for thing in shot.v1 if thing.name in CLASSES]
        rows = [[*np.multiply(t.box, [1, 1, 1, 0.5, 0.5, 0.5, -1]), CLASSES.index(t.name)] for t in things]
        np.save(folder / f"{name}_bbox.npy", np.reshape(rows, (-1, 8)))
    return root


def write_mmdet3d(root, frames, *, sign, as_dict=False):
    for name, shot in _named(frames):
        shot.cloud().tofile(_made(root / f"points/{name}.bin"))
        shot.save_photo(root / f"sunrgbd_trainval/image/{name}.jpg")
    for split in {shot.split for shot in frames}:
        infos = [
            (_dict_info if as_dict else _list_info)(name, shot, sign) for name, shot in _named(frames, split)
        ]
        content = {"metainfo": {"DATASET": "SUNRGBD"}, "data_list": infos} if as_dict else infos
        (root / f"sunrgbd_infos_{split}.pkl").write_bytes(pickle.dumps(content, protocol=2))
    return root


def _list_info(name, shot, sign):
    annos = {"gt_num": len(shot.wanted)}
    if shot.wanted:
        annos["name"] = np.array([thing.name for thing in shot.wanted])
        annos["bbox"] = np.array([thing.corners for thing in shot.wanted])
        annos["gt_boxes_upright_depth"] = np.array([(*t.box[:6], sign * t.box[6]) for t in shot.wanted])
    return {
        "point_cloud": {"num_features": 6, "lidar_idx": int(name)},
        "pts_path": f"points/{name}.bin",
        "image": {"image_path": f"image/{name}.jpg"},
        "calib": {"K": shot.K.astype(np.float32), "Rt": shot.Rtilt.astype(np.float32)},
        "annos": annos,
    }


def _dict_info(name, shot, sign):
    view = {
        "img_path": f"{name}.jpg",
        "height": np.int32(30),
        "depth2img": (shot.K @ A.T @ shot.Rtilt.T).tolist(),
    }
    instances = [
        {
            "bbox": thing.corners,
            "bbox_3d": [*thing.box[:6], sign * thing.box[6]],
            "bbox_label_3d": CLASSES.index(thing.name) if thing.name in CLASSES else -1,
        }
        for thing in shot.things
    ]
    info = {"lidar_points": {"lidar_path": f"{name}.bin", "num_pts_feats": 6}, "images": {"CAM0": view}}
    return info | ({"instances": instances} if instances else {})


def _named(frames, split=None):
    return [(f"{id_:06}", shot) for id_, shot in enumerate(frames, 1) if split in (None, shot.split)]


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _structs(records):
    records = list(records)
    if not records:
        return np.zeros((0, 0))
    array = np.empty((1, len(records)), [(key, object) for key in records[0]])
    for index, record in enumerate(records):
        array[0, index] = tuple(record.values())
    return array


def _struct_3d(thing):
    fields = {"coeffs": thing.coeffs * [-1, 1, 1], "centroid": np.array(thing.box[:3], float)}
    return fields | {"classname": thing.name, "orientation": thing.orientation}


def _struct_2d(thing):
    return {"gtBb2D": np.array(thing.left_top_width_height, float), "classname": thing.name}


def _label_line(thing):
    numbers = [*thing.box[:3], *thing.coeffs, *thing.orientation[:2]]
    fields = [*(f"{value:e}" for value in thing.left_top_width_height), *(f"{value:f}" for value in numbers)]
    return f"{thing.name} {' '.join(fields)}\n"
