"""Redraws the pictures in docs/images, with the tutorials' commands. Needs Chromium and the extra `dev`."""

import argparse
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib import colormaps
from PIL import Image

from rgbdet import Detector, Frame
from rgbdet.cli.app import app
from rgbdet.data.datasets import open_dataset
from rgbdet.viz.palette import class_colors
from rgbdet.viz.pictures import render_boxes
from tools.manual.diagrams import bundled_model, layers
from tools.scenes.__main__ import main as render_scenes

ROOT = Path(__file__).resolve().parents[2]
IMAGES = ROOT / "docs/images"
WIDTH = 1120  # pixels; enough for the captions, and it keeps a file near 100 kB
QUALITY = 80


def rgbdet(command: str) -> None:
    app(shlex.split(command), standalone_mode=False)


def save(name: str, picture: np.ndarray | str) -> None:
    image = (Image.open(picture) if isinstance(picture, str) else Image.fromarray(picture)).convert("RGB")
    image.thumbnail((WIDTH, 2 * WIDTH), Image.Resampling.LANCZOS)
    image.save(IMAGES / f"{name}.jpg", quality=QUALITY, optimize=True)


def side_by_side(paths: Sequence[Path]) -> np.ndarray:
    return np.hstack([np.array(Image.open(path)) for path in paths])


def frame() -> None:
    example = Frame.read("examples/room/depth.png", "examples/room/color.jpg", "examples/room/camera.json")
    nearness = 1 - (example.depth - example.depth.min()) / np.ptp(example.depth)
    save("input", np.hstack([example.color, colormaps["viridis"](nearness, bytes=True)[..., :3]]))

    rgbdet("detect examples/room --out out")
    save("boxes", "out/depth.png")

    boxes = Detector.load()(example)
    owners, colors = example.segment(boxes).image, class_colors([boxes.classes])
    tints = np.array([colors[label] for label in boxes.labels])[owners]
    grey = example.color.mean(-1, keepdims=True)
    tinted = np.where(owners[..., None] >= 0, 0.65 * tints + 0.35 * grey, 0.4 * grey)
    save("masks", np.hstack([example.color, tinted.astype(np.uint8)]))


def room() -> None:
    render_scenes(shlex.split("walk walk --room living_room --seed 6 --frames 30"))
    save("walk", side_by_side(sorted(Path("walk").glob("*.color.jpg"))[2::8]))
    rgbdet("detect walk --room --classes sofa,table,cabinet,bookshelf,lamp,pillow --out map")
    page = Path("map/room/objects.html").resolve().as_uri()
    # Chromium's sandbox does not start as root, and the page is our own.
    options = "--headless --no-sandbox --hide-scrollbars --window-size=1120,660 --screenshot=room.png"
    subprocess.run(["chromium", *options.split(), page], check=True, capture_output=True)
    save("room", "room.png")


def teaching() -> None:
    rgbdet('detect examples/tissues/table --classes "tissue box" --out typed')
    save("typed", "typed/depth.png")
    rgbdet("train finetune examples/tissues/clicked --out taught")
    save("clicks", "taught/clicks/5.depth.png")
    rgbdet('detect examples/tissues/table --model taught --classes "tissue box,table,bookshelf" --out found')
    save("taught", "found/depth.png")


def dataset() -> None:
    render_scenes(shlex.split("dataset rooms --train 1 --val 18"))
    rooms = open_dataset("rooms", "val")
    index = rooms.names.index("val-00002-3")
    save("labels", render_boxes(rooms.frame(index), {"True boxes": rooms.boxes(index)}))


def fusion(demf: str, tsff: str) -> None:
    rgbdet(f"explain examples/room --model {shlex.quote(demf)} --out demf")
    save("demf-votes", "demf/depth-votes.png")
    save("demf-samples", "demf/depth-samples.png")
    rgbdet(f"explain examples/room --model {shlex.quote(tsff)} --out tsff")
    save("tsff-votes", "tsff/depth-votes.png")


def diagrams() -> None:
    (IMAGES / "layers.svg").write_text(layers(), encoding="utf-8")
    (IMAGES / "bundled.svg").write_text(bundled_model(), encoding="utf-8")


def main() -> None:
    groups = {each.__name__: each for each in (frame, room, teaching, dataset, diagrams)}
    groups["fusion"] = lambda: fusion(options.demf, options.tsff)
    parser = argparse.ArgumentParser("python -m tools.manual.pictures", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    parser.add_argument("--demf", default="demf-small", help="a model's name, or its absolute path")
    parser.add_argument("--tsff", default="tsff-small", help="the same")
    options = parser.parse_args()
    with TemporaryDirectory() as work:
        os.chdir(work)
        Path("examples").symlink_to(ROOT / "examples")
        for name in options.only:
            groups[name]()


if __name__ == "__main__":
    main()
