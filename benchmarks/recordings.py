"""A room's merged objects against those of single frames.

python tools/render_walk.py walk
python benchmarks/recordings.py walk [--model NAME|FILE]
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from rgbdet import Boxes, Detector, Recording, Room, box_iou
from rgbdet.evaluation.scores import score_boxes
from rgbdet.geometry.merging import Objects, in_world
from rgbdet.io.labels import read_labels

sys.path.append(str(Path(__file__).parents[1]))
from tests.walks import in_room, true_boxes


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("walk", type=Path, help="what tools/render_walk.py wrote")
    parser.add_argument("--model")
    options = parser.parse_args()
    truth = read_labels(options.walk / "truth.json")
    compare_with_single_frames(options.walk, Detector.load(options.model), truth)


if __name__ == "__main__":
    main()
