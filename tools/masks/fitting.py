"""The tight upright box of an object's visible points. Its x points out of its front."""

import cv2
import numpy as np

from tools.masks.cuboid import Cuboid, axes_of
from tools.masks.priors import Prior
from tools.masks.scene import UPRIGHT, Scene, main_direction, thinned

QUARTER = np.pi / 2
LEAST_AGREEMENT = 0.35
"""Of an object's normals, for them to give its yaw."""
SNAP, BUILT_IN_SNAP = np.radians(8), np.radians(20)
"""A yaw this near the room's is taken to be the room's, which is measured on far more points."""
FLAT_SHARE = 0.7
"""Of the normals that point up or down, for an object to be judged by its outline."""
STRAY_SPREADS = 2.0
"""Interquartile ranges beyond the quartiles at which a point is taken for a streak of filled-in depth."""
PANEL_NOISE = 0.12
"""The share of a panel's points beyond each of its faces. Most of its apparent thickness is the sensor's."""
SLAB_THICKNESS = 0.06


def fit_visible(scene: Scene, pixels: np.ndarray, outline: np.ndarray, prior: Prior) -> Cuboid:
    """`pixels` have a true depth. `outline` also has those of the object's that do not."""
    pixels = thinned(pixels, 3000)
    points, normals = scene.points[pixels], scene.normals(pixels)
    if prior.shape == "round":
        return _fit_round(
            points, scene.points[thinned(outline[scene.depth[outline] > 0], 3000)], scene.room_yaw
        )
    if prior.shape == "slab":
        return _fit_slab(points, normals, scene.room_yaw)
    if not prior.is_built_in:
        is_kept = _is_typical(np.linalg.norm(points[:, :2], axis=1))
        points, normals = points[is_kept], normals[is_kept]
    yaw = _snapped(_own_yaw(points, normals, prior), scene.room_yaw, prior)
    box = _facing_camera(points, yaw, by_normals=None if prior.shape == "panel" else normals)
    if prior.shape == "panel":
        back, front = np.quantile(points @ box.axes[:, 0], [PANEL_NOISE, 1 - PANEL_NOISE])
        return box.with_face(0, 0, back).with_face(1, 0, front)
    return box


def _is_typical(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.25, 0.75])
    reach = STRAY_SPREADS * (high - low) + 0.02
    return (values >= low - reach) & (values <= high + reach)


def _own_yaw(points: np.ndarray, normals: np.ndarray, prior: Prior) -> float | None:
    """Modulo 90 degrees. None where its surfaces do not tell."""
    if prior.shape == "panel":
        x, y = np.linalg.eigh(np.cov(points[:, :2].T))[1][:, 0]
        return float(np.arctan2(y, x))
    if (np.abs(normals[:, 2]) > UPRIGHT).mean() > FLAT_SHARE and not prior.is_built_in:
        return float(np.radians(cv2.minAreaRect(np.ascontiguousarray(points[:, :2]))[2]))
    yaw, agreement = main_direction(normals)
    return yaw if agreement > LEAST_AGREEMENT else None


def _snapped(yaw: float | None, room_yaw: float, prior: Prior) -> float:
    if yaw is None:
        return room_yaw
    offset = abs((yaw - room_yaw + QUARTER / 2) % QUARTER - QUARTER / 2)
    # Turning a panel by even a few degrees would thicken it.
    tolerance = BUILT_IN_SNAP if prior.is_built_in else 0 if prior.shape == "panel" else SNAP
    return room_yaw if offset < tolerance else yaw


def _facing_camera(points: np.ndarray, yaw: float, by_normals: np.ndarray | None = None) -> Cuboid:
    """The box whose front is its longer side or, if it is nearly square, the side that shows most."""
    x_side, y_side, _ = Cuboid.around(points, yaw).size
    is_turned = x_side > y_side
    if by_normals is not None and max(x_side, y_side) < 1.3 * min(x_side, y_side):
        along_x, along_y, _ = np.abs(by_normals @ axes_of(yaw)).sum(0)
        is_turned = along_y > along_x
    yaw += QUARTER * is_turned
    return Cuboid.around(points, yaw + np.pi * (points.mean(0) @ axes_of(yaw)[:, 0] > 0))


def _fit_round(points: np.ndarray, outline: np.ndarray, room_yaw: float) -> Cuboid:
    """As deep as it is wide. Its outline is trusted more than its depth, which glass and light spoil."""
    x, y, _ = np.median(points, axis=0)
    axes = axes_of(np.arctan2(y, x))
    seen = outline @ axes
    front, middle = np.quantile(points @ axes[:, 0], [0.1, 0.5])
    width = middle * np.ptp(np.quantile(seen[:, 1] / seen[:, 0], [0.005, 0.995]))
    front = max(front, middle - width / 2)
    # Each point slides along its ray into the object.
    seen *= seen[:, :1].clip(front, front + width) / seen[:, :1]
    (_, right, bottom), (_, left, top) = np.quantile(seen, [0.005, 0.995], axis=0)
    center = axes @ [front + 0.45 * width, (right + left) / 2, (bottom + top) / 2]
    yaw = room_yaw + QUARTER * np.round((np.arctan2(-y, -x) - room_yaw) / QUARTER)
    return Cuboid.from_array(np.r_[center, width, width, top - bottom, yaw])


def _fit_slab(points: np.ndarray, normals: np.ndarray, room_yaw: float) -> Cuboid:
    """A worktop, without the splashback or the base that its mask may include."""
    level = points[np.abs(normals[:, 2]) > UPRIGHT, 2]
    top = np.quantile(level, 0.5, method="higher") if len(level) else points[:, 2].max()
    points = points[np.abs(points[:, 2] - top) < SLAB_THICKNESS]
    outline_yaw = np.radians(cv2.minAreaRect(np.ascontiguousarray(points[:, :2]))[2])
    along_room, own = (_facing_camera(points, yaw) for yaw in (room_yaw, outline_yaw))
    # The image's edge cuts worktops into triangles, so an outline must be much tighter to be believed.
    box = own if own.size[:2].prod() < 0.45 * along_room.size[:2].prod() else along_room
    return box.with_face(0, 2, top - 0.75 * SLAB_THICKNESS).with_face(1, 2, top + 0.25 * SLAB_THICKNESS)
