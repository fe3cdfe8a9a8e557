"""Random rooms: furniture in the groups that it usually stands in."""

from collections.abc import Callable, Iterator
from math import pi
from typing import NamedTuple

import furniture
import numpy as np
from furniture import Piece
from numpy.random import Generator

from rgbdet import box_iou


class Placed(NamedTuple):
    piece: Piece
    x: float
    y: float
    yaw: float = 0

    def moved(self, x: float, y: float, yaw: float) -> "Placed":
        cos, sin = np.cos(yaw), np.sin(yaw)
        return Placed(
            self.piece, x + cos * self.x - sin * self.y, y + sin * self.x + cos * self.y, self.yaw + yaw
        )

    @property
    def box(self) -> np.ndarray:
        bounds = self.piece.bounds
        x, y, z = bounds.mean(1)
        centre = Placed(self.piece, x, y).moved(self.x, self.y, self.yaw)
        return np.r_[centre.x, centre.y, z, np.ptp(bounds, axis=1), self.yaw]


# A group's wall is the plane x = 0, and the room lies towards +x.
Group = Callable[[Generator], Iterator[Placed]]


def _at_wall(piece: Piece, rng: Generator, y: float = 0) -> Placed:
    return Placed(piece, rng.uniform(0.01, 0.12) - piece.bounds[0, 0], y)


def _alone(make: Callable[[Generator], Piece]) -> Group:
    return lambda rng: iter([_at_wall(make(rng), rng)])


def _flanked(main: Piece, beside: Piece, rng: Generator, share: float) -> Iterator[Placed]:
    yield _at_wall(main, rng)
    for sign in (-1, 1):
        if rng.random() < share:
            yield _at_wall(
                beside, rng, sign * (main.bounds[1, 1] + beside.bounds[1, 1] + rng.uniform(0.02, 0.2))
            )


def _sleeping(rng: Generator) -> Iterator[Placed]:
    return _flanked(furniture.bed(rng), furniture.night_stand(rng), rng, 0.65)


def _sitting(rng: Generator) -> Iterator[Placed]:
    yield from _flanked(furniture.sofa(rng), furniture.table(rng, "side"), rng, 0.25)
    if rng.random() < 0.6:
        yield Placed(
            furniture.table(rng, "coffee"), rng.uniform(1.7, 2), rng.normal(0, 0.2), rng.normal(0, 0.05)
        )


def _working(rng: Generator) -> Iterator[Placed]:
    is_apart = rng.random() < 0.3
    row = _desks(furniture.desk(rng, is_small=is_apart and rng.random() < 0.5), rng)
    place = (rng.uniform(1.6, 2.6), 0, rng.choice([0, pi])) if is_apart else (0, 0, 0)
    return (each.moved(*place) for each in row)


def _desks(desk: Piece, rng: Generator) -> Iterator[Placed]:
    depth, width, _ = np.ptp(desk.bounds, axis=1)
    for place in range(rng.choice([1, 1, 1, 2, 3])):
        yield _at_wall(desk, rng, place * (width + 0.01))
        if rng.random() < 0.8:
            x, y = depth + rng.uniform(0.05, 0.55), place * width + rng.normal(0, 0.15)
            yield Placed(furniture.chair(rng), x, y, pi + rng.normal(0, 0.6))


def _dining(rng: Generator) -> Iterator[Placed]:
    table, chair, middle = furniture.table(rng), furniture.chair(rng), rng.uniform(1.3, 2.2)
    yield Placed(table, middle, 0)
    depth, width, _ = np.ptp(table.bounds, axis=1)
    pitch, filled = np.ptp(chair.bounds[1]) + rng.uniform(0.05, 0.3), rng.uniform(0.4, 1.2)
    for quarter, (across, along) in enumerate([(depth, width), (width, depth)] * 2):
        count = int(along / pitch) if quarter % 2 == 0 else int(rng.random() < 0.5)
        for y in (np.arange(count) - (count - 1) / 2) * pitch:
            if rng.random() < filled:
                seat = Placed(chair, across / 2 + rng.uniform(-0.12, 0.25), y, pi + rng.normal(0, 0.15))
                yield seat.moved(middle, 0, quarter * pi / 2)


def _chairs(rng: Generator) -> Iterator[Placed]:
    chair, x = furniture.chair(rng), rng.uniform(0.5, 1.5)
    pitch = np.ptp(chair.bounds[1]) + rng.uniform(0.05, 0.6)
    return (Placed(chair, x, place * pitch, rng.normal(0, 0.35)) for place in range(rng.choice([1, 1, 2, 3])))


def _stray(rng: Generator) -> Iterator[Placed]:
    yield Placed(furniture.stray(rng), rng.uniform(0.25, 1.2), 0, rng.uniform(0, pi))


_shelf, _dresser, _counter = map(_alone, (furniture.bookshelf, furniture.dresser, furniture.counter))
_cupboard, _toilet, _bathtub = map(_alone, (furniture.cupboard, furniture.toilet, furniture.bathtub))
# Each kind of room: its share, its least and greatest side, and its groups, the main one first.
_ROOMS: list[tuple[float, tuple[float, float], list[Group]]] = [
    (0.24, (3.4, 5.5), [_sleeping, _dresser, _working, _dresser, _shelf, _cupboard]),
    (0.18, (4, 7), [_sitting, _sitting, _chairs, _shelf, _chairs, _cupboard]),
    (0.2, (3.2, 6.5), [_working, _shelf, _working, _shelf, _chairs, _cupboard]),
    (0.22, (4, 8), [_dining, _dining, _counter, _shelf, _dining, _cupboard]),
    (0.06, (3, 5), [_counter, _cupboard, _counter, _counter, _dining]),
    (0.1, (2.2, 3.4), [_bathtub, _toilet, _toilet, _counter]),
]


def random_room(rng: Generator) -> tuple[np.ndarray, list[Placed]]:
    """Half the room's sides, and what stands in it. The middle of its floor is the origin."""
    _, sides, groups = _ROOMS[rng.choice(len(_ROOMS), p=[share for share, *_ in _ROOMS])]
    half, placed, taken = rng.uniform(*sides, 2) / 2, [], np.zeros((0, 7))
    for nth, group in enumerate([*groups, *[_stray, _alone(furniture.hanging)] * rng.integers(7)]):
        members = list(group(rng))
        for _ in range(8 if nth == 0 else 2):
            wall = rng.integers(4)
            across, along = half[wall % 2], half[1 - wall % 2]
            y = rng.uniform(-along, along) * 0.85
            moved = [each.moved(-across, y, 0).moved(0, 0, wall * pi / 2) for each in members]
            boxes = np.array([each.box for each in moved])
            cos, sin = np.abs(np.cos(boxes[:, 6:])), np.abs(np.sin(boxes[:, 6:]))
            reach = np.abs(boxes[:, :2]) + (cos * boxes[:, 3:5] + sin * boxes[:, 4:2:-1]) / 2
            if (reach < half + 0.01).all() and not box_iou(boxes, taken).any():
                placed, taken = placed + moved, np.r_[taken, boxes]
                break
    covered = [each for each in placed if each.piece.top and rng.random() < 0.7]
    return half, placed + [each._replace(piece=furniture.clutter(rng, each.piece)) for each in covered]
