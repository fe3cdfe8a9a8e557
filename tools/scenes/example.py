"""One clean frame of a room, in the form of examples/room."""

from dataclasses import replace
from pathlib import Path

import cv2

from . import files
from .cameras import Camera, random_camera, room_view
from .dataset import SceneSource
from .frames import Frame, render

CANDIDATES = 40  # views that are tried at a quarter of the size
SUPERSAMPLING = 3


def write_example(source: SceneSource, out: Path, kind: str, size: tuple[int, int]) -> None:
    """Of several views from standing height, the one that shows most classes. The depth is exact."""
    scene = source.scene("val", 0, kind)
    rng, (width, height) = scene.room.rng, size

    def view(camera: Camera, scale: float = 1) -> Frame:
        scaled = replace(camera, roll=0, width=round(scale * width), height=round(scale * height))
        return render(scene, scaled, rng, is_exact=True)

    def classes_shown(camera: Camera) -> int:
        return len({box["label"] for box in view(camera, 0.25).boxes if "ignore" not in box})

    cameras = [random_camera(scene, size, {room_view: 1}) for _ in range(CANDIDATES)]
    best = max(cameras, key=classes_shown)
    photo = cv2.resize(view(best, SUPERSAMPLING).color, size, interpolation=cv2.INTER_AREA)
    frame = view(best)._replace(color=photo)
    files.write_images(frame, out / "color.jpg", out / "depth.png")
    files.write_camera_and_labels(frame, out / "camera.json", out / "labels.json")
    files.write_credits(out, source.catalogue, (box["model"] for box in frame.boxes))
