"""Labelled frames, read in place from each layout that users have."""

from pathlib import Path
from typing import Literal

from rgbdet.data.datasets.base import Dataset


def open_dataset(root: str | Path, split: str = "val", *, yaw: Literal["cw", "ccw"] | None = None) -> Dataset:
    """The split `train`, `val` or `all` of a folder in any known layout."""
    raise NotImplementedError
