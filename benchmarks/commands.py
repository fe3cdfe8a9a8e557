"""Each feature through the command and through Python, on a small and a large input.

python benchmarks/commands.py DATASET RECORDING [--only FEATURE ...] [--no-command] [--profile]

DATASET has labelled frames in the project's layout, and RECORDING has frames with poses. A command's time is
its whole process. In Python the model is loaded, and each call reads the same files and writes the same
results. `memory` is run only if named. The first run after installing also compiles kernels, so discard it.
"""

import argparse
import cProfile
import json
import logging
import os
import pstats
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import count, cycle, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import NamedTuple

import cv2
import numpy as np
from timing import yardstick_seconds

from rgbdet import Detector, Frame, Recording, Room
from rgbdet.data.datasets import open_dataset
from rgbdet.io.cameras import write_camera
from rgbdet.io.folders import find_frames
from rgbdet.io.labels import boxes_to_json, write_labels
from rgbdet.io.ply_writer import encode_ply
from rgbdet.workflows.evaluate import evaluate_models, evaluate_predictions
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.train import train

# The kernel's own count for this process: getrusage's peak includes the parent's.
COMMAND = """
import atexit, re, sys, time
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(time.process_time(), peak(), file=sys.stderr))
from rgbdet.cli.app import main
main()
"""
SIZES = {"640 x 480": (640, 480), "1920 x 1440": (1920, 1440)}
BOXES = 40
NAMES = [
    ["piano"],
    [*map(" ".join, product(["toy", "old", "big", "tin"], ["drum", "robot", "globe", "boat", "horn"]))],
]


class Case(NamedTuple):
    """One input of one feature."""

    size: str
    call: Callable[[], object]
    command: list
    """The arguments of `rgbdet`."""


class Features:
    """Each feature's method yields its small case and then its large one."""

    def __init__(self, options, scratch):
        self.options, self.scratch, self._numbers = options, scratch, count()
        self.files = find_frames(options.dataset)[::-7]
        self.bundled, self.fast = Detector.load(), Detector.load("bundled-fast")
        for detector in (self.bundled, self.fast):
            list(detector.stream(Recording(self.linked(3)), overlap=True))

    def frame(self):
        for size, folder in self.singles.items():
            yield Case(size, lambda f=folder: self.bundled(read(f)), ["detect", folder])

    def new_names(self):
        """They are not in the cache, so the text model is loaded and run."""
        for names in NAMES:
            yield self._typed(names, f"{len(names)} names", "a {} of wood", "a {} of steel")

    def typed_names(self):
        for names in NAMES:
            self.bundled.with_classes([f"a {name} of wood" for name in names])
            yield self._typed(names, f"{len(names)} names", "a {} of wood", "a {} of wood")

    def _typed(self, names, size, in_python, in_command):
        folder = self.singles["640 x 480"]
        return Case(
            size,
            lambda: self.bundled(read(folder), classes=list(map(in_python.format, names))),
            ["detect", folder, "--classes", ",".join(map(in_command.format, names))],
        )

    def pictures(self):
        return self._saving("png")

    def pages(self):
        return self._saving("html")

    def points(self):
        """Each box's own points, and the mask."""
        return self._saving("mask", "points")

    def _saving(self, *formats):
        for size, folder in self.singles.items():
            scores = self.bundled(read(folder), min_score=1e-9).scores[:BOXES]

            def call(folder=folder, least=scores[-1]):
                frame = read(folder)
                Exporter(self.new_path(), formats).save(frame, self.bundled(frame, min_score=least))

            options = [
                "--min-score",
                0.999 * scores[-1],
                "--format",
                ",".join(formats),
                "--out",
                self.new_path(),
            ]
            yield Case(f"{len(scores)} boxes, {size}", call, ["detect", folder, *options])

    def rooms(self):
        """With `bundled-fast`."""
        for every in (10, 1):
            recording = Recording(self.options.recording, every=every)

            def call(recording=recording):
                room, frames = Room(recording.world), deque()
                taken = (frames.append(frame) or frame for frame in recording)
                for boxes in self.fast.stream(taken, overlap=True):
                    room.add(frames.popleft(), boxes)
                return room.objects()

            options = ["--every", every, "--model", "bundled-fast", "--room"]
            yield Case(f"{len(recording)} frames", call, ["detect", recording.path, *options])

    def scans(self):
        """The recording as one cloud, and nine copies of that side by side."""
        recording, rng = Recording(self.options.recording, every=3), np.random.default_rng(0)
        upright = recording.world.upright_from_world
        parts = [(f.draw_points(20_000, rng) @ f.upright_from_camera, f.pose) for f in recording]
        room = np.concatenate([(x @ pose[:3, :3].T + pose[:3, 3]) @ upright.T for x, pose in parts])
        for side in (1, 3):
            shifts = np.array([*product(range(side), range(side), [0])]) * np.ptp(room, axis=0)
            points, path = (room + shifts[:, None]).reshape(-1, 3), self.new_path().with_suffix(".ply")
            path.write_bytes(encode_ply(points.astype(np.float32), None))
            size = "{:.1f} million points, {:.0f} x {:.0f} m".format(
                len(points) / 1e6, *np.ptp(points, axis=0)
            )
            yield Case(size, lambda p=path: self.bundled(Frame.read(p)), ["detect", path])

    def clicks(self):
        """One new class, clicked once in each frame, on the model's best box."""
        for frames in (2, 12):
            folder = self.linked(frames, ("depth", "color", "camera"))
            (folder / "labels").mkdir()
            for frame in Recording(folder):
                u, v, w = frame.projection @ np.r_[self.fast(frame, min_score=1e-9).centers[0], 1]
                point = np.clip([u / w, v / w], 5, np.array(frame.color.shape[1::-1]) - 5).tolist()
                clicked = {"boxes": [{"label": "gadget", "point_2d": point}]}
                (folder / "labels" / f"{frame.name}.json").write_text(json.dumps(clicked))
            command = ["train", "finetune", folder, "--out", self.new_path()]
            yield Case(f"{frames} frames", lambda f=folder: train("finetune", f, self.new_path()), command)

    def evaluate(self):
        """With `bundled-fast`, against true boxes of all its classes."""
        for frames in (10, 100):
            dataset = self.relabelled(frames)
            command = ["evaluate", dataset.root, "--split", "all", "--model", "bundled-fast"]
            yield Case(f"{frames} frames", lambda d=dataset: evaluate_models(d, [self.fast]), command)

    def predictions(self):
        """Scoring a file that has every box of each frame, once for each class."""
        for frames in (10, 400):
            dataset, path = self.relabelled(frames), self.new_path()
            lines = cycle([json.dumps(boxes_to_json(boxes, "@")) for boxes in self.found])
            path.write_text("\n".join(next(lines).replace("@", name, 1) for name in dataset.names))
            command = ["evaluate", dataset.root, "--split", "all", "--predictions", path]
            size = f"{frames} frames, {path.stat().st_size / 1e6:.0f} MB"
            yield Case(size, lambda d=dataset, p=path: evaluate_predictions(d, p), command)

    def training(self):
        """`votenet-small` in steps of 8 frames, with loading, one validation of 2 frames, and saving."""
        folder = self.linked(16)
        for split in ("train", "val"):
            (folder / f"{split}.txt").write_text("\n".join(f"{index:05}" for index in range(16)))
        for epochs in (1, 8):
            changes = [f"epochs={epochs}", "validations=1", "validation_frames=2"]
            yield Case(
                f"{2 * epochs} steps",
                lambda c=changes: train("votenet-small", folder, self.new_path(), overrides=c),
                ["train", "votenet-small", folder, "--out", self.new_path(), *changes],
            )

    def memory(self):
        """Only the command's peak matters here."""
        for frames in (500, 5000):
            options = ["--model", "bundled-fast", "--format", "json,csv", "--out", self.new_path()]
            yield Case(f"{frames} frames", lambda: None, ["detect", self.linked(frames), *options])

    def new_path(self):
        return self.scratch / str(next(self._numbers))

    def linked(self, frames, parts=("depth", "color", "camera", "labels"), distinct=None):
        """A folder of links to the dataset's frames."""
        root = self.new_path()
        for index, each in enumerate(islice(cycle(self.files[:distinct]), frames)):
            paths = {"depth": each.depth, "color": each.color, "camera": each.camera}
            for part in parts:
                path = paths.get(part) or self.options.dataset / f"labels/{each.name}.json"
                (root / part).mkdir(parents=True, exist_ok=True)
                (root / part / f"{index:05}{path.suffix}").symlink_to(path.resolve())
        return root

    @cached_property
    def found(self):
        """Every box of the first ten frames."""
        return self.bundled(Recording(self.linked(10)), min_score=0)

    def relabelled(self, frames):
        """A dataset whose true boxes are twenty of the model's own in each frame."""
        root, rng = self.linked(frames, ("depth", "color", "camera"), 10), np.random.default_rng(0)
        for index, boxes in zip(range(frames), cycle(self.found)):
            true = boxes[: min(200, len(boxes)) : 10]
            true = replace(true, class_ids=rng.integers(len(true.classes), size=len(true)))
            write_labels(root / "labels" / f"{index:05}.json", true)
        return open_dataset(root, "all")

    @cached_property
    def singles(self):
        """By size, the folder of one busy frame: as a depth camera gives it, and as large as a phone's."""
        busiest = np.argmax([len(self.bundled.shown(boxes, 1e-9)) for boxes in self.found])
        frame, folders = list(Recording(self.linked(10)))[busiest], {}
        for name, size in SIZES.items():
            (folder := folders.setdefault(name, self.new_path())).mkdir()
            depth = cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST)
            cv2.imwrite(str(folder / "depth.png"), np.rint(1000 * depth).astype(np.uint16))
            cv2.imwrite(str(folder / "color.jpg"), cv2.resize(frame.color[..., ::-1], size))
            write_camera(folder / "camera.json", frame.camera.resized(*size))
        self.bundled(read(folder))
        return folders


def read(folder):
    (frame,) = Recording(folder)
    return frame


def time_call(call):
    """Wall and CPU seconds."""
    start, cpu = perf_counter(), process_time()
    call()
    return perf_counter() - start, process_time() - cpu


def time_command(arguments):
    """Wall and CPU seconds, and the peak in MB."""
    start, command = perf_counter(), [sys.executable, "-c", COMMAND, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    cpu, kilobytes = map(float, done.stderr.split()[-2:])
    return perf_counter() - start, cpu, kilobytes / 1024


def main():
    usual = (
        "frame new_names typed_names pictures pages points rooms scans clicks evaluate predictions training"
    )
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*usual.split(), "memory"], default=usual.split())
    parser.add_argument("--no-command", action="store_true", help="time only the Python calls")
    parser.add_argument(
        "--profile", action="store_true", help="show where each call's own thread spends its time"
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"A yardstick is {1000 * yardstick_seconds():.0f} ms. Each figure is one run.")
    print(f"{'':46}{'Python, s':>10}{'CPU':>7}{'command, s':>12}{'CPU':>7}{'MB':>6}")
    with TemporaryDirectory() as scratch:
        features = Features(options, Path(scratch))
        os.environ["RGBDET_CACHE"] = scratch
        for name in options.only:
            for size, call, command in getattr(features, name)():
                profile = cProfile.Profile()
                times = time_call(lambda p=profile, c=call: p.runcall(c) if options.profile else c())
                row = "{:13}{:33}{:10.2f}{:7.2f}".format(name, size, *times)
                if not options.no_command:
                    row += "{:12.2f}{:7.2f}{:6.0f}".format(*time_command(command))
                print(row, flush=True)
                if options.profile:
                    pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(30)


if __name__ == "__main__":
    main()
