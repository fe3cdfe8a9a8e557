"""Which way is up in a cloud, whose file does not say: z, y, or a camera's -y."""

from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_rotation
from rgbdet.geometry.cloud import Cloud
from rgbdet.geometry.floor import MARGIN, MIN_CAMERA_HEIGHT
from rgbdet.geometry.gravity import (
    MIN_NORMALS,
    Gravity,
    check_stated_up,
    gravity_of_view,
    room_axes,
    stated_up,
    vertical_near,
)
from rgbdet.geometry.levelling import degrees_between, upright_from_up
from rgbdet.geometry.orientation import LEVEL
from rgbdet.geometry.photo import IMAGE_UPS
from rgbdet.geometry.storeys import find_storeys

_X, _Y, _Z = np.eye(3)
_CONVENTIONS = ((_Z, _Y), (_Y, -_Z), (-_Y, _Z))
"""Up and forward: of most tools, of phones and RealSense's export, and of a camera."""
_ALREADY_LEVEL = 3.0
"""Degrees. An estimate this near a cloud's own z or y is more likely to be off than the cloud is."""
_CLEAR_LEAD = 1.0
"""The log odds by which one reading of a cloud must beat another to be taken without doubt."""
_OTHER_UNITS = {"feet": 0.3048, "inches": 0.0254}
_SEATS = (0.35, 1.1)
"""Metres above the floor of seats, beds, tables and worktops."""
_MIN_SEATS = 0.002
"""The share of a scan's patches that one table makes."""
_HIGHEST_CAMERA = 3.0
"""Metres. One view from lower than this is taken to be in metres, whatever it shows."""
_MIN_EXTENT_IN_FEET = 3.5
"""A cloud that is thinner in any direction would be too small for a room if it were in feet."""
_SAMPLE = 2000
"""Points that are enough to measure a cloud's extent."""
_ALONG_AXIS = 0.85
"""The cosine, of 32 degrees, within which a view is taken to be along an axis."""
_SIDEWAYS = 0.8
"""No convention has a camera look along x, so a view within this cosine of x says nothing of up."""


def level_cloud(
    cloud: Cloud, up: Any, tilt: np.ndarray | None, turns: int | None, to_camera: np.ndarray
) -> Gravity:
    """Gravity for a cloud: from `up`, or else its camera's tilt, or else its surfaces.

    Args:
        cloud: the points.
        up: as for `Frame`, in the cloud's axes.
        tilt: the camera's 3 x 3 `upright_from_camera`, if it states one.
        turns: the clockwise quarter turns that stand the camera's image upright; None to find them.
        to_camera: the 3 x 3 rotation from the cloud's axes to the camera's.
    """
    if (stated := stated_up(up)) is not None:
        if stated.ndim == 2:
            return Gravity(stated, "option")
        return Gravity(upright_from_up(stated, _forward(cloud, stated)), "option", _check_up(cloud, stated))
    if up is None and tilt is not None:
        return Gravity(as_rotation(tilt, "upright_from_camera") @ to_camera, "camera")
    if turns:
        return gravity_of_view(
            *cloud.patches, cloud.median_distance(), IMAGE_UPS[turns] @ to_camera, to_camera[2]
        )
    if (axis := _up_of_view(cloud)) is not None:
        # A cloud with z up has been levelled already.
        may_turn = turns is None and axis is not _Z
        gravity = gravity_of_view(
            *cloud.patches, cloud.median_distance(), axis, _forward(cloud, axis), may_turn=may_turn
        )
        up, doubt, turned = gravity.up, gravity.doubt, gravity.turned
    else:
        (axis, up, doubt), turned = _likeliest_up(cloud), 0
    if axis.sum() > 0 and degrees_between(up, axis) < _ALREADY_LEVEL:
        up = axis
    return Gravity(upright_from_up(up, _forward(cloud, axis)), "estimated", doubt, turned)


def _check_up(cloud: Cloud, stated: np.ndarray) -> str | None:
    """Any doubt about a stated up. One view's is refused as a depth image's is."""
    if (axis := _up_of_view(cloud)) is not None:
        is_usual = degrees_between(stated, axis) < 45
        return None if is_usual else check_stated_up(stated, *cloud.patches, axis, _forward(cloud, axis))
    axis, up, doubt = _likeliest_up(cloud)
    if doubt or not 45 < degrees_between(stated, up) < 135 or max(abs(stated)) < 1:
        return None
    return f"the scan's surfaces suit --up {','.join(f'{each + 0:.0f}' for each in axis)}"


def _up_of_view(cloud: Cloud) -> np.ndarray | None:
    """The up that goes with the direction in which a camera at the origin looked, if that settles it."""
    if cloud.view is None or abs(cloud.view[0]) > _SIDEWAYS:
        return None
    axis = _Z if abs(cloud.view[1]) > abs(cloud.view[2]) else _Y if cloud.view[2] < 0 else -_Y
    return axis if np.quantile(cloud.some(_SAMPLE) @ axis, 0.01) < -MIN_CAMERA_HEIGHT else None


def camera_from_cloud(cloud: Cloud, upright_from_camera: np.ndarray | None) -> np.ndarray:
    """The 3 x 3 rotation into the frame of the camera whose view the cloud is, given any tilt it states."""
    candidates = [np.eye(3), np.diag([1.0, -1, -1])]
    if upright_from_camera is not None:
        candidates.append(np.linalg.inv(upright_from_camera))
    if cloud.view is None and np.all(cloud.some(_SAMPLE)[:, 2] > 0):
        return candidates[0]
    view = np.zeros(3) if cloud.view is None else cloud.view
    best = max(candidates, key=lambda rotation: rotation[2] @ view)
    if best[2] @ view < _ALONG_AXIS:
        raise InputError(
            "The cloud is not in the frame of the photo's camera. Give it in that frame, state "
            "upright_from_camera in the camera file if it was levelled, or leave the photo out."
        )
    return best


def _forward(cloud: Cloud, up: np.ndarray) -> np.ndarray:
    """The axis that the camera looked along, or else the one that goes with this up by convention."""
    if cloud.view is not None and np.abs(cloud.view).max() > _ALONG_AXIS:
        along = np.abs(cloud.view).argmax()
        return np.eye(3)[along] * np.sign(cloud.view[along])
    return max(_CONVENTIONS, key=lambda convention: convention[0] @ up)[1]


def check_scale(cloud: Cloud) -> None:
    """Refuses a cloud that was assumed to be in metres, if its furniture is at heights in feet or inches."""
    sample = cloud.some(_SAMPLE)
    is_assumed = cloud.unit.source == "convention"
    if not is_assumed or len(sample) < _SAMPLE or np.ptp(sample, axis=0).min() < _MIN_EXTENT_IN_FEET:
        return
    centres, normals = cloud.patches
    if len(normals) < MIN_NORMALS:
        return
    ups = _candidate_ups(normals)
    in_metres = max(_up_score(cloud, up) for up in ups)
    for name, metres in _OTHER_UNITS.items():
        scores = [_room_score(centres @ up * metres, np.abs(normals @ up) > LEVEL) for up in ups]
        up = ups[int(np.argmax(scores))]
        floor = np.quantile(centres @ up, 0.025)
        if cloud.view is not None and floor > -_HIGHEST_CAMERA:
            continue
        heights = centres @ up - floor
        as_given, converted = (
            np.mean((np.abs(normals @ up) > LEVEL) & (each > _SEATS[0]) & (each < _SEATS[1]))
            for each in (heights, heights * metres)
        )
        if max(scores) > in_metres + _CLEAR_LEAD and converted > 2 * as_given + _MIN_SEATS:
            raise InputError(
                f"In metres this cloud is {np.quantile(heights, 0.99):.1f} m high, with next to nothing at "
                f"the height of a seat or a table. Its unit is probably {name}: give --depth-unit {metres}. "
                "If the space is really so large, give --depth-unit m."
            )


def _candidate_ups(normals: np.ndarray) -> list[np.ndarray]:
    """For each convention, the room's axis that is nearest to its up."""
    axes = room_axes(normals, _Z)
    return [vertical_near(normals, axes, axis) for axis, _ in _CONVENTIONS]


def _likeliest_up(cloud: Cloud) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The convention's axis, the up near it, and any doubt. Scores are roughly log odds."""
    centres, normals = cloud.patches
    if len(normals) < 0.02 * min(len(cloud.xyz), 3000) + 30:
        return _Z, _Z, "the cloud has too few flat surfaces"
    ups, axes = _candidate_ups(normals), [axis for axis, _ in _CONVENTIONS]
    # Most tools write z up, and whoever levelled a cloud left its surfaces true to that axis.
    scores = np.array([0.3, 0, 0]) + [_up_score(cloud, up) for up in ups]
    scores += np.interp(list(map(degrees_between, ups, axes)), (1, _ALREADY_LEVEL), (1.5, 0))
    second, best = np.argsort(scores)[-2:]
    if scores[best] - scores[second] < _CLEAR_LEAD:
        # Where the surfaces cannot decide, a floor at zero does.
        scores += np.interp(
            np.abs(np.quantile(centres @ np.transpose(axes), 0.01, axis=0)), (0.05, 0.12), (2.5, 0)
        )
        second, best = np.argsort(scores)[-2:]
    is_clear = scores[best] - scores[second] >= _CLEAR_LEAD
    return axes[best], ups[best], None if is_clear else "the cloud could also be a room another way up"


def _up_score(cloud: Cloud, up: np.ndarray) -> float:
    """How well the cloud suits a room with this up, or else several storeys, which are rarer."""
    centres, normals = cloud.patches
    heights, level = centres @ up, np.abs(normals @ up) > LEVEL
    score = _room_score(heights, level)
    floors = np.array(find_storeys(cloud.some(60_000) @ upright_from_up(up).T, np.quantile(heights, 0.01)))
    if len(floors) == 1:
        return score
    own_floors = floors[np.searchsorted(floors[1:] - MARGIN, heights)]
    return max(score, _room_score(heights - own_floors, level) - _CLEAR_LEAD)


def _room_score(heights: np.ndarray, level: np.ndarray) -> float:
    """Rough log odds of a room, from (N,) patches' heights in metres and a mask of the level ones."""
    bottom, top = np.quantile(heights, (0.025, 0.99))
    heights, span = heights - bottom, top - bottom
    floor = np.mean(level & (np.abs(heights) < 0.12))
    raised = level & (heights > 0.2) & ((heights < span - 0.2) | (heights < 1.2))
    seats, shelves = np.mean(raised & (heights < 1.1)), np.mean(raised & (heights >= 1.1))
    low_ceiling = np.mean(level & (heights > span - 0.2)) if span < 2.2 else 0
    # A floor and seats count for a room. High level surfaces, a low ceiling and great height count against.
    return float(
        np.interp(floor, (0, 0.04, 0.4), (0, 0.6, 1.5))
        + 1.8 * seats / (seats + shelves + 0.01)
        - np.interp(shelves, (0, 0.1), (0, 1.9))
        - np.interp(low_ceiling, (0, 0.1), (0, 2.7))
        - np.interp(span, (2.8, 4), (0, 2.8))
    )
