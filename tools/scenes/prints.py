"""Random printed surfaces: packaging, book covers, artwork and screens."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from .textures import SIDE


def random_color(rng: Generator) -> np.ndarray:
    """sRGB from 0 to 1: a quarter near white, some near black, and the rest of any hue."""
    kind = rng.random()
    if kind < 0.4:
        return (rng.uniform(0.8, 0.96) if kind < 0.27 else rng.uniform(0.08, 0.25)) + rng.uniform(
            -0.03, 0.03, 3
        )
    hsv = np.float32([[[rng.uniform(0, 360), rng.uniform(0.15, 0.9), rng.uniform(0.35, 0.95)]]])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0].astype(float)


def _ink(rng: Generator) -> list[float]:
    return (255 * random_color(rng)).tolist()


def _point(rng: Generator) -> list[int]:
    return rng.integers(SIDE, size=2).tolist()


def _write(rng: Generator, image: np.ndarray, lines: int, scale: float) -> None:
    (left, top), ink, font = rng.integers([5, 35], [70, SIDE - 30]).tolist(), _ink(rng), int(rng.integers(5))
    for line in range(lines):
        text = "".join(rng.choice([*string.ascii_lowercase, *"aeiou   "], int(11 / scale))).title()
        origin = left, top + int(30 * scale * line)
        cv2.putText(image, text, origin, font, scale, ink, 1 + int(2 * scale), cv2.LINE_AA)


def artwork(rng: Generator, pattern: np.ndarray) -> np.ndarray:
    """Soft regions of a few colours, with detail from `pattern`, a (SIDE, SIDE, 3) image."""
    image = np.full((SIDE, SIDE, 3), _ink(rng), np.float32)
    for cells in (3, 4, 7, 14):
        field = cv2.resize(
            np.float32(rng.normal(size=(cells, cells))), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC
        )
        cover = (rng.uniform(1, 8) * (field - cells / 12)).clip(0, 1)[..., None]
        image += cover * ((pattern if rng.random() < 0.35 else np.float32(_ink(rng))) - image)
    return image.astype(np.uint8)


def packaging(rng: Generator, pattern: np.ndarray) -> np.ndarray:
    """Bands, a logo, a picture cut from `pattern` and some text."""
    image = np.full((SIDE, SIDE, 3), _ink(rng), np.uint8)
    for top in rng.integers(SIDE, size=rng.integers(3)):
        image[top : top + rng.integers(10, 90)] = _ink(rng)
    if rng.random() < 0.7:
        (left, top), side = rng.integers(20, 130, 2), rng.integers(60, 130)
        side = min(side, SIDE - max(left, top))
        image[top : top + side, left : left + side] = pattern[:side, :side]
    for _ in range(rng.integers(3)):
        cv2.ellipse(
            image, _point(rng), rng.integers(15, 70, 2).tolist(), 0, 0, 360, _ink(rng), -1, cv2.LINE_AA
        )
    _write(rng, image, rng.integers(1, 3), rng.uniform(1, 1.8))
    _write(rng, image, rng.integers(1, 6), 0.45)
    return image


def cardboard(rng: Generator) -> np.ndarray:
    """Brown or white card with a strip of tape and some text."""
    color = np.array([185, 145, 100] if rng.random() < 0.75 else [215, 215, 210]) * rng.uniform(0.8, 1.15)
    image = np.full((SIDE, SIDE, 3), color, np.uint8)
    image[: rng.choice([0, 70, SIDE]), 112:144] = color * rng.uniform(0.7, 1)
    for _ in range(rng.integers(3)):
        _write(rng, image, rng.integers(1, 3), rng.uniform(0.4, 1.2))
    return image
