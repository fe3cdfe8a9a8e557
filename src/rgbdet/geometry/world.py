"""One up direction and one floor for all the frames of a recording."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.cloud import voxel_ids
from rgbdet.geometry.depth_map import DepthMap
from rgbdet.geometry.floor import MARGIN, Floor, find_floor
from rgbdet.geometry.gravity import FACING, MIN_NORMALS, Gravity, room_axes, vertical_near
from rgbdet.geometry.levelling import degrees_between, upright_from_up
from rgbdet.geometry.visibility import Keyframe, contradicted_share

log = logging.getLogger(__name__)

_AGREEING_DEGREES = 15
"""Two frames' estimates of up that are this close are of the same direction."""
_SNAPPING_DEGREES = 1
"""An estimate this near to one of the world's axes is that axis."""
_CAMERA_HEIGHTS = (0.05, 2.8)
"""Metres. A camera outside this range is on another storey, or its pose has drifted."""
_MAX_FLOOR_DRIFT = 0.15
"""Metres. A frame that sees a floor further under the recording's keeps its own."""
_FEW_CONTRADICTED, _MAX_CONTRADICTED = 0.1, 0.3
"""Shares of the points that other frames see through. Right poses give about 0.03, and wrong ones 0.5."""
_OUT_OF_SIGHT, _LONGEST_STEP = 6, 40
"""Metres between surveyed frames, on average: too far for them to overlap, and too far for a walk indoors."""
_POSE_UNITS = {"feet": 0.3048, "inches": 0.0254, "centimetres": 0.01, "millimetres": 0.001}
_OVERLAP_VOXEL = 0.15
"""Metres. It is more than the drift between frames that see the same surface."""
_MIN_GAIN = 1.1
"""Corrected poses must fit the frames' points in this many times fewer voxels."""
_MIN_FITTING_SHARE, _CLEAR_MAJORITY = 0.6, 0.7
"""Shares of frames whose own up must fit the world's: to accept the poses, and to outvote their rotation."""


@dataclass(frozen=True, eq=False)
class World:
    """The frame that a recording's poses are in."""

    up: np.ndarray
    """A unit vector against gravity."""
    floor: float | None = None
    """Its height along `up`."""
    source: str = "option"
    """Of `up`: `option`, `format`, `camera` or `estimated`."""
    doubt: str | None = None

    @property
    def upright_from_world(self) -> np.ndarray:
        """The rotation that stands the world upright and keeps its x. It is the identity if z is up."""
        return upright_from_up(self.up, np.cross(self.up, np.eye(3)[int(abs(self.up[0]) > 0.9)]))

    def gravity_at(self, pose: np.ndarray) -> Gravity:
        """Gravity for the frame with this 4 x 4 camera-to-world pose."""
        return Gravity(upright_from_up(self.up @ pose[:3, :3]), "recording", self.doubt)

    def floor_at(self, pose: np.ndarray, own: Floor) -> Floor:
        """The floor for one frame. Its `own` stands where poses have drifted or it is on another storey."""
        if self.floor is None:
            return own
        z = self.floor - float(self.up @ pose[:3, 3])
        sees_lower = own.source == "plane" and own.z < z - _MAX_FLOOR_DRIFT
        if sees_lower or not _CAMERA_HEIGHTS[0] < -z < _CAMERA_HEIGHTS[1]:
            return own
        return Floor(z, z - MARGIN, "recording")


class Survey(NamedTuple):
    """What one frame shows of gravity and the floor, in the world's axes."""

    pose: np.ndarray
    normals: np.ndarray
    """(M, 3) of its flat patches."""
    points: np.ndarray
    solid: np.ndarray
    """(N,) mask of the (N, 3) `points` that are on surfaces."""
    up: np.ndarray
    gravity: Gravity
    keyframe: Keyframe

    @classmethod
    def of(cls, depth: DepthMap, pose: np.ndarray, gravity: Gravity) -> "Survey":
        """The survey of a depth image with a 4 x 4 camera-to-world pose and its own gravity."""
        rotation, (points, solid) = pose[:3, :3], depth.sample()
        normals, points = depth.patches()[1] @ rotation.T, points @ rotation.T + pose[:3, 3]
        keyframe = Keyframe.of(depth.metres, depth.camera, pose)
        return cls(pose, normals, points, solid, rotation @ gravity.up, gravity, keyframe)

    def moved(self, pose: np.ndarray) -> "Survey":
        """The survey with its points and its depth image where another 4 x 4 pose puts them."""
        change = pose @ np.linalg.inv(self.pose)
        keyframe = self.keyframe._replace(
            projection=self.keyframe.projection @ np.linalg.inv(change), position=pose[:3, 3]
        )
        return self._replace(
            pose=pose, points=self.points @ change[:3, :3].T + change[:3, 3], keyframe=keyframe
        )


def estimate_world(surveys: Sequence[Survey], up: np.ndarray | None = None, source: str = "") -> World | None:
    """The world of these frames, or None if their poses contradict what they show.

    Args:
        surveys: frames from all along a recording.
        up: (3,) against gravity in the world, if it is known. Poses with a usual mistake are then refused.
        source: where `up` came from.
    """
    seeing = [each for each in surveys if len(each.points)]
    if mistake := _pose_mistake(seeing):
        message = f"The poses contradict the surfaces in view, and would fit them if {mistake}."
        if up is not None:
            raise InputError(
                f"{message} Correct them: a pose takes the camera's optical frame to the world, in metres."
            )
        log.warning("%s", message)
        return None
    world = _estimate_up(surveys) if up is None else World(up, source=source)
    if world is None or (up is None and not _agree(seeing)):
        return None
    points = np.concatenate([each.points for each in surveys]) @ world.upright_from_world.T
    solid = np.concatenate([each.solid for each in surveys])
    floor = find_floor(points, solid, one_view=False).z if len(points) else None
    return World(world.up, floor, world.source, world.doubt)


def _estimate_up(surveys: Sequence[Survey]) -> World | None:
    """The up that most frames agree on, refined on all their normals; None if they disagree."""
    sure = [each for each in surveys if each.gravity.doubt is None]
    ups = np.array([each.up for each in sure or surveys])
    agreeing = ups @ ups.T > np.cos(np.radians(_AGREEING_DEGREES))
    up = ups[agreeing[agreeing.sum(axis=1).argmax()]].sum(axis=0)
    up /= np.linalg.norm(up)
    normals = np.concatenate([each.normals for each in surveys])
    is_stated = all(each.gravity.source == "camera" for each in surveys)
    if is_stated and agreeing.all():
        return World(up, source="camera")
    doubt = None if sure else surveys[0].gravity.doubt
    if len(normals) >= MIN_NORMALS:
        axes = room_axes(normals, up)
        # A camera turns about the vertical, which so keeps its place in the image however it is held.
        steadiness = np.linalg.norm(axes @ np.mean([each.pose[:3, :3] for each in surveys], axis=0), axis=1)
        if (
            steadiness[np.abs(axes @ up).argmax()] < 0.9 * steadiness.max()
            and agreeing.mean() < _CLEAR_MAJORITY
        ):
            heights = normals @ (steadiest := axes[steadiness.argmax()])
            up, doubt = steadiest * (1 if np.sum(heights > FACING) >= np.sum(heights < -FACING) else -1), None
        up = vertical_near(normals, axes, up)
    if sure and not _fits(sure, up):
        return None
    axis = np.round(up)
    is_an_axis = np.abs(axis).sum() == 1 and degrees_between(axis, up) < _SNAPPING_DEGREES
    return World(axis + 0.0 if is_an_axis else up, source="estimated", doubt=doubt)


def _agree(surveys: Sequence[Survey]) -> bool:
    """Whether the frames show one scene."""
    return len(surveys) < 2 or (
        _mean_step(surveys) < _LONGEST_STEP and _contradicted(surveys) < _MAX_CONTRADICTED
    )


def _pose_mistake(surveys: Sequence[Survey]) -> str | None:
    """The usual correction of the poses, if any, that lines up frames which do not fit together as given."""
    if len(surveys) < 2:
        return None
    poses, step = np.array([each.pose for each in surveys]), _mean_step(surveys)
    # Views along a straight corridor fit at any scale, so their distance apart says nothing.
    turns = np.min(poses[:, :3, 2] @ poses[0, :3, 2]) < np.cos(np.radians(30))
    if step < (_OUT_OF_SIGHT if turns else _LONGEST_STEP) and _contradicted(surveys) < 2 * _FEW_CONTRADICTED:
        return None
    corrections = {
        "they were inverted": np.linalg.inv(poses),
        "the camera's y and z were reversed, from OpenGL's axes": poses * (1, -1, -1, 1),
    }
    for name, metres in _POSE_UNITS.items():
        corrections[f"their positions were converted from {name} to metres"] = scaled = poses.copy()
        scaled[:, :3, 3] *= metres
    best, fewest = None, _occupied_voxels(surveys) / _MIN_GAIN
    for name, corrected in corrections.items():
        moved = list(map(Survey.moved, surveys, corrected))
        if (count := _occupied_voxels(moved)) < fewest and _contradicted(moved) < _FEW_CONTRADICTED:
            best, fewest = name, count
    return best


def _mean_step(surveys: Sequence[Survey]) -> float:
    return float(np.linalg.norm(np.diff([each.pose[:3, 3] for each in surveys], axis=0), axis=1).mean())


def _occupied_voxels(surveys: Sequence[Survey]) -> int:
    return len(np.unique(voxel_ids(np.concatenate([each.points for each in surveys]), _OVERLAP_VOXEL)))


def _contradicted(surveys: Sequence[Survey]) -> float:
    """The share of the frames' points that other frames saw straight through."""
    points = np.array([each.points[np.arange(300) * len(each.points) // 300] for each in surveys])
    return contradicted_share(points, [each.keyframe for each in surveys])


def _fits(surveys: Sequence[Survey], up: np.ndarray) -> bool:
    """Whether most frames' own verticals are along `up`, or across it as when a wall passes for the floor."""
    angles = np.array([degrees_between(each.up, up) for each in surveys])
    return bool(np.mean(np.abs((angles + 45) % 90 - 45) < _AGREEING_DEGREES / 2) > _MIN_FITTING_SHARE)
