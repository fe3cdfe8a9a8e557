"""A room made ready to render: one mesh, its materials as arrays, and its lights."""

from typing import NamedTuple

import numpy as np

from .mesh import Mesh
from .room import Room


class Palette(NamedTuple):
    """A row for each material."""

    colors: np.ndarray
    texture_ids: np.ndarray  # into `textures`; -1 for none
    repeats: np.ndarray
    glosses: np.ndarray
    emissions: np.ndarray
    textures: np.ndarray


class Lights(NamedTuple):
    positions: np.ndarray  # (L, 3)
    colors: np.ndarray  # (L, 3), linear
    ambient: np.ndarray  # (3,), linear


class Scene:
    def __init__(self, room: Room):
        parts = [Mesh.join(room.background), *(each.placed_mesh() for each in room.things)]
        self.room, self.mesh = room, Mesh.join(parts)
        # For each triangle: 0 for the background, or 1 + its thing's index.
        self.owners = np.repeat(np.arange(len(parts)), [len(part.corners) for part in parts])
        self.palette, self.lights = _palette(self.mesh), _random_lights(room)


def _palette(mesh: Mesh) -> Palette:
    textures = {id(each.texture): each.texture for each in mesh.materials if each.texture is not None}
    rows = {key: row for row, key in enumerate(textures)}
    return Palette(
        np.float32([each.color for each in mesh.materials]),
        np.array([rows.get(id(each.texture), -1) for each in mesh.materials]),
        *np.float32([(each.repeat, each.gloss, each.emission) for each in mesh.materials]).T.copy(),
        np.stack(list(textures.values())),
    )


def _random_lights(room: Room) -> Lights:
    """Two lights under the ceiling, of which one may be at a window instead."""
    rng = room.rng
    positions = np.c_[rng.uniform(-0.3, 0.3, (2, 2)) * room.size[:2], np.full(2, room.size[2] - 0.3)]
    warmth = rng.uniform(-0.05, 0.3, (2, 1))
    if room.windows and room.style.chance(0.6):
        positions[1], warmth[1] = room.windows[0], -0.12
    colors = rng.uniform(0.3, 1.2, (2, 1)) * (1 + warmth * [0.6, 0, -1])
    return Lights(
        np.float32(positions), np.float32(colors), np.float32(colors.mean(0) * rng.uniform(0.5, 1.1))
    )
