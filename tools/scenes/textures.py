"""Textures as mipmaps, and the folder of tiling textures that floors, walls and fabrics come from."""

import csv
import re
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from .mesh import Material

SIDE, LEVELS = 256, 9

# Each use, and a pattern for the "kind/file" of the textures that suit it.
USES = {
    "wood": r"^wood/wood|vertical_wood|parquet_3|oak_brown|light_beige_parquet|red_brown_parquet",
    "fabric": r"^fabric/|leather|wall_fabric|canvas|stripes",
    "pattern": r"^(fabric|wallpaper)/",
    "stone": r"cook_tops|granite|white_marble|terraz|tadelakt",
    "wicker": r"rattan|esparto|woven",
    "floor": r"^floor/.*(parquet|carpet|tile|floor)",
    "tiles": r"^(wall|floor)/.*(kitchen|bathroom|ceramic|white_tile|marble)",
    "wall": r"^wallpaper/|wallpaint|tadelakt|paneling|bricks_wall",
    "rug": r"^rug/|carpet",
    "any": r"",
}


def mipmap(image: np.ndarray) -> np.ndarray:
    """An RGB image at SIDE pixels square and each halving of that, flattened to one (N, 3) byte array."""
    levels = [cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)]
    while len(levels) < LEVELS:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([level.reshape(-1, 3) for level in levels])


@cache
def _read(path: Path) -> np.ndarray:
    return mipmap(np.array(Image.open(path).convert("RGB")))


class Textures:
    """A folder of images with an index.csv of `file`, `kind` and `width_m`."""

    def __init__(self, folder: Path):
        self._folder = folder
        rows = list(csv.DictReader((folder / "index.csv").read_text("utf-8-sig").splitlines()))
        self._rows = {
            use: [row for row in rows if re.search(pattern, f"{row['kind']}/{row['file']}")] or rows
            for use, pattern in USES.items()
        }

    def pick(self, rng: Generator, use: str) -> Material:
        """A random texture that suits one of USES, at about its true size."""
        row = self._rows[use][rng.integers(len(self._rows[use]))]
        repeat = float(row["width_m"]) * rng.uniform(0.7, 1.4)
        return Material(texture=_read(self._folder / row["file"]), repeat=repeat)
