"""What is usual for each class. Lengths are in metres."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Prior:
    largest: tuple[float, float, float]
    """The long side, short side and height beyond which points are not one object."""
    shape: Literal["block", "round", "panel", "slab"] = "block"
    depth: float = 0.0
    """A box grows to this depth, width and height where it is hidden."""
    width: float = 0.0
    height: float = 0.0
    depth_ratio: float = 0.0
    """For classes of many sizes: the least depth, as a share of the lesser of width and height."""
    floor_within: float = 0.0
    """An object whose visible part ends this near the floor stands on it."""
    has_legs: bool = False
    """Then it does so even if the floor shows beneath it, since thin legs have no depth."""
    joins: Literal["never", "touching", "stacked"] = "never"
    """Which regions that were outlined separately are parts of one object."""
    is_built_in: bool = False
    """It runs along the walls, and may turn their corners."""


BASE_CABINET_DEPTH = 0.6
"""`PRIORS` has the depth of a cabinet on the wall."""
FURNITURE = Prior((3.0, 2.5, 2.5), depth=0.45, width=0.45, floor_within=1.0)
"""For furniture that the model could not box."""

PRIORS = {
    "cabinet": Prior((6, 6, 3), depth=0.33, floor_within=0.8, joins="touching", is_built_in=True),
    "counter": Prior((6, 6, 1.3), "slab", depth=0.6, joins="touching", is_built_in=True),
    "shelves": Prior((6, 6, 3), depth=0.3, floor_within=0.4, joins="touching", is_built_in=True),
    "door": Prior((2.0, 0.45, 2.8), "panel", width=0.65, height=2.0, floor_within=1.6),
    "picture": Prior((2.2, 0.3, 1.8), "panel"),
    "pillow": Prior((1.1, 0.75, 0.8), depth=0.18),
    "lamp": Prior((0.9, 0.8, 2.2), "round", floor_within=0.2, joins="stacked"),
    "curtain": Prior((5, 0.8, 3.2), "panel", depth=0.1),
    "towel": Prior((1.1, 0.6, 1.5), depth=0.06),
    "plant": Prior((1.6, 1.4, 2.6), "round", floor_within=0.15, joins="stacked"),
    "person": Prior((1.5, 1.0, 2.1), depth=0.35, width=0.4, floor_within=1.3, joins="stacked"),
    "television": Prior((1.7, 0.8, 1.2), depth=0.12),
    "monitor": Prior((0.8, 0.5, 0.7), depth=0.1),
    "laptop": Prior((0.6, 0.5, 0.45), depth=0.24, joins="touching"),
    "keyboard": Prior((0.7, 0.4, 0.2)),
    "printer": Prior((1.5, 1.0, 1.5), depth=0.4, floor_within=0.25),
    "refrigerator": Prior((1.5, 1.1, 2.3), depth=0.7, width=0.6, floor_within=1.3, joins="touching"),
    "stove": Prior((1.4, 1.0, 2.0), depth=0.62, width=0.6, floor_within=0.95, joins="touching"),
    "microwave": Prior((0.95, 0.7, 0.65), depth=0.36, width=0.45),
    "dishwasher": Prior((0.95, 0.8, 1.1), depth=0.6, width=0.6, floor_within=0.8),
    "sink": Prior((1.5, 0.9, 1.1), depth=0.35, height=0.16, joins="touching"),
    "garbage_bin": Prior((0.9, 0.8, 1.3), depth=0.22, width=0.22, depth_ratio=0.8, floor_within=0.8),
    "stool": Prior((0.8, 0.7, 1.3), depth=0.35, width=0.35, floor_within=0.8, has_legs=True),
    "box": Prior((1.2, 0.9, 1.2), depth_ratio=0.7),
    "basket": Prior((1.0, 0.8, 1.0), depth_ratio=0.9, floor_within=0.12),
    "bag": Prior((1.0, 0.8, 1.1), depth_ratio=0.6),
    "bottle": Prior((0.28, 0.28, 0.6), "round"),
    "cup": Prior((0.22, 0.22, 0.3), "round"),
    "bowl": Prior((0.55, 0.55, 0.35), "round"),
    "vase": Prior((0.6, 0.6, 1.3), "round"),
}
OTHER = Prior((2.2, 1.5, 2.2), depth_ratio=0.5)
"""For `object`, and any class that is not listed."""
