"""A room's objects, merged from the boxes of frames with poses, or of a fixed camera."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.gravity import stated_up
from rgbdet.geometry.levelling import degrees_between
from rgbdet.geometry.merging import Merger, Objects, in_world
from rgbdet.geometry.visibility import Keyframe
from rgbdet.geometry.voxel_cloud import VoxelCloud
from rgbdet.geometry.world import World
from rgbdet.io.labels import boxes_to_json
from rgbdet.viz.clouds import sparse_cloud
from rgbdet.viz.page import MAX_POINTS

log = logging.getLogger(__name__)

_FRAME_POINTS = 3000
"""Overlapping frames fill in the room's cloud, so each adds only this many."""
_MAX_TILT = 20
"""Degrees between a frame's up and the room's. Estimates differ by a few, so more means a wrong pose."""
_MANY_DOUBTFUL = 0.3
"""With more than this share of frames that contradict the ones before, the poses are at fault."""
_MAX_PATH_POINTS = 2000
"""The path is thinned by half when it gets longer, to bound the memory."""
_AXES = "center, size and yaw: the world stood upright, with z up; corners: the world's own axes"


class Room:
    """Takes frames and their boxes one at a time, and keeps one box an object. Its memory is bounded.

    Args:
        up: against gravity in the poses' world, such as (0, 0, 1) for a ROS map; or a `Recording`'s `world`.
    """

    is_unfinished = False
    """Set this if the run stops early. The objects then carry a note that says so."""

    def __init__(self, up: World | ArrayLike | None) -> None:
        if not isinstance(up, World):
            if (direction := stated_up(up)) is None or direction.ndim != 1:
                raise InputError(
                    "A room needs poses, and the direction against gravity in their world, such as (0, 0, 1)."
                )
            up = World(direction)
        self.world = up
        self._merger, self._cloud = Merger(up.upright_from_world), VoxelCloud(MAX_POINTS)
        self._path: list[np.ndarray] = []
        self._left_out: Counter[str] = Counter()
        self._is_fixed = False
        self._fixed_pose: np.ndarray | None = None

    @classmethod
    def of_fixed_camera(cls) -> "Room":
        """A room for a camera that does not move. Its world is the first frame's upright frame."""
        room = cls(World(np.array([0.0, 0, 1]), source="first frame"))
        room._is_fixed = True
        return room

    @property
    def frames(self) -> int:
        """The number of frames that have been merged."""
        return self._merger.frames

    def pose_of(self, frame: Frame) -> np.ndarray | None:
        """The (4, 4) transform from a frame's camera to the room's world, or None if it is not known."""
        return self._fixed_pose if self._is_fixed else frame.pose

    def add(self, frame: Frame, boxes: Boxes) -> Boxes:
        """Merges a frame's boxes into the room.

        Returns:
            The boxes, with the ids of their objects. A box that is too faint to be merged has id 0, and so
            have all those of a frame that is left out, as one without a pose is.
        """
        if self._is_fixed and self._fixed_pose is None and frame.point_count:
            self._fixed_pose = np.eye(4)
            self._fixed_pose[:3, :3] = frame.upright_from_camera
        pose = self.pose_of(frame)
        if pose is None or frame.depth is None or frame.camera is None:
            missing = "depth image" if self._is_fixed else "pose"
            return self._leave_out(frame, boxes, f"they have no {missing}")
        if degrees_between(pose[:3, :3] @ boxes.upright_from_camera[2], self.world.up) > _MAX_TILT:
            cure = "Give --up x,y,z" if self._is_fixed else "Check the poses, and give Frame world=room.world"
            return self._leave_out(frame, boxes, f"their up is not the room's. {cure}")

        rotation = self._merger.upright_from_world
        upright = np.r_[rotation @ pose[:3], pose[3:]]
        keyframe = Keyframe.of(frame.depth, frame.camera, upright)
        ids = self._merger.add(in_world(boxes, pose, rotation), keyframe)
        points, colors = sparse_cloud(frame, _FRAME_POINTS)
        self._cloud.add(points @ upright[:3, :3].T + upright[:3, 3], colors)
        self._path.append(upright[:3, 3])
        if len(self._path) > _MAX_PATH_POINTS:
            del self._path[1:-1:2]
        return replace(boxes, ids=ids)

    def _leave_out(self, frame: Frame, boxes: Boxes, reason: str) -> Boxes:
        if reason not in self._left_out:
            log.warning("%s and others like it are left out of the room, as %s.", frame.name, reason)
        self._left_out[reason] += 1
        return replace(boxes, ids=np.zeros(len(boxes), np.int64))

    def objects(self) -> Objects:
        """Returns the objects so far, in the upright world. Each keeps its id as frames are added."""
        objects, notes = self._merger.objects(), []
        if self.world.doubt:
            notes.append(f"The estimate of up is doubtful: {self.world.doubt}. Give --up x,y,z.")
        notes += [f"{count} frames are left out, as {reason}." for reason, count in self._left_out.items()]
        if (doubtful := self._merger.doubtful_frames) > _MANY_DOUBTFUL * self.frames:
            cure = "Check that the camera stands still" if self._is_fixed else "Check the poses"
            notes.append(f"The depth of {doubtful} frames contradicts that of the frames before. {cure}.")
        if self.is_unfinished:
            notes.append(f"The run was stopped after {self.frames} frames, so this is not the whole room.")
        return replace(objects, boxes=replace(objects.boxes, notes=tuple(notes)))

    def cloud(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns (N, 3) points in metres in the objects' upright frame, and their (N, 3) RGB bytes."""
        return self._cloud.arrays()

    def path(self) -> np.ndarray:
        """(N, 3) positions of the camera in the objects' upright frame."""
        return np.array(self._path).reshape(-1, 3)

    def record(self, name: str = "room", *, poses: bool = False) -> dict[str, Any]:
        """Returns the objects in the form of a frame's JSON, with the world in place of the camera.

        Args:
            name: the value of `frame`.
            poses: adds each box's (4, 4) pose in the world.
        """
        objects, world = self.objects(), self.world
        direction = (world.up.round(6) + 0.0).tolist()
        details = {
            "axes": _AXES,
            "frames": self.frames,
            "up": {"direction": direction, "source": world.source, "doubtful": world.doubt is not None},
            "floor": {"z": None if world.floor is None else round(world.floor, 3)},
        }
        columns = {
            "id": objects.ids.tolist(),
            "seen": objects.seen.tolist(),
            "expected": objects.expected.tolist(),
        }
        columns["class_scores"] = [
            {name: score for name, score in zip(objects.boxes.classes, row, strict=True) if score}
            for row in objects.class_scores.round(3).tolist()
        ]
        return boxes_to_json(objects.boxes, name, details=details, poses=poses, box_details=columns)
