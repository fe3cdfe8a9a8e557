"""Backgrounds for boxes: the photo, a rendering of the points, and the points from above."""

from dataclasses import dataclass

import cv2
import numpy as np

from rgbdet.frame import Frame
from rgbdet.geometry.camera import project, resize_matrix
from rgbdet.viz.captions import HEIGHT, caption, paste
from rgbdet.viz.clouds import brighten, remove_ceiling, subsample_cloud

BACKGROUND = (24, 26, 30)
INK = (215, 218, 224)
SIDE = 480
"""The height of every view, in pixels."""

_GRID = (48, 51, 58)
_POINTS_ALONE = 120_000
"""Enough to fill a rendering that stands in for the photo."""
_POINTS_BESIDE_A_PHOTO = 50_000
"""Enough for the view from above, and quicker to draw."""


@dataclass(frozen=True)
class View:
    """A background image, (H, W, 3) RGB, and its projection."""

    image: np.ndarray
    projection: np.ndarray
    """3 x 4, from the upright frame to the image's pixels."""


def blank(width: int, height: int) -> np.ndarray:
    """Returns a (height, width, 3) image of the background colour."""
    # NumPy is slow at filling with a colour.
    return cv2.rectangle(
        np.empty((height, width, 3), np.uint8), (0, 0), (width, height), BACKGROUND, cv2.FILLED
    )


def frame_views(frame: Frame, corners: np.ndarray) -> tuple[View, View]:
    """Returns the view from the front, and one from above that includes these (N, 3) upright corners."""
    points, colors = subsample_cloud(frame, _POINTS_ALONE if frame.color is None else _POINTS_BESIDE_A_PHOTO)
    colors = brighten(colors)
    low_points, low_colors = remove_ceiling(frame, points, colors)
    if frame.color is not None and frame.projection is not None:
        front = photo_view(frame.color, frame.projection)
    elif frame.is_one_view or not len(points):
        front = _rendering(points, colors, np.zeros(3))
    else:
        centre, reach = np.median(points, axis=0), np.ptp(_extent(points[:, :2]), axis=0).max()
        front = _rendering(low_points, low_colors, centre + reach * np.array([0.35, -0.8, 1.1]))
    return front, _from_above(low_points, low_colors, corners, has_camera=frame.camera is not None)


def photo_view(color: np.ndarray, projection: np.ndarray) -> View:
    """Resizes an RGB photo and its (3, 4) projection to the views' height."""
    height, width = color.shape[:2]
    size = (int(np.clip(width * SIDE / height, SIDE // 4, SIDE * 4)), SIDE)
    image = cv2.resize(color, size, interpolation=cv2.INTER_AREA if height > 2 * SIDE else cv2.INTER_LINEAR)
    return View(image, resize_matrix((width, height), size) @ projection)


def _rendering(points: np.ndarray, colors: np.ndarray, eye: np.ndarray) -> View:
    """Renders (N, 3) points from the position `eye`, with the lens that just takes them in."""
    size = np.array([SIDE * 4 // 3, SIDE])
    sample = points[::16] - eye
    forward = _directions(_directions(sample).sum(axis=0) + np.array([0, 1e-3, 0]))
    right = _directions(np.cross(forward, (0, 0, 1)))
    axes = np.stack([right, np.cross(forward, right), forward])
    pose = np.c_[axes, -axes @ eye]
    seen = project(pose, points[::16])
    low, high = _extent(seen[np.isfinite(seen[:, 0])])
    focal = 0.96 * (size / np.maximum(high - low, 0.1)).min()
    projection = np.r_[np.c_[np.eye(2) * focal, size / 2 - focal * (low + high) / 2], [[0, 0, 1]]] @ pose

    image = blank(*size.tolist())
    dot = int(np.clip(1.6 * SIDE / np.sqrt(len(points) + 1), 4, 9))
    x, y, distances = projection[:, :3] @ points.T + projection[:, 3:]
    distances[distances <= 0] = np.nan
    nearest = _splat(image, x / distances, y / distances, distances, colors, dot)
    # Darkening what lies behind its neighbours brings out shapes, which a cloud has no lighting to show.
    depth = np.log(np.r_[distances, 1e3].astype(np.float32)).take(nearest)
    behind = depth - cv2.erode(depth, np.ones((5, 5), np.uint8))
    shade = np.where(nearest < len(points), 0.4 + 0.6 * np.exp(-25 * behind), 1)
    return View(cv2.multiply(image, cv2.merge([shade] * 3), dtype=cv2.CV_8U), projection)


def _from_above(points: np.ndarray, colors: np.ndarray, corners: np.ndarray, *, has_camera: bool) -> View:
    shown = np.r_[_extent(points[::8, :2]), corners[:, :2], np.zeros((int(has_camera), 2))]
    low, high = shown.min(axis=0), shown.max(axis=0)
    span = max((high - low).max() * 1.12, 1)
    scale, (x, y) = SIDE / span, (low + high) / 2
    projection = np.array(
        [[scale, 0, 0, SIDE / 2 - scale * x], [0, -scale, 0, SIDE / 2 + scale * y], [0, 0, 0, 1]]
    )

    image = blank(SIDE, SIDE)
    step = 10 ** np.ceil(np.log10(span / 30)).clip(0)
    columns, rows = np.arange(32) * step * scale + projection[:2, 3:] % (step * scale)
    image[:, columns[columns < SIDE].astype(int)] = image[rows[rows < SIDE].astype(int)] = _GRID
    pixels = (points[:, 0] * scale + projection[0, 3], projection[1, 3] - points[:, 1] * scale)
    _splat(image, *pixels, -points[:, 2], colors, dot=3)
    if has_camera:
        cv2.circle(image, projection[:2, 3].astype(int).tolist(), 5, INK, 2, cv2.LINE_AA)
    paste(image, caption(f"from above, {step:g} m grid", BACKGROUND, INK), 4, SIDE - HEIGHT - 4)
    return View(image, projection)


def _splat(
    image: np.ndarray, x: np.ndarray, y: np.ndarray, distances: np.ndarray, colors: np.ndarray, dot: int
) -> np.ndarray:
    """Paints N points as squares of `dot` pixels, nearest on top. Returns each pixel's point, or N."""
    height, width = image.shape[:2]
    inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
    order = inside.take(np.argsort(-distances.take(inside)))
    # Each pixel takes the highest rank within reach: the nearest point's.
    ranks = np.zeros((height, width), np.float32)
    pixels = y.take(order).astype(int) * width + x.take(order).astype(int)
    np.maximum.at(ranks.ravel(), pixels, np.arange(1, len(order) + 1, dtype=np.float32))
    nearest = np.r_[len(x), order].take(cv2.dilate(ranks, np.ones((dot, dot), np.uint8)).astype(int))
    painted = np.r_[colors, np.zeros((1, 3), np.uint8)].take(nearest, axis=0)
    cv2.copyTo(painted, (nearest < len(x)).view(np.uint8), image)
    return nearest


def _extent(places: np.ndarray) -> np.ndarray:
    """Returns the (2, 2) lower and upper bounds of (N, 2) places, ignoring outliers."""
    return np.quantile(places, [0.005, 0.995], axis=0) if len(places) else np.array([[-1.0, -1], [1, 1]])


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
