"""Procedural containers, groceries and books."""

from itertools import pairwise

import numpy as np

from ..finishes import Style
from ..mesh import Material, Mesh
from .shapes import around, block, lathe, loop, pad, tube, vessel

FRUIT_COLORS = [(0.75, 0.12, 0.1), (0.95, 0.55, 0.1), (0.55, 0.7, 0.2), (0.92, 0.82, 0.2), (0.65, 0.5, 0.3)]


def _cuboid(size: np.ndarray, material: Material) -> Mesh:
    return block(around(size[0]), around(size[1]), (0, size[2]), material)


def cardboard_box(style: Style) -> Mesh:
    size = style.rng.uniform((0.2, 0.25, 0.12), (0.45, 0.6, 0.45))
    material = style.choice([style.cardboard, style.cardboard, style.packaging, style.plastic])()
    lid = _cuboid(np.r_[size[:2] + 0.012, 0.035], style.plastic()).moved(z=size[2] - 0.03)
    return Mesh.join([_cuboid(size, material), *[lid] * style.chance(0.3)])


def food_box(style: Style) -> Mesh:
    size = style.rng.uniform((0.035, 0.07, 0.08), (0.09, 0.21, 0.3))
    return _cuboid(size if style.chance(0.75) else size[::-1], style.packaging())


def tissue_box(style: Style) -> Mesh:
    size = style.choice([np.array([0.12, 0.23, 0.08]), np.array([0.11, 0.11, 0.13])])
    tissue = pad((0.02, 0.08, 0.09), style.white(), 1, 1.5).moved(z=size[2] - 0.04)
    return Mesh.join([_cuboid(size, style.artwork()), tissue])


def can(style: Style) -> Mesh:
    radius, height = style.rng.uniform((0.03, 0.04), (0.055, 0.17))
    lid = style.choice([style.metal, style.metal, style.plastic])()
    body = lathe([(radius, 0), (radius, height), (0.92 * radius, height - 0.004), (0, height - 0.004)], lid)
    return Mesh.join([body, tube(radius + 0.001, (0.004, height - 0.006), style.packaging())])


def fruit(style: Style) -> Mesh:
    skin = Material(np.multiply(style.choice(FRUIT_COLORS), style.rng.uniform(0.85, 1.05, 3)), gloss=0.4)
    return pad(style.rng.uniform(0.055, 0.085) * style.rng.uniform(0.9, 1.15, 3), skin, 1, 0.9)


def bottle(style: Style) -> Mesh:
    radius, height, shoulder, neck = style.rng.uniform((0.025, 0.13, 0.55, 0.011), (0.05, 0.32, 0.8, 0.018))
    middle = (0.7 * radius, (shoulder + 0.08) * height)
    profile = [(0.9 * radius, 0), (radius, 0.01), (radius, shoulder * height), middle, (neck, 0.91 * height)]
    cap = lathe([(neck + 0.002, 0.9 * height), (neck + 0.002, height), (0, height)], style.plastic())
    label = tube(
        radius + 0.001, (style.rng.uniform(0.08, 0.3) * height, (shoulder - 0.04) * height), style.packaging()
    )
    whole = Mesh.join([lathe(profile, style.plastic()), cap, label])
    return whole.resized(whole.size * (style.choice([1, 1, 0.65]), 1, 1))


def cup(style: Style) -> Mesh:
    radius, height, taper = style.rng.uniform((0.035, 0.075, 0.65), (0.048, 0.13, 1))
    material = style.plastic()
    if style.chance(0.4):
        return vessel([(taper * radius, 0), (radius, height)], material)
    handle = (
        loop(0.55 * height, 0.032, 0.011, material)
        .rotated(0, -np.pi / 2)
        .moved(0, radius - 0.003, height / 2)
    )
    print_ = tube(radius + 0.0005, (0.015, height - 0.01), style.choice([style.packaging, style.artwork])())
    body = vessel([(0.9 * radius, 0), (radius, 0.01), (radius, height)], material)
    return Mesh.join([body, handle, *[print_] * style.chance(0.4)])


def bowl(style: Style) -> Mesh:
    radius, foot = style.rng.uniform((0.06, 0.35), (0.14, 0.6))
    height, angles = radius * style.rng.uniform(0.55, 0.95), np.linspace(0, 1.35, 6)
    profile = np.c_[radius * (foot + (1 - foot) * np.sin(angles)), height * (1 - np.cos(angles)) / 0.78]
    return vessel(
        profile, style.choice([style.plastic, style.plastic, style.white, style.wood, style.metal])()
    )


def vase(style: Style) -> Mesh:
    height, along = style.rng.uniform(0.15, 0.42), np.linspace(0, 1, 10)
    widths = style.rng.uniform((0.1, 0.2, 0.15, 0.07, 0.1), (0.18, 0.33, 0.3, 0.14, 0.2))
    radii = np.polyval(np.polyfit(np.linspace(0, 1, 5), widths, 4), along).clip(0.05)
    return vessel(
        height * np.c_[radii, along], style.plastic() if style.chance(0.6) else style.textured("pattern", 0.5)
    )


def _open_tub(style: Style, size: np.ndarray, material: Material) -> Mesh:
    profile = [(style.rng.uniform(0.72, 0.95), 0), (0.97, 1.9), (1, 1.9), (1, 2)]
    return vessel(profile, material, style.choice([0.25, 0.4, 1]), wall=0.06).resized(size)


def garbage_bin(style: Style) -> Mesh:
    depth = style.rng.uniform(0.22, 0.42)
    size = depth * style.rng.uniform((1, 1, 1.15), (1, 1.35, 2))
    material = style.choice([style.plastic, style.black, style.metal, style.white])()
    lid = pad((*size[:2] * 1.02, 0.08), material, 0.4, 0.7).moved(z=size[2] - 0.04)
    return Mesh.join([_open_tub(style, size, material), *[lid] * style.chance(0.3)])


def basket(style: Style) -> Mesh:
    size = style.rng.uniform(0.22, 0.44) * style.rng.uniform((1, 1, 0.45), (1, 1.5, 1.1))
    return _open_tub(style, size, style.textured("wicker"))


def book(style: Style) -> Mesh:
    depth, width, thickness = size = style.rng.uniform((0.13, 0.19, 0.015), (0.22, 0.29, 0.05))
    pages = block(around(depth, -0.002), around(width + 0.002), (0.002, thickness - 0.002), style.white())
    return Mesh.join([_cuboid(size, style.packaging()), pages])


def books(style: Style) -> Mesh:
    """A row of books with their spines to the front."""
    edges = np.cumsum(style.rng.uniform(0.015, 0.045, style.rng.integers(5, 20)))
    tallest, covers = style.rng.uniform(0.2, 0.28), [style.packaging(), *(style.plastic() for _ in range(5))]
    spines = []
    for left, right in pairwise(edges):
        depth, height = tallest * style.rng.uniform((0.6, 0.75), (0.75, 1))
        spines.append(block((0, depth), (left, right - 0.002), (0, height), style.choice(covers)))
    return Mesh.join(spines)
