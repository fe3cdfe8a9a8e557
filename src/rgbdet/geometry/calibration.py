"""Matching a camera's stated intrinsics to the images that came with it."""

from dataclasses import replace
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_array
from rgbdet.geometry.camera import Camera

Size = tuple[int, int]
"""Width and height."""

_SAME_VIEW = 0.02
"""Intrinsics of one view differ by less than this share of the focal length or the image's width."""
_SAME_ASPECT = 0.025
"""Resizing rounds the sides, and so changes the aspect ratio by up to this share."""
_MAX_OFF_CENTRE = 0.1
"""The share of an image's side by which its principal point may be off the middle."""
_MAX_WIDTH_IN_FOCAL_LENGTHS = 20
"""A view of 169 degrees. Intrinsics that imply more are not in pixels."""


def as_camera(value: Any) -> Camera:
    """A camera from itself, from fx, fy, cx, cy, or from a matrix by rows or by columns."""
    if isinstance(value, Camera):
        return value
    numbers = as_array(value, "The camera").astype(np.float64).ravel()
    if len(numbers) == 4:
        fx, fy, cx, cy = numbers.tolist()
        return Camera(0, 0, fx, fy, cx, cy)
    if len(numbers) in (9, 12, 16):
        matrix = numbers.reshape(3 if len(numbers) < 16 else 4, -1)[:3, :3]
        for (fx, _, cx), (below, fy, cy), last in (matrix.tolist(), matrix.T.tolist()):
            if below == 0 and last == [0, 0, 1]:
                return Camera(0, 0, fx, fy, cx, cy)
    raise InputError(
        f"These {len(numbers)} numbers are not a camera's intrinsics. Give fx, fy, cx, cy, or the matrix "
        "with rows (fx, 0, cx), (0, fy, cy), (0, 0, 1). Decimals take a point, not a comma."
    )


def same_shape(first: Size, second: Size) -> bool:
    """Whether one image could be the other resized."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= _SAME_ASPECT * first[0] * second[1]


def fit_camera(camera: Camera, depth_size: Size, photo_size: Size | None = None) -> Camera:
    """The camera at the depth image's resolution, with its colour camera, if any, at the photo's."""
    second = camera.color_camera
    if second is not None and _is_registered(camera, second, depth_size):
        units, tilt = camera.depth_units_per_metre, camera.upright_from_camera
        camera = replace(second, depth_units_per_metre=units, upright_from_camera=tilt, source=camera.source)
        second = None
    fitted = _at_size(camera, depth_size, None if second else photo_size, camera.source)
    if photo_size is None:
        return fitted
    if second is not None:
        return replace(fitted, color_camera=_at_size(second, photo_size, None, camera.source))
    if not same_shape(depth_size, photo_size):
        raise InputError(
            f"The photo is {_spell(photo_size)} and the depth is {_spell(depth_size)}, so they are not the "
            "same view. Align depth to colour when recording, give a camera file with both cameras and the "
            "transform between them, or leave the photo out."
        )
    return fitted


def _is_registered(depth: Camera, color: Camera, size: Size) -> bool:
    """Whether the depth image was already moved into the colour camera's view."""
    as_depth, as_color = _match(depth, size), _match(color, size)
    if as_depth == as_color > 0 and depth.color_from_depth is None:
        first, second = (_at_size(camera, size, None, depth.source).matrix for camera in (depth, color))
        if not np.allclose(first, second, atol=_SAME_VIEW * size[0]):
            raise InputError(
                f"Both cameras in {depth.source} fit this depth image, and no transform between them is "
                "given. If depth is aligned to colour, keep only the colour camera; if not, add one."
            )
    return as_color > as_depth


def _match(camera: Camera, size: Size) -> int:
    """2 if the intrinsics are for this size, 1 if they can be rescaled to it, otherwise 0."""
    if not camera.width:
        return 2 * _is_centred(camera, size)
    sizes = [mode.size for mode in (camera, *camera.modes)]
    return 2 if size in sizes else int(any(same_shape(size, other) for other in sizes))


def _is_centred(camera: Camera, size: Size) -> bool:
    pairs = zip((camera.cx, camera.cy), size, strict=True)
    return all(abs(centre - (length - 1) / 2) <= _MAX_OFF_CENTRE * length + 1 for centre, length in pairs)


def _at_size(camera: Camera, size: Size, other_size: Size | None, source: str) -> Camera:
    """The camera for an image of `size`. Intrinsics that state no size may be for `other_size`."""
    if not camera.width:
        fitting = [each for each in (size, other_size) if each and _is_centred(camera, each)]
        if not fitting:
            implied = (round(2 * camera.cx), round(2 * camera.cy))
            raise InputError(
                f"The principal point ({camera.cx:g}, {camera.cy:g}) of {source} suits an image of about "
                f"{_spell(implied)}, and this one is {_spell(size)}. Give the intrinsics for this size, in "
                "the order fx, fy, cx, cy, or a camera file that states their width and height."
            )
        camera = replace(camera, width=fitting[0][0], height=fitting[0][1])
    mode = max((camera, *camera.modes), key=lambda each: (each.size == size, same_shape(each.size, size)))
    alike = [each for each in camera.modes if same_shape(each.size, size)]
    if mode.size != size and alike and np.ptp(np.log([each.fx / each.width for each in alike])) > _SAME_VIEW:
        raise InputError(
            f"The image is {_spell(size)}, and could be resized from several modes of {source} that differ "
            f"in view ({', '.join(_spell(each.size) for each in alike)}). Give this image's own intrinsics."
        )
    if not same_shape(mode.size, size):
        raise InputError(
            f"The intrinsics of {source} are for {_spell(camera.size)} and the image is {_spell(size)}: "
            "it is cropped, turned or another camera's, so they cannot be rescaled. Give this image's own."
        )
    if min(mode.fx, mode.fy) < mode.width / _MAX_WIDTH_IN_FOCAL_LENGTHS or not (
        0 < mode.cx < mode.width and 0 < mode.cy < mode.height
    ):
        raise InputError(
            f"The intrinsics of {source} (fx={mode.fx:g}, fy={mode.fy:g}, cx={mode.cx:g}, cy={mode.cy:g}) "
            f"cannot be those of a {_spell(mode.size)} image. Give them in pixels, with their image's size."
        )
    if camera.modes:
        (fx, _, cx), (_, fy, cy), _ = mode.matrix.tolist()
        camera = replace(camera, width=mode.width, height=mode.height, fx=fx, fy=fy, cx=cx, cy=cy, modes=())
    return camera.resized(*size)


def _spell(size: Size) -> str:
    return f"{size[0]} x {size[1]}"
