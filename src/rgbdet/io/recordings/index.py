"""What every reader of recordings gives."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rgbdet.geometry.camera import Camera
from rgbdet.geometry.trajectory import SAME_MOMENT, nearest_in_time

BAG_PARTS = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
"""The suffixes of the files in a ROS 2 bag's folder."""
UNPAIRED = "No photo was taken at the time of this depth image."

_MAX_PHOTO_LAG = 0.2
"""Seconds. This is a whole frame at 5 a second, the slowest rate of a RealSense."""


class Topics(NamedTuple):
    """What to read from a bag. Whatever is None is found."""

    depth: str | None = None
    color: str | None = None
    world_frame: str | None = None


class DecodedFrame(NamedTuple):
    depth: np.ndarray
    """As stored, but with 0 where the sensor had no confidence."""
    color: np.ndarray | None
    camera: Camera
    rotate: int = 0
    notes: tuple[str, ...] = ()


Decoder = Callable[[], DecodedFrame]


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
    files: Collection[Path] = ()
    """The images and pose files that are read, if the recording is a folder."""
    fault: str | None = None
    """Why the frames stop before the recording's end."""


def pair_in_time(photo_times: np.ndarray, depth_times: np.ndarray) -> np.ndarray:
    """Returns the index of each depth image's photo, or -1, from the (M,) and (N,) times in seconds.

    The nearest photo is taken if it is of the same moment. Sensors that are not synchronised can be up to a
    frame apart, so it is also taken within one frame period, unless another depth image is nearer to it.
    """
    if not len(photo_times):
        return np.full(len(depth_times), -1)
    nearest = nearest_in_time(photo_times, depth_times, np.inf)
    is_mutual = nearest_in_time(depth_times, photo_times[nearest], np.inf) == np.arange(len(depth_times))
    period = np.median(np.diff(np.sort(depth_times))) if len(depth_times) > 1 else np.inf
    lag = np.abs(photo_times[nearest] - depth_times)
    return np.where((lag <= SAME_MOMENT) | (is_mutual & (lag <= min(period, _MAX_PHOTO_LAG))), nearest, -1)


def no_poses(count: int) -> np.ndarray:
    return np.full((count, 4, 4), np.nan)


def with_units(camera: Camera, per_metre: float) -> Camera:
    """The camera with its format's depth unit, unless it states its own."""
    return replace(camera, depth_units_per_metre=camera.depth_units_per_metre or per_metre)
