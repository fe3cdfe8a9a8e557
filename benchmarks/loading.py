"""Loading prepared training frames on one core: the time of each stage, and memory by the dataset's size.

    python benchmarks/loading.py SOURCE

SOURCE is a small dataset in any layout. Its frame with the largest photo is prepared, given ten boxes, and
linked 100 and 10,000 times. Memory is measured on Linux.
"""

import argparse
import multiprocessing
import os
import pickle
import tempfile
from itertools import count
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
import torch
from timing import median_seconds, yardstick_seconds

from rgbdet.data.datasets import open_dataset, open_layout
from rgbdet.data.training_frames import AugmentSettings, TrainingFrames
from rgbdet.geometry.batch import InputSettings
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.labels import write_labels

POINTS, BATCH, SAMPLES = 20_000, 16, 320


def write_copies(source: Path, folder: Path, frames: int) -> tuple[int, int]:
    """Links one frame, as `prepare` stores it, under many names. Gives its photo's width and height."""
    dataset = open_layout(source)
    photos = [dataset.frame(index).color for index in range(min(len(dataset), 20))]
    largest = int(np.argmax([0 if photo is None else photo.size for photo in photos]))
    stored = dataset.stored(largest)
    for (part, suffix), content in stored.files.items():
        (folder / part).mkdir(parents=True)
        (folder / part / f"000000{suffix}").write_bytes(content)
    rows, tilt = np.random.default_rng(0).uniform(0.5, 2, (10, 7)), stored.boxes.upright_from_camera
    boxes = Boxes.from_labels(rows, ["chair"] * 10, upright_from_camera=tilt, boxes_2d=[(0, 0, 9, 9)] * 10)
    write_labels(folder / "labels" / "000000.json", boxes)
    for first in list(folder.glob("*/000000.*")):
        for index in range(1, frames):
            os.link(first, first.with_stem(f"{index:06}"))
    (folder / "classes.txt").write_text("chair\n")
    return photos[largest].shape[1::-1]


def training_frames(folder: Path, image_limits: tuple[int, int], photos: str = "required") -> TrainingFrames:
    inputs = InputSettings(points=POINTS, image_limits=list(image_limits))
    return TrainingFrames(open_dataset(folder, "all"), inputs, AugmentSettings(), photos)


def print_times(folder: Path, size: tuple[int, int]) -> None:
    dataset, position = open_dataset(folder, "all"), count()
    plain, points_only = training_frames(folder, size), training_frames(folder, size, "unused")
    enlarged = training_frames(folder, (1333, 800))
    work = {
        "frame and boxes, no photo": (lambda: (dataset.frame(0, color=False), dataset.boxes(0)), 1),
        "frame and boxes": (lambda: (dataset.frame(0), dataset.boxes(0)), 1),
        "training sample, no photo": (lambda: points_only.sample(next(position)), 1),
        "training sample": (lambda: plain.sample(next(position)), 1),
        f"the same, in batches of {BATCH}": (lambda: plain[range(BATCH)], BATCH),
        "the same, photo enlarged to 800 high": (lambda: enlarged[range(BATCH)], BATCH),
    }
    yardstick = yardstick_seconds()
    print(f"{size[0]} x {size[1]}, {POINTS:,} points, one thread; yardstick {yardstick:.3f} s")
    print(f"{'work':40}{'ms a frame':>12}")
    for name, (load, frames) in work.items():
        print(f"{name:40}{1000 * median_seconds(load, 96 // frames) / frames:12.2f}")


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def print_memory(folder: Path, size: tuple[int, int]) -> None:
    """Runs in a process of its own, so that it starts with no freed memory to use again."""
    use_one_thread()
    before, start = resident_mib(), perf_counter()
    frames = training_frames(folder, size)
    seconds, opened = perf_counter() - start, resident_mib()
    for position in range(SAMPLES):
        frames.sample(position)
    pickled = len(pickle.dumps(frames.dataset)) / 2**20
    print(
        f"{len(frames.dataset):8,}{seconds:10.2f}{before:12.0f}{opened:12.0f}{resident_mib():20.0f}{pickled:14.2f}"
    )


def use_one_thread() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    source = parser.parse_args().source
    use_one_thread()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {frames: Path(scratch, str(frames)) for frames in (100, 10_000)}
        for frames, folder in folders.items():
            size = write_copies(source, folder, frames)
        print_times(folders[100], size)
        print(f"\n{'frames':>8}{'open, s':>10}{'MiB before':>12}{'MiB open':>12}", end="")
        print(f"{f'after {SAMPLES} samples':>20}{'pickled, MiB':>14}", flush=True)
        for folder in folders.values():
            process = multiprocessing.get_context("spawn").Process(target=print_memory, args=(folder, size))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
