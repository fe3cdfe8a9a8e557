"""How many small marked objects get a box of their own, at a model's default score.

python benchmarks/tabletop.py FRAMES [--model NAME|FILE]

FRAMES/objects.json lists each frame's objects as [name, column, row]. An object is found when a small box
holds its point and no other object's.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from rgbdet import Boxes, Detector, Frame

LONGEST_SIDE, SLACK = 0.45, 0.015  # metres


def count_found(frame: Frame, boxes: Boxes, pixels: np.ndarray) -> int:
    columns, rows = pixels.T
    points = np.c_[frame.camera.unproject(columns, rows, frame.depth[rows, columns]), np.ones(len(pixels))]
    boxes = boxes[boxes.sizes.max(1) <= LONGEST_SIDE]
    local = (np.linalg.inv(boxes.poses()) @ points.T)[:, :3]
    holds = (np.abs(local) <= boxes.sizes[..., None] / 2 + SLACK).all(1)
    return int(holds[holds.sum(1) == 1].any(0).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--model")
    options = parser.parse_args()
    detector, found, marked = Detector.load(options.model, points_only_fallback=False), 0, 0
    for name, objects in json.loads((options.frames / "objects.json").read_text()).items():
        frame = Frame.read(
            *(options.frames / x for x in (f"{name}.depth.png", f"{name}.color.jpg", "camera.json"))
        )
        found += count_found(frame, detector(frame), np.array([pixel for _, *pixel in objects]))
        marked += len(objects)
    print(f"{found} of {marked} objects have a box of their own.")


if __name__ == "__main__":
    main()
