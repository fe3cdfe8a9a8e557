"""The room's floor, walls, ceiling, windows and rugs, which have no boxes, and its doors and curtains."""

from dataclasses import replace

import numpy as np

from .mesh import Material, Mesh
from .procedural.furniture import framed
from .procedural.shapes import around, block
from .room import Room


def build_shell(room: Room, is_tiled: bool) -> None:
    style, (depth, width, height) = room.style, room.size
    floor = style.textured("tiles" if is_tiled and style.chance(0.6) else "floor", gloss=0.15)
    room.background.append(block(around(depth), around(width), (-0.1, 0), floor))
    room.background.append(block(around(depth), around(width), (height, height + 0.1), style.white()))
    paint, trim = _paint(room), style.choice([style.white, style.white, style.wood])()
    skirting = (
        (style.textured("tiles", 0.4), room.rng.uniform(1.2, 2))
        if is_tiled and style.chance(0.5)
        else (trim, 0.09)
    )
    for wall in room.walls:
        along = around(wall.length + 0.2)
        plaster = block((-0.1, 0), along, (-0.1, height + 0.1), paint if style.chance(0.85) else _paint(room))
        room.background.append(
            wall.mount(Mesh.join([plaster, block((0, 0.008), along, (0, skirting[1]), skirting[0])]))
        )


def _paint(room: Room) -> Material:
    if room.style.chance(0.25):
        return room.style.textured("wall")
    color = room.style.plastic().color
    return Material(color + room.rng.uniform(0.45, 1) * (room.style.white().color - color), gloss=0.03)


def add_door(room: Room) -> None:
    if not (door := room.draw("door")):
        return
    door = room.on_wall(door.resized(np.minimum(door.size, (0.1, 1, 2.15))), gap=0.002)
    if door:
        room.reserve(np.r_[door.point(0.4, 0, 0.9), 0.7, door.size[1], 1.8, door.yaw])


def add_window(room: Room) -> None:
    style, wall = room.style, room.style.choice(room.walls)
    width, sill, top = room.rng.uniform((0.7, 0.75, 1.95), (1.8, 1.15, 2.2))
    along = room.rng.uniform(-0.5, 0.5) * max(wall.length - width - 0.4, 0)
    box = np.r_[wall.point(0.015, along, (sill + top) / 2), 0.03, width, top - sill, wall.yaw]
    if not room.is_free(box):
        return
    room.reserve(box)
    y, white = around(width, along), style.white()
    view = replace(style.choice([style.white, style.white, style.artwork])(), emission=room.rng.uniform(2, 6))
    parts = [block((0, 0.012), y, (sill, top), view)]
    parts += [framed(0, half, (sill, top), 0.05, white, 0.03) for half in ((y[0], along), (along, y[1]))]
    if style.chance(0.35):  # blinds
        parts += [
            block((0.01, 0.035), y, (z, z + 0.035), white)
            for z in np.arange(sill + room.rng.random() / 2, top, 0.05)
        ]
    room.background.append(wall.mount(Mesh.join(parts)))
    room.windows.append(wall.point(0.3, along, top - 0.3))
    if style.chance(0.6) and (curtain := room.draw("curtain")):
        hem, is_drawn = style.choice([0.04, 0.04, sill - 0.15]), style.chance(0.3)
        cover = width + 0.3 if is_drawn else room.rng.uniform(0.3, 0.48) * width
        curtain = curtain.resized((min(curtain.size[0], 0.09), cover, top + 0.1 - hem))
        for middle in [along] if is_drawn else around(width + 0.3 - cover, along):
            room.on_wall(curtain, hem, wall, middle, gap=0.04)


def add_rug(room: Room) -> None:
    (depth, width), (x, y) = room.size[:2] * room.rng.uniform(0.25, 0.6, 2), room.rng.uniform(-0.4, 0.4, 2)
    room.background.append(block(around(depth, x), around(width, y), (0, 0.006), room.style.textured("rug")))
