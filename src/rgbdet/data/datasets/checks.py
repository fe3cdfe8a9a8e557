"""Counts of a dataset's labels, and the labels that cannot be right."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rgbdet.data.datasets.base import Dataset
from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes, box_iou
from rgbdet.io.labels import class_letters
from rgbdet.ops import count_points_in_boxes
from rgbdet.progress import track

log = logging.getLogger(__name__)

EMPTY, REPEATED, WRONG_SIZE = (
    "holds no point",
    "repeats an earlier box",
    "is under 2 mm thick or over 15 m long",
)
# The thinnest and longest box, in metres, that is plausible indoors.
_SIZES = (0.002, 15.0)
# Two real objects cannot overlap this much.
_DUPLICATE_IOU = 0.95
# This many points fall in nearly every box, so the whole cloud seldom has to be computed.
_FIRST_SAMPLE = 5000


@dataclass(frozen=True)
class Fault:
    """One box that is probably mislabelled."""

    frame: str
    box: int
    """Counted from 1, in the order of the frame's labels."""
    label: str
    problem: str

    @property
    def place(self) -> str:
        """The frame, the box's number and its class, for a message."""
        return f"{self.frame} box {self.box} ({self.label})"


@dataclass(frozen=True)
class LabelReport:
    """What `check_labels` found."""

    labels: dict[str, list[str]]
    """The class of each box, by frame."""
    faults: list[Fault]

    def counts(self, frames: Sequence[str]) -> Counter[str]:
        """The number of boxes of each class in the frames with these names."""
        return Counter(label for frame in frames for label in self.labels[frame])


def check_labels(dataset: Dataset, *, max_frames: int | None = None) -> LabelReport:
    """Reads every label file, and logs a warning for each kind of fault. An unusable file raises.

    With `max_frames`, boxes are compared with the points of only that many frames, evenly spaced.
    """
    step = -(-len(dataset) // (max_frames or len(dataset)))
    labels, faults, compared = {}, [], 0
    for index, name in enumerate(track(dataset.names, "Checking labels", len(dataset))):
        boxes = dataset.boxes(index)
        labels[name] = boxes.labels
        frame = dataset.frame(index, color=False) if len(boxes) and index % step == 0 else None
        compared += 0 if frame is None else len(boxes)
        for problem, found in _problems(boxes, frame):
            faults += [
                Fault(name, box + 1, boxes[box].label, problem) for box in np.flatnonzero(found).tolist()
            ]
    report = LabelReport(labels, faults)
    for warning in (
        *_box_warnings(faults, compared),
        *_class_warnings(dataset, report.counts(dataset.names)),
    ):
        log.warning(warning)
    return report


def _problems(boxes: Boxes, frame: Frame | None) -> Iterator[tuple[str, np.ndarray]]:
    yield WRONG_SIZE, (boxes.sizes.min(axis=1) < _SIZES[0]) | (boxes.sizes.max(axis=1) > _SIZES[1])
    if len(boxes) > 1:
        same = (box_iou(boxes.array, boxes.array) > _DUPLICATE_IOU) & (
            boxes.class_ids[:, None] == boxes.class_ids
        )
        yield REPEATED, np.tril(same, -1).sum(axis=1) > 0
    if frame is not None:
        empty = np.ones(len(boxes), bool)
        if frame.point_count:
            empty = _holds_none(boxes, frame.draw_points(_FIRST_SAMPLE, np.random.default_rng(0)))
        yield EMPTY, _holds_none(boxes, frame.points) if empty.any() and frame.point_count else empty


def _holds_none(boxes: Boxes, points: np.ndarray) -> np.ndarray:
    rows = torch.tensor(boxes.array, dtype=torch.float32)
    return count_points_in_boxes(torch.tensor(points)[None], rows[None])[0].numpy() == 0


def _box_warnings(faults: list[Fault], compared: int) -> Iterator[str]:
    for problem in (EMPTY, REPEATED, WRONG_SIZE):
        if places := [fault.place for fault in faults if fault.problem == problem]:
            others = f" and {len(places) - 3} more" if len(places) > 3 else ""
            yield f"A box {problem}: {', '.join(places[:3])}{others}."
            if problem == EMPTY and len(places) > compared / 2:
                yield (
                    f"{len(places)} of {compared} boxes hold no point, so labels and frames do not fit. "
                    "Check the labels' upright_from_camera, and the cameras' intrinsics and depth unit."
                )


def check_split(training: Dataset, validation: Dataset) -> None:
    """Refuses an automatic split that leaves all the labels of a class to the validation frames."""
    if not training.split_is_stated and (lost := _labelled(validation) - _labelled(training)):
        raise InputError(
            f"Every label of {min(lost)!r} in {training.root} is in a frame that the automatic split keeps "
            "for validation, so it could not be learnt. Label it in more frames, or list other validation "
            "frames in val.txt."
        )


def _labelled(dataset: Dataset) -> set[str]:
    """The classes that have a box or a click."""
    frames = range(len(dataset))
    clicked = {click.label for index in frames for click in dataset.clicks(index)}
    return clicked.union(*(dataset.boxes(index).labels for index in frames))


def _class_warnings(dataset: Dataset, counts: Counter[str]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for name in dataset.classes:
        if (first := spellings.setdefault(class_letters(name), name)) != name:
            yield f"{first!r} and {name!r} are two classes. If they are one, spell them alike in the labels."
    unused = ", ".join(repr(name) for name in dataset.classes if not counts[name])
    if unused and dataset.split == "train":
        yield (
            f"Classes with no boxes in the training frames cannot be learnt: {unused}. Label them in more "
            "frames, or choose the validation frames in val.txt."
        )
    elif unused:
        yield f"Classes with no boxes: {unused}."
