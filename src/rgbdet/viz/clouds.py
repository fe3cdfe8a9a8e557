"""Prepares a frame's points for display."""

import cv2
import numpy as np

from rgbdet.frame import Frame

_CEILING = 2.1
"""Metres above the floor. What is higher would hide the furniture from a viewer above it."""
_LIGHTER = (55 + 200 * np.linspace(0, 1, 256) ** 0.85).astype(np.uint8)
_BY_HEIGHT = ((50, 70, 100) + np.sqrt(np.linspace(0, 1, 256))[:, None] * (175, 150, 105)).astype(np.uint8)


def subsample_cloud(frame: Frame, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns up to `count` (N, 3) upright points and RGB bytes, which show height if the frame has none."""
    rng = np.random.default_rng(frame.point_count)
    if frame.point_count <= count:
        points, colors = frame.points, frame.point_colors
    elif frame.has_point_colors:
        points, colors = frame.draw_colored_points(count, rng)
    else:
        points, colors = frame.draw_points(count, rng), None
    if colors is None:
        colors = _BY_HEIGHT.take((255 * _heights(frame, points).clip(0, 1)).astype(np.uint8), axis=0)
    return points, colors


def remove_ceiling(frame: Frame, points: np.ndarray, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drops the (N, 3) upright points that would hide the furniture from above, and their colours."""
    low = _heights(frame, points) < 1
    return points.compress(low, axis=0), colors.compress(low, axis=0)


def sparse_cloud(frame: Frame, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns up to `count` (N, 3) points in the camera's frame, without the ceiling, and their RGB bytes."""
    points, colors = remove_ceiling(frame, *subsample_cloud(frame, count))
    return points @ frame.upright_from_camera.astype(points.dtype), colors


def brighten(colors: np.ndarray) -> np.ndarray:
    """Brightens (N, 3) RGB bytes, so that dark points stand out from the background."""
    return cv2.LUT(colors.reshape(1, -1), _LIGHTER).reshape(-1, 3) if len(colors) else colors


def _heights(frame: Frame, points: np.ndarray) -> np.ndarray:
    """Returns (N,) heights, from 0 at the floor to 1 at the ceiling."""
    return (points[:, 2] - (frame.floor if len(points) else 0)) / _CEILING
