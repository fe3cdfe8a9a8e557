"""From a click or a rectangle in the photo to a 3D box, by a model's proposals and the depth."""

import cv2
import numpy as np
import torch

from rgbdet import ops
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.camera import project
from rgbdet.io.clicks import Click

_POINTS = 40_000
"""Drawn from the frame: about one in eight pixels of a 640 x 480 image."""
_REACH = 0.015
"""Of the photo's longer side. A click takes its depth from readings this near."""
_SLACK = 0.015
"""A box holds a point that is outside it by this share of their distance, which is the depth's noise."""
_MIN_QUALITY = 0.02
"""A proposal that scores less is no object, even under a click."""
_QUALITY_POWER = 1.4
"""How much a proposal's own score counts, against how likely a click on it is to fall just there."""
_CLICK_SPREAD = 0.2
"""People click near an object's middle: this is the deviation, as a share of its width and height."""
_MIN_RECTANGLE_IOU = 0.45
"""A proposal whose points fill a rectangle worse is another object."""
_RECTANGLE_QUALITY_POWER = 0.25
"""A rectangle says more than a point, so a proposal's score only decides between near ties."""
_FLOOR_HEIGHT = 0.03
"""Metres. Points this low are the floor's, in a fit to a rectangle."""
_GAP = 0.05
"""Of the range. No surface has so wide a gap between its readings."""
_THINNEST = 0.02
"""Metres. A flat object's fitted box is this thick."""


class Missed(Exception):
    """A click that gives no box. The message completes the sentence "It ...", with a cure."""


class Lifter:
    """Lifts the clicks of one frame, which has a photo.

    Args:
        frame: the frame.
        proposals: one box for each object that a model sees there, however doubtful, scored by its quality.
    """

    def __init__(self, frame: Frame, proposals: Boxes) -> None:
        assert frame.color is not None and frame.projection is not None
        count = min(_POINTS, frame.point_count)
        points = frame.draw_points(count, np.random.default_rng(0)) if count else np.zeros((0, 3), np.float32)
        pixels, size = project(frame.projection, points), np.array(frame.color.shape[1::-1])
        is_shown = ((pixels >= -0.5) & (pixels < size - 0.5)).all(1)
        self._points, self._pixels, self._floor = points[is_shown], pixels[is_shown], frame.floor
        self._reach = max(_REACH * size.max(), 1)
        proposals = proposals[proposals.scores >= _MIN_QUALITY]
        grown = proposals.array.astype(np.float32)
        grown[:, 3:6] += 2 * _SLACK * np.linalg.norm(grown[:, :3], axis=1, keepdims=True)
        holds = np.zeros((len(grown), len(self._points)), bool)
        if holds.size:
            inside = ops.points_in_boxes(torch.tensor(self._points)[None], torch.tensor(grown)[None])
            holds = inside[0].numpy()
        shown = np.flatnonzero(holds.any(1))
        self._proposals, self._holds = proposals[shown], holds[shown]
        outlines = [np.quantile(self._pixels[own], (0.01, 0.99), axis=0) for own in self._holds]
        self._outlines = np.reshape(outlines, (-1, 2, 2))

    def lift(self, click: Click) -> np.ndarray:
        """The (7,) box of the clicked object. Raises `Missed` if there is none."""
        corners = np.reshape(click.corners, (2, 2))
        if np.isnan(corners).any():
            raise Missed("is outside the photo. Give its column and then its row")
        return self._at_point(corners[0]) if click.is_point else self._in_rectangle(corners)

    def point_at(self, click: Click) -> np.ndarray:
        """The (3,) point under a click that hit, which is surely on its object; NaN for a rectangle."""
        if not click.is_point:
            return np.full(3, np.nan)
        return self._points[np.linalg.norm(self._pixels - click.corners[:2], axis=1).argmin()]

    def _at_point(self, pixel: np.ndarray) -> np.ndarray:
        """The likeliest proposal to have been clicked there: a sure one, and small around the click."""
        distances = np.linalg.norm(self._pixels - pixel, axis=1)
        if not (distances <= self._reach).any():
            raise Missed("has no depth. Click another part of the object, or draw a rectangle")
        if not (holds := self._holds[:, distances.argmin()]).any():
            raise Missed("is on nothing that the model sees as an object. Draw a rectangle around it")
        spreads = _CLICK_SPREAD * (np.ptp(self._outlines, axis=1) + 1)
        offsets = (pixel - self._outlines.mean(1)) / spreads
        log_densities = -(offsets**2 / 2 + np.log(spreads)).sum(1)
        ranks = _QUALITY_POWER * np.log(self._proposals.scores) + log_densities
        return self._proposals.array[np.where(holds, ranks, -np.inf).argmax()]

    def _in_rectangle(self, corners: np.ndarray) -> np.ndarray:
        """The proposal whose points fill the rectangle, or else a box around what lies in it."""
        low, high = self._outlines.swapaxes(0, 1)
        shared = (np.minimum(high, corners[1]) - np.maximum(low, corners[0]) + 1).clip(0).prod(1)
        overlaps = shared / ((high - low + 1).prod(1) + (corners[1] - corners[0] + 1).prod() - shared)
        if (fits := overlaps >= _MIN_RECTANGLE_IOU).any():
            return self._proposals.array[
                (fits * overlaps * self._proposals.scores**_RECTANGLE_QUALITY_POWER).argmax()
            ]
        return self._fit(corners)

    def _fit(self, corners: np.ndarray) -> np.ndarray:
        """The tightest upright box around the points at about the distance of the rectangle's middle."""
        offsets = np.abs(self._pixels - corners.mean(0)) / (np.ptp(corners, axis=0) / 2 + 0.5)
        is_inside = (offsets.max(1) <= 1) & (self._points[:, 2] > self._floor + _FLOOR_HEIGHT)
        if is_inside.sum() < 3:
            raise Missed("has no depth above the floor. Label the object in another frame")
        points, offsets = self._points[is_inside], offsets[is_inside].max(1)
        ranges = np.linalg.norm(points, axis=1)
        middle = np.quantile(ranges[offsets <= np.quantile(offsets, 0.25)], 0.5, method="lower")
        # The object ends at a gap in the ranges. It is also no deeper than it is wide or tall, and the
        # rectangle's middle shows its front half.
        ordered, width = np.sort(ranges), middle * np.ptp(points / ranges[:, None], axis=0).max() + _THINNEST
        gaps = ordered[1:][np.diff(ordered) > _GAP * middle]
        is_joined = np.searchsorted(gaps, ranges, "right") == np.searchsorted(gaps, middle, "right")
        points = points[is_joined & (ranges >= middle - width / 2) & (ranges <= middle + width)]
        center, sides, degrees = cv2.minAreaRect(np.ascontiguousarray(points[:, :2]))
        bottom, top = points[:, 2].min(), points[:, 2].max()
        size = np.maximum([*sides, top - bottom], _THINNEST)
        return np.array([*center, (bottom + top) / 2, *size, np.radians(degrees)])
