"""Cutting a scan into pieces the size of one camera's view, and joining the boxes found in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Generic, TypeVar

import numpy as np

from rgbdet.geometry.boxes import Boxes, association_iou
from rgbdet.geometry.cloud import voxel_ids

TILE = 4.0
"""Metres along a side."""
OVERLAP = 2.0
"""Tiles share this much, so that a bed is whole, or all but whole, in one of them."""
CEILING = 2.2
"""Metres above the floor. Cameras seldom see higher, so models have not learnt ceilings."""
_CELL = 0.1
_CAP_QUANTILE = 0.8
"""No cell keeps more points than this share of the cells have."""
_VIEW_CENTRE = np.array([0, 3.0, -1.2])
"""Where the middle of the floor is in a usual frame."""
_FEWEST_POINTS, _MOST_POINTS = 200, 200_000
_EDGE = 0.3
"""A tile keeps boxes this far beyond its own share, lest two tiles each leave an object to the other."""

FrameType = TypeVar("FrameType")


@dataclass(frozen=True, eq=False)
class Tile(Generic[FrameType]):
    frame: FrameType
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """What to add to the tile's points to bring them back into the whole scan's upright frame."""
    share: np.ndarray | None = None
    """(2, 2) lowest and highest x, y of the part of the scan that this tile sees best; None if it is all."""


def cut_tiles(points: np.ndarray, floor: float) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each tile of a scan's upright points: indices of an even spread of them, offset and share."""
    low = np.flatnonzero(points[:, 2] < floor + CEILING)
    if not len(low):
        return
    kept = low[_evened(voxel_ids(points, _CELL)[low])]
    xs, ys = (points[:, axis].take(kept) for axis in range(2))
    x_spans, y_spans = (_spans(*np.quantile(each, (0.002, 0.998)).tolist()) for each in (xs, ys))
    for x, x_share in x_spans:
        strip = np.flatnonzero(np.abs(xs - x) <= TILE / 2)
        strip_kept, strip_ys = kept.take(strip), ys.take(strip)
        for y, y_share in y_spans:
            inside = strip_kept.compress(np.abs(strip_ys - y) <= TILE / 2)
            if len(inside) >= min(_FEWEST_POINTS, len(kept)):
                inside = inside[:: 1 + len(inside) // _MOST_POINTS]
                yield inside, np.array([x, y, floor]) - _VIEW_CENTRE, np.array([x_share, y_share]).T


def _evened(cells: np.ndarray) -> np.ndarray:
    """A mask that thins crowded cells. One point a cell would make stray points as dense as surfaces."""
    _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
    cap = max(16, np.quantile(counts, _CAP_QUANTILE))
    return (
        np.random.default_rng(0).random(len(cells), dtype=np.float32)
        < (cap / counts).astype(np.float32)[cell]
    )


def _spans(low: float, high: float) -> list[tuple[float, tuple[float, float]]]:
    """Along one axis, each tile's middle and the ends of its share."""
    count = max(1, int(np.ceil((high - low - OVERLAP) / (TILE - OVERLAP))))
    reach = max(0, high - low - TILE) / 2
    middles = (low + high) / 2 + np.linspace(-reach, reach, count)
    borders = [-np.inf, *((middles[1:] + middles[:-1]) / 2), np.inf]
    return [(middle, (borders[index], borders[index + 1])) for index, middle in enumerate(middles.tolist())]


def merge_tiles(tiles: Sequence[Tile], found: Sequence[Boxes]) -> Boxes:
    """The boxes of the whole frame, best first and each object once, from the boxes of each of its tiles."""
    if tiles[0].share is None:
        return found[0]
    parts = []
    for tile, boxes in zip(tiles, found, strict=True):
        assert tile.share is not None
        moved = replace(boxes, array=boxes.array + np.r_[tile.offset, np.zeros(4)])
        xy = moved.centers[:, :2]
        parts.append(moved[((xy > tile.share[0] - _EDGE) & (xy < tile.share[1] + _EDGE)).all(axis=1)])
    beaten = [np.zeros(len(part), dtype=bool) for part in parts]
    for first, second in product(range(len(parts)), repeat=2):
        if first < second and np.abs(tiles[first].offset - tiles[second].offset).max() < TILE:
            a, b = parts[first], parts[second]
            twins = _twins(a, b, tiles[first].offset)
            a_wins = a.scores[:, None] >= b.scores
            beaten[first] |= (twins & ~a_wins).any(axis=1)
            beaten[second] |= (twins & a_wins).any(axis=0)
    parts = [part[~lost] for part, lost in zip(parts, beaten, strict=True)]
    merged = Boxes.concatenate(parts)
    return merged[np.argsort(-merged.scores, kind="stable")]


def _twins(a: Boxes, b: Boxes, origin: np.ndarray) -> np.ndarray:
    """(N, M) whether two tiles' boxes are the same object: of one class and overlapping, or all but equal."""
    shift = np.r_[origin, np.zeros(4)]
    return association_iou(replace(a, array=a.array - shift), replace(b, array=b.array - shift), 0.5) > 0
