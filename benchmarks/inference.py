"""Each system from arrays to boxes, warm, beside the yardstick.

python benchmarks/inference.py DATASET [MODEL ...] [--precision P] [--plain]

Without models it times the bundled one and the other systems with untrained weights.
`--plain` adds the same model on plain PyTorch ops.
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
import torch
from timing import median_seconds, plain_ops, yardstick_seconds

from rgbdet import Detector, Frame
from rgbdet.cluster import choose_device
from rgbdet.data.datasets import open_dataset
from rgbdet.models.build import build_model
from rgbdet.training.recipe import load_recipe

RECIPES = ("votenet", "demf-votenet", "imvotenet", "tsff", "fcaf3d")
# Frames are cropped to the shape of the papers', which DeMF enlarges and pads to 800 x 1120.
ASPECT = 530 / 730


def detectors(models: list[str], classes: tuple[str, ...], precision: str):
    for model in models or ["bundled", *RECIPES]:
        if model in RECIPES:
            untrained = build_model(load_recipe(model).model, classes).eval().to(choose_device())
            yield Detector(untrained, f"{model}, untrained", precision=precision)
        else:
            yield Detector.load(model, precision=precision)


def as_arrays(frame: Frame):
    rows = min(frame.camera.height, round(frame.camera.width * ASPECT))
    millimetres = (1000 * frame.depth[:rows]).round().astype(np.uint16)
    return millimetres, frame.color[:rows], replace(frame.camera, height=rows, depth_units_per_metre=1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("models", nargs="*")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--plain", action="store_true")
    options = parser.parse_args()
    dataset = open_dataset(options.dataset)
    frames = [dataset.frame(index) for index in range(0, len(dataset), max(1, len(dataset) // 20))]
    arrays = list(map(as_arrays, frames))
    print(f"{torch.get_num_threads()} threads, {choose_device()}")
    print(f"{'model':40} {'seconds':>8} {'yardsticks':>11} {'plain ops, s' * options.plain:>13}")
    for detector in detectors(options.models, dataset.classes, options.precision):
        inputs = cycle(arrays)

        def detect(detector=detector, inputs=inputs):
            return detector(Frame(*next(inputs)))

        repeats = 20 if median_seconds(detect, 1) < 0.2 else 3
        yardstick, seconds = yardstick_seconds(), median_seconds(detect, repeats)
        row = f"{detector.name[-40:]:40} {seconds:8.3f} {seconds / yardstick:11.1f}"
        if options.plain:
            with plain_ops():
                row += f" {median_seconds(partial(detect, Detector(detector.model)), 2):13.2f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
