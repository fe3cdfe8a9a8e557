"""Which way is up: from the user, from a file, or from the normals of a room's surfaces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_array, as_rotation, parse_numbers
from rgbdet.geometry.depth_map import DepthMap
from rgbdet.geometry.levelling import LEVEL_CAMERA, degrees_between, upright_from_up
from rgbdet.geometry.photo import IMAGE_UPS

FEWEST_NORMALS = 60
_REVERSED = "by it, more surfaces face down than up"
_USUAL_PITCH = np.radians(12)
"""Cameras look down far more often than up."""
_STEEPEST_UPWARD = np.radians(15)
_TABLE_TOP_RANGE = 0.7
"""Metres. From nearer than this, no furniture against a wall fits in the view."""


@dataclass(frozen=True, eq=False)
class Gravity:
    upright_from_camera: np.ndarray
    source: str
    """`option`, `camera`, `pose`, `recording` or `estimated`."""
    doubt: str | None = None
    """Why it may be wrong."""

    @property
    def up(self) -> np.ndarray:
        return self.upright_from_camera[2]


def stated_up(up: Any) -> np.ndarray | None:
    """A unit vector from three numbers or the text `x,y,z`, or a whole rotation; None for `auto`."""
    if up is None or (isinstance(up, str) and up.strip().lower() == "auto"):
        return None
    vector = as_array(parse_numbers(up) if isinstance(up, str) else up, "up").astype(np.float64).squeeze()
    if vector.shape == (3, 3):
        return as_rotation(vector, "up")
    if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
        raise InputError(
            f"--up {up} is not a direction. Give auto, or three numbers against gravity in the input's own "
            "axes: 0,-1,0 for a level camera, 0,0,1 for a cloud with z up."
        )
    return vector / np.linalg.norm(vector)


def level_depth(depth: DepthMap, up: Any, turns: int, pose: np.ndarray | None) -> Gravity:
    """From `up`, or else the camera's tilt, or else an estimate for an image that needs these turns."""
    if (stated := stated_up(up)) is not None:
        if stated.ndim == 2:
            return Gravity(stated, "option")
        # Gravity is often given for up. Only an image that seems upside down is worth the look.
        is_reversed = stated @ IMAGE_UPS[turns] < -0.2 and _faces_down(depth.normals() @ stated)
        return Gravity(upright_from_up(stated), "option", _REVERSED if is_reversed else None)
    if up is None and depth.camera.upright_from_camera is not None:
        return Gravity(as_rotation(depth.camera.upright_from_camera, "upright_from_camera"), "camera")
    return gravity_of_view(depth.normals(), depth.median_distance(), IMAGE_UPS[turns], LEVEL_CAMERA[1], pose)


def gravity_of_view(
    normals: np.ndarray,
    distance: float | None,
    image_up: np.ndarray,
    forward: np.ndarray,
    pose: np.ndarray | None = None,
) -> Gravity:
    """The estimate for one camera's view, from (N, 3) normals that face it and its median distance."""
    if len(normals) < FEWEST_NORMALS:
        return Gravity(upright_from_up(image_up, forward), "estimated", "too few flat surfaces are in view")
    expected = np.cos(_USUAL_PITCH) * image_up - np.sin(_USUAL_PITCH) * forward
    axes = room_axes(normals, expected)
    up = vertical_near(normals, axes, expected)
    if pose is not None and _is_world_z_up(normals, pose, up):
        return Gravity(upright_from_up(_refine(normals, pose[2, :3]), forward), "pose")
    doubt = _doubt(normals, up, image_up, forward)
    # A camera that looks steeply down seems to face a wall with nothing level before it.
    is_near = distance is not None and distance < _TABLE_TOP_RANGE
    if (is_near or up @ forward > np.sin(_STEEPEST_UPWARD)) and np.mean(normals @ up > 0.97) < 0.02:
        facing = vertical_near(normals, axes, -forward)
        if np.mean(normals @ facing > 0.97) > 0.25:
            up, doubt = facing, "the camera is taken to look steeply down, but it could be facing a wall"
    return Gravity(upright_from_up(up, forward), "estimated", doubt)


def room_axes(normals: np.ndarray, expected_up: np.ndarray) -> np.ndarray:
    """The three perpendicular directions, as rows, along which most normals lie."""
    some = normals[:: max(1, len(normals) // 600)].astype(np.float32)
    first = _commonest(some, some, expected_up)
    upright = some[np.abs(some @ first) < 0.17]
    # A lone plane leaves the turn about its normal open.
    if len(upright) < 0.02 * len(some):
        return upright_from_up(first, expected_up)
    return upright_from_up(first, _commonest(upright, some, expected_up, first))


def vertical_near(normals: np.ndarray, axes: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The axis nearest `expected`, refined."""
    agreement = axes @ expected
    nearest = np.abs(agreement).argmax()
    return _refine(normals, axes[nearest] * np.sign(agreement[nearest]))


def _commonest(
    candidates: np.ndarray, normals: np.ndarray, up: np.ndarray, first: np.ndarray | None = None
) -> np.ndarray:
    """The mean of the densest bundle of normals; with `first`, counting the third axis that it implies."""
    candidates = candidates[:: max(1, len(candidates) // 150)]
    cosines = candidates @ normals.T
    weights = _closeness(1 - cosines**2, 10)
    support = weights.sum(axis=1)
    if first is not None:
        support += _closeness(1 - (np.cross(candidates, first) @ normals.T) ** 2, 10).sum(axis=1)
    # A bundle that is neither level nor upright by the expected `up` is more often a sloping ceiling.
    squares = (candidates @ up) ** 2
    best = (support * (1 - 2.4 * squares * (1 - squares))).argmax()
    mean = (weights[best] * cosines[best]) @ normals
    return (mean / np.linalg.norm(mean)).astype(np.float64)


def _refine(normals: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The nearby direction that level surfaces face and that walls contain, whatever their heading."""
    normals = normals.astype(np.float64)
    for degrees in (15, 15, 12, 12, 10, 10):
        squares = (normals @ up) ** 2
        # Level surfaces count double: what looks like a wall is often a sofa's back or a curtain.
        weights = _closeness(squares, degrees) - 2 * _closeness(1 - squares, degrees)
        # The last term holds the estimate still in any direction that the surfaces leave open.
        cost = (normals.T * weights) @ normals - 0.005 * len(normals) * np.outer(up, up)
        best = np.linalg.eigh(cost)[1][:, 0]
        up = best if best @ up > 0 else -best
    return up


def _closeness(squared_sines: np.ndarray, degrees: float) -> np.ndarray:
    """Tukey's weight: 1 at no angle, falling smoothly to 0 at `degrees`."""
    return np.maximum(1 - squared_sines / float(np.sin(np.radians(degrees)) ** 2), 0) ** 2


def _is_world_z_up(normals: np.ndarray, pose: np.ndarray, estimate: np.ndarray) -> bool:
    """Whether the surfaces bear out a pose's world as having z up. Many are just the first camera's."""
    world_y, world_z = pose[1, :3], pose[2, :3]
    if abs(estimate @ world_y) > np.cos(np.radians(8)):
        return False
    return (
        np.mean(normals @ world_z > 0.97) > 0.05 and degrees_between(_refine(normals, world_z), world_z) < 3
    )


def _faces_down(heights: np.ndarray) -> bool:
    """Whether normals with these upward parts are of ceilings far more often than of floors."""
    floors, ceilings = int(np.sum(heights > 0.97)), int(np.sum(heights < -0.97))
    return ceilings > max(0.05 * len(heights), 4 * floors)


def _doubt(normals: np.ndarray, up: np.ndarray, image_up: np.ndarray, forward: np.ndarray) -> str | None:
    heights = normals @ up
    floors, ceilings = np.mean(heights > 0.97), np.mean(heights < -0.97)
    walls = normals[np.abs(heights) < 0.2]
    if floors + ceilings + len(walls) / len(normals) < 0.4:
        return "few surfaces are level or upright"
    if floors + ceilings < 0.02 and np.linalg.eigvalsh(walls.T @ walls)[1] < 0.1 * len(walls):
        return "one plane fills the view, and it could be a wall or a table top"
    if _faces_down(heights):
        return "more surfaces face down than up, as in a frame that is upside down or on its side"
    if degrees_between(up, image_up) > 45 or abs(up @ np.cross(forward, image_up)) > 0.4:
        return "the camera is tilted so far that a wall could be taken for the floor"
    return None
