"""Tiling textures that are drawn by code, for rendering with no folder of images."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from .mesh import Material
from .prints import random_color
from .textures import SIDE, mipmap

_ROWS, _COLUMNS = np.indices((SIDE, SIDE))


def _noise(rng: Generator, blur: float | tuple[float, float]) -> np.ndarray:
    """(SIDE, SIDE) values with a deviation of 1, smooth over `blur` pixels, that wrap at the edges."""
    field = gaussian_filter(rng.normal(size=(SIDE, SIDE)), blur, mode="wrap")
    return (field - field.mean()) / field.std()


def _grain(rng: Generator) -> np.ndarray:
    return 1 + 0.06 * _noise(rng, (30, 1)) + 0.04 * _noise(rng, (50, 8))


def _planks(rng: Generator) -> np.ndarray:
    return _grain(rng) * rng.uniform(0.85, 1.1, 8)[_COLUMNS // 32] * np.where(_COLUMNS % 32, 1, 0.6)


def _tiles(rng: Generator) -> np.ndarray:
    return (1 + 0.02 * _noise(rng, 6)) * np.where(np.minimum(_ROWS % 64, _COLUMNS % 64) < 2, 0.65, 1)


def _mottle(rng: Generator) -> np.ndarray:
    return 1 + 0.04 * _noise(rng, 0.7) + 0.02 * _noise(rng, 5)


def _stripes(rng: Generator) -> np.ndarray:
    return _mottle(rng) * np.where(_COLUMNS // rng.choice([16, 32]) % 2, 1, 0.8)


def _timber(rng: Generator) -> np.ndarray:
    return np.array([0.8, 0.6, 0.4]) * rng.uniform(0.6, 1.1)


def _pale(rng: Generator) -> np.ndarray:
    return 0.6 + 0.3 * random_color(rng)


# For a use in textures.USES: its brightness at each pixel, and its colour.
_RECIPES = {
    "wood": (_grain, _timber),
    "floor": (_planks, _timber),
    "wicker": (_stripes, _timber),
    "tiles": (_tiles, _pale),
    "stone": (_mottle, _pale),
    "wall": (_mottle, _pale),
    "pattern": (_stripes, random_color),
}


class Patterns:
    """Stands in for `Textures`."""

    def pick(self, rng: Generator, use: str) -> Material:
        """A new texture that suits one of `textures.USES`, about a metre across."""
        brightness, color = _RECIPES.get(use, (_mottle, random_color))
        image = (255 * brightness(rng)[..., None] * color(rng)).clip(0, 255).astype(np.uint8)
        return Material(texture=mipmap(image), repeat=rng.uniform(0.7, 1.4))
