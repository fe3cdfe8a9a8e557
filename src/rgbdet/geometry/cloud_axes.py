"""Which way is up in a cloud, whose file does not say: z, y, or a camera's -y."""

from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_rotation
from rgbdet.geometry.cloud import Cloud
from rgbdet.geometry.gravity import Gravity, gravity_of_view, room_axes, stated_up, vertical_near
from rgbdet.geometry.levelling import degrees_between, upright_from_up
from rgbdet.geometry.photo import IMAGE_UPS

_X, _Y, _Z = np.eye(3)
_CONVENTIONS = ((_Z, _Y), (_Y, -_Z), (-_Y, _Z))
"""Up and forward: of most tools, of phones and RealSense's export, and of a camera."""
_ALREADY_LEVEL = 3.0
"""Degrees. An estimate this near a cloud's own z or y is more likely to be off than the cloud is."""


def level_cloud(cloud: Cloud, up: Any, tilt: np.ndarray | None, turns: int, to_camera: np.ndarray) -> Gravity:
    """From `up`, or else the camera's tilt or turns, or else the cloud's surfaces alone."""
    if (stated := stated_up(up)) is not None:
        return Gravity(
            stated if stated.ndim == 2 else upright_from_up(stated, _forward(cloud, stated)), "option"
        )
    if up is None and tilt is not None:
        return Gravity(as_rotation(tilt, "upright_from_camera") @ to_camera, "camera")
    if turns:
        return gravity_of_view(
            cloud.patches()[1], cloud.median_distance(), IMAGE_UPS[turns] @ to_camera, to_camera[2]
        )
    return _estimate(cloud)


def _estimate(cloud: Cloud) -> Gravity:
    centres, normals = cloud.patches()
    if (axis := _up_of_view(cloud)) is not None:
        estimate = gravity_of_view(normals, cloud.median_distance(), axis, _forward(cloud, axis))
        up, doubt = estimate.up, estimate.doubt
    elif len(normals) < 0.02 * min(len(cloud.xyz), 3000) + 30:
        axis, up, doubt = _Z, _Z, "the cloud has too few flat surfaces"
    else:
        axis, up, doubt = _likeliest_up(centres, normals)
    if axis.sum() > 0 and degrees_between(up, axis) < _ALREADY_LEVEL:
        up = axis
    return Gravity(upright_from_up(up, _forward(cloud, axis)), "estimated", doubt)


def _up_of_view(cloud: Cloud) -> np.ndarray | None:
    """The up that goes with the direction in which a camera at the origin looked, if that settles it."""
    if cloud.view is None or abs(cloud.view[0]) > 0.8:
        return None
    axis = _Z if abs(cloud.view[1]) > abs(cloud.view[2]) else _Y if cloud.view[2] < 0 else -_Y
    # An origin level with the lowest points is a corner of someone's floor plan, not a camera.
    return axis if np.quantile(cloud.some(2000) @ axis, 0.01) < -0.1 else None


def camera_from_cloud(cloud: Cloud, upright_from_camera: np.ndarray | None) -> np.ndarray:
    """The rotation into the frame of the camera whose view the cloud is."""
    candidates = [np.eye(3), np.diag([1.0, -1, -1])]
    if upright_from_camera is not None:
        candidates.append(np.linalg.inv(upright_from_camera))
    if cloud.view is None and np.all(cloud.some(2000)[:, 2] > 0):
        return candidates[0]
    view = np.zeros(3) if cloud.view is None else cloud.view
    best = max(candidates, key=lambda rotation: rotation[2] @ view)
    if best[2] @ view < 0.85:
        raise InputError(
            "The cloud is not in the frame of the photo's camera. Give it in that frame, state "
            "upright_from_camera in the camera file if it was levelled, or leave the photo out."
        )
    return best


def _forward(cloud: Cloud, up: np.ndarray) -> np.ndarray:
    """The axis that the camera looked along, or else the one that goes with this up by convention."""
    if cloud.view is not None and np.abs(cloud.view).max() > 0.85:
        along = np.abs(cloud.view).argmax()
        return np.eye(3)[along] * np.sign(cloud.view[along])
    return max(_CONVENTIONS, key=lambda convention: convention[0] @ up)[1]


def _likeliest_up(centres: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The convention's axis, the up near it, and any doubt. Scores are roughly log odds."""
    axes = room_axes(normals, _Z)
    ups = [vertical_near(normals, axes, axis) for axis, _ in _CONVENTIONS]
    scores = np.array([0.3, 0, 0])
    for index, ((axis, _), up) in enumerate(zip(_CONVENTIONS, ups, strict=True)):
        scores[index] += _room_likeness(centres @ up, np.abs(normals @ up) > 0.95)
        # Whoever levelled a cloud left its surfaces true to that axis, and often its floor at zero.
        scores[index] += np.interp(degrees_between(up, axis), (1, _ALREADY_LEVEL), (1.5, 0))
        scores[index] += np.interp(abs(np.quantile(centres @ axis, 0.01)), (0.05, 0.12), (2.5, 0))
    second, best = np.argsort(scores)[-2:]
    doubt = "the cloud could also be a room another way up" if scores[best] - scores[second] < 1 else None
    return _CONVENTIONS[best][0], ups[best], doubt


def _room_likeness(heights: np.ndarray, level: np.ndarray) -> float:
    """How well points at these heights, some on level surfaces, suit a room. Weights suit real frames."""
    bottom, top = np.quantile(heights, (0.025, 0.99))
    heights, span = heights - bottom, top - bottom
    floor = np.mean(level & (np.abs(heights) < 0.12))
    raised = level & (heights > 0.2) & ((heights < span - 0.2) | (heights < 1.2))
    seats, shelves = np.mean(raised & (heights < 1.1)), np.mean(raised & (heights >= 1.1))
    low_ceiling = np.mean(level & (heights > span - 0.2)) if span < 2.2 else 0
    return float(
        np.interp(floor, (0, 0.04, 0.4), (0, 0.6, 1.5))
        + 1.8 * seats / (seats + shelves + 0.01)
        - np.interp(shelves, (0, 0.1), (0, 1.9))
        - np.interp(low_ceiling, (0, 0.1), (0, 2.7))
        - np.interp(span, (2.8, 4), (0, 2.8))
    )
