"""Whole commands and their Python calls, on a small and a large input, each beside a baseline.

python benchmarks/commands.py DATASET [--model NAME|FILE] [--only PART ...] [--frames N]

`--model` runs the long inputs, and the bundled model the single frames. The part `memory` is run only if
named.
"""

import argparse
import json
import subprocess
import sys
from collections import deque
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from types import SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from timing import median_seconds, yardstick_seconds

from rgbdet import Boxes, Detector, Frame, Recording
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.confusion import confusion_matrix
from rgbdet.evaluation.scores import score_boxes
from rgbdet.io.folders import find_frames
from rgbdet.io.labels import read_predictions
from rgbdet.models.build import build_model
from rgbdet.training.recipe import load_recipe
from rgbdet.training.run_folder import RunFolder, TrainState
from rgbdet.viz.page import frame_page
from rgbdet.viz.pictures import draw_boxes
from rgbdet.workflows.detect import detect_frames, export_frames
from rgbdet.workflows.evaluate import evaluate_models
from rgbdet.workflows.explain import explain
from rgbdet.workflows.export import Exporter

sys.path.append(str(Path(__file__).parents[1]))
from tests.scenes import NARROW, SIZES, write_dataset
from tests.walks import CAMERA, Walk, box_walk, cast_depth, write_walk

# The kernel's own count for this process: getrusage's peak includes the parent's.
REPORT_AT_EXIT = """
import atexit, re, sys, time
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(time.process_time(), peak(), file=sys.stderr))
"""
FEW = 20


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float | None = None


def python(code, *arguments, output=subprocess.DEVNULL):
    start, command = perf_counter(), [sys.executable, "-c", REPORT_AT_EXIT + code, *map(str, arguments)]
    done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    cpu, kilobytes = map(float, done.stderr.split()[-2:])
    return Cost(perf_counter() - start, cpu, kilobytes / 1024)


def rgbdet(*arguments, **options):
    return python("from rgbdet.cli.app import main; main()", *arguments, **options)


def once(work):
    start, cpu = perf_counter(), process_time()
    work()
    return Cost(perf_counter() - start, process_time() - cpu)


def warm(work, repeats=5):
    cpus = []
    seconds = median_seconds(lambda: cpus.append(once(work).cpu), repeats)
    return Cost(seconds, np.median(cpus[1:]))


def show(work, cost, baseline, its):
    peak = f"{cost.megabytes:.0f}" if cost.megabytes else ""
    row = f"{work:<50}{cost.seconds:9.3f}{cost.cpu:9.3f}{peak:>6}{its.seconds:12.3f}{its.cpu:9.3f}"
    print(f"{row}{cost.seconds / its.seconds:7.2f}  {baseline}", flush=True)


class Bench:
    """A method a part, and the inputs that they share."""

    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.files, self.model = find_frames(options.dataset)[::-1], ["--model", options.model]

    def frames(self, count):
        """A labelled folder of links to the dataset's frames."""
        if not (root := self.scratch / f"{count} frames").exists():
            link_frames(root, self.options.dataset, self.files, count)
        return root

    @cached_property
    def singles(self):
        """By their sizes: a frame's folder, and one of the same frame enlarged as a phone's photo is."""
        files, large = self.files[0], self.scratch / "large"
        frame, size = Frame.read(files.depth, files.color, files.camera), (1920, 1440)
        large.mkdir()
        depth = cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST)
        cv2.imwrite(str(large / "depth.png"), np.rint(1000 * depth).astype(np.uint16))
        cv2.imwrite(str(large / "color.jpg"), cv2.resize(frame.color[..., ::-1], size))
        camera = frame.camera.resized(*size)
        stated = {key: getattr(camera, key) for key in ("width", "height", "fx", "fy", "cx", "cy")}
        (large / "camera.json").write_text(json.dumps(stated))
        return {"{} x {}".format(*frame.camera.size): self.frames(1), "1920 x 1440": large}

    @cached_property
    def bundled(self):
        return Detector.load()

    @cached_property
    def detector(self):
        return Detector.load(self.options.model)

    @cached_property
    def import_torch(self):
        return min(python("import torch") for _ in range(2))

    @cached_property
    def model_a_frame(self):
        frames = list(Recording(self.frames(FEW)))
        return np.array(warm(lambda: self.detector(frames), 1)[:2]) / FEW

    def model_alone(self, count):
        return "the model alone", Cost(*count * self.model_a_frame)

    def start(self):
        show("rgbdet --help", rgbdet("--help"), "python", python(""))
        cost = python("import rgbdet; rgbdet.Detector.load()")
        show("Detector.load() in a new process", cost, "import torch", self.import_torch)

    def frame(self):
        for size, folder in self.singles.items():
            ready = read(folder)
            alone, whole = warm(lambda f=ready: self.bundled(f)), warm(lambda f=folder: self.bundled(read(f)))
            show(f"reading and detecting, {size}", whole, "the model alone", alone)
            for name, more in (("", []), (" --out", ["--out", self.scratch / size])):
                cost = min(rgbdet("detect", folder, *more) for _ in range(2))
                show(f"rgbdet detect{name}, {size}", cost, "import torch", self.import_torch)

    def folder(self):
        for count in (FEW, self.options.frames):
            folder, alone = self.frames(count), self.model_alone(count)
            show(
                f"rgbdet detect --json, {count} frames",
                rgbdet("detect", folder, *self.model, "--json"),
                *alone,
            )
            cost = rgbdet("detect", folder, *self.model, "--out", self.scratch / f"out {count}")
            show(f"rgbdet detect --out, {count} frames", cost, *alone)
        for count in (FEW, self.options.frames // 5):
            recording, alone = Recording(self.frames(count)), self.model_alone(count)
            cost = once(lambda each=recording: deque(self.detector.stream(each), 0))
            show(f"detector.stream(Recording), {count} frames", cost, *alone)

    def files_only(self):
        """With a stand-in that takes no time, this is what a GPU would wait for."""
        count, boxes = self.options.frames // 10, self.bundled(read(self.frames(1)), min_score=0.1)
        instant = SimpleNamespace(is_2d=False, stream=lambda frames, **_: (boxes for _ in frames))
        for formats in (["json"], ["json", "png"]):
            recording = Recording(self.frames(count))
            serial, threaded = (Exporter(self.scratch / f"{way} {len(formats)}", formats) for way in "ab")
            loop = once(lambda r=recording, e=serial: [e.save(frame, boxes) for frame in r])
            found = detect_frames(recording.sources(), lambda: instant, on_gpu=True)
            outcomes = export_frames(found, threaded, on_gpu=True)
            cost = once(lambda each=outcomes: deque(each, 0))
            show(f"no model: {count} frames to {', '.join(formats)}", cost, "a plain loop", loop)

    def bag(self):
        camera, poses = CAMERA.resized(640, 480), box_walk(FEW).poses
        depths = [cast_depth(pose, camera=camera) for pose in poses]
        photo = cv2.resize(read(self.frames(1)).color, camera.size)
        for count in (FEW, self.options.frames // 5):
            order = np.arange(count) % FEW
            walk = Walk([depths[index] for index in order], [photo] * count, poses[order], camera)
            path = write_walk("ROS 2 MCAP", self.scratch / f"bag {count}", walk)
            cost = rgbdet("detect", path, *self.model, "--room", "--json")
            show(f"rgbdet detect --room, a bag of {count} frames", cost, *self.model_alone(count))

    def pictures(self):
        for size, folder in self.singles.items():
            boxes, path = self.bundled(read(folder), min_score=0.1), self.scratch / "picture.png"

            def timed(work, folder=folder):
                # A frame keeps its points, so each call gets a new one.
                frames = [read(folder) for _ in range(6)]
                return warm(lambda: work(frames.pop()))

            photo = "the photo as a PNG", timed(lambda frame, path=path: cv2.imwrite(str(path), frame.color))
            show(f"a picture, {size}", timed(lambda f, b=boxes, p=path: draw_boxes(f, {"": b}, p)), *photo)
            show(f"an HTML page, {size}", timed(lambda f, b=boxes: frame_page(f, b)), *photo)

    def evaluate(self):
        lines = self.scratch / "found.jsonl"
        for count in (FEW, self.options.frames // 5):
            command, alone = ["evaluate", self.frames(count), "--split", "all"], self.model_alone(count)
            show(f"rgbdet evaluate, {count} frames", rgbdet(*command, *self.model), *alone)
        dataset, alone = open_dataset(self.frames(FEW), "all"), self.model_alone(FEW)
        show(
            f"evaluate_models, {FEW} frames", once(lambda: evaluate_models(dataset, [self.detector])), *alone
        )
        with lines.open("w") as file:
            rgbdet("detect", dataset.root, *self.model, "--json", "--min-score", 0, output=file)
        for name, more in (("", []), (" --out", ["--out", self.scratch / "report"])):
            cost = rgbdet("evaluate", dataset.root, "--split", "all", "--predictions", lines, *more)
            show(
                f"rgbdet evaluate --predictions{name}, {FEW} frames", cost, "import torch", self.import_torch
            )
        plain = warm(lambda: list(map(json.loads, lines.read_text().splitlines())))
        show(f"read_predictions, {FEW} frames", warm(lambda: read_predictions(lines)), "json.loads", plain)

    def scoring(self):
        rng, classes, seconds = np.random.default_rng(0), tuple("abcdefghij"), yardstick_seconds()
        for true_count in (4, 20):
            frames = tuple(zip(*(scored_frame(rng, true_count, classes) for _ in range(500)), strict=True))
            for work in (score_boxes, confusion_matrix):
                cost = warm(lambda work=work, frames=frames: work(*frames, classes), 3)
                name = f"{work.__name__}, 500 x 1,000 boxes, {true_count} true"
                show(name, cost, "a yardstick", Cost(seconds, np.nan))

    def explain(self):
        for size, folder in self.singles.items():
            cost = rgbdet("explain", folder, "--min-score", 0.1, "--out", self.scratch / f"explained {size}")
            show(f"rgbdet explain, {size}", cost, "import torch", self.import_torch)
            frame = read(folder)
            cost, alone = (
                warm(lambda w=way, f=frame: w(self.bundled, f), 2) for way in (explain, Detector.__call__)
            )
            show(f"explain, {size}", cost, "the model alone", alone)

    def saving(self):
        path, run = self.scratch / "model", RunFolder(self.scratch / "state")
        for recipe in ("votenet", "fcaf3d"):
            model = build_model(load_recipe(recipe).model, list(SIZES))
            optimizer = torch.optim.AdamW(model.parameters())
            sum(weights.sum() for weights in model.parameters()).backward()
            optimizer.step()
            size, state = f"{sum(each.nbytes for each in model.parameters()) >> 20} MB", model.state_dict()
            whole, pickled = [state, optimizer.state_dict()], self.scratch / "pickled"
            rows = {
                "Detector.save": (lambda m=model: Detector(m).save(path), state),
                "saving a run": (lambda m=model, o=optimizer: run.save(m, o, TrainState()), whole),
            }
            for name, (work, content) in rows.items():
                plain = warm(lambda c=content, p=pickled: torch.save(c, p), 1)
                show(f"{name}, {size}", warm(work, 1), "torch.save, not synced", plain)
            cost = warm(lambda m=model, o=optimizer: run.restore(m, o), 1)
            show(f"restoring a run, {size}", cost, "torch.load", warm(lambda p=pickled: torch.load(p), 1))
        command = [
            "train",
            "votenet",
            write_dataset(self.scratch / "rooms", 2),
            "--out",
            self.scratch / "run",
        ]
        for name in ("one step, saved", "resumed at its end"):
            show(f"rgbdet train, {name}", rgbdet(*command, "epochs=1"), "import torch", self.import_torch)

    def memory(self):
        """A narrow model on small frames, so that a leak would show beside them."""
        rooms, model = write_dataset(self.scratch / "small", 10), self.scratch / "narrow.safetensors"
        settings = load_recipe("votenet", [*NARROW, "model.selection.default_min_score=0.1"]).model
        Detector(build_model(settings, list(SIZES))).save(model)
        for count in (self.options.frames, 10 * self.options.frames):
            link_frames(folder := self.scratch / f"{count} small", rooms, find_frames(rooms), count)
            cost = rgbdet("detect", folder, "--model", model, "--out", folder / "out", "--format", "json,csv")
            show(f"rgbdet detect --out, {count} small frames", cost, "import torch", self.import_torch)


def read(folder):
    (frame,) = Recording(folder)
    frame.notes  # noqa: B018
    return frame


def link_frames(root, dataset, files, count):
    for index, each in enumerate(islice(cycle(files), count)):
        paths = each.depth, each.color, each.camera, dataset / f"labels/{each.name}.json"
        for kind, path in zip(("depth", "color", "camera", "labels"), paths, strict=True):
            (root / kind).mkdir(parents=True, exist_ok=True)
            (root / kind / f"{index:05}{path.suffix}").symlink_to(path.resolve())


def scored_frame(rng, true_count, classes):
    """Detections as VoteNet gives them, 100 boxes once a class with half near a true one, and the truth."""
    true, far = np.split(
        rng.uniform([-3, 1, -1, 0.4, 0.4, 0.4, -3], [3, 6, 0, 2, 2, 1.2, 3], (true_count + 50, 7)),
        [true_count],
    )
    rows = np.tile(np.r_[rng.choice(true, 50) + rng.normal(0, 0.1, (50, 7)), far], (len(classes), 1))
    found = Boxes(rows, np.repeat(np.arange(len(classes)), 100), rng.random(len(rows)) ** 8, classes)
    return found, Boxes(true, rng.integers(len(classes), size=true_count), np.ones(true_count), classes)


def main():
    parts = "start frame folder files_only bag pictures evaluate scoring explain saving".split()  # noqa: SIM905
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path, help="labelled frames in the project's layout")
    parser.add_argument("--model", default="votenet")
    parser.add_argument("--only", nargs="+", choices=[*parts, "memory"], default=parts)
    parser.add_argument("--frames", type=int, default=1000, help="of the long folder; other inputs scale")
    options = parser.parse_args()
    print(f"Yardstick: {yardstick_seconds():.3f} s. A command's time includes its start.")
    print(f"{'work':<50}{'seconds':>9}{'CPU':>9}{'MB':>6}{'baseline, s':>12}{'CPU':>9}{'ratio':>7}  baseline")
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for part in options.only:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
