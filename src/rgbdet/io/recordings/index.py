"""What every reader of recordings gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rgbdet.geometry.camera import Camera
from rgbdet.geometry.trajectory import SAME_MOMENT

UNPAIRED = f"No photo was taken within {SAME_MOMENT:g} s of this depth image."


class Topics(NamedTuple):
    """What to read from a bag. Whatever is None is found."""

    depth: str | None = None
    color: str | None = None
    world_frame: str | None = None


class Images(NamedTuple):
    depth: np.ndarray
    """As stored, but with 0 where the sensor had no confidence."""
    color: np.ndarray | None
    camera: Camera
    rotate: int = 0
    notes: tuple[str, ...] = ()


Decoder = Callable[[], Images]


@dataclass(frozen=True, eq=False)
class RecordingIndex:
    """An index of a recording, which holds no images."""

    names: Sequence[str]
    decoders: Callable[[Sequence[int], bool], Iterator[Decoder]]
    """For rising indices, functions that any thread may call. The flag says whether photos are needed."""
    poses: np.ndarray
    """(N, 4, 4) from the camera's optical frame to the world; NaN for a frame that has none."""
    why_no_pose: Callable[[int], str]
    timestamps: np.ndarray | None = None
    up: np.ndarray | None = None
    """In the world, if the format guarantees it."""
    folders: Sequence[Path] = field(default=())
    """Those inside the recording that hold its images."""
    fault: str | None = None
    """Why the frames stop before the recording's end."""


def no_poses(count: int) -> np.ndarray:
    return np.full((count, 4, 4), np.nan)


def with_units(camera: Camera, per_metre: float) -> Camera:
    """The camera with its format's depth unit, unless it states its own."""
    return replace(camera, depth_units_per_metre=camera.depth_units_per_metre or per_metre)
