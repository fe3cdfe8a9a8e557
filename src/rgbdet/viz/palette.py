"""A colour for each class."""

from collections.abc import Iterable, Sequence
from colorsys import hsv_to_rgb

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


def class_colors(class_lists: Iterable[Sequence[str]]) -> dict[str, Color]:
    """Returns RGB by class name. The longest list is coloured first, so a model's colours never change."""
    names = dict.fromkeys(name for names in sorted(class_lists, key=len, reverse=True) for name in names)
    return {name: _color(index) for index, name in enumerate(names)}


def _color(index: int) -> Color:
    if index < len(_DISTINCT):
        return _DISTINCT[index]
    # Steps of the golden ratio keep any number of hues apart.
    red, green, blue = hsv_to_rgb(index * 0.618034 % 1, (0.3, 0.5, 0.7)[index % 3], (235, 195)[index % 2])
    return round(red), round(green), round(blue)
