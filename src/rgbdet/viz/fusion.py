"""The papers' pictures of fusion: DeMF's samples for each detection, and TSFF's votes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from rgbdet.frame import Frame
from rgbdet.geometry.boxes import EDGES, Boxes
from rgbdet.geometry.camera import project
from rgbdet.viz.captions import place_captions
from rgbdet.viz.palette import Color, class_colors
from rgbdet.viz.pictures import add_title, overlay
from rgbdet.viz.views import BACKGROUND, INK, View, photo_view

MAX_PANELS = 12
"""Four rows of three are about as much as one picture can show legibly."""

_COLUMNS = 3
_WHITE, _VOTE = (255, 255, 255), (255, 214, 10)


class Samples(NamedTuple):
    """Where DeMF read the photo for one box, as fractions of its width and height."""

    reference: np.ndarray
    places: np.ndarray
    """(S, 2)"""
    weights: np.ndarray
    """(S,), which sum to 1; all 0 for a candidate that read nothing."""


class VotesInBox(NamedTuple):
    """A 2D box, and the votes that TSFF's constraint copied into it."""

    corners: np.ndarray
    """Left, top, right and bottom, as fractions of the photo."""
    label: str
    score: float
    is_copied: np.ndarray
    """(N,) which votes this box has a copy of."""


class Votes(NamedTuple):
    """A frame's N seeds and their votes."""

    seeds: np.ndarray
    votes: np.ndarray
    """(N, 3) upright, as the seeds are."""
    in_boxes: list[VotesInBox] | None
    """None for a model with no constraint."""
    classes: Sequence[str]


def render_samples(frame: Frame, boxes: Boxes, samples: Sequence[Samples]) -> np.ndarray:
    """Returns an RGB picture with a panel for each of the best boxes, showing where DeMF sampled.

    Args:
        frame: one with a photo.
        boxes: best first.
        samples: one for each box.
    """
    view, colors = _dimmed_photo(frame), class_colors([boxes.classes])
    solids, panels = boxes.corners(frame.upright_from_camera), []
    for box, solid, (reference, places, weights) in zip(boxes[:MAX_PANELS], solids, samples, strict=False):
        image = overlay(view, solid[None, np.array(EDGES)], [""], [colors[box.label]])
        shares = weights / max(weights.max(), 1e-9)
        inks = cv2.applyColorMap((60 + 195 * shares[:, None]).astype(np.uint8), cv2.COLORMAP_TURBO)[
            :, 0, ::-1
        ]
        for index in np.argsort(weights)[np.count_nonzero(weights == 0) :]:
            _dots(
                image, _pixels(places[index, None], image), inks[index].tolist(), 2 + 7 * shares[index] ** 0.5
            )
        for color, thickness in ((BACKGROUND, 5), (_WHITE, 2)):
            centre = _pixels(reference, image).round().astype(int).tolist()
            cv2.drawMarker(image, centre, color, cv2.MARKER_CROSS, 22, thickness, cv2.LINE_AA)
        heaviest = f"the heaviest sample weighs {weights.max():.0%}"
        remark = heaviest if weights.any() else "its centre is outside the photo, so it read nothing"
        panels.append(add_title(image, f"{box.label} {box.score:.2f}: {remark}"))
    if not panels:
        return add_title(view.image, "No boxes. Lower --min-score to see fainter ones.")
    columns = min(_COLUMNS, len(panels))
    panels += [np.full_like(panels[0], BACKGROUND)] * (-len(panels) % columns)
    grid = np.vstack([np.hstack(panels[first : first + columns]) for first in range(0, len(panels), columns)])
    left_out = f" The best {MAX_PANELS} of {len(boxes)} boxes." if len(boxes) > MAX_PANELS else ""
    return add_title(
        grid, f"DeMF. Cross: the reference point. Dots: samples, larger and redder by weight.{left_out}"
    )


def render_votes(frame: Frame, votes: Votes) -> np.ndarray:
    """Returns an RGB picture of the votes before and after the constraint, or else of seeds and votes."""
    view = _dimmed_photo(frame)
    left, right = view.image.copy(), view.image.copy()
    size, count = np.array(left.shape[1::-1]), len(votes.votes)
    # Votes beyond the border are drawn on it, where the constraint takes them to be.
    pixels = project(view.projection, votes.votes).clip(0, size - 1)
    if votes.in_boxes is None:
        _dots(left, project(view.projection, votes.seeds), INK)
        _dots(right, pixels, _VOTE)
        return np.hstack([add_title(left, f"{count} seeds"), add_title(right, "Their votes")])

    _dots(left, pixels, _VOTE)
    colors, captions = class_colors([votes.classes]), []
    for box in reversed(votes.in_boxes):
        corners = _pixels(box.corners.reshape(2, 2), right).clip(0, size - 1)
        low, high = corners.round().astype(int).tolist()
        cv2.rectangle(right, low, high, colors[box.label], 2)
        _dots(right, pixels[box.is_copied], colors[box.label])
        captions.append((f"{box.label} {box.score:.2f}", colors[box.label], corners))
    place_captions(right, captions[::-1])
    copies = np.sum([box.is_copied for box in votes.in_boxes], axis=0)
    after = f"{np.count_nonzero(copies)} votes, as {copies.sum():.0f} copies, in {len(captions)} 2D boxes"
    if not captions:
        _dots(right, pixels, _VOTE)
        after = "there is no 2D box, so every vote is used"
    return np.hstack(
        [add_title(left, f"Before the constraint: {count} votes"), add_title(right, f"After: {after}")]
    )


def _dimmed_photo(frame: Frame) -> View:
    assert frame.color is not None and frame.projection is not None
    view = photo_view(frame.color, frame.projection)
    return View((view.image * 0.65).astype(np.uint8), view.projection)


def _pixels(fractions: np.ndarray, image: np.ndarray) -> np.ndarray:
    return fractions * image.shape[1::-1] - 0.5


def _dots(image: np.ndarray, pixels: np.ndarray, color: Color, radius: float = 2) -> None:
    """Draws dots at (N, 2) pixels. Those behind the camera are NaN, and are skipped."""
    for centre in pixels[np.isfinite(pixels).all(-1)].clip(-1e4, 1e4).round().astype(int).tolist():
        cv2.circle(image, centre, round(radius) + 1, BACKGROUND, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(image, centre, round(radius), color, cv2.FILLED, cv2.LINE_AA)
