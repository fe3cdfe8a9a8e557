"""A user's labels, completed by a model: clicks become 3D boxes, and its own classes get pseudo-labels."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rgbdet.data.datasets.base import Dataset
from rgbdet.data.datasets.relabelled import Relabelled
from rgbdet.data.lifting import Lifter, Missed
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.detector import Detector
from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes, box_iou
from rgbdet.io.atomic import write_bytes, write_text
from rgbdet.io.class_names import find_spelling
from rgbdet.io.clicks import Click
from rgbdet.io.labels import boxes_from_json, boxes_to_json, write_labels
from rgbdet.io.reading import check_version, read_json
from rgbdet.progress import track
from rgbdet.viz.clicks import render_clicks
from rgbdet.viz.pictures import encode_png

logger = logging.getLogger(__name__)

VERSION = 1
CLICKED = "clicked"
"""The field of `Boxes.data` with the (N, 3) point that was clicked on each, or NaN. It is not saved."""
_DOUBTFUL = 0.4
"""Of the model's default threshold. A detection that scores between the two is a region to ignore."""
_SAME_OBJECT_IOU = 0.25
"""A detection that overlaps a user's box more is that object under an old name, and is dropped."""


class Completed(NamedTuple):
    """Labels with 3D boxes only, by each frame's name."""

    classes: tuple[str, ...]
    boxes: dict[str, Boxes]

    def applied_to(self, dataset: Dataset) -> Dataset:
        """The dataset with these labels. A frame that they lack has none."""
        return Relabelled(
            dataset, self.classes, [self.boxes.get(n, Boxes.from_labels()) for n in dataset.names]
        )

    def save(self, path: Path) -> None:
        """Writes the classes and every frame's labels as one JSON file."""
        frames = {name: boxes_to_json(each, scores=False, corners=False) for name, each in self.boxes.items()}
        write_text(path, json.dumps({"version": VERSION, "classes": self.classes, "frames": frames}))

    @classmethod
    def read(cls, path: Path) -> "Completed":
        """Reads a file that `save` wrote."""
        record = read_json(path)
        try:
            check_version(record["version"], VERSION, path)
            frames = {name: boxes_from_json(each, path) for name, each in record["frames"].items()}
            return cls(tuple(record["classes"]), frames)
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Choose a new folder for --out.") from None


class _ClickedFrame(NamedTuple):
    """What a picture of a frame's clicks is drawn from. The frame itself is read again."""

    dataset: Dataset
    position: int
    clicks: list[Click]
    hits: list[bool]
    boxes: Boxes


class Completer:
    """Completes frames' labels.

    Args:
        detector: the model that proposes the boxes.
        own: the classes that the user has labelled.
        keeps_classes: the result has the model's classes too, and a label that spells one of them is that.
    """

    def __init__(self, detector: Detector, own: Sequence[str], *, keeps_classes: bool) -> None:
        self._detector, old = detector, detector.classes if keeps_classes else ()
        spelt = {name: find_spelling(name, old) for name in own}
        self._renamed = {name: name if index is None else old[index] for name, index in spelt.items()}
        self.completed = Completed(tuple(dict.fromkeys([*old, *self._renamed.values()])), {})
        self._clicked: list[_ClickedFrame] = []

    def add(self, dataset: Dataset, pseudo_labelled: Sequence[str] = ()) -> None:
        """Adds the frames to `completed`, with the model's boxes of the `pseudo_labelled` classes."""
        for index, name in enumerate(track(dataset.names, "Completing labels", len(dataset))):
            if name not in self.completed.boxes:
                self.completed.boxes[name] = self._complete(dataset, index, pseudo_labelled)

    def save_pictures(self, folder: Path) -> None:
        """For each frame with clicks, a picture of the boxes that they gave, and those as a label file."""
        for dataset, index, clicks, hits, boxes in self._clicked:
            frame = dataset.frame(index)
            write_bytes(folder / f"{frame.name}.png", encode_png(render_clicks(frame, clicks, hits, boxes)))
            write_labels(folder / f"{frame.name}.json", boxes, frame.name)
        if self._clicked:
            hits = [hit for each in self._clicked for hit in each.hits]
            logger.info(
                "%d of %d clicks gave a box. Check their pictures in %s", sum(hits), len(hits), folder
            )

    def _complete(self, dataset: Dataset, index: int, pseudo_labelled: Sequence[str]) -> Boxes:
        own, clicks = self._rename(dataset.boxes(index)), dataset.clicks(index)
        if not (clicks or pseudo_labelled):
            return own
        frame = dataset.frame(index)
        own, found = own.relevelled(frame.upright_from_camera), self._detector(frame, min_score=0)
        if clicks:
            own = self._with_clicks(own, found, frame, clicks, (dataset, index))
        return self._with_pseudo_labels(own, found, frame, pseudo_labelled) if pseudo_labelled else own

    def _with_clicks(
        self, own: Boxes, found: Boxes, frame: Frame, clicks: list[Click], place: tuple[Dataset, int]
    ) -> Boxes:
        clicks = [click._replace(label=self._renamed[click.label]) for click in clicks]
        lifted, faults = _lift(clicks, frame, found[:0] if self._detector.is_2d else _one_per_object(found))
        missed = [(click, fault) for click, fault in zip(clicks, faults, strict=True) if fault]
        for click, fault in missed:
            logger.warning("%s (%r) hit nothing: it %s.", click.source, click.label, fault)
        # Two clicks on one object give one box.
        _, distinct = np.unique(np.c_[lifted.array, lifted.class_ids], axis=0, return_index=True)
        own = replace(own, data={CLICKED: np.full((len(own), 3), np.nan)})
        own = self._join(own, lifted[np.sort(distinct)], frame)
        # The object of a click that missed is still there, and is not background.
        own = replace(own, unlabelled=(*own.unlabelled, *(click.label for click, _ in missed)))
        self._clicked.append(_ClickedFrame(*place, clicks, [not fault for fault in faults], own))
        return own

    def _with_pseudo_labels(self, own: Boxes, found: Boxes, frame: Frame, classes: Sequence[str]) -> Boxes:
        threshold = self._detector.model.settings.selection.default_min_score
        found = self._detector.shown(found[found.ids_in(classes) >= 0], _DOUBTFUL * threshold)
        if self._detector.is_2d and found.boxes_2d is not None:
            rectangles = [
                Click(label, tuple(row), "") for label, row in zip(found.labels, found.boxes_2d, strict=True)
            ]
            lifted, faults = _lift(rectangles, frame, found[:0])
            found = replace(lifted, scores=found.scores[np.array([not each for each in faults], bool)])
        found = found[box_iou(found.array, own.array).max(1, initial=0) <= _SAME_OBJECT_IOU]
        is_sure = found.scores >= threshold
        ignored = self._join(own.ignored or own[:0], found[~is_sure], frame)
        return replace(self._join(own, found[is_sure], frame), ignored=replace(ignored, ignored=None) or None)

    def _join(self, first: Boxes, second: Boxes, frame: Frame) -> Boxes:
        parts = [with_boxes_2d(each, frame) if self._detector.is_2d else each for each in (first, second)]
        joined = Boxes.concatenate(parts)
        return replace(joined, scores=np.ones(len(joined)), notes=())

    def _rename(self, boxes: Boxes) -> Boxes:
        classes, unlabelled = (
            [self._renamed.get(n, n) for n in each] for each in (boxes.classes, boxes.unlabelled)
        )
        return replace(boxes, classes=tuple(classes), unlabelled=tuple(unlabelled))


def _lift(clicks: Sequence[Click], frame: Frame, proposals: Boxes) -> tuple[Boxes, list[str]]:
    """The boxes of the clicks that hit, and for each click why it missed, or an empty string."""
    lifter, rows, faults = Lifter(frame, proposals), [], []
    for click in clicks:
        try:
            rows.append(lifter.lift(click))
            faults.append("")
        except Missed as error:
            faults.append(str(error))
    hits = [click for click, fault in zip(clicks, faults, strict=True) if not fault]
    boxes = Boxes.from_labels(
        rows,
        [click.label for click in hits],
        upright_from_camera=frame.upright_from_camera,
        boxes_2d=[(np.nan,) * 4 if click.is_point else click.corners for click in hits],
    )
    return replace(boxes, data={CLICKED: np.reshape([*map(lifter.point_at, hits)], (-1, 3))}), faults


def _one_per_object(found: Boxes) -> Boxes:
    """Each distinct box of a detector's result once, scored by the sum over its classes."""
    _, first, box_of = np.unique(found.array, axis=0, return_index=True, return_inverse=True)
    return replace(found[first], scores=np.bincount(box_of.ravel(), found.scores, len(first)))
