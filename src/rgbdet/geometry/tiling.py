"""Cutting a scan or a hall into tiles the size of one camera's view, and merging the boxes found in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Generic, TypeVar

import numpy as np

from rgbdet.geometry.boxes import Boxes, association_iou
from rgbdet.geometry.cloud import voxel_ids
from rgbdet.geometry.floor import MARGIN
from rgbdet.geometry.levelling import rotation_about_z
from rgbdet.geometry.storeys import find_storeys

TILE = 4.0
"""Metres along a side."""
OVERLAP = 2.0
"""Tiles share this much, so that a bed is whole, or almost whole, in one of them."""
CEILING = 2.2
"""Metres above the floor. Cameras seldom see higher, so models have not learnt ceilings."""
NEAR_REACH, FAR_REACH = 6.5, 20.0
"""Metres along x or y from the camera. A hall is detected as one view within the first, and in tiles out to
the second, where a depth camera's error is larger than a chair."""
NEAR_SHARE = (NEAR_REACH - OVERLAP / 2) * np.array([[-1, -1], [1, 1]])
"""The `Tile.share` of a hall's near part."""
MAX_SCAN_POINTS = 20_000_000
"""A larger scan is thinned to this before it is tiled, to bound the memory."""
_MAX_SURVEYED_POINTS = 1_000_000
"""Enough to find a building's heading and storeys."""
_LARGEST_ROOM = 50.0
"""Square metres that face the camera. No frame of NYU Depth v2 shows as much."""
_MIN_FAR_SHARE = 0.05
"""Of a hall's pixels, beyond `NEAR_REACH`. A view through a door or a window has fewer."""
_CELL, _CAP_QUANTILE = 0.1, 0.8
"""No voxel of this many metres keeps more points than this quantile of the voxels' counts."""
VIEW_CENTRE = np.array([0, 3.0, -1.2])
"""Where the middle of the floor is in a usual frame."""
_MIN_POINTS, _MAX_POINTS = 200, 200_000
"""In a tile. Fewer are strays, and more are more than any model samples."""
_EDGE = 0.3
"""A tile keeps boxes this far beyond its own share, so that two tiles cannot both drop one object."""
_SAME_OBJECT_IOU = 0.5
"""Two tiles' boxes that overlap this much are one object, even if their classes differ."""

FrameType = TypeVar("FrameType")


@dataclass(frozen=True, eq=False)
class Tile(Generic[FrameType]):
    """A part of a frame. Rotating it by `yaw` and adding `offset` puts it in the whole's upright frame."""

    frame: FrameType
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    share: np.ndarray | None = None
    """(2, 2) lowest and highest x, y, in the tile's frame, of the part that it sees best; None for all."""
    yaw: float = 0.0

    def localize(self, points: np.ndarray) -> np.ndarray:
        """Moves (N, 3) points from the whole's upright frame into the tile's."""
        return (points - self.offset) @ rotation_about_z(self.yaw)


def is_hall(points: np.ndarray, view: np.ndarray) -> bool:
    """Whether one view shows more than a room does.

    Args:
        points: (N, 3) in metres, spread evenly over the pixels, with the camera at the origin.
        view: (3,) the unit vector along which the camera looks.
    """
    depths = (points @ view).clip(1e-3, FAR_REACH)
    if np.sum(depths > NEAR_REACH) <= _MIN_FAR_SHARE * len(depths):
        return False
    # A rectangle's area is 12 times the product of its points' standard deviations.
    slopes = points / (points @ view).clip(1e-3)[:, None]
    image_area = 12 * np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(slopes.T))[1:].prod()))
    return bool(image_area * np.mean(depths**2) > _LARGEST_ROOM)


def hall_tiles(points: np.ndarray, floor: float) -> tuple[np.ndarray, list[Tile[np.ndarray]]]:
    """Splits one view's (N, 3) upright points into a mask of the near part, and far tiles of indices."""
    reach = np.maximum(np.abs(points[:, 0]), np.abs(points[:, 1]))
    within = np.flatnonzero(reach < FAR_REACH)
    return reach < NEAR_REACH, [
        replace(tile, frame=within[tile.frame])
        for tile in _grid_tiles(points[within], [floor])
        if np.abs(tile.offset + VIEW_CENTRE)[:2].max() + TILE / 2 > NEAR_REACH
    ]


def scan_tiles(points: np.ndarray, normals: np.ndarray, floor: float) -> Iterator[Tile[np.ndarray]]:
    """Tiles of indices, on a grid along the scan's walls, so that they move and rotate with it.

    Args:
        points: (N, 3) upright float64, in metres.
        normals: (M, 3) upright unit normals of its surfaces.
        floor: the height of the lowest floor.
    """
    centre, some = points.mean(axis=0), slice(None, None, 1 + len(points) // _MAX_SURVEYED_POINTS)
    rotation = rotation_about_z(yaw := _scan_heading(points[some] - centre, normals))
    points = points @ rotation
    points -= centre @ rotation
    points = points.astype(np.float32)
    for tile in _grid_tiles(points, find_storeys(points[some], floor - centre[2])):
        yield replace(tile, offset=rotation @ tile.offset + centre, yaw=yaw)


def _scan_heading(points: np.ndarray, normals: np.ndarray) -> float:
    """The yaw in radians of the walls of a scan whose mean is at the origin."""
    places = points[:, 0] + 1j * points[:, 1]
    skew = np.angle(np.sum(places * np.abs(places) ** 2))
    # The fourth power is the same for all four walls. Of their directions, take the nearest to the skew's.
    walls = np.sum(((normals[:, 0] + 1j * normals[:, 1]) * np.exp(-1j * skew)) ** 4)
    return float(skew + np.angle(walls) / 4)


def _grid_tiles(points: np.ndarray, floors: Sequence[float]) -> Iterator[Tile[np.ndarray]]:
    """Tiles whose `frame` holds the indices of an even spread of points.

    Args:
        points: (N, 3) in metres, with z up. Tiles lie along their x and y.
        floors: the height of each storey's floor, lowest first.
    """
    starts = [-np.inf, *np.subtract(floors[1:], MARGIN), np.inf]
    cells = voxel_ids(points, _CELL)
    for floor, start, end in zip(floors, starts, starts[1:], strict=False):
        storey = np.flatnonzero((points[:, 2] >= start) & (points[:, 2] < min(floor + CEILING, end)))
        if not len(storey):
            continue
        kept = storey[_thin_crowded(cells[storey])]
        xs, ys = (points[:, axis].take(kept) for axis in range(2))
        x_spans, y_spans = (_spans(*np.quantile(each, (0.002, 0.998)).tolist()) for each in (xs, ys))
        for x, x_share in x_spans:
            strip = np.flatnonzero(np.abs(xs - x) <= TILE / 2)
            strip_kept, strip_ys = kept.take(strip), ys.take(strip)
            for y, y_share in y_spans:
                inside = strip_kept.compress(np.abs(strip_ys - y) <= TILE / 2)
                if len(inside) >= min(_MIN_POINTS, len(kept)):
                    offset = np.array([x, y, floor]) - VIEW_CENTRE
                    share = np.array([x_share, y_share]).T - offset[:2]
                    yield Tile(inside[:: 1 + len(inside) // _MAX_POINTS], offset, share)


def _thin_crowded(cells: np.ndarray) -> np.ndarray:
    """A mask that thins crowded cells. One point a cell would make stray points as dense as surfaces."""
    _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
    cap = max(16, np.quantile(counts, _CAP_QUANTILE))
    chances = (cap / counts).astype(np.float32)[cell]
    return np.random.default_rng(0).random(len(cells), dtype=np.float32) < chances


def _spans(low: float, high: float) -> list[tuple[float, tuple[float, float]]]:
    """Along one axis, each tile's middle and the ends of its share."""
    count = max(1, int(np.ceil((high - low - OVERLAP) / (TILE - OVERLAP))))
    reach = max(0, high - low - TILE) / 2
    middles = (low + high) / 2 + np.linspace(-reach, reach, count)
    borders = [-np.inf, *((middles[1:] + middles[:-1]) / 2), np.inf]
    return [(middle, (borders[index], borders[index + 1])) for index, middle in enumerate(middles.tolist())]


def merge_tiles(tiles: Sequence[Tile], found: Sequence[Boxes]) -> Boxes:
    """The boxes of the whole frame, best first and each object once.

    Args:
        tiles: from `Frame.tiles`.
        found: for each tile, the boxes in its own upright frame.
    """
    if tiles[0].share is None:
        return found[0]
    parts = []
    for tile, boxes in zip(tiles, found, strict=True):
        assert tile.share is not None
        xy = boxes.centers[:, :2]
        own = boxes[((xy > tile.share[0] - _EDGE) & (xy < tile.share[1] + _EDGE)).all(axis=1)]
        centers = own.centers @ rotation_about_z(tile.yaw).T + tile.offset
        yaws = (own.yaws + tile.yaw + np.pi) % (2 * np.pi) - np.pi
        parts.append(replace(own, array=np.c_[centers, own.sizes, yaws]))
    suppressed = [np.zeros(len(part), dtype=bool) for part in parts]
    for first, second in combinations(range(len(parts)), 2):
        # Only neighbours can see the same object, but a hall's near part, which comes first, has many.
        if first == 0 or np.linalg.norm(tiles[first].offset - tiles[second].offset) < 1.5 * TILE:
            a, b = parts[first], parts[second]
            duplicates = _duplicates(a, b, tiles[first].offset)
            a_wins = a.scores[:, None] >= b.scores
            suppressed[first] |= (duplicates & ~a_wins).any(axis=1)
            suppressed[second] |= (duplicates & a_wins).any(axis=0)
    parts = [part[~lost] for part, lost in zip(parts, suppressed, strict=True)]
    merged = Boxes.concatenate(parts)
    return merged[np.argsort(-merged.scores, kind="stable")]


def _duplicates(a: Boxes, b: Boxes, origin: np.ndarray) -> np.ndarray:
    """(N, M) whether two tiles' boxes are the same object: by their association IoU."""
    a, b = (replace(each, array=each.array - np.r_[origin, np.zeros(4)]) for each in (a, b))
    return association_iou(a, b, _SAME_OBJECT_IOU) > 0
