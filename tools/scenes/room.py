"""A rectangular room, and the ways to place a thing in it without touching what is there.

The room's origin is the middle of its floor. Each way returns the placed thing, or None if it found no
space or was given None.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .catalogue import Supply
from .finishes import Style
from .mesh import Mesh, rotation
from .thing import Thing

ATTEMPTS = 8
SLACK = 0.003  # boxes that overlap by less than this are only touching
FLATNESS = 0.012  # how uneven a surface may be under a thing that stands on it
TRUNK_DEPTH = 0.25  # of a seated person
UP, DOWN = np.array([0.0, 0, 1]), np.array([0.0, 0, -1])
FOOTPRINT = np.array([[0, 0, 0], [1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]) / 2


@dataclass(frozen=True)
class Wall:
    yaw: float  # of the direction into the room
    distance: float  # from the room's middle
    length: float

    def point(self, out: float, along: float, z: float = 0) -> np.ndarray:
        """The point `out` from the wall and `along` it from its middle."""
        return rotation(2, self.yaw) @ (out - self.distance, along, z)

    def mount(self, mesh: Mesh) -> Mesh:
        """Moves a mesh from the axes of `point` into the room."""
        return mesh.transformed(rotation(2, self.yaw), self.point(0, 0))


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of the (N, 7) upright boxes overlap `box`, by the separating axis test."""
    x, y, z = (others[:, :3] - box[:3]).T
    cos, sin = abs(np.cos(others[:, 6] - box[6])), abs(np.sin(others[:, 6] - box[6]))
    result = abs(z) < (box[5] + others[:, 5]) / 2 - SLACK
    for own, other in ((box, others.T), (others.T, box)):
        along, across = np.cos(own[6]), np.sin(own[6])
        result &= abs(x * along + y * across) < (own[3] + other[3] * cos + other[4] * sin) / 2 - SLACK
        result &= abs(y * along - x * across) < (own[4] + other[3] * sin + other[4] * cos) / 2 - SLACK
    return result


class Room:
    def __init__(self, size: np.ndarray, style: Style, supply: Supply):
        self.size, self.style, self.rng, self.draw = size, style, style.rng, supply.draw
        self.walls = [Wall(k * np.pi / 2, size[k % 2] / 2, size[1 - k % 2]) for k in range(4)]
        self.things: list[Thing] = []
        self.background: list[Mesh] = []
        self.windows: list[np.ndarray] = []  # a point just inside each
        self.still_lifes: list[np.ndarray] = []  # the middle of each group of small things
        self._taken = np.empty((0, 7))
        self._owners: list[Thing | None] = []

    def is_free(self, box: np.ndarray, ignoring: Collection[Thing] = ()) -> bool:
        reach = abs(rotation(2, box[6])) @ box[3:6] / 2
        if (abs(box[:3] - UP * self.size / 2) + reach > self.size / 2 + SLACK).any():
            return False
        return all(self._owners[index] in ignoring for index in np.flatnonzero(overlaps(box, self._taken)))

    def reserve(self, box: np.ndarray, owner: Thing | None = None) -> None:
        self._taken = np.vstack([self._taken, box])
        self._owners.append(owner)

    def add(self, thing: Thing) -> Thing:
        """Adds a thing where it is, whatever else is there."""
        self.things.append(thing)
        self.reserve(thing.box, thing)
        return thing

    def add_if_free(self, thing: Thing, ignoring: Collection[Thing] = ()) -> Thing | None:
        return self.add(thing) if self.is_free(thing.box, ignoring) else None

    def on_wall(
        self,
        thing: Thing | None,
        z: float = 0,
        wall: Wall | None = None,
        along: float | None = None,
        gap: float = 0.01,
    ) -> Thing | None:
        """With its back to a wall and its bottom at `z`. `wall` and `along` are random unless given."""
        for _ in range(2 * ATTEMPTS if thing else 0):
            chosen = wall or self.style.choice(self.walls)
            # Clipping a wider range puts a fair share of things in corners.
            offset = np.clip(self.rng.uniform(-1.2, 1.2), -1, 1) * (
                (chosen.length - thing.size[1]) / 2 - 0.02
            )
            position = chosen.point(thing.size[0] / 2 + gap, offset if along is None else along, z)
            if placed := self.add_if_free(thing.at(position, chosen.yaw)):
                return placed
        return None

    def anywhere(
        self, thing: Thing | None, z: float = 0, spread: float = 1, square: bool = False
    ) -> Thing | None:
        """Within `spread` of the way from the middle to the walls, at any yaw unless `square` to them."""
        for _ in range(ATTEMPTS if thing else 0):
            x, y = self.rng.uniform(-spread, spread, 2) * self.size[:2] / 2
            yaw = self.style.choice(self.walls).yaw if square else self.rng.uniform(-np.pi, np.pi)
            if placed := self.add_if_free(thing.at((x, y, z), yaw)):
                return placed
        return None

    def beside(self, thing: Thing | None, host: Thing, side: int, gap: float = 0.01) -> Thing | None:
        """To the left (1) or right (-1) of `host`, with their backs in line."""
        if thing is None:
            return None
        x, y = (thing.size[0] - host.size[0]) / 2, side * ((thing.size[1] + host.size[1]) / 2 + gap)
        return self.add_if_free(thing.at(host.point(x, y), host.yaw))

    def on_top(
        self, thing: Thing | None, host: Thing, start: np.ndarray, yaw: float, flatness: float = FLATNESS
    ) -> Thing | None:
        """Dropped from the point `start` onto `host`, if it lands on a flat part with space above."""
        if thing is None:
            return None
        offsets = (FOOTPRINT * thing.size) @ rotation(2, yaw).T
        falls = host.distances(start + 0.85 * offsets, DOWN)
        if np.ptp(falls) > flatness or falls.max() > start[2] - host.position[2]:
            return None
        thing = thing.at(start + DOWN * np.median(falls), yaw)
        if host.distances(thing.position + UP * flatness, offsets + UP * thing.size).min() < 1:
            return None
        return self.add_if_free(thing, [host])

    def on_seat(
        self, thing: Thing | None, seat: Thing, y: float, stays_on_floor: bool = False
    ) -> Thing | None:
        """Against the back of a chair or sofa or the head of a bed, `y` from its middle."""
        if thing is None:
            return None
        height = 1 - seat.distances(seat.point(0.1, y, 1), DOWN)[0]
        if height < 0.2:
            return None
        to_back = seat.distances(seat.point(0.1, y, height + 0.2), -rotation(2, seat.yaw)[:, 0])[0]
        x = max(0.06 - to_back, -seat.size[0] / 2) + thing.size[0] / 2
        if not stays_on_floor:
            return self.add_if_free(thing.at(seat.point(x, y, height - 0.02), seat.yaw), [seat])
        # A person's legs may go under a table, but the trunk may not go through it.
        trunk = seat.point(x + (TRUNK_DEPTH - thing.size[0]) / 2, y, 0.8)
        if not self.is_free(np.r_[trunk, TRUNK_DEPTH, 0.3, 0.4, seat.yaw], [seat]):
            return None
        tables = [each for each in self.things if each.model.label in ("table", "desk")]
        return self.add_if_free(thing.at(seat.point(x, y), seat.yaw), [seat, *tables])
