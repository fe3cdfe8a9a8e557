"""Small synthetic rooms whose furniture is plain boxes, and narrow models that can learn them."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

from rgbdet import Boxes, Camera, Frame
from rgbdet.geometry.levelling import upright_from_up
from rgbdet.io.labels import write_labels
from rgbdet.workflows.bench.rays import box_crossings

SIZES = {"crate": (0.9, 0.6, 0.5), "floor lamp": (0.4, 0.5, 1.3)}
COLOURS = [(200, 60, 40), (40, 80, 210)]
CAMERA_HEIGHT = 1.4

NARROW = [
    "model.inputs.points=1500",
    "model.inputs.image_limits=[96,64]",
    "model.points.levels=[{count: 256, radius: 0.3, neighbours: 8, widths: [16, 32]},"
    " {count: 128, radius: 0.6, neighbours: 8, widths: [32, 32]},"
    " {count: 32, radius: 1.2, neighbours: 8, widths: [32, 32]}]",
    "model.points.seed_width=32",
    "model.points.candidates={count: 64, radius: 0.3, neighbours: 8, widths: [32, 32]}",
    "model.head.width=32",
]
"""Overrides that make any recipe quick."""


class Room(NamedTuple):
    depth: np.ndarray
    color: np.ndarray
    camera: Camera
    boxes: Boxes

    def frame(self, **options):
        return Frame(self.depth, self.color, self.camera, **options)


def render_room(seed=0, size=(128, 96), pitch=0.3, objects=2):
    """Millimetre depth and a photo of a floor, a far wall and some boxes, from a camera pitched down."""
    rng = np.random.default_rng(seed)
    width, height = size
    tilt = upright_from_up(np.array([0, -np.cos(pitch), -np.sin(pitch)]))
    camera = Camera(width, height, 0.9 * width, 0.9 * width, (width - 1) / 2, (height - 1) / 2, None, tilt)
    labels = [list(SIZES)[(seed + index) % 2] for index in range(objects)]
    array = [
        [x, rng.uniform(2.8, 3.8), SIZES[label][2] / 2 - CAMERA_HEIGHT, *SIZES[label], rng.uniform(-3, 3)]
        for label, x in zip(labels, np.linspace(-0.8, 0.8, objects) + rng.uniform(-0.2, 0.2), strict=True)
    ]
    boxes = Boxes.from_labels(array, labels, upright_from_camera=tilt)

    rows, columns = np.mgrid[:height, :width]
    rays = camera.unproject(columns.ravel(), rows.ravel(), np.ones(rows.size)) @ tilt.T
    to_floor = np.where(rays[:, 2] < 0, CAMERA_HEIGHT / np.abs(rays[:, 2]).clip(1e-9), np.inf)
    depth = np.minimum(to_floor, 5 / rays[:, 1].clip(1e-9))
    color = np.where((depth == to_floor)[:, None], (120, 100, 70), (210, 210, 200))
    for box, pose in zip(boxes, boxes.poses(tilt), strict=True):
        # The surface is a little inside its label, as a sensor's points are.
        corners = np.outer((-0.48, 0.48), box.size) + pose[:3, 3] @ pose[:3, :3]
        enter, _ = box_crossings(rays @ pose[:3, :3], corners)
        is_seen = enter < depth
        depth[is_seen], color[is_seen] = enter[is_seen], COLOURS[list(SIZES).index(box.label)]
    millimetres = (1000 * depth).round().astype(np.uint16).reshape(height, width)
    return Room(millimetres, color.astype(np.uint8).reshape(height, width, 3), camera, boxes)


def write_dataset(folder, frames):
    """The project's layout, from rooms or a number of them. Every frame is listed in both splits."""
    rooms = [render_room(seed) for seed in range(frames)] if isinstance(frames, int) else frames
    names = [f"{index:03}" for index in range(len(rooms))]
    for part in ("depth", "color", "camera", "labels"):
        (folder / part).mkdir(parents=True)
    for name, room in zip(names, rooms, strict=True):
        Image.fromarray(room.depth).save(folder / "depth" / f"{name}.png")
        Image.fromarray(room.color).save(folder / "color" / f"{name}.jpg")
        stated = {key: getattr(room.camera, key) for key in ("width", "height", "fx", "fy", "cx", "cy")}
        stated["upright_from_camera"] = room.camera.upright_from_camera.tolist()
        (folder / "camera" / f"{name}.json").write_text(json.dumps(stated))
        write_labels(folder / "labels" / f"{name}.json", room.boxes)
    for split in ("train", "val"):
        (folder / f"{split}.txt").write_text("\n".join(names))
    return folder
