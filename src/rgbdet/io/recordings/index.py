"""What every reader of recordings returns, and the helpers that they share."""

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
    """The topics and the world frame to read from a bag. Those that are None are found automatically."""

    depth: str | None = None
    color: str | None = None
    world_frame: str | None = None


class DecodedFrame(NamedTuple):
    """One frame's images, with its camera and the clockwise degrees that stand it upright."""

    depth: np.ndarray
    """(H, W) in the stored unit, with 0 where the sensor had no confidence."""
    color: np.ndarray | None
    """(H, W, 3) RGB bytes, of any size."""
    camera: Camera
    rotate: int = 0
    notes: tuple[str, ...] = ()


Decoder = Callable[[], DecodedFrame]


@dataclass(frozen=True, eq=False)
class RecordingIndex:
    """A recording's N frames: their names, poses and times, and how to decode them. It holds no images."""

    names: Sequence[str]
    decoders: Callable[[Sequence[int], bool], Iterator[Decoder]]
    """Yields a thread-safe decoder for each of some rising indices. The flag asks for photos."""
    poses: np.ndarray
    """(N, 4, 4) from the camera's optical frame to the world; NaN for a frame that has none."""
    why_no_pose: Callable[[int], str]
    """Gives the reason that the frame at an index has no pose."""
    timestamps: np.ndarray | None = None
    """(N,) seconds, if the format has them."""
    up: np.ndarray | None = None
    """(3,) against gravity in the world's axes, if the format guarantees it."""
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
    """Returns (count, 4, 4) of NaN, which marks frames without a pose."""
    return np.full((count, 4, 4), np.nan)


def with_units(camera: Camera, per_metre: float) -> Camera:
    """Returns the camera with `per_metre` depth units a metre, unless it states its own."""
    return replace(camera, depth_units_per_metre=camera.depth_units_per_metre or per_metre)
