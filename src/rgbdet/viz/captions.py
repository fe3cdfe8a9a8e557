"""Text on pictures: in any script, and placed so that no caption covers another."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from math import hypot
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rgbdet.geometry.boxes import Boxes
from rgbdet.viz.palette import Color

HEIGHT = 20
"""A caption's height in pixels."""
CROWDED = 15
"""With more boxes than this, a caption for each would hide the objects."""
_FONT_SIZE = 14
_MAX_CHARACTERS = 48
"""A longer caption would cover much of a picture, so it is shortened."""
# Where a caption may move to, nearest first.
_STEPS = np.array(
    sorted(
        ((x * 30, y * (HEIGHT + 2)) for x in range(-6, 7) for y in range(-8, 9)), key=lambda at: hypot(*at)
    )
)
# For scripts that DejaVu lacks. Pillow looks these names up among the system's fonts.
_SYSTEM_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Nirmala.ttf",
)


@lru_cache(maxsize=1024)
def caption(
    text: str, background: Color, ink: Color = (0, 0, 0), longest: int = _MAX_CHARACTERS
) -> np.ndarray:
    """Renders one line of at most `longest` characters as a (HEIGHT, W, 3) RGB image."""
    text, font = fit_text(text, longest)
    image = Image.new("RGB", (round(font.getlength(text)) + 8, HEIGHT), background)
    ImageDraw.Draw(image).text((4, HEIGHT - 5), text, fill=ink, font=font, anchor="ls")
    return np.asarray(image)


def fit_text(text: str, longest: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """Returns the text on one line of at most `longest` characters, and a font that has them all."""
    text = " ".join(text.split())
    if len(text) > longest:
        text = f"{text[: longest - 11]}…{text[-10:]}"
    if font := next((font for font in fonts() if _covers(font, text)), None):
        return text, font
    # Code points tell two names apart, where empty rectangles would not.
    font = _usual_font()
    return "".join(c if _covers(font, c) else c.encode("unicode_escape").decode() for c in text), font


def numbered_labels(boxes: Boxes) -> list[str]:
    """Returns names such as `#3 chair` for boxes with ids, and the plain labels of the others."""
    return [f"#{box.id} {box.label}" if box.id else box.label for box in boxes]


def paste(image: np.ndarray, patch: np.ndarray, left: int, top: int) -> None:
    """Copies `patch` into `image` with its corner at this pixel, and crops what does not fit."""
    area = image[top : top + patch.shape[0], left : left + patch.shape[1]]
    area[:] = patch[: area.shape[0], : area.shape[1]]


def place_captions(
    image: np.ndarray, captions: Sequence[tuple[str, Color, np.ndarray]], keep_clear: np.ndarray | None = None
) -> None:
    """Draws captions on an RGB image so that none covers another.

    A caption goes at the first of its anchors that has room. Otherwise it goes to the nearest free place,
    with a line to its object, or is left out if there is none.

    Args:
        image: (H, W, 3), changed in place.
        captions: each one's text, colour and (N, 2) anchor pixels, the most important first.
        keep_clear: (M, 4) left, top, right and bottom of areas that no caption may cover.
    """
    height, width = image.shape[:2]
    taken = np.empty((0, 4), int) if keep_clear is None else keep_clear
    placed = []
    for text, color, anchors in captions:
        patch = caption(text, color)
        size = np.array(patch.shape[1::-1])
        starts = np.r_[anchors, anchors[0] + _STEPS] - (0, HEIGHT)
        starts = starts.clip(0, np.maximum((width, height) - size, 0)).astype(int)
        overlaps = (starts[:, None] < taken[:, 2:] + 2) & (starts[:, None] + size + 2 > taken[:, :2])
        free = np.flatnonzero(~overlaps.all(axis=2).any(axis=1))
        if len(free):
            start = starts[free[0]]
            if free[0] >= len(anchors):
                anchor = anchors[0].astype(int)
                cv2.line(
                    image, anchor.clip(start, start + size).tolist(), anchor.tolist(), color, 1, cv2.LINE_AA
                )
            taken = np.r_[taken, [np.r_[start, start + size]]]
            placed.append((patch, int(start[0]), int(start[1])))
    for patch, left, top in placed:
        paste(image, patch, left, top)


def fonts() -> Iterator[ImageFont.FreeTypeFont]:
    """Yields DejaVu Sans, then the installed fonts for other scripts."""
    yield _usual_font()
    yield from _system_fonts()


@cache
def _usual_font() -> ImageFont.FreeTypeFont:
    # matplotlib ships this font, but takes too long to import.
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", _FONT_SIZE)


@cache
def _system_fonts() -> list[ImageFont.FreeTypeFont]:
    found = []
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            found.append(ImageFont.truetype(name, _FONT_SIZE))
    return found


def _covers(font: ImageFont.FreeTypeFont, text: str) -> bool:
    missing = bytes(font.getmask("\uffff")) if not text.isascii() else None
    return text.isprintable() and all(c.isascii() or bytes(font.getmask(c)) != missing for c in set(text))
