"""A model, and one copy of it with a size, a finish and a place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from .mesh import Material, Mesh, rotation


@dataclass(frozen=True)
class Model:
    """A row of models.csv. README.md describes the columns."""

    id: str
    label: str
    name: str
    role: str = ""
    ignore: bool = False
    weight: float = 1.0
    without: str = ""

    @property
    def is_procedural(self) -> bool:
        return self.id.startswith("procedural#")


@dataclass(frozen=True, eq=False)
class Thing:
    model: Model
    mesh: Mesh  # grounded, and shared between copies
    materials: Sequence[Material]
    size: np.ndarray  # depth, width and height
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))  # the middle of its bottom
    yaw: float = 0.0

    @staticmethod
    def of(model: Model, mesh: Mesh) -> Thing:
        return Thing(model, mesh.grounded(), mesh.materials, mesh.size)

    def at(self, position: ArrayLike, yaw: float) -> Thing:
        return replace(self, position=np.array(position, float), yaw=yaw)

    def resized(self, size: ArrayLike) -> Thing:
        return replace(self, size=np.array(size, float))

    @property
    def center(self) -> np.ndarray:
        return self.point(0, 0, self.size[2] / 2)

    @property
    def box(self) -> np.ndarray:
        """Centre, size and yaw in the room."""
        return np.array([*self.position[:2], self.position[2] + self.size[2] / 2, *self.size, self.yaw])

    @property
    def room_from_mesh(self) -> np.ndarray:
        """The rotation and scale, as a (3, 3) matrix."""
        return rotation(2, self.yaw) * (self.size / self.mesh.size)

    def point(self, x: float, y: float, z: float = 0) -> np.ndarray:
        """Where a point is in the room, given in metres along the thing's own axes from its `position`."""
        return self.position + rotation(2, self.yaw) @ (x, y, z)

    def placed_mesh(self) -> Mesh:
        return replace(self.mesh, materials=self.materials).transformed(self.room_from_mesh, self.position)

    def distances(self, origins: np.ndarray, directions: ArrayLike) -> np.ndarray:
        """How far rays in the room go before they hit this thing, in lengths of their directions."""
        to_mesh = np.linalg.inv(self.room_from_mesh).T
        return self.mesh.caster.distances((origins - self.position) @ to_mesh, directions @ to_mesh)
