"""The picture of what fine-tuning made of a frame's clicks."""

from collections.abc import Sequence
from copy import copy

import cv2
import numpy as np

from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.clicks import Click
from rgbdet.viz.pictures import render_boxes
from rgbdet.viz.views import BACKGROUND, SIDE

_HIT, _MISS = (255, 255, 255), (255, 40, 40)


def render_clicks(frame: Frame, clicks: Sequence[Click], hits: Sequence[bool], boxes: Boxes) -> np.ndarray:
    """(H, W, 3) RGB bytes: the boxes, with a white mark for each click that hit and red for the rest."""
    assert frame.color is not None
    marked, scale = copy(frame), max(1, round(len(frame.color) / SIDE))
    marked.color = frame.color.copy()
    for click, is_hit in zip(clicks, hits, strict=True):
        if np.isnan(click.corners).any():
            continue
        start, end = np.rint(click.corners).astype(int).reshape(2, 2).tolist()
        for color, width in ((BACKGROUND, 4 * scale), (_HIT if is_hit else _MISS, 2 * scale)):
            if click.is_point:
                cv2.drawMarker(marked.color, start, color, cv2.MARKER_TILTED_CROSS, 10 * scale, width)
            else:
                cv2.rectangle(marked.color, start, end, color, width // 2)
    return render_boxes(marked, {f"{frame.name}, {sum(hits)} of {len(hits)} clicks hit": boxes})
