"""The upright frame: origin at the camera, z up, y the viewing direction laid flat, x to the right."""

import numpy as np

LEVEL_CAMERA = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""`upright_from_camera` for a camera that is neither pitched nor rolled."""


def upright_from_up(up: np.ndarray) -> np.ndarray:
    """`upright_from_camera`, given the direction against gravity in the camera frame."""
    z = up / np.linalg.norm(up)
    # Looking straight up or down leaves no viewing direction, so x stays to the right instead.
    x = np.cross([0.0, 0.0, 1.0], z) if abs(z[2]) < 1 - 1e-6 else np.array([1.0, 0, 0]) - z[0] * z
    x /= np.linalg.norm(x)
    return np.stack([x, np.cross(z, x), z])
