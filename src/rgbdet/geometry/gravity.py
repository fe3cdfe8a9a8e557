"""Which way is up: from the user, from a file, or from the normals of a room's surfaces."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_array, as_rotation, parse_numbers, serial_product
from rgbdet.geometry.depth_map import DepthMap
from rgbdet.geometry.levelling import LEVEL_CAMERA, degrees_between, upright_from_up
from rgbdet.geometry.orientation import orientation_features, orientation_scores
from rgbdet.geometry.photo import IMAGE_UPS

MIN_NORMALS = 60
"""With fewer flat patches than this, the surfaces say nothing about gravity."""
FACING = 0.97
"""The cosine, of 14 degrees, within which a surface is taken to face a direction."""
_WALL = 0.2
"""The sine, of 12 degrees, within which a normal is taken as horizontal."""
_RARE, _SOME, _MANY = 0.02, 0.05, 0.25
"""Shares of the normals: as many as face any way by chance, a glimpse of a surface, and a large surface."""
_MIN_SQUARE_SHARE = 0.4
"""In a room, more than this share of the surfaces is level or upright."""
_MAX_ROLL = 0.4
"""The sine of 24 degrees. Cameras are seldom held further from level."""
_POSE_DEGREES, _Y_UP_DEGREES = 3, 8
"""A pose's world has z up if level surfaces face z within the first, and y is not up within the second."""
_MAYBE_TURNED, _SURELY_TURNED = 1.5, 6.0
"""The log odds by which a quarter turn must beat the image as stored to raise a doubt, and to be applied."""
_USUAL_TILT = np.cos(np.radians(45))
"""A stated up within this cosine of the image's is not checked, which saves computing normals."""
_USUAL_PITCH = np.radians(12)
"""Cameras look down far more often than up."""
_STEEPEST_UPWARD = np.radians(15)
"""A camera that seems to look further up may really look steeply down."""
_TABLE_TOP_RANGE = 0.7
"""Metres. From nearer than this, no furniture against a wall fits in the view."""


@dataclass(frozen=True, eq=False)
class Gravity:
    """The 3 x 3 rotation that stands a frame upright, and how it is known."""

    upright_from_camera: np.ndarray
    source: str
    """`option`, `camera`, `pose`, `recording` or `estimated`."""
    doubt: str | None = None
    """Why it may be wrong."""
    turned: int = 0
    """The degrees clockwise by which the image was found to need turning."""

    @property
    def up(self) -> np.ndarray:
        """The (3,) unit vector against gravity, in the input's axes."""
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


def level_depth(depth: DepthMap, up: Any, turns: int | None, pose: np.ndarray | None) -> Gravity:
    """Gravity for a depth image: from `up`, or else the camera's tilt, or else the surfaces.

    Args:
        depth: the image and its camera.
        up: as for `Frame`.
        turns: the clockwise quarter turns that stand the image upright; None to find them.
        pose: 4 x 4 from the camera to a world whose z may be up.
    """
    image_up, forward = IMAGE_UPS[turns or 0], LEVEL_CAMERA[1]
    if (stated := stated_up(up)) is not None:
        if stated.ndim == 2:
            return Gravity(stated, "option")
        is_usual = stated @ image_up > _USUAL_TILT
        doubt = None if is_usual else check_stated_up(stated, *depth.patches(), image_up, forward)
        return Gravity(upright_from_up(stated), "option", doubt)
    if up is None and depth.camera.upright_from_camera is not None:
        return Gravity(as_rotation(depth.camera.upright_from_camera, "upright_from_camera"), "camera")
    return gravity_of_view(
        *depth.patches(), depth.median_distance(), image_up, forward, pose, may_turn=turns is None
    )


def check_stated_up(
    stated: np.ndarray, centres: np.ndarray, normals: np.ndarray, image_up: np.ndarray, forward: np.ndarray
) -> str | None:
    """Refuses a stated up that one view's surfaces contradict. Returns any lesser doubt about it.

    Args:
        stated, image_up, forward: (3,) unit vectors: against gravity, to the image's top, and along the view.
        centres, normals: (N, 3) flat patches in metres, and their unit normals, which face the camera.
    """
    if len(normals) < MIN_NORMALS:
        return None
    expected = expected_ups(image_up, forward)
    axes = room_axes(normals, expected)
    estimate = vertical_near(normals, axes, expected)
    tops, scores = _score_turns(centres, normals, axes, image_up, forward)
    turn = (tops @ stated).argmax()
    if stated @ forward > _USUAL_TILT:
        fault = "the camera looks at the ceiling"
    elif _faces_down(normals @ stated) and stated @ image_up < -_WALL:
        fault = "more surfaces face down than up"
    elif _square_share(normals @ stated) < _square_share(normals @ estimate) / 3:
        fault = "few surfaces are level or upright"
    elif tops[turn] @ stated > _USUAL_TILT and scores[0] - scores[turn] > _SURELY_TURNED:
        fault = "the room is on its side or upside down"
    else:
        return None
    if _doubt(normals, estimate, image_up, forward):
        return f"by it, {fault}"
    given, found = (",".join(f"{each + 0:.2g}" for each in vector.round(2)) for vector in (stated, estimate))
    raise InputError(
        f"By --up {given}, {fault}, while the surfaces in view suit --up {found}. "
        "Give the opposite of gravity in the input's own axes (a camera's are x right, y down and z "
        "forward), or leave --up out."
    )


def expected_ups(image_ups: np.ndarray, forward: np.ndarray) -> np.ndarray:
    """(..., 3) the direction against gravity for a camera at the usual pitch, given its image's top."""
    return np.cos(_USUAL_PITCH) * image_ups - np.sin(_USUAL_PITCH) * forward


def gravity_of_view(
    centres: np.ndarray,
    normals: np.ndarray,
    distance: float | None,
    image_up: np.ndarray,
    forward: np.ndarray,
    pose: np.ndarray | None = None,
    *,
    may_turn: bool = False,
) -> Gravity:
    """Estimates gravity from the surfaces in one camera's view.

    Args:
        centres, normals: (N, 3) flat patches in metres, and their unit normals, which face the camera.
        distance: the median distance in metres.
        image_up, forward: (3,) unit vectors to the image's top and along the view.
        pose: 4 x 4 from the camera to a world whose z may be up.
        may_turn: whether the image may lie on its side or upside down.
    """
    if len(normals) < MIN_NORMALS:
        return Gravity(upright_from_up(image_up, forward), "estimated", "too few flat surfaces are in view")
    expected = expected_ups(image_up, forward)
    axes = room_axes(normals, expected)
    up = vertical_near(normals, axes, expected)
    if pose is not None and _is_world_z_up(normals, pose, up):
        return Gravity(upright_from_up(_refine(normals, pose[2, :3]), forward), "pose")
    doubt, is_steep = _doubt(normals, up, image_up, forward), False
    # A camera that looks steeply down seems to face a wall with nothing level in front of it.
    is_near = distance is not None and distance < _TABLE_TOP_RANGE
    if (is_near or up @ forward > np.sin(_STEEPEST_UPWARD)) and np.mean(normals @ up > FACING) < _RARE:
        facing = vertical_near(normals, axes, -forward)
        if is_steep := bool(np.mean(normals @ facing > FACING) > _MANY):
            up, doubt = facing, "the camera is taken to look steeply down, but it could be facing a wall"
    if may_turn and not is_near:
        tops, scores = _score_turns(centres, normals, axes, image_up, forward)
        # A steep view also looks like a wall seen upside down.
        scores[2] -= np.inf if is_steep else 0
        second, best = np.argsort(scores)[-2:].tolist()
        if scores[best] - scores[0] > _SURELY_TURNED:
            if scores[best] - scores[second] < _MAYBE_TURNED:
                raise InputError(
                    "The frame lies on its side or upside down, and its surfaces do not show which. Give "
                    "--rotate with the degrees clockwise that stand it upright (0 if it is), or --up x,y,z."
                )
            return replace(gravity_of_view(centres, normals, distance, tops[best], forward), turned=90 * best)
        if scores[best] - scores[0] > _MAYBE_TURNED:
            doubt = doubt or f"the frame may need a turn of {90 * best} degrees clockwise"
    return Gravity(upright_from_up(up, forward), "estimated", doubt)


def _score_turns(
    centres: np.ndarray, normals: np.ndarray, axes: np.ndarray, image_up: np.ndarray, forward: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For 0 to 3 clockwise quarter turns: (4, 3) the edge that becomes the top, and (4,) its log odds."""
    left = np.cross(image_up, forward)
    tops = np.array([image_up, left, -image_up, -left])
    features = orientation_features(centres, normals, axes, expected_ups(tops, forward), tops, forward)
    return tops, orientation_scores(features)


def room_axes(normals: np.ndarray, expected_up: np.ndarray) -> np.ndarray:
    """(3, 3) the room's Manhattan frame: as rows, the axes along which most of the (N, 3) normals lie."""
    some = normals[:: max(1, len(normals) // 600)].astype(np.float32)
    first = _dominant_normal(some, some, expected_up)
    upright = some[np.abs(some @ first) < 0.17]
    # A lone plane leaves the turn about its normal open.
    if len(upright) < _RARE * len(some):
        return upright_from_up(first, expected_up)
    return upright_from_up(first, _dominant_normal(upright, some, expected_up, first))


def vertical_near(normals: np.ndarray, axes: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(3,) the one of the (3, 3) `axes` that is nearest to `expected`, refined on the (N, 3) normals."""
    agreement = axes @ expected
    nearest = np.abs(agreement).argmax()
    return _refine(normals, axes[nearest] * np.sign(agreement[nearest]))


def _dominant_normal(
    candidates: np.ndarray, normals: np.ndarray, up: np.ndarray, first: np.ndarray | None = None
) -> np.ndarray:
    """The mean of the densest bundle of normals; with `first`, counting the third axis that it implies."""
    candidates = candidates[:: max(1, len(candidates) // 150)]
    cosines = serial_product(candidates, normals.T)
    weights = _tukey_weight(1 - cosines**2, 10)
    support = weights.sum(axis=1)
    if first is not None:
        cosines_to_third = serial_product(np.cross(candidates, first), normals.T)
        support += _tukey_weight(1 - cosines_to_third**2, 10).sum(axis=1)
    # A bundle that is neither level nor upright by the expected `up` is more often a sloping ceiling.
    squares = (candidates @ up) ** 2
    best = (support * (1 - 2.4 * squares * (1 - squares))).argmax()
    mean = (weights[best] * cosines[best]) @ normals
    return (mean / np.linalg.norm(mean)).astype(np.float64)


def _refine(normals: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The nearby direction that level surfaces face and that walls contain, whatever their heading."""
    normals = normals.astype(np.float64, order="F")  # Each axis in one run, which NumPy vectorises.
    for degrees in (15, 15, 12, 12, 10, 10):
        squares = (normals @ up) ** 2
        # Level surfaces count double: what looks like a wall is often a sofa's back or a curtain.
        weights = _tukey_weight(squares, degrees) - 2 * _tukey_weight(1 - squares, degrees)
        # The last term holds the estimate still in any direction that the surfaces leave open.
        cost = (normals.T * weights) @ normals - 0.005 * len(normals) * np.outer(up, up)
        best = np.linalg.eigh(cost)[1][:, 0]
        up = best if best @ up > 0 else -best
    return up


def _tukey_weight(squared_sines: np.ndarray, degrees: float) -> np.ndarray:
    """Tukey's weight: 1 at no angle, falling smoothly to 0 at `degrees`."""
    weights = squared_sines / -(math.sin(math.radians(degrees)) ** 2)
    weights += 1
    return np.square(weights.clip(0, 1, out=weights), out=weights)


def _is_world_z_up(normals: np.ndarray, pose: np.ndarray, estimate: np.ndarray) -> bool:
    """Whether the surfaces bear out a pose's world as having z up. Many are just the first camera's."""
    world_y, world_z = pose[1, :3], pose[2, :3]
    if abs(estimate @ world_y) > np.cos(np.radians(_Y_UP_DEGREES)):
        return False
    has_floor = np.mean(normals @ world_z > FACING) > _SOME
    return bool(has_floor and degrees_between(_refine(normals, world_z), world_z) < _POSE_DEGREES)


def _faces_down(heights: np.ndarray) -> bool:
    """Whether normals with these upward parts are of ceilings far more often than of floors."""
    floors, ceilings = int(np.sum(heights > FACING)), int(np.sum(heights < -FACING))
    return ceilings > max(_SOME * len(heights), 4 * floors)


def _square_share(heights: np.ndarray) -> float:
    """The share of normals, given their upward parts, whose surfaces are level or upright."""
    return float(np.mean((np.abs(heights) > FACING) | (np.abs(heights) < _WALL)))


def _doubt(normals: np.ndarray, up: np.ndarray, image_up: np.ndarray, forward: np.ndarray) -> str | None:
    """Why this estimate of up may be wrong, or None."""
    heights = normals @ up
    floors, ceilings = np.mean(heights > FACING), np.mean(heights < -FACING)
    walls = normals[np.abs(heights) < _WALL]
    if _square_share(heights) < _MIN_SQUARE_SHARE:
        return "few surfaces are level or upright"
    if floors + ceilings < _RARE and np.linalg.eigvalsh(walls.T @ walls)[1] < 0.1 * len(walls):
        return "one plane fills the view, and it could be a wall or a table top"
    if _faces_down(heights):
        return "more surfaces face down than up, as in a frame that is upside down or on its side"
    if up @ image_up < _USUAL_TILT or abs(up @ np.cross(forward, image_up)) > _MAX_ROLL:
        return "the camera is tilted so far that a wall could be taken for the floor"
    return None
