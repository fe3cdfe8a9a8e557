"""What every dataset layout offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from rgbdet.frame import Frame, Up
from rgbdet.geometry.boxes import Boxes


class Dataset(ABC):
    """One split of labelled frames. Frames are read when asked for, and the object can be pickled."""

    root: Path
    names: Sequence[str]
    classes: tuple[str, ...]
    label_set: str | None = None
    """Which of a public dataset's sets of labels these are; every score states it."""

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def frame(self, index: int, *, color: bool = True, up: Up = None) -> Frame:
        """The frame, named `names[index]`. `color=False` saves reading a photo that is not needed."""

    @abstractmethod
    def boxes(self, index: int) -> Boxes:
        """Its true boxes of `classes`, in the upright frame that they state themselves."""
