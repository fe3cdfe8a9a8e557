"""Random furniture, built from blocks and upright cylinders. Each piece stands on z = 0 and faces +x."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.random import Generator

BLOCK, CYLINDER = 0, 1
Part = tuple[float, ...]
"""The lowest and highest x, y and z, the shape, and how far x leans for each metre of height."""


@dataclass
class Piece:
    label: str | None
    """None for things that the model should not report."""
    parts: list[Part]
    top: float = 0
    """The height of a surface that things may stand on."""

    @property
    def bounds(self) -> np.ndarray:
        """(3, 2) the lowest and highest coordinates."""
        parts = np.array(self.parts)
        ranges = parts[:, :6].reshape(-1, 3, 2).copy()
        lean = parts[:, 7] * (parts[:, 5] - parts[:, 4])
        ranges[:, 0] += np.c_[lean.clip(max=0), lean.clip(min=0)]
        return np.c_[ranges[..., 0].min(0), ranges[..., 1].max(0)]


def slab(
    depth: float, width: float, low: float, high: float, x: float = 0, y: float = 0, **form: float
) -> Part:
    sides = (x - depth / 2, x + depth / 2, y - width / 2, y + width / 2, low, high)
    return (*sides, form.get("shape", BLOCK), form.get("lean", 0))


def legs(depth: float, width: float, height: float, thickness: float) -> list[Part]:
    x, y = (depth - thickness) / 2, (width - thickness) / 2
    return [slab(thickness, thickness, 0, height, a, b) for a in (-x, x) for b in (-y, y)]


def sides(depth: float, width: float, low: float, high: float, thickness: float, x: float = 0) -> list[Part]:
    return [slab(depth, thickness, low, high, x, sign * (width - thickness) / 2) for sign in (-1, 1)]


def chair(rng: Generator) -> Piece:
    u, kind = rng.uniform, rng.choice(["dining", "office", "arm"], p=[0.55, 0.27, 0.18])
    if kind == "arm":
        return Piece("chair", _upholstered(rng, u(0.65, 0.9), u(0.62, 0.9), u(0.75, 1.05)))
    depth, width, seat, height = u(0.42, 0.52), u(0.42, 0.56), u(0.42, 0.5), u(0.76, 1.05)
    back = {"x": 0.03 - depth / 2, "lean": -u(0.02, 0.22)}
    parts = [slab(depth, width, seat - u(0.04, 0.1), seat, shape=rng.random() < 0.2)]
    if kind == "office":
        parts += [slab(0.07, 0.07, 0, seat), slab(0.6, 0.06, 0.03, 0.1), slab(0.06, 0.6, 0.03, 0.1)]
        parts += [slab(u(0.06, 0.12), width * u(0.8, 1), seat + u(0, 0.15), height, shape=CYLINDER, **back)]
    else:
        parts += legs(depth, width, seat, u(0.03, 0.055))
        if rng.random() < 0.6:
            parts += [slab(u(0.04, 0.08), width, seat + u(-0.1, 0.2), height, **back)]
        else:
            slats = np.linspace(0.025 - width / 2, width / 2 - 0.025, rng.integers(3, 7))
            parts += [slab(0.04, u(0.04, 0.06), seat, height, y=y, **back) for y in slats]
            parts += [
                slab(0.04, width, height - 0.1, height, back["x"] + back["lean"] * (height - 0.1 - seat))
            ]
    if rng.random() < (0.7 if kind == "office" else 0.25):
        parts += sides(depth * 0.8, width + 0.1, seat + u(0, 0.16), seat + 0.21, 0.05)
    return Piece("chair", parts)


def _upholstered(rng: Generator, depth: float, width: float, height: float) -> list[Part]:
    u = rng.uniform
    low, seat, back = u(0, 0.14), u(0.38, 0.5), u(0.16, 0.32)
    parts = [
        slab(depth - 0.06, width - 0.04, low, seat, 0.03),
        *legs(depth - 0.15, width - 0.1, low + 0.01, 0.06),
    ]
    parts += [slab(back, width * u(0.85, 1), low, height, (back - depth) / 2 + 0.08, lean=-u(0, 0.12))]
    return parts + (
        sides(depth - 0.1, width, low, u(0.54, 0.72), u(0.08, 0.24)) if rng.random() < 0.85 else []
    )


def sofa(rng: Generator) -> Piece:
    u = rng.uniform
    depth, width = u(0.8, 1.1), u(1.35, 2.5)
    parts = _upholstered(rng, depth, width, u(0.75, 1))
    for y in u(0.4 - width / 2, width / 2 - 0.4, rng.integers(5)):
        parts.append(
            slab(0.2, u(0.35, 0.55), 0.45, u(0.75, 0.92), 0.42 - depth / 2, y, shape=CYLINDER, lean=-0.35)
        )
    if rng.random() < 0.5:
        seats = int(width / 0.62)
        for y in (np.arange(seats) - (seats - 1) / 2) * (width - 0.3) / seats:
            parts.append(slab(0.36, 0.75, 0.4, u(0.8, 0.98), 0.32 - depth / 2, y, shape=CYLINDER, lean=-0.25))
    if width > 1.9 and rng.random() < 0.3:
        reach, side = u(0.5, 1.3), rng.choice([-1, 1])
        parts.append(slab(reach, 0.85, 0.05, 0.45, (depth + reach) / 2, side * (width - 0.85) / 2))
        parts.append(
            slab(depth + reach, 0.25, 0.05, rng.choice([0.45, 0.82]), reach / 2, side * (width - 0.25) / 2)
        )
    return Piece("sofa", parts)


def table(rng: Generator, kind: str = "dining") -> Piece:
    u = rng.uniform
    depth, width, height = {
        "dining": (u(0.7, 1.25), u(0.8, 2.5), u(0.68, 0.79)),
        "coffee": (u(0.45, 0.85), u(0.7, 1.35), u(0.38, 0.52)),
        "side": (u(0.4, 0.65), u(0.45, 1.2), u(0.55, 0.82)),
    }[kind]
    shape = CYLINDER if rng.random() < 0.2 else BLOCK
    if shape == CYLINDER and rng.random() < 0.7:
        depth = width = min(depth + 0.2, width)
    skirt = u(0.15, 0.35) if rng.random() < 0.15 else u(0.03, 0.1)
    parts, inset = [slab(depth, width, height - skirt, height, shape=shape)], 0.7 if shape else u(0.8, 1)
    if rng.random() < 0.2:
        parts += [slab(0.15, width * 0.2, 0, height), slab(depth / 2, width / 2, 0, 0.06, shape=CYLINDER)]
    else:
        parts += legs(depth * inset, width * inset, height, u(0.04, 0.09))
    if kind != "dining" and rng.random() < 0.4:
        parts.append(slab(depth * inset, width * inset, 0.1, u(0.14, height), shape=shape))
    return Piece("table", parts, height)


def desk(rng: Generator, *, is_small: bool = False) -> Piece:
    u = rng.uniform
    if is_small:
        depth, width, height = u((0.42, 0.6, 0.6), (0.65, 1.3, 0.76))
        parts = [slab(depth, width, height - u(0.03, 0.16), height), *legs(depth, width, height, 0.04)]
        return Piece("desk", parts, height)
    depth, width, height = u(0.52, 0.9), u(0.95, 2.1), u(0.69, 0.8)
    parts = [slab(depth, width, height - u(0.03, 0.12), height)]
    parts += sides(depth, width, 0, height, 0.04) if rng.random() < 0.6 else legs(depth, width, height, 0.055)
    for sign in (-1, 1):
        if rng.random() < 0.45:
            parts.append(slab(depth - 0.04, 0.4, u(0, 0.25), height, y=sign * (width / 2 - 0.21)))
    if rng.random() < 0.5:
        parts.append(slab(0.03, width, u(0, 0.4), height, 0.04 - depth / 2))
    if rng.random() < 0.12:
        parts += [slab(0.03, width, height, 1.5, -depth / 2), slab(0.3, width, 1.2, 1.5, 0.15 - depth / 2)]
    return Piece("desk", parts, height)


def bed(rng: Generator) -> Piece:
    u = rng.uniform
    depth, width, height = u(1.9, 2.25), u(0.95, 1.15) if rng.random() < 0.3 else u(1.4, 2), u(0.42, 0.75)
    parts = [slab(depth, width, u(0, 0.25), height - 0.05), slab(depth - 0.1, width - 0.1, 0.3, height)]
    parts += legs(depth, width, 0.3, 0.07)
    if rng.random() < 0.65:
        parts.append(slab(0.07, width, 0, height + u(0.25, 0.75), -depth / 2))
        parts += [slab(0.06, width, 0, height + u(-0.1, 0.25), depth / 2)] if rng.random() < 0.35 else []
    for y in u(0.35 - width / 2, width / 2 - 0.35, rng.integers(1, 5)):
        parts.append(
            slab(
                u(0.25, 0.5), 0.65, height, height + u(0.1, 0.38), u(0.3, 0.5) - depth / 2, y, shape=CYLINDER
            )
        )
    return Piece("bed", parts, height)


def _chest(rng: Generator, label: str | None, depth: float, width: float, height: float) -> Piece:
    low = rng.uniform(0, 0.15) if rng.random() < 0.8 or height > 0.8 else height - 0.2
    parts = [slab(depth - 0.03, width - 0.04, low, height), slab(depth, width, height - 0.03, height)]
    return Piece(label, parts + legs(depth - 0.03, width - 0.04, low + 0.01, 0.06), height)


def dresser(rng: Generator) -> Piece:
    u = rng.uniform
    width, height = (u(0.7, 1.1), u(1, 1.5)) if rng.random() < 0.5 else (u(0.9, 1.75), u(0.75, 1.05))
    return _chest(rng, "dresser", u(0.42, 0.58), width, height)


def night_stand(rng: Generator) -> Piece:
    return _chest(rng, "night_stand", *rng.uniform((0.36, 0.4, 0.5), (0.52, 0.75, 0.78)))


def bookshelf(rng: Generator) -> Piece:
    u = rng.uniform
    depth, width = u(0.26, 0.42), u(0.6, 1.3) if rng.random() < 0.65 else u(1.3, 2.8)
    height = u(0.85, 1.4) if rng.random() < 0.3 else u(1.6, 2.25)
    parts = [*sides(depth, width, 0, height, 0.03), slab(0.02, width, 0, height, 0.01 - depth / 2)]
    levels = np.linspace(0.08, height, int(height / u(0.28, 0.4)) + 1)
    parts += [slab(depth, width, level - 0.035, level) for level in levels]
    for level in levels[:-1]:
        for y in np.arange(0.2 - width / 2, width / 2 - 0.15, 0.3):
            if rng.random() < 0.8:
                parts.append(slab(depth * u(0.55, 0.95), u(0.2, 0.34), level, level + u(0.14, 0.26), y=y))
    return Piece("bookshelf", parts, height)


def toilet(rng: Generator) -> Piece:
    u = rng.uniform
    depth, seat = u(0.64, 0.76), u(0.38, 0.46)
    parts = [slab(0.5, u(0.35, 0.4), seat - 0.18, seat, depth / 2 - 0.25, shape=CYLINDER)]
    parts += [slab(depth - 0.15, 0.24, 0, seat, shape=CYLINDER)]
    return Piece("toilet", [*parts, slab(0.2, u(0.4, 0.52), seat - 0.04, u(0.7, 0.84), 0.1 - depth / 2)])


def bathtub(rng: Generator) -> Piece:
    depth, width, height, rim = rng.uniform((0.7, 1.4, 0.36, 0.07), (0.9, 1.7, 0.58, 0.13))
    walls = [slab(rim, width, 0, height, sign * (depth - rim) / 2) for sign in (-1, 1)]
    return Piece("bathtub", [slab(depth, width, 0, 0.1), *walls, *sides(depth, width, 0, height, rim)])


def counter(rng: Generator) -> Piece:
    u = rng.uniform
    width, height = u(1.2, 3.5), u(0.86, 0.95)
    parts = [slab(0.6, width, 0.1, height), slab(0.5, width, 0, 0.1, -0.05)]
    return Piece(None, parts + [slab(0.33, width, 1.4, 2.2, -0.135)] * (rng.random() < 0.6), height)


def cupboard(rng: Generator) -> Piece:
    """Also a fridge or a pillar."""
    depth, width, height = rng.uniform((0.35, 0.45, 1.65), (0.75, 1.3, 2.4))
    return Piece(None, [slab(depth, width, 0, height)])


def hanging(rng: Generator) -> Piece:
    """A curtain, an open door, a picture or a wall shelf."""
    u, kind = rng.uniform, rng.random()
    if kind < 0.3:
        low, folds = u(0, 0.9), np.arange(-u(0.3, 1), u(0.3, 1), 0.14)
        return Piece(None, [slab(u(0.06, 0.2), 0.16, low, 2.3, y=y, shape=CYLINDER) for y in folds])
    if kind < 0.5:
        return Piece(None, [slab(0.8, 0.05, 0, 2.05)])
    low = u(0.95, 1.7)
    return Piece(None, [slab(u(0.04, 0.3), u(0.4, 1.4), low, low + u(0.05, 0.8))])


def stray(rng: Generator) -> Piece:
    """A bin, a bag, a plant, a floor lamp or a person."""
    u = rng.uniform
    height = u(0.15, 0.6) if rng.random() < 0.7 else u(0.9, 1.8)
    edges = np.r_[0, np.sort(u(0, height, rng.integers(3))), height]
    return Piece(
        None,
        [
            slab(*u(0.06, 0.5, 2), low, high, *u(-0.05, 0.05, 2), shape=rng.random() < 0.7)
            for low, high in pairwise(edges)
        ],
    )


def clutter(rng: Generator, under: Piece) -> Piece:
    """What stands on a piece: papers, boxes, lamps, and on a desk a screen."""
    u, parts = rng.uniform, []
    (back, front), (left, right), _ = under.bounds * 0.75
    for _ in range(rng.integers(1, 3 + int(8 * (front - back) * (right - left)))):
        height = u(0.3, 0.65) if rng.random() < 0.15 else u(0.02, 0.22)
        place = (u(back, front), u(left, right))
        parts.append(slab(*u(0.07, 0.33, 2), under.top, under.top + height, *place, shape=rng.random() < 0.5))
    if under.label in ("desk", "dresser") and rng.random() < 0.6:
        parts.append(
            slab(0.07, u(0.4, 0.7), under.top + 0.05, under.top + u(0.35, 0.6), back / 2, u(left, right) / 2)
        )
    return Piece(None, parts)
