"""Merged objects against single frames, the same walk in every format, and memory and time by length.

python tools/render_walk.py walk
python benchmarks/recordings.py walk [--model NAME|FILE]
"""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import yardstick_seconds

from rgbdet import Boxes, Detector, Recording, Room, box_iou
from rgbdet.evaluation.scores import score_boxes
from rgbdet.geometry.merging import Objects, in_world
from rgbdet.io.labels import read_labels

sys.path.append(str(Path(__file__).parents[1]))
from tests.walks import FORMATS, Walk, in_room, true_boxes, write_walk

# The kernel's own count for this process: getrusage's peak includes the parent's.
MEASURED_COMMAND = """
import atexit, re, time
from rgbdet.cli.app import main
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), time.process_time()))
main()
"""


def read_walk(folder: Path) -> Walk:
    frames = list(Recording(folder))
    depths = [np.rint(1000 * frame.depth).astype(np.uint16) for frame in frames]
    return Walk(depths, [f.color for f in frames], np.array([f.pose for f in frames]), frames[0].camera)


def show_scores(what: str, found: list[Boxes], truths: list[Boxes], classes: list[str]) -> None:
    summary = score_boxes(found, truths, classes).summary()
    print(f"{what:<44}{summary['mAP@0.25']:9.1f}{summary['mAP@0.5']:9.1f}", flush=True)


def once_a_class(objects: Objects) -> Boxes:
    rows, class_ids = np.nonzero(objects.class_scores)
    return replace(objects.boxes[rows], class_ids=class_ids, scores=objects.class_scores[rows, class_ids])


def compare_with_single_frames(folder: Path, detector: Detector, truth: Boxes) -> None:
    """A frame is scored on the furniture whose centre is in view, and on any other that it finds."""
    print(f"{'':<44}{'mAP@0.25':>9}{'mAP@0.5':>9}")
    recording = Recording(folder)
    for min_score, shown in ((0, "every box, once a class"), (None, "the default score")):
        room, singles, truths = Room(recording.world), [], []
        for frame in recording:
            room.add(frame, boxes := detector(frame, min_score=min_score))
            singles.append(single := in_world(boxes, frame.pose, np.eye(3)))
            in_view = true_boxes(frame.pose, frame.upright_from_camera, truth, frame.camera).labels
            is_found = (box_iou(truth.array, single.array) > 0.25) & (single.scores > 0.5)
            truths.append(truth[np.isin(truth.labels, in_view) | is_found.any(axis=1)])
        merged = in_room(once_a_class(room.objects()) if min_score == 0 else room.objects().boxes, np.eye(4))
        show_scores(f"{shown}: single frames", singles, truths, truth.labels)
        show_scores(f"{shown}: merged", [merged], [truth], truth.labels)

    print(f"\n{'true object':<14}{'frames':>8}{'found':>7}   listed as")
    overlaps = box_iou(truth.array, merged.array)
    for index, label in enumerate(truth.labels):
        in_view = sum(label in each.labels for each in truths)
        found = sum((box_iou(truth.array[index], each.array) > 0.25).any() for each in singles)
        matches = np.flatnonzero(overlaps[index] > 0.25)
        listed = ", ".join(f"{merged.labels[each]} (IoU {overlaps[index, each]:.2f})" for each in matches)
        print(f"{label:<14}{in_view:8}{found:7}   {listed or 'nothing'}")
    print(f"listed objects that are not there: {np.sum(overlaps.max(axis=0) <= 0.25)}")


def compare_formats(walk: Walk, detector: Detector, scratch: Path) -> None:
    print(f"\n{'format':<16}{'objects':>8}{'same classes':>14}{'lowest IoU with the first':>27}")
    first = None
    for kind, (_, world_from_room) in FORMATS.items():
        recording = Recording(write_walk(kind, scratch / kind, walk))
        room = Room(recording.world)
        for frame in recording:
            room.add(frame, detector(frame))
        merged = in_room(room.objects().boxes, world_from_room)
        first = merged if first is None else first
        same = sorted(merged.labels) == sorted(first.labels)
        lowest = box_iou(first.array, merged.array).max(axis=1, initial=0).min(initial=1)
        print(f"{kind:<16}{len(merged):8}{'yes' if same else 'no':>14}{lowest:27.2f}", flush=True)


def compare_lengths(walk: Walk, options: argparse.Namespace, scratch: Path) -> None:
    print(f"\n{options.format:<16}{'peak MB':>8}{'CPU s':>8}{'ms an added frame':>19}")
    before = None
    for count in options.lengths:
        # There and back, as often as it takes.
        last = len(walk.poses) - 1
        order = np.abs((np.arange(count) + last) % (2 * last) - last)
        depths, photos = ([images[index] for index in order] for images in walk[:2])
        path = write_walk(
            options.format, scratch / str(count), Walk(depths, photos, walk.poses[order], walk.camera)
        )
        command = [sys.executable, "-c", MEASURED_COMMAND, "detect", path, "--room", "--json"]
        command += ["--model", options.model] if options.model else []
        output = subprocess.run(command, check=True, capture_output=True).stdout
        kilobytes, seconds = map(float, output.split()[-2:])
        added = "" if before is None else f"{1000 * (seconds - before[1]) / (count - before[0]):.0f}"
        print(f"{f'{count} frames':<16}{kilobytes / 1024:8.0f}{seconds:8.1f}{added:>19}", flush=True)
        before = count, seconds


def main() -> None:
    parts = ["scores", "formats", "lengths"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("walk", type=Path, help="what tools/render_walk.py wrote")
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--lengths", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--format", choices=FORMATS, default="ROS 2 MCAP", help="of the long recordings")
    options = parser.parse_args()
    walk, detector = read_walk(options.walk), Detector.load(options.model)
    print(f"yardstick {yardstick_seconds() * 1000:.0f} ms; frames of {walk.camera.size}\n")
    with TemporaryDirectory() as scratch:
        if "scores" in options.only:
            compare_with_single_frames(options.walk, detector, read_labels(options.walk / "truth.json"))
        if "formats" in options.only:
            compare_formats(walk, detector, Path(scratch))
        if "lengths" in options.only:
            compare_lengths(walk, options, Path(scratch))


if __name__ == "__main__":
    main()
