"""Fitted kitchens and bathroom vanities. A run of units is one cabinet, and its worktop one counter."""

from dataclasses import dataclass, replace

import numpy as np

from .mesh import Material, Mesh
from .procedural.appliances import faucet
from .procedural.furniture import casework
from .procedural.shapes import Span, around, block, lathe
from .room import Room, Wall
from .thing import Model, Thing

COUNTER = Model("procedural#counter", "counter", "counter")
SINK = Model("procedural#sink", "sink", "sink")
FAUCET = Model("procedural#faucet", "object", "faucet")
BASE_UNITS = Model("procedural#base_units", "cabinet", "base cabinet", "base_unit")
WALL_UNITS = Model("procedural#wall_units", "cabinet", "wall cabinet", "wall_unit")
UNIT_WIDTH, SLAB = 0.45, 0.04


@dataclass(frozen=True)
class Fitting:
    """What the units of one room share."""

    room: Room
    wood: Material
    stone: Material
    depth: float
    height: float

    @staticmethod
    def random(room: Room) -> "Fitting":
        style = room.style
        stone = style.textured("stone", 0.5) if style.chance(0.55) else style.wood()
        return Fitting(room, style.wood(), stone, *room.rng.uniform((0.55, 0.85), (0.65, 0.93)))

    def kitchen(self, wall: Wall) -> None:
        """A whole wall: perhaps a refrigerator at one end, then worktops on both sides of a stove."""
        room, (start, end) = self.room, around(wall.length - 0.04)
        if room.style.chance(0.6) and (fridge := room.draw("refrigerator")):
            room.on_wall(fridge, 0, wall, start + fridge.size[1] / 2)
            start += fridge.size[1] + 0.02
        along = room.rng.uniform(start + 0.8, max(end - 0.8, start + 0.8))
        if not (stove := room.on_wall(room.draw("stove"), 0, wall, along)):
            return self.worktop(wall, (start, end), has_sink=True)
        room.on_wall(room.draw("range_hood"), 1.6, wall, along)
        left, right = around(stove.size[1] + 0.01, along)
        self.worktop(wall, (start, left), has_sink=left - start > end - right)
        return self.worktop(wall, (right, end), has_sink=left - start <= end - right)

    def worktop(self, wall: Wall, span: Span, has_sink: bool, in_kitchen: bool = True) -> None:
        """Base units under a counter, if there is space, and in a kitchen a dishwasher and wall units."""
        room, (start, end) = self.room, span
        middle = wall.point(self.depth / 2, (start + end) / 2, self.height / 2)
        if end - start < 0.3 or not room.is_free(
            np.r_[middle, self.depth, end - start, self.height, wall.yaw]
        ):
            return
        if (
            in_kitchen
            and end - start > 1.3
            and room.style.chance(0.7)
            and (washer := room.draw("dishwasher"))
        ):
            room.on_wall(washer.resized((self.depth - 0.01, 0.595, self.height - SLAB)), 0, wall, start + 0.3)
            start += 0.6
        has_sink &= end - start > 0.65
        size = self.depth - 0.02, end - start, self.height - SLAB / 2
        levels = room.style.choice([[0.1, size[2] - 0.2, size[2] - 0.03], [0.1, size[2] - 0.03]])
        self._units(
            wall, BASE_UNITS, None if has_sink else room.draw("base_unit"), size, levels, (start + end) / 2, 0
        )
        self._counter(wall, span, self._sink(wall, (start, end), in_kitchen) if has_sink else None)
        size = 0.34, span[1] - span[0], room.rng.uniform(0.6, 0.8)
        if in_kitchen and room.style.chance(0.4 if has_sink else 0.85):
            self._units(
                wall, WALL_UNITS, room.draw("wall_unit"), size, [0, size[2] - 0.01], np.mean(span), 1.42
            )

    def _units(
        self, wall: Wall, model: Model, unit: Thing | None, size: tuple, levels: list, along: float, z: float
    ) -> None:
        """A run of copies of `unit`, or of procedural units."""
        if unit and self.room.style.chance(0.4):
            one, count = unit.placed_mesh(), max(round(size[1] / unit.size[1]), 1)
            model, mesh = unit.model, Mesh.join([one.moved(y=index * unit.size[1]) for index in range(count)])
        else:
            columns = max(round(size[1] / UNIT_WIDTH), 1)
            mesh = casework(self.room.style, size, columns, levels, self.wood, has_top=z > 0)
        self.room.on_wall(Thing.of(model, mesh).resized(size), z, wall, along, gap=0)

    def _sink(self, wall: Wall, span: Span, in_kitchen: bool) -> tuple[Span, Span]:
        """Adds a sink and its faucet. Returns the hole that it needs, out from the wall and along it."""
        room, style = self.room, self.room.style
        width = min(room.rng.uniform(0.45, 0.85 if in_kitchen else 0.55), span[1] - span[0] - 0.14)
        along = room.rng.uniform(span[0] + width / 2 + 0.05, span[1] - width / 2 - 0.05)
        material = style.metal() if in_kitchen and style.chance(0.7) else style.white()
        profile = [(1.5, 1), (0.88, 1), (0.85, 0.9), (0.78, 0.2), (0.6, 0.02), (0, 0)]
        bowl = lathe(profile, material, 0.3 if in_kitchen else style.choice([0.4, 1]))
        bowl = replace(bowl, corners=bowl.corners.clip(-1, 1))
        mesh = Mesh.join([bowl, bowl.moved(y=2)]) if width > 0.68 else bowl
        size = np.array([self.depth - 0.19, width, room.rng.uniform(0.14, 0.2)])
        out = self.depth / 2 + 0.01
        room.add(
            Thing.of(SINK, mesh)
            .resized(size)
            .at(wall.point(out, along, self.height + 0.005 - size[2]), wall.yaw)
        )
        tap = Thing.of(FAUCET, faucet(style))
        room.add(tap.at(wall.point(0.04 + tap.size[0] / 2, along, self.height), wall.yaw))
        return around(size[0] - 0.02, out), around(width - 0.02, along)

    def _counter(self, wall: Wall, span: Span, hole: tuple[Span, Span] | None) -> None:
        depth, pieces = self.depth + 0.01, [((0, self.depth + 0.01), span)]
        if hole:
            (back, front), (left, right) = hole
            pieces = [((0, depth), (span[0], left)), ((0, depth), (right, span[1]))]
            pieces += [((0, back), (left, right)), ((front, depth), (left, right))]
        slab = Mesh.join([block(x, y, (0, SLAB), self.stone) for x, y in pieces])
        self.room.add(
            Thing.of(COUNTER, slab).at(wall.point(depth / 2, np.mean(span), self.height - SLAB), wall.yaw)
        )
