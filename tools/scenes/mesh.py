"""Triangle meshes and their materials. Lengths are metres, z is up, and an object's front is its +x."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .rays import RayCaster

SURFACE_SAMPLES = 1500  # enough to fill the grid on which labels.py measures a silhouette


@dataclass(frozen=True, eq=False)
class Material:
    color: ArrayLike = (1.0, 1.0, 1.0)  # sRGB from 0 to 1; it multiplies the texture
    texture: np.ndarray | None = None  # from textures.mipmap
    repeat: float = 0.0  # metres a tile, projected along the nearest axis; 0 uses the mesh's own UVs
    gloss: float = 0.1
    emission: float = 0.0


def rotation(axis: int, angle: float) -> np.ndarray:
    """The (3, 3) matrix that turns counter-clockwise about x, y or z (0, 1 or 2)."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[[i, i, j, j], [i, j, i, j]] = np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)
    return matrix


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-30)[..., None]


def area_normals(corners: np.ndarray) -> np.ndarray:
    """(T, 3) normals of (T, 3, 3) triangles, each twice as long as its triangle's area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


@dataclass(frozen=True, eq=False)
class Mesh:
    corners: np.ndarray  # (T, 3, 3), float32
    normals: np.ndarray  # (T, 3, 3), float32, of any length
    uvs: np.ndarray  # (T, 3, 2), float32
    material_ids: np.ndarray  # (T,)
    materials: Sequence[Material]

    @staticmethod
    def join(parts: Sequence[Mesh]) -> Mesh:
        firsts = np.cumsum([0, *(len(part.materials) for part in parts)])
        return Mesh(
            np.concatenate([part.corners for part in parts]),
            np.concatenate([part.normals for part in parts]),
            np.concatenate([part.uvs for part in parts]),
            np.concatenate([part.material_ids + first for part, first in zip(parts, firsts, strict=False)]),
            [material for part in parts for material in part.materials],
        )

    def transformed(self, matrix: np.ndarray, shift: ArrayLike = 0.0) -> Mesh:
        """Each point p becomes `matrix @ p + shift`."""
        corners = self.corners.reshape(-1, 3) @ np.float32(matrix.T) + np.float32(shift)
        normals = self.normals.reshape(-1, 3) @ np.float32(np.linalg.inv(matrix))
        return replace(self, corners=corners.reshape(-1, 3, 3), normals=normals.reshape(-1, 3, 3))

    def moved(self, x: float = 0, y: float = 0, z: float = 0) -> Mesh:
        return replace(self, corners=self.corners + np.float32([x, y, z]))

    def rotated(self, axis: int, angle: float) -> Mesh:
        return self.transformed(rotation(axis, angle))

    def resized(self, size: ArrayLike) -> Mesh:
        return self.transformed(np.diag(np.divide(size, self.size)))

    def grounded(self) -> Mesh:
        """The mesh with the middle of its bounding box's bottom at the origin."""
        low, high = self.bounds
        return self.moved(*-(low + high)[:2] / 2, -low[2])

    @cached_property
    def bounds(self) -> np.ndarray:
        columns = np.ascontiguousarray(self.corners.reshape(-1, 3).T)
        return np.array([columns.min(1), columns.max(1)], float)

    @property
    def size(self) -> np.ndarray:
        return np.maximum(self.bounds[1] - self.bounds[0], 1e-4)

    @cached_property
    def area_shares(self) -> np.ndarray:
        """(T,) each triangle's share of the surface."""
        areas = np.linalg.norm(area_normals(self.corners), axis=1).astype(float)
        return areas / areas.sum()

    @cached_property
    def samples(self) -> np.ndarray:
        """(SURFACE_SAMPLES, 3) points spread evenly over the surface."""
        picks = np.searchsorted(
            self.area_shares.cumsum(), (np.arange(SURFACE_SAMPLES) + 0.5) / SURFACE_SAMPLES
        )
        weights = np.random.default_rng(0).dirichlet(np.ones(3), SURFACE_SAMPLES)
        return np.einsum("nc,nci->ni", weights, self.corners[picks])

    @cached_property
    def caster(self) -> RayCaster:
        return RayCaster(self.corners)
