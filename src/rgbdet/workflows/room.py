"""A room's objects, merged from the boxes of frames with poses."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.gravity import stated_up
from rgbdet.geometry.levelling import degrees_between
from rgbdet.geometry.merging import Merger, Objects
from rgbdet.geometry.sight import Sight
from rgbdet.geometry.voxel_cloud import VoxelCloud
from rgbdet.geometry.world import World
from rgbdet.io.labels import boxes_to_json
from rgbdet.viz.clouds import remove_ceiling, subsample_cloud
from rgbdet.viz.page import MAX_POINTS

log = logging.getLogger(__name__)

_SUMMARY_POINTS = 6000
"""Overlapping frames fill in the room's cloud, so each adds only this many."""
_PHOTO_WIDTH = 480
"""Pixels. A thumbnail is enough for the viewer, and keeps its file small."""
_MAX_TILT = 20
"""Degrees between a frame's up and the room's. Estimates differ by a few, so more means a wrong pose."""
_MAX_PATH_POINTS = 2000
"""The path is thinned by half when it gets longer, to bound the memory."""
_AXES = "center, size and yaw: the world stood upright, with z up; corners: the world's own axes"


@dataclass(frozen=True, eq=False)
class FrameSummary:
    """A frame's boxes, with the few points that a room or a viewer needs. It is cheap to pickle."""

    boxes: Boxes
    points: np.ndarray
    """(N, 3) metres in the camera's frame, without the ceiling, which would hide the rest."""
    colors: np.ndarray
    camera: Camera | None
    pose: np.ndarray | None
    timestamp: float | None
    sight: Sight | None
    photo: np.ndarray | None

    @classmethod
    def of(cls, frame: Frame, boxes: Boxes, *, with_photo: bool = False) -> "FrameSummary":
        """Summarises a frame and its boxes. `with_photo` adds a thumbnail for a viewer."""
        points, colors = remove_ceiling(frame, *subsample_cloud(frame, _SUMMARY_POINTS))
        sight = photo = None
        if frame.pose is not None and frame.depth is not None and frame.camera is not None:
            sight = Sight.of(frame.depth, frame.camera, frame.pose)
        if with_photo and frame.color is not None:
            scale = min(1, _PHOTO_WIDTH / max(frame.color.shape))
            photo = cv2.resize(frame.color, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        points = points @ frame.upright_from_camera.astype(points.dtype)
        return cls(boxes, points, colors, frame.camera, frame.pose, frame.timestamp, sight, photo)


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
        self._tilted = self._without_pose = 0

    @property
    def frames(self) -> int:
        """The number of frames that have been merged."""
        return self._merger.frames

    def add(self, frame: Frame, boxes: Boxes) -> None:
        """Merges a frame's boxes. A frame without a pose is left out, with a warning and a note."""
        if frame.pose is None:
            log.warning(
                "%s has no pose, so it is left out of the room. Give Frame(..., pose=pose).", frame.name
            )
        self.add_summary(FrameSummary.of(frame, boxes))

    def add_summary(self, summary: FrameSummary) -> None:
        """Like `add`, for a frame that was summarised in another thread or process."""
        if (pose := summary.pose) is None or summary.sight is None:
            self._without_pose += 1
            return
        tilt = degrees_between(pose[:3, :3] @ summary.boxes.upright_from_camera[2], self.world.up)
        if tilt > _MAX_TILT:
            if not self._tilted:
                log.warning(
                    "Frames whose up is not the room's are left out; the first is %.0f degrees off. "
                    "Check the poses, and make frames with Frame(..., pose=pose, world=room.world).",
                    tilt,
                )
            self._tilted += 1
            return
        self._merger.add(summary.boxes, pose, summary.sight)
        upright = self._merger.upright_from_world @ pose[:3]
        self._cloud.add(summary.points @ upright[:, :3].T + upright[:, 3], summary.colors)
        self._path.append(upright[:, 3])
        if len(self._path) > _MAX_PATH_POINTS:
            del self._path[1:-1:2]

    def objects(self) -> Objects:
        """Returns the objects so far, in the upright world. Each keeps its id as frames are added."""
        objects, notes = self._merger.objects(), []
        if self.world.doubt:
            notes.append(f"The estimate of up is doubtful: {self.world.doubt}. Give --up x,y,z.")
        if self._tilted:
            notes.append(f"{self._tilted} frames are left out, as their up is not the room's.")
        if self._without_pose:
            notes.append(f"{self._without_pose} frames are left out, as they have no pose.")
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
        counts = {"id": objects.ids, "seen": objects.seen, "expected": objects.expected}
        columns = {key: values.tolist() for key, values in counts.items()}
        columns["class_scores"] = [
            {name: score for name, score in zip(objects.boxes.classes, row, strict=True) if score}
            for row in objects.class_scores.round(3).tolist()
        ]
        return boxes_to_json(objects.boxes, name, details=details, poses=poses, box_details=columns)
