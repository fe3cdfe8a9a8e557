"""Teaches a model new classes from NYU's training frames, and scores them and the furniture on other frames.

`clicks` teaches each of the 12 `typed` classes in turn, from one click an object in eight frames. `boxes`
teaches some classes together, from 3D boxes that are fitted to their masks in 50 frames.
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter, process_time

import cv2
import numpy as np
from mask_scores import Frames, add_arguments

from rgbdet import Boxes, Detector, Frame
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.io.atomic import write_text
from rgbdet.io.labels import write_labels
from rgbdet.workflows.train import train

CLICKED_FRAMES, BOXED_FRAMES = 8, 50
FEWEST_PIXELS = 600


def blobs_of(mask: np.ndarray) -> Iterator[np.ndarray]:
    """A mask of bytes for each large connected part of a mask."""
    count, blobs = cv2.connectedComponents(mask.astype(np.uint8))
    return (
        blob.astype(np.uint8) for index in range(1, count) if (blob := blobs == index).sum() >= FEWEST_PIXELS
    )


def click_on(blob: np.ndarray, rng: np.random.Generator) -> list[int]:
    """The column and row of a random pixel that is at least half as far from the edge as any."""
    depths = cv2.distanceTransform(np.pad(blob, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return rng.choice(np.argwhere(depths >= depths.max() / 2))[::-1].tolist()


def fit_boxes(frame: Frame, mask: np.ndarray) -> list[list[float]]:
    """The tightest upright box around each large blob, less its edge and its strays in depth."""
    boxes = []
    for blob in blobs_of(mask):
        rows, columns = np.nonzero(cv2.erode(blob, np.ones((5, 5))))
        if len(rows) < 100:
            continue
        depths = frame.depth[rows, columns]
        strays = np.abs(depths - np.median(depths))
        points = frame.camera.unproject(columns, rows, depths)[strays <= 3 * np.median(strays) + 0.05]
        points = points @ frame.upright_from_camera.T.astype(np.float32)
        center, sides, degrees = cv2.minAreaRect(np.ascontiguousarray(points[:, :2]))
        low, high = points[:, 2].min(), points[:, 2].max()
        size = np.maximum([*sides, high - low], 0.1)
        boxes.append([*center, (low + high) / 2, *size, np.radians(degrees)])
    return boxes


def true_boxes(frames: Frames, frame: Frame, classes: list[str]) -> Boxes:
    found = [(box, name) for name in classes for box in fit_boxes(frame, frames.mask_of(frame.name, [name]))]
    rows, labels = [box for box, _ in found], [name for _, name in found]
    return Boxes.from_labels(rows, labels, upright_from_camera=frame.upright_from_camera)


def copy_frames(frames: Frames, fine_names: list[str], count: int, folder: Path, seed: int) -> list[str]:
    """Copies random training frames that show one of these names, and gives the frames' names."""
    root, names = frames.dataset.root, []
    for name in np.random.default_rng(seed).permutation(frames.dataset.splits["train"]).tolist():
        if len(names) < count and any(True for _ in blobs_of(frames.mask_of(name, fine_names))):
            names.append(name)
    for part in ("depth", "color", "camera"):
        (folder / part).mkdir(parents=True)
        for path in (path for name in names for path in (root / part).glob(f"{name}.*")):
            shutil.copyfile(path, folder / part / path.name)
    return names


def timed_finetune(folder: Path, start: str | Path | None, overrides: list[str]) -> Path:
    began = perf_counter(), process_time()
    weights = train("finetune", folder / "frames", folder / "run", start=start, overrides=overrides).weights
    print(f"{folder.name}: {perf_counter() - began[0]:.0f} s ({process_time() - began[1]:.0f} s of CPU)")
    return weights


def teach_clicks(frames: Frames, options: argparse.Namespace) -> Path:
    model, rng = options.model, np.random.default_rng(options.seed)
    for label, fine_names in frames.typed.items():
        folder = options.out / label
        for name in copy_frames(frames, fine_names, CLICKED_FRAMES, folder / "frames", options.seed):
            blobs = blobs_of(frames.mask_of(name, fine_names))
            clicks = [{"label": label, "point_2d": click_on(blob, rng)} for blob in blobs]
            write_text(folder / "frames/labels" / f"{name}.json", json.dumps({"boxes": clicks}))
        model = timed_finetune(folder, model, options.set)
    return model


def teach_boxes(frames: Frames, options: argparse.Namespace) -> Path:
    folder, training = options.out / "boxes", open_dataset(options.nyu, "train")
    names = copy_frames(frames, options.classes, BOXED_FRAMES, folder / "frames", options.seed)
    for name in names:
        boxes = true_boxes(frames, training.frame(training.names.index(name), color=False), options.classes)
        write_labels(folder / "frames/labels" / f"{name}.json", boxes)
    write_text(folder / "frames/train.txt", "\n".join(names))
    write_text(folder / "frames/val.txt", "\n".join(names[:2]))
    return timed_finetune(folder, options.model, ["validations=1", *options.set])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", choices=["clicks", "boxes"])
    add_arguments(parser)
    parser.add_argument("--classes", nargs="+", default=["lamp"], help="NYU's names, for boxes")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="changes to the recipe")
    parser.add_argument("--seed", type=int, default=0, help="chooses the frames and the clicks")
    options = parser.parse_args(arguments)
    frames = Frames(options)
    taught = (teach_clicks if options.labels == "clicks" else teach_boxes)(frames, options)
    before, after = (frames.detect(Detector.load(model)) for model in (options.model, taught))
    print(
        "furniture mAP@0.25, before and after:", *(f"{frames.furniture_map(x):.1f}" for x in (before, after))
    )
    if options.labels == "clicks":
        frames.print_mask_ap(after, frames.typed)
        return
    scored = (frames.dataset.frame(index, color=False) for index in range(len(frames.dataset)))
    truths = [true_boxes(frames, frame, options.classes) for frame in scored]
    for when, found in (("before", before), ("after", after)):
        summary = score_boxes(found, truths, options.classes).summary()
        print(f"against fitted boxes, {when}: mAP {summary['mAP@0.25']:.1f} / {summary['mAP@0.5']:.1f}")


if __name__ == "__main__":
    main()
