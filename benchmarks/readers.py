"""Each reader, levelling and `prepare` beside a peer or a baseline, on a small and a large input.

    python benchmarks/readers.py FRAMES [--only PART ...]

Every input is made from the first frame in the folder FRAMES, which needs a photo and a camera file. A large
one has ten times the pixels, points, boxes or frames. Times are CPU time, with files in the system's
cache. Memory is the peak of what Python and NumPy allocate. The clouds' peer is trimesh.
"""

import argparse
import json
import logging
import pickle
import sys
import tracemalloc
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from zipfile import ZipFile

import cv2
import lzfse
import numpy as np
import OpenEXR
import torch
import trimesh
import yaml
import zstandard
from pypcd4 import Encoding, PointCloud
from rosbags.highlevel import AnyReader
from scipy.io import loadmat
from timing import median_seconds

from rgbdet import Boxes, Frame, Recording, read_camera
from rgbdet.data.datasets import open_dataset
from rgbdet.geometry.lens import Lens
from rgbdet.io.cameras import write_camera
from rgbdet.io.clouds import read_cloud
from rgbdet.io.color import read_photo
from rgbdet.io.depth import read_depth
from rgbdet.io.folders import find_frames
from rgbdet.io.labelcloud import format_labelcloud, read_labelcloud
from rgbdet.io.labels import boxes_to_json, read_labels, read_predictions
from rgbdet.io.packed_depth import pack_depth
from rgbdet.io.ply_writer import encode_ply
from rgbdet.workflows.prepare import prepare

sys.path.append(str(Path(__file__).parents[1]))
from tests import miniature, scenes, walks

POINTS = 20_000


def decode_video(path):
    capture = cv2.VideoCapture(str(path))
    while capture.read()[0]:
        pass


def decode_bag(path):
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            reader.deserialize(data, connection.msgtype)


def decode_archive(path):
    with ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith((".png", ".jpg")):
                cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), cv2.IMREAD_UNCHANGED)
            elif name.endswith((".depth", ".conf")):
                lzfse.decompress(archive.read(name))


DECODERS = {
    **dict.fromkeys((".png", ".jpg", ".tif"), lambda path: cv2.imread(str(path), cv2.IMREAD_UNCHANGED)),
    **dict.fromkeys((".zip", ".r3d"), decode_archive),
    **dict.fromkeys((".bag", ".db3", ".mcap"), decode_bag),
    ".exr": lambda path: OpenEXR.File(str(path)),
    ".npy": np.load,
    ".npz": lambda path: np.load(path)["pc"],
    ".zst": lambda path: zstandard.decompress(path.read_bytes()),
    ".json": lambda path: json.loads(path.read_bytes()),
    ".jsonl": lambda path: [json.loads(line) for line in path.read_bytes().splitlines()],
    ".yaml": lambda path: next(yaml.safe_load_all(path.read_text())),
    ".ply": lambda path: trimesh.load(path, process=False),
    ".pcd": PointCloud.from_path,
    ".mat": loadmat,
    ".pkl": lambda path: pickle.loads(path.read_bytes()),
    ".mp4": decode_video,
}


def decode(path):
    """The baseline: a file, or each file in a folder, through its format's usual library and no further."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        DECODERS.get(file.suffix, Path.read_bytes)(file)


def row(name, read, path):
    return name, partial(read, path), "decode", partial(decode, path)


def draw(frame):
    for tile in frame.tiles():
        tile.frame.draw_points(POINTS, np.random.default_rng(0))


def enlarged(frame, times=1):
    """Millimetres, photo and camera, with this many times the pixels."""
    size = [round(length * times**0.5) for length in frame.camera.size]
    depth = np.rint(1000 * cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST)).astype(np.uint16)
    camera = replace(
        frame.camera.resized(*size), depth_units_per_metre=None, upright_from_camera=frame.upright_from_camera
    )
    return depth, cv2.resize(frame.color, size), camera


def some_boxes(frame, number):
    rng = np.random.default_rng(0)
    rows = np.c_[frame.draw_points(number, rng), rng.uniform(0.3, 1, (number, 4))]
    return Boxes.from_labels(rows, ["chair"] * number, upright_from_camera=frame.upright_from_camera)


def images(frame, times, folder):
    depth, photo, _ = enlarged(frame, times)
    for name in ("depth.png", "depth.tif", "photo.jpg", "photo.png"):
        cv2.imwrite(str(folder / name), depth if "depth" in name else photo)
    np.save(folder / "depth.npy", depth)
    OpenEXR.File({}, {"Z": np.float32(depth / 1000)}).write(str(folder / "depth.exr"))
    (folder / "depth.zst").write_bytes(pack_depth(depth))
    for path in sorted(folder.iterdir()):
        yield row(path.name, read_depth if path.stem == "depth" else read_photo, path)


def texts(frame, times, folder):
    stated = {"width": frame.camera.width, "height": frame.camera.height}
    stated["K"] = frame.camera.matrix.ravel().tolist()
    boxes = some_boxes(frame, 100 * times)
    record = boxes_to_json(boxes[:100])
    files = {
        "camera.json": (read_camera, json.dumps(stated | {"poses": [[0.5] * 7] * 1000 * times})),
        "camera.yaml": (read_camera, yaml.dump_all([stated] * 10 * times)),
        "labels.json": (read_labels, json.dumps(boxes_to_json(boxes, corners=False))),
        "labelCloud.json": (read_labelcloud, format_labelcloud(boxes, "a.ply")),
        "predictions.jsonl": (
            read_predictions,
            "\n".join(json.dumps(record | {"frame": str(index)}) for index in range(10 * times)),
        ),
    }
    for name, (read, text) in files.items():
        (folder / name).write_text(text)
        yield row(name, read, folder / name)


def clouds(frame, times, folder):
    points, colors = frame.draw_colored_points(30_000 * times, np.random.default_rng(0))
    (folder / "binary.ply").write_bytes(encode_ply(points, colors))
    trimesh.PointCloud(points, colors).export(folder / "ascii.ply", encoding="ascii")
    cloud = PointCloud.from_xyzrgb_points(np.c_[points, PointCloud.encode_rgb(colors)])
    for encoding in (Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        cloud.save(folder / f"{encoding.value}.pcd", encoding)
    np.save(folder / "cloud.npy", rows := np.c_[points, colors])
    rows.tofile(folder / "cloud.bin")
    for path in sorted(folder.iterdir()):
        yield row(path.name, read_cloud, path)


def flat(rooms, points):
    """The floors, ceilings and walls of a row of rooms, each 4 x 5 x 2.5 m."""
    rng = np.random.default_rng(0)
    unit = rng.random((points, 3), np.float32)
    unit[np.arange(points), rng.integers(0, 3, points)] = rng.integers(0, 2, points)
    unit[:, 0] += rng.integers(0, rooms, points)
    return unit * np.float32([4, 5, 2.5])


def frames(frame, times, folder):
    """To a model's points. `unproject` makes every pixel a point, and `voxels` sorts a cloud into cubes."""
    depth, photo, camera = enlarged(frame, times)
    files = folder / "depth.png", folder / "color.jpg", folder / "camera.json"
    cv2.imwrite(str(files[0]), depth)
    cv2.imwrite(str(files[1]), photo)
    write_camera(files[2], camera)
    yield row("files, up estimated", lambda _: draw(Frame.read(*files, up="auto")), folder)
    rows, columns = np.indices(depth.shape, np.float32)
    unproject = partial(camera.unproject, columns, rows, depth)
    yield "arrays, tilt stated", lambda: draw(Frame(depth, photo, camera)), "unproject", unproject
    yield "arrays, up estimated", lambda: draw(Frame(depth, photo, camera, up="auto")), "unproject", unproject

    lenses = (Lens((-0.1 - 1e-6 * index, 0.05, 1e-3, 0)) for index in count())
    pixels = np.stack([columns, rows], axis=-1).reshape(-1, 1, 2)
    yield (
        "first frame through a lens",
        lambda: draw(Frame(depth, photo, replace(camera, lens=next(lenses)))),
        "OpenCV",
        lambda: cv2.undistortPoints(pixels, camera.matrix, np.array(next(lenses).coefficients)),
    )

    def voxels(points):
        return np.unique(np.floor(points * 10).astype(np.int64) @ (1 << 40, 1 << 20, 1), return_inverse=True)

    for name, points in (
        ("one view", Frame(depth, None, camera).points),
        ("scan", flat(times, times * 500_000)),
    ):
        yield (
            f"cloud of {name}",
            lambda p=points: draw(Frame.from_points(p)),
            "voxels",
            partial(voxels, points),
        )


def shots_of(frame, number):
    depth, _, camera = enlarged(frame)
    things = [miniature.Thing("chair", tuple(box)) for box in some_boxes(frame, 8).array.tolist()]
    shot = miniature.Shot("", "val", things, millimetres=depth, K=camera.matrix)
    shot.Rtilt = frame.upright_from_camera @ miniature.A.T
    return [replace(shot, folder=f"kv2/{index}") for index in range(number)]


def write_own(folder, frame, number):
    return scenes.write_dataset(folder, [scenes.Room(*enlarged(frame), some_boxes(frame, 8))] * number)


def read_dataset(path):
    dataset = open_dataset(path, "all")
    for index in range(len(dataset)):
        draw(dataset.frame(index))
        dataset.boxes(index)


def datasets(frame, times, folder):
    """Opening one of 2 frames, and taking each to a model's points. The metadata is of 50 tiny frames."""
    shots, own = shots_of(frame, 2 * times), write_own(folder / "own", frame, 2 * times)
    prepared = prepare(own, folder / "prepared").dataset.root
    for picture in (prepared / "pictures").iterdir():
        picture.unlink()
    layouts = {
        "rgbdet's own": own,
        "prepared": prepared,
        "SUN RGB-D, zipped": miniature.write_download(folder / "zipped", shots, zipped=True),
        "sunrgbd_trainval": miniature.write_trainval(folder / "trainval", shots),
        "VoteNet": miniature.write_votenet(folder / "votenet", shots),
        "mmdetection3d": miniature.write_mmdet3d(folder / "mmdet3d", shots, sign=1, as_dict=True),
        "labelCloud": folder / "labelcloud",
    }
    for part, suffix, content in (
        ("pointclouds", "ply", encode_ply(frame.points, frame.point_colors)),
        ("labels", "json", format_labelcloud(some_boxes(frame, 8), "a.ply").encode()),
    ):
        (folder / "labelcloud" / part).mkdir(parents=True)
        for index in range(len(shots)):
            (folder / "labelcloud" / part / f"{index}.{suffix}").write_bytes(content)
    for name, path in layouts.items():
        yield row(name, read_dataset, path)
    tiny = [miniature.Shot(f"kv2/{index}", "val", shots[0].things) for index in range(50 * times)]
    root = miniature.write_download(folder / "metadata", tiny)
    yield (
        "SUN RGB-D's metadata",
        partial(open_dataset, root),
        "decode",
        lambda: [*map(decode, root.glob("*.mat"))],
    )


def recordings(frame, times, folder):
    """Opening one of 6 frames, finding its up and its floor, and taking each frame to a model's points."""
    depth, photo, camera = enlarged(frame)
    poses = np.tile(np.eye(4), (6 * times, 1, 1))
    poses[:, :3, :3], poses[:, 0, 3] = frame.upright_from_camera, 1e-4 * np.arange(len(poses))
    walk = walks.Walk(
        [depth] * len(poses), [photo] * len(poses), poses, replace(camera, upright_from_camera=None)
    )
    for kind in ("folder", "TUM", "Stray Scanner", "Record3D", "ROS 1", "ROS 2 SQLite", "ROS 2 MCAP"):
        path = walks.write_walk(kind, folder / kind, walk)
        yield row(kind, lambda path: [*map(draw, Recording(path))], path)


def preparing(frame, times, folder):
    """8 frames, with the label checks and the pictures."""
    outs = (folder / str(index) for index in count())
    sources = {
        "rgbdet's own": write_own(folder / "own", frame, 8 * times),
        "SUN RGB-D, zipped": miniature.write_download(
            folder / "zip", shots_of(frame, 8 * times), zipped=True
        ),
    }
    for name, source in sources.items():
        yield row(name, lambda path: prepare(path, next(outs), workers=1), source)


PARTS = {part.__name__: part for part in (images, texts, clouds, frames, datasets, recordings, preparing)}


def measure(work, baseline, repeats):
    ours, theirs = (1000 * median_seconds(each, repeats, process_time) for each in (work, baseline))
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{ours:10.1f}{theirs:10.1f}{peak / 2**20:7.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    first = find_frames(options.frames)[0]
    frame = Frame.read(first.depth, first.color, first.camera)
    print(f"{'{} x {}'.format(*frame.camera.size):44}{'small':>27}{'large':>27}")
    print(f"{'':30}{'baseline':14}" + 2 * f"{'ms':>10}{'baseline':>10}{'MiB':>7}")
    for part in options.only:
        print(f"\n{part}" + (f": {PARTS[part].__doc__}" if PARTS[part].__doc__ else ""))
        lines = {}
        for times in (1, 10):
            repeats = (9 if part in ("images", "texts", "clouds", "frames") else 3) // (
                1 if times == 1 else 3
            )
            with TemporaryDirectory() as folder:
                for name, work, against, baseline in PARTS[part](frame, times, Path(folder)):
                    lines[name] = lines.get(name, f"  {name:28}{against:14}") + measure(
                        work, baseline, repeats
                    )
        print("\n".join(lines.values()), flush=True)


if __name__ == "__main__":
    main()
