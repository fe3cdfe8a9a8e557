"""The upright frame: origin at the camera, z up, y the viewing direction laid flat, x to the right."""

import numpy as np

LEVEL_CAMERA = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""`upright_from_camera` for a camera that is neither pitched nor rolled."""


def upright_from_up(up: np.ndarray, forward: np.ndarray = LEVEL_CAMERA[1]) -> np.ndarray:
    """The 3 x 3 `upright_from_camera`, from (3,) directions against gravity and along the view."""
    z = up / np.linalg.norm(up)
    x = np.cross(forward, z)
    # Looking straight up or down leaves no viewing direction, so x stays to the right instead.
    if np.linalg.norm(x) < 1e-3:
        right = np.eye(3)[int(abs(z[0]) > 0.9)]
        x = right - (right @ z) * z
    x /= np.linalg.norm(x)
    return np.stack([x, np.cross(z, x), z])


def rotation_about_z(yaw: float) -> np.ndarray:
    """The 3 x 3 rotation by `yaw` radians, counter-clockwise as seen from above."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    """The angle between two (3,) vectors of any length."""
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second)))
