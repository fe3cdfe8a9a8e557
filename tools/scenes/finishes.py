"""Random materials, for procedural models and for refinishing the libraries' models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from . import prints
from .mesh import Material, Mesh
from .patterns import Patterns
from .textures import SIDE, Textures, mipmap

T = TypeVar("T")
MAIN_SURFACE_SHARE = 0.15  # smaller materials are handles, feet and trim, and keep their look


@dataclass(frozen=True)
class Style:
    """The source of every random choice in one room."""

    rng: Generator
    textures: Textures | Patterns

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def choice(self, options: Sequence[T]) -> T:
        return options[self.rng.integers(len(options))]

    def textured(self, use: str, gloss: float = 0.05) -> Material:
        tint = self.rng.uniform(0.7, 1.1) * self.rng.uniform(0.92, 1.08, 3)
        return replace(self.textures.pick(self.rng, use), color=tint, gloss=gloss)

    def plastic(self) -> Material:
        return Material(prints.random_color(self.rng), gloss=self.rng.uniform(0.1, 0.6))

    def white(self) -> Material:
        color = self.rng.uniform(0.82, 0.95) * (1 - self.rng.uniform(0, 0.1) * np.array([0, 0.4, 1]))
        return Material(color, gloss=0.3)

    def black(self) -> Material:
        return Material(np.full(3, self.rng.uniform(0.06, 0.2)), gloss=0.5)

    def metal(self) -> Material:
        return Material(np.full(3, self.rng.uniform(0.5, 0.72)), gloss=0.9)

    def appliance(self) -> Material:
        return self.choice([self.white, self.white, self.metal, self.metal, self.black])()

    def wood(self) -> Material:
        """Timber from pale to dark, or a painted finish."""
        if self.chance(0.35):
            return self.choice([self.white, self.white, self.white, self.black, self.plastic])()
        grain = self.textured("wood", gloss=0.25)
        return replace(grain, color=grain.color * self.rng.uniform(0.5, 1.1))

    def fabric(self) -> Material:
        if self.chance(0.5):
            return self.textured(self.choice(["fabric", "fabric", "pattern"]), gloss=0)
        color = prints.random_color(self.rng)
        return Material(color + self.rng.uniform(0, 0.6) * (color.mean() - color), gloss=0)

    def packaging(self) -> Material:
        return Material(texture=mipmap(prints.packaging(self.rng, self._pattern())), gloss=0.25)

    def artwork(self) -> Material:
        return Material(texture=mipmap(prints.artwork(self.rng, self._pattern())), gloss=0.25)

    def cardboard(self) -> Material:
        return Material(texture=mipmap(prints.cardboard(self.rng)), gloss=0)

    def screen(self) -> Material:
        if self.chance(0.65):
            return self.black()
        return replace(self.choice([self.artwork, self.packaging])(), emission=0.6)

    def refinish(self, mesh: Mesh, label: str) -> list[Material]:
        """Materials for the mesh. Most of the time its main surfaces get new ones that suit the class."""
        finish = self._finish_for(label)
        if finish is None or self.chance(0.3):
            return [self._tinted(each) for each in mesh.materials]
        shares = np.bincount(mesh.material_ids, mesh.area_shares, len(mesh.materials))
        common = finish()
        materials = list(mesh.materials)
        for index in np.flatnonzero(shares > MAIN_SURFACE_SHARE):
            materials[index] = common if self.chance(0.7) else finish()
        return materials

    def _finish_for(self, label: str) -> Callable[[], Material] | None:
        finishes = [
            (self.wood, "table desk dresser night_stand bookshelf cabinet door stool chair"),
            (self.fabric, "bed sofa curtain towel bag chair"),
            (self.plastic, "garbage_bin cup vase"),
            (self.appliance, "refrigerator stove microwave printer"),
        ]
        return self.choice([finish for finish, labels in finishes if label in labels.split()] or [None])

    def _tinted(self, material: Material) -> Material:
        tint = self.rng.uniform(0.75, 1.05) * self.rng.uniform(0.95, 1.05, 3)
        return replace(material, color=np.maximum(material.color, 0.08) * tint)

    def _pattern(self) -> np.ndarray:
        return self.textures.pick(self.rng, "any").texture[: SIDE * SIDE].reshape(SIDE, SIDE, 3)
