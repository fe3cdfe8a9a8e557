"""What every dataset layout offers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from rgbdet.data.datasets.splits import frames_of_split
from rgbdet.errors import InputError
from rgbdet.frame import Frame, Up
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.clicks import Click

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredFrame:
    """A frame as the project's own layout holds it."""

    files: Mapping[tuple[str, str], bytes]
    """Each file's contents, by its folder and suffix."""
    boxes: Boxes
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of its label file."""


class Dataset(ABC):
    """One split of labelled frames. Frames are read when asked for, and the object can be pickled."""

    root: Path
    names: Sequence[str]
    classes: tuple[str, ...]
    split = "all"
    label_set: str | None = None
    """Which of a public dataset's sets of labels these are; every score states it."""
    splits: Mapping[str, Sequence[str]] = MappingProxyType({})
    """The frames of `train` and of `val`, as far as the files state them."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def split_is_stated(self) -> bool:
        """Whether the files list the splits. Otherwise frames are split by a hash of their names."""
        return bool(self.splits)

    def select(self, split: str) -> "Dataset":
        """The part `train`, `val` or `all` of a whole dataset."""
        part = copy(self)
        part.split, part.names = split, frames_of_split(split, self.names, self.splits)
        if not part.names:
            counts = " and ".join(f"{len(names)} for {listed}" for listed, names in self.splits.items())
            raise InputError(
                f"{self.root} has no frames for {split}: of its {len(self)} labelled frames it lists "
                f"{counts}. List some for {split}, or use another split."
            )
        if split == "val" and (
            shared := set(part.names) & set(frames_of_split("train", self.names, self.splits))
        ):
            log.warning(f"{len(shared)} of the {len(part)} validation frames are training frames too.")
        return part

    @abstractmethod
    def frame(self, index: int, *, color: bool = True, up: Up = None) -> Frame:
        """The frame, named `names[index]`, in the upright frame of its boxes unless `up` is given.

        `color=False` saves reading a photo that is not needed.
        """

    @abstractmethod
    def boxes(self, index: int) -> Boxes:
        """The frame's true boxes, with this dataset's `classes`, in the upright frame of its labels."""

    def clicks(self, index: int) -> list[Click]:
        """Its labels that have no 3D box, in pixels of its frame's `color`; NaN for one outside that."""
        return []

    def instances(self, index: int) -> np.ndarray | None:
        """The frame's (H, W) instance mask, if it has one: each pixel's box's id, or 0 for background."""
        return None

    def contents(self, index: int) -> list[bytes]:
        """The bytes of the frame's files. A run hashes them, to notice changed data when it resumes."""
        return []

    def as_stored(self) -> "Dataset":
        """This dataset with the labels of its files, without any that a model has added."""
        return self

    def in_own_axes(self, index: int, boxes: Boxes) -> Boxes:
        """Restates boxes that were detected in another form of this frame, such as its depth image."""
        return boxes


class Layout(Dataset):
    """A dataset on disk, which `prepare` can convert."""

    description: str

    @abstractmethod
    def stored(self, index: int) -> StoredFrame:
        """The frame, converted without loss to the files of the project's own layout."""

    def revision(self, index: int) -> str:
        """A string that changes when the frame's files do; empty for layouts that nobody edits."""
        return ""
