"""ROS's tree of coordinate frames, over time."""

from array import array
from collections import defaultdict
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.trajectory import poses_at, poses_from_rows
from rgbdet.io.recordings.ros_messages import row_of, stamp_of

_WORLDS = ("map", "world", "odom")
_ROW = 8
"""A sample's numbers: the time, x, y, z and a quaternion."""
_MAX_ROWS_OF_OTHER_LINKS = 1000
"""Bounds the memory for wheels and joints, which are published often and seldom needed."""


def frame_name(text: str) -> str:
    """Returns a frame's name without the leading slash that ROS 1 often adds."""
    return text.strip().lstrip("/")


class TfTree:
    """The transforms of /tf over time.

    Args:
        frames: the frames whose poses are wanted. The links from them to the root are kept whole, and only
            the start of the others.
    """

    def __init__(self, frames: list[str]) -> None:
        self._frames = frames
        self._parents: dict[str, str] = {}
        self._needed = set(frames)
        self._rows: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, message: Any, *, static: bool) -> None:
        """Stores the transforms of a TFMessage. `static` says that it came from /tf_static."""
        for link in message.transforms:
            child, row = frame_name(link.child_frame_id), (stamp_of(link), *row_of(link.transform))
            parent = frame_name(link.header.frame_id)
            if child not in self._parents:
                self._parents[child] = parent
                self._needed = {name for frame in self._frames for name in self._ancestors(frame)}
            if parent != self._parents[child]:
                continue
            if static:
                self._rows[child] = array("d", row)
            elif child in self._needed or len(self._rows[child]) < _ROW * _MAX_ROWS_OF_OTHER_LINKS:
                self._rows[child].extend(row)

    def are_linked(self, first: str, second: str) -> bool:
        """Whether two frames are in the same tree."""
        return self._ancestors(first)[-1] == self._ancestors(second)[-1]

    def world_of(self, frame: str, given: str | None) -> str | None:
        """Returns the world frame for the poses of `frame`: `given`, a usual name, or the root.

        It is None if nothing says how the camera moves.
        """
        lineage = self._ancestors(frame)
        if given is not None:
            if not self.are_linked(frame, world := frame_name(given)):
                linked = sorted(name for name in {*self._parents, *lineage} if self.are_linked(frame, name))
                raise InputError(
                    f"/tf does not link --world-frame {given} to the camera's frame, {frame}. "
                    f"Those that it links are: {', '.join(linked)}."
                )
            return world
        named = [name for world in _WORLDS for name in lineage[1:] if name.split("/")[-1] == world]
        # A camera's driver publishes its own fixed links, whose root moves with it.
        moves = not all(map(self._is_fixed, lineage[:-1]))
        return named[0] if named else lineage[-1] if moves else None

    def poses(self, target: str, source: str, times: np.ndarray) -> np.ndarray:
        """Returns (N, 4, 4) transforms from `source` to `target` at (N,) times in seconds.

        The frames must be linked. A transform is NaN at a time that one of the links does not cover.
        """
        upwards, downwards = self._ancestors(source), self._ancestors(target)
        poses = np.tile(np.eye(4), (len(times), 1, 1))
        for child in (name for name in upwards if name not in downwards):
            poses = self._link(child, times) @ poses
        for child in (name for name in reversed(downwards) if name not in upwards):
            poses = np.linalg.inv(self._link(child, times)) @ poses
        return poses

    def _ancestors(self, frame: str) -> list[str]:
        names = [frame]
        while (parent := self._parents.get(names[-1])) is not None and parent not in names:
            names.append(parent)
        return names

    def _samples(self, child: str) -> np.ndarray:
        return np.array(self._rows[child]).reshape(-1, _ROW)

    def _is_fixed(self, child: str) -> bool:
        samples = self._samples(child)
        return bool((np.abs(samples[:, 1:] - samples[0, 1:]) < 1e-9).all())

    def _link(self, child: str, times: np.ndarray) -> np.ndarray:
        samples = self._samples(child)
        is_whole = child in self._needed or len(samples) < _MAX_ROWS_OF_OTHER_LINKS
        if is_whole and self._is_fixed(child):
            return poses_from_rows(samples[:1, 1:])
        return poses_at(samples, times)
