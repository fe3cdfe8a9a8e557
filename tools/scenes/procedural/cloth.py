"""Procedural soft things: beds, pillows, curtains, towels and bags."""

import cv2
import numpy as np

from ..finishes import Style
from ..mesh import Mesh
from .shapes import around, block, legs, loop, pad, surface


def _wrinkles(style: Style, shape: tuple[int, int], cells: int) -> np.ndarray:
    """Smooth noise with a standard deviation near 1."""
    return cv2.resize(style.rng.normal(size=(cells, cells)), shape[::-1], interpolation=cv2.INTER_CUBIC)


def bed(style: Style) -> Mesh:
    length, width, height = style.rng.uniform((1.9, 0.95, 0.45), (2.1, 1.9, 0.68))
    wood, hang = style.wood(), style.rng.uniform(0.15, height - 0.05)
    # The cover is a flat sheet whose margins fold down over the mattress's foot and sides.
    start = style.choice([0.02, 0.5]) - length / 2
    x, y = np.meshgrid(np.linspace(start, length / 2 + hang, 44), np.linspace(*around(width + 2 * hang), 44))
    past_x, past_y = (x - length / 2).clip(0), (abs(y) - width / 2).clip(0)
    drop = np.hypot(past_x, past_y).clip(max=height - 0.03)
    flare = np.sqrt(drop) * (0.08 + 0.02 * _wrinkles(style, x.shape, 16))
    x, y = x - past_x + flare * (past_x > 0), y - np.sign(y) * (past_y - flare * (past_y > 0))
    z = height - drop + style.rng.uniform(0.003, 0.014) * _wrinkles(style, x.shape, 12)
    parts = [
        surface(np.stack([x, y, z], -1), style.fabric()),
        pad((length - 0.04, width - 0.04, 0.25), style.white(), 0.1, 0.25).moved(z=height - 0.28),
        block(around(length - 0.04), around(width - 0.04), (0.1, height - 0.26), wood),
        legs(length - 0.1, width - 0.1, 0.11, 0.06, wood),
    ]
    if style.chance(0.75):
        parts.append(
            block(around(0.06, -length / 2), around(width + 0.06), (0, style.rng.uniform(0.85, 1.35)), wood)
        )
    return Mesh.join(parts)


def _pillow(style: Style, size: np.ndarray, lean: float) -> Mesh:
    fabric = style.white() if style.chance(0.25) else style.fabric()
    u, v = np.meshgrid(*[np.sin(np.linspace(*around(np.pi), 13))] * 2)
    bulge = ((1 - u**2) * (1 - v**2)) ** 0.45 * (1 + 0.12 * _wrinkles(style, u.shape, 5))
    top = np.stack([u * (0.92 + 0.08 * v**2), v * (0.92 + 0.08 * u**2), bulge], -1) * size / 2
    return Mesh.join([surface(top, fabric), surface(top * (1, 1, -1), fabric)]).rotated(1, lean)


def pillow(style: Style) -> Mesh:
    size = style.rng.uniform((0.4, 0.55, 0.13), (0.5, 0.75, 0.2))
    return _pillow(style, size, style.choice([0.05, 0.3, 0.7, 1.1]))


def cushion(style: Style) -> Mesh:
    size = style.rng.uniform((0.33, 0.36, 0.12), (0.46, 0.5, 0.17))
    return _pillow(style, size, style.rng.uniform(0.8, 1.3))


def curtain(style: Style) -> Mesh:
    width, height, fold, spacing = style.rng.uniform((0.45, 1.5, 0.015, 0.1), (1.5, 2.3, 0.05, 0.2))
    y, z = np.meshgrid(np.linspace(0, width, 80), np.linspace(0, height, 8))
    x = fold * np.sin(2 * np.pi * y / spacing + 1.2 * _wrinkles(style, y.shape, 5))
    return surface(np.stack([x, y, z], -1), style.fabric())


def hanging_towel(style: Style) -> Mesh:
    width, height = style.rng.uniform((0.22, 0.35), (0.6, 0.8))
    y, along = np.meshgrid(np.linspace(0, width, 14), np.linspace(-0.8, 1, 19))
    x = 0.02 * np.tanh(15 * along) + 0.008 * abs(along) * _wrinkles(style, y.shape, 6)
    return surface(np.stack([x, y, -height * abs(along)], -1), style.fabric())


def towel(style: Style) -> Mesh:
    layer = pad(style.rng.uniform((0.18, 0.25, 0.03), (0.3, 0.4, 0.05)), style.fabric(), 0.2, 0.6)
    return Mesh.join(
        [layer.moved(z=0.85 * level * layer.size[2]) for level in range(style.rng.integers(2, 5))]
    )


def bag(style: Style) -> Mesh:
    depth, width, height = size = style.rng.uniform((0.12, 0.26, 0.24), (0.25, 0.45, 0.46))
    if style.chance(0.5):  # a backpack, with a pocket
        fabric = style.fabric()
        pocket = pad(size * (0.6, 0.75, 0.55), style.choice([fabric, style.black()]), 0.5, 0.5)
        handle = loop(0.09, 0.06, 0.015, style.black()).moved(z=0.96 * height)
        return Mesh.join([pad(size, fabric, 0.55, 0.6), pocket.moved(0.4 * depth, 0, 0.03), handle])
    material = style.choice([style.fabric, style.packaging, style.cardboard, style.white])()
    angle, z = np.meshgrid(np.linspace(0, 2 * np.pi, 25), np.linspace(0, 1, 8))
    crumple = 1 + 0.09 * _wrinkles(style, z.shape, 8)
    crumple[:, -1] = crumple[:, 0]
    x, y = ((1.3 * each(angle)).clip(-1, 1) * crumple / 2 for each in (np.cos, np.sin))
    body = surface(np.stack([x * (1 - 0.45 * z), y, z], -1) * size, material)
    handles = [
        loop(0.4 * width, 0.11, 0.012, material).moved(x, 0, height - 0.01) for x in around(0.55 * depth)
    ]
    return Mesh.join([body, *handles])
