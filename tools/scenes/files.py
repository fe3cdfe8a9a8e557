"""Writes frames' files and the credits."""

import json
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from .catalogue import Catalogue
from .frames import Frame


def write(path: Path, content: str | bytes) -> None:
    """Replaces the file in one step, so that nobody reads half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content.encode() if isinstance(content, str) else content)
    partial.replace(path)


def write_png(path: Path, image: np.ndarray) -> None:
    write(path, cv2.imencode(".png", image)[1].tobytes())


def write_images(frame: Frame, color: Path, depth: Path) -> None:
    write(color, cv2.imencode(".jpg", frame.color[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
    write_png(depth, (1000 * frame.depth).round().clip(0, 2**16 - 1).astype(np.uint16))


def write_camera_and_labels(frame: Frame, camera: Path, labels: Path) -> None:
    tilt = {"upright_from_camera": frame.camera.upright_from_camera.round(9).tolist()}
    write(camera, json.dumps(frame.camera.intrinsics() | tilt))
    write(labels, json.dumps(tilt | {"boxes": frame.boxes}))


def write_credits(folder: Path, catalogue: Catalogue, ids: Iterable[str]) -> None:
    """CREDITS.md, for the library models among `ids` and for the textures."""
    models = [catalogue.library[id] for id in sorted(set(ids) & catalogue.library.keys())]
    rows = [f"| {each.properties['id']} | {each.properties['creator']} | {each.licence} |" for each in models]
    lines = [
        "# Credits",
        "",
        "The models are from the Sweet Home 3D furniture libraries, converted by Emmanuel Puybaret / eTeks.",
        "They were resized, and many were given other materials. All other models are procedural.",
        "The tiling textures keep the credit and licence of the folder that they came from.",
        "",
        "| Model | Creator | Licence |",
        "|---|---|---|",
    ]
    write(folder / "CREDITS.md", "\n".join([*lines, *rows, ""]))
