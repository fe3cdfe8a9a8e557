"""2D boxes for labels that have none."""

from dataclasses import replace

import numpy as np

from rgbdet.frame import Frame
from rgbdet.geometry.boxes import EDGES, Boxes
from rgbdet.geometry.camera import project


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
