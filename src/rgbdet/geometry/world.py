"""One up direction and one floor for all the frames of a recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rgbdet.geometry.depth_map import DepthMap
from rgbdet.geometry.floor import MARGIN, Floor, find_floor
from rgbdet.geometry.gravity import FEWEST_NORMALS, Gravity, room_axes, vertical_near
from rgbdet.geometry.levelling import degrees_between, upright_from_up
from rgbdet.geometry.sight import Sight, contradicted_share

_AGREEING_DEGREES = 15
_SNAPPING_DEGREES = 1
_CAMERA_HEIGHTS = (0.05, 2.8)
_MOST_CONTRADICTED = 0.3
_LONGEST_STEP = 40
"""Metres between surveyed frames, on average."""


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
        return Gravity(upright_from_up(self.up @ pose[:3, :3]), "recording", self.doubt)

    def floor_at(self, pose: np.ndarray, own: Floor) -> Floor:
        """The floor for one frame. Its `own` stands where poses have drifted or it is on another storey."""
        if self.floor is None:
            return own
        z = self.floor - float(self.up @ pose[:3, 3])
        if not _CAMERA_HEIGHTS[0] < -z < _CAMERA_HEIGHTS[1] or (own.source == "plane" and own.z < z - 0.15):
            return own
        return Floor(z, z - MARGIN, "recording")


class Survey(NamedTuple):
    """What one frame shows of gravity and the floor, in the world's axes."""

    rotation: np.ndarray
    normals: np.ndarray
    points: np.ndarray
    solid: np.ndarray
    up: np.ndarray
    gravity: Gravity
    sight: Sight

    @classmethod
    def of(cls, depth: DepthMap, pose: np.ndarray, gravity: Gravity) -> "Survey":
        rotation, (points, solid) = pose[:3, :3], depth.sample()
        normals, points = depth.normals() @ rotation.T, points @ rotation.T + pose[:3, 3]
        return cls(
            rotation,
            normals,
            points,
            solid,
            rotation @ gravity.up,
            gravity,
            Sight.of(depth.metres, depth.camera, pose),
        )


def estimate_world(surveys: Sequence[Survey], up: np.ndarray | None = None, source: str = "") -> World | None:
    """The world of these frames, or None if their poses contradict what they show. `up` may be known."""
    world = _estimate_up(surveys) if up is None else World(up, source=source)
    if world is None or (up is None and not _agree(surveys)):
        return None
    points = np.concatenate([each.points for each in surveys]) @ world.upright_from_world.T
    solid = np.concatenate([each.solid for each in surveys])
    floor = find_floor(points, solid, one_view=False).z if len(points) else None
    return World(world.up, floor, world.source, world.doubt)


def _estimate_up(surveys: Sequence[Survey]) -> World | None:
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
    if len(normals) >= FEWEST_NORMALS:
        axes = room_axes(normals, up)
        # A camera turns about the vertical, which so keeps its place in the image however it is held.
        steadiness = np.linalg.norm(axes @ np.mean([each.rotation for each in surveys], axis=0), axis=1)
        if steadiness[np.abs(axes @ up).argmax()] < 0.9 * steadiness.max() and agreeing.mean() < 0.7:
            heights = normals @ (steadiest := axes[steadiness.argmax()])
            up, doubt = steadiest * (1 if np.sum(heights > 0.97) >= np.sum(heights < -0.97) else -1), None
        up = vertical_near(normals, axes, up)
    if sure and not _fits(sure, up):
        return None
    axis = np.round(up)
    is_an_axis = np.abs(axis).sum() == 1 and degrees_between(axis, up) < _SNAPPING_DEGREES
    return World(axis + 0.0 if is_an_axis else up, source="estimated", doubt=doubt)


def _agree(surveys: Sequence[Survey]) -> bool:
    """Whether the frames show one scene. They do not with inverted poses, other axes, or millimetres."""
    surveys = [each for each in surveys if len(each.points)]
    if len(surveys) < 2:
        return True
    sights = [each.sight for each in surveys]
    steps = np.linalg.norm(np.diff([sight.position for sight in sights], axis=0), axis=1)
    points = np.array([each.points[np.arange(300) * len(each.points) // 300] for each in surveys])
    return bool(steps.mean() < _LONGEST_STEP and contradicted_share(points, sights) < _MOST_CONTRADICTED)


def _fits(surveys: Sequence[Survey], up: np.ndarray) -> bool:
    """Whether most frames' own verticals are along `up`, or across it as when a wall passes for the floor."""
    angles = np.array([degrees_between(each.up, up) for each in surveys])
    return bool(np.mean(np.abs((angles + 45) % 90 - 45) < _AGREEING_DEGREES / 2) > 0.6)
