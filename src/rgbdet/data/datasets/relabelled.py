"""A dataset's frames with other classes, or other boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from typing_extensions import override

from rgbdet.data.datasets.base import Dataset
from rgbdet.frame import Frame, Up
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.clicks import Click


class Relabelled(Dataset):
    """One split of `dataset`, with only the labels of `classes`.

    `boxes`, one for each frame, replace its own boxes and its clicks.
    """

    def __init__(
        self, dataset: Dataset, classes: Sequence[str], boxes: Sequence[Boxes] | None = None
    ) -> None:
        self._dataset, self.classes, self._boxes = dataset, tuple(classes), boxes
        self.root, self.names, self.label_set = dataset.root, dataset.names, dataset.label_set
        self.split, self.splits = dataset.split, dict(dataset.splits)

    @override
    def boxes(self, index: int) -> Boxes:
        boxes = self._dataset.boxes(index) if self._boxes is None else self._boxes[index]
        boxes = boxes[boxes.ids_in(self.classes) >= 0]
        return replace(boxes, class_ids=boxes.ids_in(self.classes), classes=self.classes)

    @override
    def clicks(self, index: int) -> list[Click]:
        clicks = self._dataset.clicks(index) if self._boxes is None else []
        return [click for click in clicks if click.label in self.classes]

    @override
    def frame(self, index: int, *, color: bool = True, up: Up = None) -> Frame:
        return self._dataset.frame(index, color=color, up=up)

    @override
    def instances(self, index: int) -> np.ndarray | None:
        return self._dataset.instances(index)

    @override
    def contents(self, index: int) -> list[bytes]:
        return self._dataset.contents(index)

    @override
    def in_own_axes(self, index: int, boxes: Boxes) -> Boxes:
        return self._dataset.in_own_axes(index, boxes)

    @override
    def as_stored(self) -> Dataset:
        return self._dataset.as_stored()
