"""Pictures of boxes: over the photo, beside a view from above."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from rgbdet.frame import Frame
from rgbdet.geometry.boxes import EDGES, Boxes
from rgbdet.geometry.camera import resize_matrix
from rgbdet.io.atomic import write_bytes
from rgbdet.viz.captions import CROWDED, HEIGHT, caption, numbered_labels, paste, place_captions
from rgbdet.viz.palette import Color, class_colors
from rgbdet.viz.views import BACKGROUND, INK, View, blank, frame_views

MAX_BOXES = 100
"""A panel shows only this many of the best boxes, since more would hide the picture."""

_CROWDED_SCALE = 1.5
"""A crowded picture is this much larger."""
_SMALL = 45
"""Pixels. No caption may cover an outline that is under this each way."""
_LEGEND_WIDTH, _LEGEND_CHARACTERS = 205, 19
"""Of a column in pixels, and of the name and score in it."""
_NEAR_PLANE = 0.02
"""Metres. Edges are clipped here, as they would project to infinity at the camera."""
_SUBPIXEL_BITS = 4
"""OpenCV takes line ends in fixed point, with this many fractional bits."""


def draw_boxes(frame: Frame, panels: Mapping[str, Boxes], path: str | Path) -> None:
    """Saves a PNG of boxes over the frame's photo or points, beside a view from above.

    Args:
        frame: the frame that the boxes belong to.
        panels: the boxes for each row of the picture, by its title.
        path: the file to write.
    """
    write_bytes(Path(path), encode_png(render_boxes(frame, panels)))


def encode_png(image: np.ndarray) -> bytes:
    """Returns a PNG file of (H, W, 3) RGB bytes."""
    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def render_boxes(frame: Frame, panels: Mapping[str, Boxes]) -> np.ndarray:
    """Returns the picture of `draw_boxes` as (H, W, 3) RGB bytes. Its rows share views and colours.

    If a row is crowded, the views are larger and each box has only a number, which a legend explains.
    """
    colors = class_colors(boxes.classes for boxes in panels.values())
    shown = [boxes[np.argsort(-boxes.scores, kind="stable")[:MAX_BOXES]] for boxes in panels.values()]
    corners = [boxes.corners(frame.upright_from_camera) for boxes in shown]
    front, above = frame_views(frame, np.concatenate(corners).reshape(-1, 3))

    if is_crowded := max(map(len, shown)) > CROWDED:
        front, above = _enlarged(front), _enlarged(above)

    rows = []
    for (title, every), boxes, solids in zip(panels.items(), shown, corners, strict=True):
        labels, box_colors = boxes.labels, [colors[label] for label in boxes.labels]
        # True boxes all score 1, which says nothing.
        scores = [""] * len(boxes) if (boxes.scores == 1).all() else [f" {box.score:.2f}" for box in boxes]
        if is_crowded:
            texts, names = [str(box.id or place) for place, box in enumerate(boxes, 1)], [""] * len(boxes)
        else:
            texts = [name + score for name, score in zip(numbered_labels(boxes), scores, strict=True)]
            # From above boxes are small enough for captions to hide them, so each class is named once.
            names = [label if label not in labels[:index] else "" for index, label in enumerate(labels)]
        left = overlay(front, solids[:, EDGES], texts, box_colors, thin=is_crowded)
        row = np.hstack([left, overlay(above, _footprints(solids), names, box_colors, thin=is_crowded)])
        if is_crowded:
            entries = zip(texts, map(str.__add__, labels, scores), box_colors, strict=True)
            row = np.vstack([row, _legend(list(entries), row.shape[1])])
        count = f"{len(every)} box{'' if len(every) == 1 else 'es'}"
        count += f", the best {len(boxes)} shown" if len(boxes) < len(every) else ""
        rows.append(add_title(row, f"{title}: {count}"))
    return np.vstack(rows)


def _enlarged(view: View) -> View:
    image = cv2.resize(view.image, None, fx=_CROWDED_SCALE, fy=_CROWDED_SCALE)
    return View(image, resize_matrix(view.image.shape[1::-1], image.shape[1::-1]) @ view.projection)


def _legend(entries: list[tuple[str, str, Color]], width: int) -> np.ndarray:
    """Returns an RGB strip with each entry's number in its colour and its text, in columns."""
    columns = max(1, width // _LEGEND_WIDTH)
    length, pitch = max(1, -(-len(entries) // columns)), HEIGHT + 2
    strip = blank(width, length * pitch + 8)
    for index, (number, text, color) in enumerate(sorted(entries, key=lambda entry: int(entry[0]))):
        left, top = 4 + index // length * _LEGEND_WIDTH, 4 + index % length * pitch
        paste(
            strip,
            np.hstack([caption(number, color), caption(text, BACKGROUND, INK, _LEGEND_CHARACTERS)]),
            left,
            top,
        )
    return strip


def add_title(image: np.ndarray, title: str) -> np.ndarray:
    """Returns an RGB image with a line of text added above it."""
    header = blank(image.shape[1], HEIGHT + 8)
    paste(header, caption(title, BACKGROUND, INK, longest=140), 4, 4)
    return np.vstack([header, image])


def clip_segments(segments: np.ndarray, projection: np.ndarray, width: int, height: int) -> np.ndarray:
    """Projects line segments, and clips them to the image.

    They are clipped before the division by depth, which would mirror an end that is behind the camera.

    Args:
        segments: (..., 2, 3) ends, in metres.
        projection: (3, 4), from there to pixels.
        width, height: the image's size.

    Returns:
        (..., 2, 2) pixels, or NaN for a segment that is out of view.
    """
    ends = segments @ projection[:, :3].T + projection[:, 3]
    x, y, depth = np.moveaxis(ends, -1, 0)
    margins = np.stack([depth - _NEAR_PLANE, x, y, (width - 1) * depth - x, (height - 1) * depth - y])
    first, last = margins[..., 0], margins[..., 1]
    crossing = first / np.where(first == last, 1, first - last)
    enter, leave = np.where(first < 0, crossing, 0).max(axis=0), np.where(last < 0, crossing, 1).min(axis=0)
    hidden = (enter > leave) | ((first < 0) & (last < 0)).any(axis=0)
    along = np.where(hidden[..., None], np.nan, np.stack([enter, leave], axis=-1))[..., None]
    cut = ends[..., :1, :] * (1 - along) + ends[..., 1:, :] * along
    return cut[..., :2] / cut[..., 2:]


def _footprints(corners: np.ndarray) -> np.ndarray:
    """Returns (N, 5, 2, 3) segments: each box's outline on the floor, and a stroke to its front."""
    heading = np.stack([corners[:, :4].mean(axis=1), corners[:, [0, 3]].mean(axis=1)], axis=1)
    return np.concatenate([corners[:, EDGES[:4]], heading[:, None]], axis=1)


def overlay(
    view: View, segments: np.ndarray, texts: list[str], colors: list[Color], *, thin: bool = False
) -> np.ndarray:
    """Returns a copy of the view's image with N captioned outlines drawn on it.

    Args:
        view: the background and its projection.
        segments: (N, S, 2, 3) each outline's segments in the upright frame, the best outline first.
        texts: N captions. An empty one is not drawn.
        colors: N colours.
        thin: draws thinner lines, for many outlines.
    """
    image = view.image.copy()
    lines = clip_segments(segments, view.projection, image.shape[1], image.shape[0])
    captions, small = [], [np.empty((0, 4))]
    # The best box is drawn last, to lie on top, and captioned first, to get the best place.
    for edges, text, color in reversed(list(zip(lines, texts, colors, strict=True))):
        edges = edges[np.isfinite(edges).all(axis=(1, 2))]
        if len(edges):
            strokes = list((edges * 2**_SUBPIXEL_BITS).round().astype(np.int32))
            cv2.polylines(image, strokes, False, BACKGROUND, 3 - thin, cv2.LINE_AA, _SUBPIXEL_BITS)
            cv2.polylines(image, strokes, False, color, 2 - thin, cv2.LINE_AA, _SUBPIXEL_BITS)
        if len(edges) and text:
            ends = edges.reshape(-1, 2)
            captions.append((text, color, ends[np.argsort(ends[:, 1] + 0.2 * ends[:, 0])]))
            if np.ptp(ends, axis=0).max() < _SMALL:
                # Less a rim, so that its own caption may touch it.
                small.append(np.r_[ends.min(axis=0) + 3, ends.max(axis=0) - 3][None])
    place_captions(image, captions[::-1], np.concatenate(small))
    return image
