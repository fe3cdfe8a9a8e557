"""How well and how fast a `Room` follows recordings, and how well `Frame.segment` finds objects' points.

walks FOLDER...     objects found in recordings that hold a truth.json, or ScanNet's objects.json
faults FOLDER...    the same with blurred photos, and with bad poses
changes FOLDER...   recordings of `python -m tools.scenes changes`
cost FOLDER         time and memory over 10,000 frames of one recording, played again and again
masks DATASET       a dataset of `python -m tools.scenes dataset`
"""

import argparse
import json
import pickle
from collections import Counter, defaultdict
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from time import process_time

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from rgbdet import Detector, Frame, Recording, Room, box_iou
from rgbdet.evaluation.rooms import COUNTS, score_room
from rgbdet.geometry.boxes import box_axes
from rgbdet.io.labels import boxes_from_json, read_labels
from rgbdet.workflows.export import Exporter

SCANNET_NAMES = {
    "table": ("desk", "night_stand", "stool"),
    "cabinet": ("dresser", "night_stand", "bookshelf", "shelves"),
}
BLURRED_SHARE, BLUR = 0.2, 0.05  # of the frames, and of a photo's width
BAD_SHARE, BAD_METRES, BAD_DEGREES = 0.1, 0.25, 8  # of the poses, and their standard deviations


def with_pose_errors(frame, rng, metres, degrees):
    frame, turn = copy(frame), Rotation.from_euler("z", rng.normal(0, degrees), degrees=True).as_matrix()
    frame.pose = frame.pose.copy()
    frame.pose[:3] = np.c_[
        turn @ frame.pose[:3, :3], frame.pose[:3, 3] + rng.normal(0, metres, 3) * (1, 1, 0.5)
    ]
    return frame


def blurred(frame):
    frame = copy(frame)
    frame.color = cv2.blur(frame.color, (round(BLUR * frame.color.shape[1]), 3))
    return frame


def merge(world, frames, detections):
    room = Room(world)
    for frame, boxes in zip(frames, detections, strict=True):
        room.add(frame, boxes)
    return room


def score(room, folder):
    if (folder / "truth.json").exists():
        return score_room(room.objects().boxes, read_labels(folder / "truth.json"))
    truth = read_labels(folder / "objects.json", np.eye(3))
    return score_room(room.objects().boxes, truth.ignoring(np.array(truth.labels) == "window"), SCANNET_NAMES)


def show_counts(rows):
    print(f"{'':<24}" + "".join(f"{key:>12}" for key in COUNTS))
    for name, counts in rows.items():
        print(f"{name:<24}" + "".join(f"{counts[key]:12}" for key in COUNTS))


class Bench:
    def __init__(self, options):
        self.options, self.detector = options, Detector.load(options.model, points_only_fallback=False)
        self.walk = cache(self.walk)

    def walk(self, folder):
        frames = list(recording := Recording(folder))
        return recording.world, frames, self.detector(frames)

    def walks(self):
        rows, total = {}, Counter()
        for folder in self.options.folders:
            room = merge(*self.walk(folder))
            rows[folder.name] = scores = score(room, folder)
            total.update({key: scores[key] for key in COUNTS})
            if self.options.out:
                Exporter(self.options.out / folder.name).save_room(room, folder.name)
        show_counts(rows | {"all": total})

    def faults(self):
        rows, rng = defaultdict(Counter), np.random.default_rng(0)
        for folder in self.options.folders:
            world, frames, found = self.walk(folder)
            cases = {
                "as recorded": (frames, found),
                "blurred photos": (
                    frames,
                    [
                        self.detector(blurred(frame)) if rng.random() < BLURRED_SHARE else boxes
                        for frame, boxes in zip(frames, found, strict=True)
                    ],
                ),
                "bad poses": (
                    [
                        with_pose_errors(frame, rng, BAD_METRES, BAD_DEGREES)
                        if rng.random() < BAD_SHARE
                        else frame
                        for frame in frames
                    ],
                    found,
                ),
            }
            for name, case in cases.items():
                scores = score(merge(world, *case), folder)
                rows[name].update({key: scores[key] for key in COUNTS})
        show_counts(rows)

    def changes(self):
        for folder in self.options.folders:
            story = json.loads((folder / "changes.json").read_text())
            phases, (world, frames, found), listed = story["phases"], self.walk(folder), []
            room = Room(world)
            for frame, boxes in zip(frames, found, strict=True):
                room.add(frame, boxes)
                listed.append(room.objects().boxes)

            def ids_at(place, phase, listed=listed, phases=phases):
                """For each frame of a phase, the listed ids where the chair stood in the phase `place`."""
                chair = boxes_from_json({"boxes": [phases[place]["chair"]]}, place, np.eye(3)).array
                shown = listed[slice(*phases[phase]["frames"])]
                return [each.ids[box_iou(each.array, chair)[:, 0] > 0.25].tolist() for each in shown]

            def seconds_until(states, wanted, rate=story["frame_rate"]):
                wrong = [index for index, ids in enumerate(states) if len(ids) != wanted]
                return "never" if len(states) - 1 in wrong else f"{(max(wrong, default=-1) + 2) / rate:.1f} s"

            hidden = [
                ids_at("watched", "watched")[-1],
                *ids_at("watched", "hidden"),
                *ids_at("watched", "shown again"),
            ]
            print(
                f"{folder.name}: ids around the time it is hidden: {sorted(set(map(tuple, hidden)))}. "
                f"Moved: gone from its old place after {seconds_until(ids_at('watched', 'moved'), 0)}, "
                f"listed once in its new one after {seconds_until(ids_at('moved', 'moved'), 1)}. "
                f"Removed: gone after {seconds_until(ids_at('moved', 'removed'), 0)}."
            )

    def cost(self):
        world, frames, found = self.walk(self.options.folders[0])
        start = process_time()
        self.detector(frames[:10])
        model, count = (process_time() - start) / 10, self.options.frames
        print(f"The model: {1000 * model:.0f} ms of CPU, {np.mean(list(map(len, found))):.0f} boxes a frame.")
        room, rng, stream = Room(world), np.random.default_rng(0), cycle(zip(frames, found, strict=True))
        for _ in range(5):
            spent = 0
            for frame, boxes in islice(stream, count // 5):
                # No lap is like another.
                frame = with_pose_errors(frame, rng, 0.01, 0.3)
                boxes = replace(
                    boxes,
                    array=boxes.array * np.c_[np.ones((len(boxes), 3)), rng.normal(1, 0.05, (len(boxes), 4))],
                )
                start = process_time()
                room.add(frame, boxes)
                spent += (process_time() - start) / (count // 5)
            room.cloud()
            print(
                f"To frame {room.frames:6}: {1000 * spent:5.1f} ms, {spent / model:.3f} of the model's; "
                f"{len(pickle.dumps(room)) / 1e6:5.1f} MB; {len(room.objects())} objects"
            )

    def masks(self):
        root, overlaps, spent = self.options.folders[0], defaultdict(list), []
        for name in (root / "val.txt").read_text().split()[:: self.options.every]:
            frame = Frame.read(
                root / f"depth/{name}.png", root / f"color/{name}.jpg", root / f"camera/{name}.json"
            )
            record = json.loads((root / f"labels/{name}.json").read_text())
            is_scored = np.array([not box.pop("ignore", False) for box in record["boxes"]], bool)
            truth, found = boxes_from_json(record, name), self.detector(frame)
            owners = cv2.imread(str(root / f"instances/{name}.png"), cv2.IMREAD_UNCHANGED).astype(int) - 1
            rows, columns = np.nonzero(frame.depth)
            points = (
                frame.camera.unproject(columns, rows, frame.depth[rows, columns])
                @ frame.upright_from_camera.T
            )
            for kind, boxes in (("true boxes", truth), ("detected boxes", found)):
                start = process_time()
                segmentation, iou = frame.segment(boxes), box_iou(truth.array, boxes.array)
                spent.append(process_time() - start)
                for index in np.flatnonzero(is_scored & (iou > 0.25).any(axis=1)):
                    box, true = boxes.array[best := iou[index].argmax()], owners[rows, columns] == index
                    inside = (np.abs((points - box[:3]) @ box_axes(box[None])[0].T) < box[3:6] / 2).all(
                        axis=1
                    )
                    masks = segmentation.mask(best)[rows, columns], inside
                    overlaps[kind].append(
                        [(each & true).sum() / max(1, (each | true).sum()) for each in masks]
                    )
        for kind, values in overlaps.items():
            own, inside = np.mean(values, axis=0)
            print(f"{len(values)} {kind}: mean IoU {own:.3f}; of all the points in the box {inside:.3f}")
        print(f"{1000 * np.mean(spent):.0f} ms of CPU a frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["walks", "faults", "changes", "cost", "masks"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--frames", type=int, default=10_000, help="for cost")
    parser.add_argument("--every", type=int, default=1, help="for masks: takes one frame in this many")
    parser.add_argument("--out", type=Path, help="for walks: saves each room's list and page")
    options = parser.parse_args()
    getattr(Bench(options), options.part)()


if __name__ == "__main__":
    main()
