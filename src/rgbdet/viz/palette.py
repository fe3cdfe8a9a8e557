"""A colour for each class."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import cycle, product

import cv2
import numpy as np

Color = tuple[int, int, int]

# All are light enough to carry black text and to stand out on a dark cloud.
_DISTINCT: tuple[Color, ...] = (
    (255, 92, 92),
    (255, 214, 10),
    (200, 125, 255),
    (60, 230, 100),
    (40, 225, 240),
    (255, 150, 40),
    (90, 155, 255),
    (255, 120, 205),
    (205, 245, 130),
    (240, 240, 240),
)
_LEVELS = (30, 75, 120, 165, 210, 255)
_LEAST_LIGHTNESS = 55
"""Of 100, in CIELAB. Black text is hard to read on a darker colour."""


def class_colors(class_lists: Iterable[Sequence[str]]) -> dict[str, Color]:
    """Returns RGB by class name. The longest list is coloured first, so a model's colours never change."""
    names = dict.fromkeys(name for names in sorted(class_lists, key=len, reverse=True) for name in names)
    return dict(zip(names, cycle(_palette())))


@cache
def _palette() -> list[Color]:
    """`_DISTINCT`, then over a hundred light colours, each as far as it can be from those before it."""
    colors = np.array([*_DISTINCT, *product(_LEVELS, repeat=3)])
    lab = cv2.cvtColor(colors[None].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    distances, order = np.linalg.norm(lab[:, None] - lab, axis=2), list(range(len(_DISTINCT)))
    gaps = distances[order].min(axis=0) * (lab[:, 0] >= _LEAST_LIGHTNESS)
    while gaps.any():
        order.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, distances[order[-1]])
    return [(red, green, blue) for red, green, blue in colors[order].tolist()]
