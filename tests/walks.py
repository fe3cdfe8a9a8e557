"""A walk through a room of plain boxes, and writers that store any walk in each recording format."""

import json
import struct
from functools import cache, partial
from io import BytesIO
from typing import NamedTuple
from zipfile import ZipFile

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from rgbdet import Boxes, Camera
from rgbdet.io.cameras import write_camera
from rgbdet.workflows.bench.rays import box_crossings
from tests.rooms import camera_rays, tilt

CAMERA = Camera(96, 72, 80.0, 81.0, 47.5, 36.0)
FURNITURE = Boxes.from_labels(
    [
        (0.2, 2.6, 0.3, 1.8, 1.2, 0.6, 0.3),
        (-1.9, 1.4, 0.45, 0.5, 0.6, 0.9, -2),
        (2, 1, 0.4, 0.6, 1.2, 0.8, 3),
    ],
    ["bed", "chair", "desk"],
    upright_from_camera=np.eye(3),
)
START, PERIOD = 1_700_000_000.0, 0.1
DEPTH_TOPIC, COLOR_TOPIC = "/camera/aligned_depth_to_color/image_raw", "/camera/color/image_raw"
OPTICAL = "camera_color_optical_frame"


class Walk(NamedTuple):
    """Millimetre depth, RGB photos, and poses in a room with z up and the floor at 0."""

    depths: list
    photos: list
    poses: np.ndarray
    camera: Camera

    @property
    def times(self):
        return START + PERIOD * np.arange(len(self.poses))

    def seen_from(self, world_from_room):
        return self._replace(poses=world_from_room @ self.poses)


def transform(angles=(0, 0, 0), position=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3] = np.c_[Rotation.from_euler("xyz", angles, degrees=True).as_matrix(), position]
    return matrix


def camera_pose(heading, position=(0, 0, 1.4), pitch=22, roll=0):
    pose = transform((0, 0, heading), position)
    pose[:3, :3] = pose[:3, :3] @ tilt(pitch, roll)
    return pose


def cast_depth(pose, furniture=FURNITURE, camera=CAMERA):
    rays = camera_rays(camera) @ pose[:3, :3].T

    def crossings(size, place):
        corners = np.outer((-0.5, 0.5), size) - (pose[:3, 3] - place[:3, 3]) @ place[:3, :3]
        return box_crossings(rays @ place[:3, :3], corners)

    depth = crossings((6, 7.4, 2.6), transform(position=(0, 0, 1.3)))[1]
    for enter, _ in map(crossings, furniture.sizes, furniture.poses()):
        depth = np.minimum(depth, enter)
    return np.rint(1000 * depth).astype(np.uint16)


@cache
def box_walk(frames=12, roll=0, sweep=70):
    """The camera turns from left to right as it moves. A photo's red is 20 times its frame's number."""
    steps = np.linspace(-1, 1, frames)
    poses = np.array([camera_pose(-sweep * s, (0.4 * s, -0.5, 1.4 + 0.1 * s), roll=roll) for s in steps])
    photos = [np.full((72, 96, 3), (20 * index % 256, 60, 200), np.uint8) for index in range(frames)]
    return Walk([cast_depth(pose) for pose in poses], photos, poses, CAMERA)


def true_boxes(room_pose, upright_from_camera, furniture=FURNITURE, camera=CAMERA):
    """The furniture whose centres are in view, as a frame's boxes."""
    poses = np.linalg.inv(room_pose) @ furniture.poses()
    pixels, upright = camera.project(poses[:, :3, 3]), upright_from_camera @ poses[:, :3]
    array = np.c_[upright[:, :, 3], furniture.sizes, np.arctan2(upright[:, 1, 0], upright[:, 0, 0])]
    boxes = Boxes.from_labels(array, furniture.labels, upright_from_camera=upright_from_camera)
    return boxes[((pixels >= 0) & (pixels < camera.size)).all(axis=1)]


def in_room(boxes, world_from_room):
    """A room's merged boxes, in the axes of the walk itself."""
    poses = boxes.poses(np.linalg.inv(world_from_room))
    array = np.c_[poses[:, :3, 3], boxes.sizes, np.arctan2(poses[:, 1, 0], poses[:, 0, 0])]
    return Boxes.from_labels(array, boxes.labels, boxes.scores, upright_from_camera=np.eye(3))


def encode(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := BytesIO(), kind, quality=95, compress_level=1)
    return file.getvalue()


def _save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _text(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in np.asarray(rows, dtype=object).tolist())


def _row(pose):
    return [*pose[:3, 3].tolist(), *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()]


def _write_images(folder, walk, depth_name, photo_name, pose_name):
    for index, (depth, photo, pose) in enumerate(zip(*walk[:3], strict=True)):
        _save(folder / depth_name.format(index), encode(depth))
        _save(folder / photo_name.format(index), encode(photo, "PNG" if "png" in photo_name else "JPEG"))
        _save(folder / pose_name.format(index), _text(pose))
    return folder


def write_folder(folder, walk):
    write_camera(folder / "camera.json", walk.camera)
    return _write_images(folder, walk, "depth_{}.png", "color_{}.jpg", "pose_{}.txt")


def write_seven_scenes(folder, walk):
    _save(folder / "camera-intrinsics.txt", _text(walk.camera.matrix))
    walk = walk._replace(depths=[np.where(depth, depth, 65535).astype(np.uint16) for depth in walk.depths])
    return _write_images(
        folder, walk, *(f"frame-{{:06}}.{end}" for end in ("depth.png", "color.png", "pose.txt"))
    )


def write_scannet(folder, walk):
    matrix = np.eye(4)
    matrix[:3, :3] = walk.camera.matrix
    for kind in ("depth", "color"):
        _save(folder / f"intrinsic/intrinsic_{kind}.txt", _text(matrix))
        _save(folder / f"intrinsic/extrinsic_{kind}.txt", _text(np.eye(4)))
    return _write_images(folder, walk, "depth/{}.png", "color/{}.jpg", "pose/{}.txt")


def write_tum(folder, walk):
    write_camera(folder / "camera.json", walk.camera)
    streams = {"depth": ((5 * depth for depth in walk.depths), 0), "rgb": (walk.photos, 0.012)}
    for kind, (images, delay) in streams.items():
        stamps = [f"{time + delay:.6f}" for time in walk.times]
        _save(
            folder / f"{kind}.txt", "# timestamp filename\n" + _text([(s, f"{kind}/{s}.png") for s in stamps])
        )
        for stamp, image in zip(stamps, images, strict=True):
            _save(folder / kind / f"{stamp}.png", encode(image))
    rows = [(f"{time:.6f}", *_row(pose)) for time, pose in zip(walk.times, walk.poses, strict=True)]
    _save(folder / "groundtruth.txt", "# timestamp tx ty tz qx qy qz qw\n" + _text(rows))
    return folder


def _phone(walk, unsure):
    """The photo's camera, at twice the depth's size, and the confidence: 0 at the `unsure` pixels."""
    confidence = np.random.default_rng(0).integers(1, 3, walk.depths[0].shape, dtype=np.uint8)
    confidence[unsure] = 0
    return walk.camera.resized(2 * walk.camera.width, 2 * walk.camera.height), confidence


def write_stray_scanner(folder, walk, unsure=np.s_[:0]):
    camera, confidence = _phone(walk, unsure)
    _save(folder / "camera_matrix.csv", _text(camera.matrix, ", "))
    rows = [(walk.times[index].item(), f"{index:06}", *_row(pose)) for index, pose in enumerate(walk.poses)]
    _save(folder / "odometry.csv", "timestamp, frame, x, y, z, qx, qy, qz, qw\n" + _text(rows, ", "))
    video = cv2.VideoWriter(str(folder / "rgb.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 30, camera.size)
    for index, (depth, photo) in enumerate(zip(walk.depths, walk.photos, strict=True)):
        _save(folder / f"depth/{index:06}.png", encode(depth))
        _save(folder / f"confidence/{index:06}.png", encode(confidence))
        video.write(cv2.resize(photo[..., ::-1], camera.size))
    video.release()
    return folder


def _record3d_metadata(walk, camera):
    poses = [np.roll(_row(pose @ np.diag([1, -1, -1, 1])), -3).tolist() for pose in walk.poses]
    sizes = {"w": camera.width, "h": camera.height, "dw": walk.camera.width, "dh": walk.camera.height}
    lists = {"K": camera.matrix.T.ravel().tolist(), "poses": poses, "frameTimestamps": walk.times.tolist()}
    return json.dumps(sizes | lists)


def write_record3d(folder, walk, unsure=np.s_[:0]):
    import lzfse

    camera, confidence = _phone(walk, unsure)
    folder.mkdir(parents=True)
    with ZipFile(folder / "walk.r3d", "w") as archive:
        archive.writestr("metadata", _record3d_metadata(walk, camera))
        for index, (depth, photo) in enumerate(zip(walk.depths, walk.photos, strict=True)):
            archive.writestr(f"rgbd/{index}.depth", lzfse.compress((depth / 1000).astype("<f4").tobytes()))
            archive.writestr(f"rgbd/{index}.conf", lzfse.compress(confidence.tobytes()))
            archive.writestr(f"rgbd/{index}.jpg", encode(cv2.resize(photo, camera.size), "JPEG"))
    return folder / "walk.r3d"


def write_record3d_export(folder, walk):
    import OpenEXR

    camera, _ = _phone(walk, np.s_[:0])
    _save(folder / "metadata.json", _record3d_metadata(walk, camera))
    (folder / "depth").mkdir()
    for index, (depth, photo) in enumerate(zip(walk.depths, walk.photos, strict=True)):
        OpenEXR.File({}, {"R": np.float32(depth / 1000)}).write(str(folder / f"depth/{index}.exr"))
        _save(folder / f"rgb/{index}.jpg", encode(cv2.resize(photo, camera.size), "JPEG"))
    return folder


def write_scanner_app(folder, walk):
    for index, (depth, photo, pose) in enumerate(zip(*walk[:3], strict=True)):
        matrices = {"intrinsics": walk.camera.matrix, "cameraPoseARFrame": pose @ np.diag([1, -1, -1, 1])}
        _save(
            folder / f"frame_{index:05}.json",
            json.dumps({k: m.ravel().tolist() for k, m in matrices.items()}),
        )
        _save(folder / f"frame_{index:05}.jpg", encode(photo, "JPEG"))
        _save(folder / f"depth_{index:05}.png", encode(depth))
    return folder


@cache
def _typestore(is_ros1):
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if is_ros1:
        store.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
        )
    return store


class Bag:
    """Collects messages, and saves them in the order in which a recorder would get them."""

    def __init__(self, storage="bag"):
        self.storage, self.is_ros1, self.messages = storage, storage == "bag", []
        self.store = _typestore(self.is_ros1)

    def make(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, time, frame):
        stamp = self.make("builtin_interfaces/Time", int(time), round(time % 1 * 1e9))
        return self.make("std_msgs/Header", *[0] * self.is_ros1, stamp, frame)

    def add(self, topic, time, message):
        self.messages.append((round(time * 1e9), topic, message))

    def image(self, topic, time, pixels, encoding, frame=OPTICAL, padding=0, lateness=0.03):
        rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
        rows = np.pad(rows, ((0, 0), (0, padding))) if padding else rows
        layout = (*pixels.shape[:2], encoding, pixels.dtype.byteorder == ">", rows.shape[1], rows.ravel())
        self.add(topic, time + lateness, self.make("sensor_msgs/Image", self.header(time, frame), *layout))

    def compressed(self, topic, time, content, kind, scale=None):
        content = content if scale is None else struct.pack("<iff", 0, *scale) + content
        fields = (self.header(time, OPTICAL), kind, np.frombuffer(content, np.uint8))
        self.add(topic, time, self.make("sensor_msgs/CompressedImage", *fields))

    def info(self, topic, camera, distortion=(0, 0, 0, 0, 0), rectified=None):
        projection = np.c_[(rectified or camera).matrix, np.zeros(3)]
        matrices = [
            np.ravel(each).astype(float) for each in (distortion, camera.matrix, np.eye(3), projection)
        ]
        region = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = (
            self.header(START, OPTICAL),
            camera.height,
            camera.width,
            "plumb_bob",
            *matrices,
            0,
            0,
            region,
        )
        self.add(topic, START, self.make("sensor_msgs/CameraInfo", *fields))

    def transform(self, pose):
        row = _row(pose)
        parts = self.make("geometry_msgs/Vector3", *row[:3]), self.make("geometry_msgs/Quaternion", *row[3:])
        return self.make("geometry_msgs/Transform", *parts)

    def link(self, parent, child, pose, time=None):
        header = self.header(time or START, parent)
        link = self.make("geometry_msgs/TransformStamped", header, child, self.transform(pose))
        self.add("/tf" if time else "/tf_static", time or START, self.make("tf2_msgs/TFMessage", [link]))

    def walk(self, walk, depths=True, photos=True, poses=True):
        """As a robot would record it: the map corrects the odometry, and the camera is fixed to the base."""
        mount, correction = camera_pose(-90, (0.1, 0, 0.5)), transform((0, 0, 20), (1, -2, 0))
        self.link("base_link", OPTICAL, mount)
        for topic in (DEPTH_TOPIC, COLOR_TOPIC):
            self.info(topic.replace("image_raw", "camera_info"), walk.camera)
        for time, depth, photo, pose in zip(walk.times.tolist(), *walk[:3], strict=True):
            if depths:
                self.image(DEPTH_TOPIC, time, depth, "16UC1")
            if photos:
                self.image(COLOR_TOPIC, time + 0.005, photo, "rgb8", lateness=0.13)
            if poses:
                self.link("map", "odom", correction, time)
                self.link("/odom", "base_link", np.linalg.inv(correction) @ pose @ np.linalg.inv(mount), time)
        return self

    def save(self, folder, image_suffix=b""):
        """`image_suffix` is appended to every serialised image, as RealSense's SDK appends its unit."""
        from rosbags import rosbag1, rosbag2

        folder.mkdir(parents=True, exist_ok=True)
        path, connections = folder / ("walk.bag" if self.is_ros1 else "walk"), {}
        if self.is_ros1:
            writer, serialize = rosbag1.Writer(path), self.store.serialize_ros1
            writer.set_compression(rosbag1.Writer.CompressionFormat.LZ4)
            writer.chunk_threshold = 100_000
        else:
            plugin = rosbag2.StoragePlugin[self.storage.upper()]
            writer, serialize = (
                rosbag2.Writer(path, version=8, storage_plugin=plugin),
                self.store.serialize_cdr,
            )
        with writer:
            for time, topic, message in sorted(self.messages, key=lambda each: each[0]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message.__msgtype__, typestore=self.store
                    )
                suffix = image_suffix if message.__msgtype__.endswith("/Image") else b""
                writer.write(
                    connections[topic], time, bytes(serialize(message, message.__msgtype__)) + suffix
                )
        return path


def write_bag(storage, folder, walk):
    return Bag(storage).walk(walk).save(folder)


_Y_UP = transform((-90, 35, 0), (0.3, -1.2, 2))
FORMATS = {
    "folder": (write_folder, np.eye(4)),
    "7-Scenes": (write_seven_scenes, np.linalg.inv(camera_pose(15, pitch=28))),
    "ScanNet": (write_scannet, transform((0, 0, 50), (3, 4, 0.1))),
    "TUM": (write_tum, transform((0, 0, -100), (1, 0, 0))),
    "Stray Scanner": (write_stray_scanner, _Y_UP),
    "Record3D": (write_record3d, _Y_UP),
    "Record3D EXR": (write_record3d_export, _Y_UP),
    "3D Scanner App": (write_scanner_app, _Y_UP),
    "ROS 1": (partial(write_bag, "bag"), transform((0, 0, 170), (40, -25, 0))),
    "ROS 2 SQLite": (partial(write_bag, "sqlite3"), transform((6, -4, 10), (0, 0, -1.3))),
    "ROS 2 MCAP": (partial(write_bag, "mcap"), transform((0, 0, 90), (500_000, 4_000_000, 80))),
}
"""Each format's writer, and the `world_from_room` that its poses are given in."""


def write_walk(kind, folder, walk, **options):
    """The recording's path."""
    write, world_from_room = FORMATS[kind]
    return write(folder, walk.seen_from(world_from_room), **options)
