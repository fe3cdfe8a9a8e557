"""Labels in the pixels of a frame's photo: 2D boxes for those that have none, and clicks."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import EDGES, Boxes
from rgbdet.geometry.camera import project
from rgbdet.geometry.photo import upright_photo
from rgbdet.io.clicks import Click
from rgbdet.io.color import read_photo

_SAME_SHAPE = 0.02
"""A resized copy's ratio of sides differs from the photo's by no more than this, through rounding."""


def with_boxes_2d(boxes: Boxes, frame: Frame) -> Boxes:
    """Fills in missing `boxes_2d` with the extent of the projected 3D box, in pixels of the frame's photo."""
    stated = np.full((len(boxes), 4), np.nan) if boxes.boxes_2d is None else boxes.boxes_2d
    if frame.color is None or frame.projection is None or not np.isnan(stated).any():
        return replace(boxes, boxes_2d=stated)
    # Points along the edges, because corners behind the camera have no pixel.
    starts, ends = boxes.corners(frame.upright_from_camera)[:, np.transpose(EDGES)].swapaxes(0, 1)
    pixels = project(frame.projection, np.linspace(starts, ends, 9))
    extent = np.c_[np.fmin.reduce(pixels, axis=(0, 2)), np.fmax.reduce(pixels, axis=(0, 2))]
    extent = extent.clip(0, np.tile(frame.color.shape[1::-1], 2) - 1)
    return replace(boxes, boxes_2d=np.where(np.isnan(stated), extent, stated))


def place_clicks(clicks: list[Click], frame: Frame, photo: Path | None) -> list[Click]:
    """Moves clicks from the file `photo`, as a viewer shows it, to `frame.color`, which is undistorted.

    A click that is outside the photo gets corners of NaN.
    """
    if photo is None or frame.camera is None:
        raise InputError(
            f"{clicks[0].source} is a place in a photo, but {frame.name} has none. Add the photo."
        )
    stored, degrees = read_photo(photo, None if frame.depth is None else frame.depth.shape[::-1])
    shown = np.rot90(stored, -degrees // 90).shape[:2]
    turns, placed = frame.report()["up"]["photo_turned"] // 90, []
    for click in clicks:
        scales = np.divide(shown[::-1], click.photo_size or shown[::-1])
        if abs(scales[0] / scales[1] - 1) > _SAME_SHAPE:
            raise InputError(
                f"{click.source} is in an image of {click.photo_size}, which is not the shape of {photo}, "
                f"{shown[::-1]}. Label that photo itself."
            )
        corners = (np.reshape(click.corners, (2, 2)) + 0.5) * scales - 0.5
        left, top, right, bottom = np.rint(corners.clip(-2, max(shown))).astype(int).ravel().tolist()
        # A painted mask goes through the same turns and lens as the photo, so the two cannot disagree.
        mask = np.zeros(shown, np.uint8)
        cv2.rectangle(mask, (left, top), (right, bottom), 255, cv2.FILLED)
        mask = upright_photo(np.ascontiguousarray(np.rot90(mask, degrees // 90)), frame.camera, turns)[0]
        x, y, width, height = cv2.boundingRect(mask)
        corners = np.array([[x, y], [x + width - 1, y + height - 1]]) if width else np.full((2, 2), np.nan)
        corners = corners.mean(0)[None].repeat(2, 0) if click.is_point else corners
        placed.append(click._replace(corners=tuple(map(float, corners.ravel())), photo_size=None))  # type: ignore[arg-type]
    return placed
