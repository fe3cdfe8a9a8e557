"""The photo as models see it: RGB bytes, free of lens distortion, and the right way up."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_color_bytes
from rgbdet.geometry.camera import Camera

IMAGE_UPS = np.array([[0.0, -1, 0], [-1, 0, 0], [0, 1, 0], [1, 0, 0]])
"""Up in the camera frame, for an image that needs 0 to 3 clockwise quarter turns to stand upright."""

_CV_TURNS = {1: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_COUNTERCLOCKWISE}
_MIN_HIGHLIGHT, _MIN_CONTRAST = 16, 10
"""Levels of 255. A photo with darker highlights, or with shadows nearer to them, holds little but noise."""
_WHITE, _MAX_WHITE_SHARE = 245, 0.75
"""A photo is blown out if a larger share of it is over this level. A bright window fills far less."""
_MAX_CROP_WIDTH = 0.8
"""A crop that keeps a larger share of the width gains too little resolution to be worth it."""
_MIN_UP_IN_IMAGE = 0.2
"""If less of the up vector lies along the image's sides, the camera looks nearly straight down or up."""


def as_photo(color: Any) -> np.ndarray:
    """A new (H, W, 3) uint8 array from a grey, RGB or RGBA image, with channels first or last."""
    photo = as_color_bytes(color, "The photo")
    if photo.ndim == 3 and photo.shape[0] in (1, 3, 4) and photo.shape[2] > 4:
        photo = photo.transpose(1, 2, 0)
    if photo.ndim not in (2, 3) or photo.shape[2:] not in ((), (1,), (3,), (4,)) or not photo.size:
        raise InputError(f"The photo must be one RGB image, of shape (height, width, 3); got {photo.shape}.")
    photo = np.atleast_3d(photo)
    return np.ascontiguousarray(photo.repeat(3, axis=2) if photo.shape[2] == 1 else photo[..., :3])


def photo_fault(photo: np.ndarray) -> str | None:
    """`too dark`, `blown out` or `blank` if an (H, W, 3) uint8 photo shows nothing of use; otherwise None."""
    # Pixels are averaged in nines, so that noise does not pass for contrast.
    pixels = cv2.resize(photo, (96, 72), interpolation=cv2.INTER_NEAREST)
    red, green, blue = cv2.resize(pixels, (32, 24), interpolation=cv2.INTER_AREA).reshape(-1, 3).T
    # A few lamps or dead pixels are left out.
    shadows, highlights = np.sort([red, green, blue])[:, [len(red) // 100, -len(red) // 100]].T
    if highlights.max() < _MIN_HIGHLIGHT:
        return "too dark"
    if np.mean(np.minimum(np.minimum(red, green), blue) > _WHITE) > _MAX_WHITE_SHARE:
        return "blown out"
    return "blank" if (highlights - shadows).max() < _MIN_CONTRAST else None


def quarter_turns(rotate: float) -> int:
    """0 to 3 clockwise quarter turns, from degrees. Other angles are refused."""
    if rotate not in (0, 90, 180, 270, -90, -180, -270):
        raise InputError(
            f"--rotate {rotate} is not a quarter turn. Give the degrees clockwise that stand the image "
            "upright: 0, 90, 180 or 270. For any other angle give --up."
        )
    return int(rotate) // 90 % 4


def turns_to_upright(up: np.ndarray, otherwise: int) -> int:
    """The clockwise quarter turns that bring the (3,) `up` to the top, or `otherwise` if none does."""
    agreement = IMAGE_UPS @ up
    return int(agreement.argmax()) if agreement.max() > _MIN_UP_IN_IMAGE else otherwise


def upright_photo(photo: np.ndarray, camera: Camera, turns: int) -> tuple[np.ndarray, np.ndarray]:
    """The photo undistorted and turned, and the 3 x 4 matrix from `camera`'s frame to its pixels."""
    height, width = photo.shape[:2]
    taker = (camera.color_camera or camera).resized(width, height)
    if taker.lens is not None:
        photo = cv2.remap(photo, *_distorted_pixels(taker), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    projection = (
        taker.matrix @ (np.eye(4) if camera.color_from_depth is None else camera.color_from_depth)[:3]
    )
    for _ in range(turns):
        projection = np.array([[0, -1, height - 1], [1, 0, 0], [0, 0, 1]]) @ projection
        height, width = width, height
    return cv2.rotate(photo, _CV_TURNS[turns]) if turns else photo, projection


def column_span(columns: np.ndarray, width: int) -> slice | None:
    """The part of a photo's `width` that holds these (N,) columns; None if that is most of it, or nothing."""
    inside = columns[(columns >= 0) & (columns < width)]
    if not len(inside) or not 1 < np.ptp(inside) < _MAX_CROP_WIDTH * width:
        return None
    return slice(int(inside.min()), int(inside.max()) + 2)


def colors_at(photo: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(N, 3) colours at (N, 2) columns and rows; grey for those outside the photo."""
    (height, width), columns, rows = photo.shape[:2], np.rint(pixels[:, 0]), np.rint(pixels[:, 1])
    inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    places = np.where(inside, rows.astype(np.float64) * width + columns, 0).astype(np.intp)
    colors = photo.reshape(-1, 3).take(places, axis=0)
    colors[~inside] = 128
    return colors


@lru_cache(maxsize=2)
def _distorted_pixels(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of the ideal image, its column and row in the real one."""
    assert camera.lens is not None
    x, y = camera.bend_pixels(camera.lens.distort)
    return (x * camera.fx + camera.cx).astype(np.float32), (y * camera.fy + camera.cy).astype(np.float32)
