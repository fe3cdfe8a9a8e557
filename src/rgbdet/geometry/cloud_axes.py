"""Which way is up in a cloud, whose file does not say: z, y, or a camera's -y."""

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.cloud import Cloud
from rgbdet.geometry.gravity import Gravity, gravity_of_view, room_axes, vertical_near
from rgbdet.geometry.levelling import degrees_between, upright_from_up

_X, _Y, _Z = np.eye(3)
_CONVENTIONS = ((_Z, _Y), (_Y, -_Z), (-_Y, _Z))
"""Up and forward: of most tools, of phones and RealSense's export, and of a camera."""
_ALREADY_LEVEL = 3.0
"""Degrees. An estimate this near a cloud's own z or y is more likely to be off than the cloud is."""


def level_cloud(cloud: Cloud, up: np.ndarray | None = None) -> Gravity:
    """The rotation that stands a cloud upright, with `up` from `stated_up` or else by its surfaces."""
    if up is not None:
        return Gravity(up if up.ndim == 2 else upright_from_up(up, _forward(cloud, up)), "option")
    centres, normals = cloud.patches()
    if cloud.view is not None and abs(cloud.view[0]) < 0.8:
        axis = _Z if abs(cloud.view[1]) > abs(cloud.view[2]) else _Y if cloud.view[2] < 0 else -_Y
        estimate = gravity_of_view(normals, axis, _forward(cloud, axis))
        up, doubt = estimate.up, estimate.doubt
    elif len(normals) < 0.02 * min(len(cloud.xyz), 3000) + 30:
        axis, up, doubt = _Z, _Z, "the cloud has too few flat surfaces"
    else:
        axis, up, doubt = _likeliest_up(centres, normals)
    if axis.sum() > 0 and degrees_between(up, axis) < _ALREADY_LEVEL:
        up = axis
    return Gravity(upright_from_up(up, _forward(cloud, axis)), "estimated", doubt)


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
    axes = room_axes(normals, _Z)
    ups = [vertical_near(normals, axes, axis) for axis, _ in _CONVENTIONS]
    scores = np.array([_room_likeness(centres @ up, np.abs(normals @ up) > 0.95) for up in ups])
    scores += (0.1, 0, -0.05)
    second, best = np.argsort(scores)[-2:]
    doubt = (
        "the cloud looks as much like a room another way up" if scores[best] - scores[second] < 0.2 else None
    )
    return _CONVENTIONS[best][0], ups[best], doubt


def _room_likeness(heights: np.ndarray, level: np.ndarray) -> float:
    """Up to 3 for a floor at the bottom, level surfaces at the height of furniture, and a low ceiling."""
    bottom, top = np.quantile(heights, (0.025, 0.99))
    heights = heights - bottom
    floor = np.mean(level & (np.abs(heights) < 0.12))
    raised = heights[level & (heights > 0.2) & ((heights < top - bottom - 0.2) | (heights < 1.2))]
    low = np.sum(raised < 1.15) / (len(raised) + 0.01 * len(heights))
    return float(min(floor / 0.08, 1) + low + np.interp(top - bottom, (3.2, 4.5), (1, 0)))
