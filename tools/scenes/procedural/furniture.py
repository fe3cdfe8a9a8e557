"""Procedural furniture, doors, pictures and lamps."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from ..finishes import Style
from ..mesh import Material, Mesh
from .shapes import Span, around, block, lathe, legs, pad, tube, vessel

BOARD = 0.02  # the thickness of a panel
GAP = 0.004  # half the gap between doors or drawers
SHADOW = Material((0.1, 0.08, 0.07), gloss=0)


def framed(x: float, y: Span, z: Span, rail: float, material: Material, depth: float = 0.008) -> Mesh:
    """Four rails round a rectangle that faces +x."""
    (left, right), (bottom, top) = y, z
    sides = [((left, left + rail), z), ((right - rail, right), z)]
    ends = [((left + rail, right - rail), each) for each in ((bottom, bottom + rail), (top - rail, top))]
    return Mesh.join([block((x, x + depth), *each, material) for each in sides + ends])


def casework(
    style: Style, size: tuple, columns: int, levels: list[float], wood: Material, has_top: bool = True
) -> Mesh:
    """A carcass with doors or drawers between the heights in `levels`. Below the first is a plinth."""
    depth, width, height = size
    front, handle = depth / 2 - BOARD, style.choice([style.metal, style.black, style.wood])()
    is_panelled, grip = style.chance(0.55), style.choice([0.025, 0.1, 0.14])
    parts = [block((-depth / 2, front), around(BOARD, y), (0, height), wood) for y in around(width - BOARD)]
    parts += [
        block(around(BOARD, (BOARD - depth) / 2), around(width - BOARD), (0, height), wood),
        block((-depth / 2, front - 0.01), around(width - BOARD), (0, max(levels[0], BOARD)), wood),
        block((front - 0.01, front), around(width - BOARD), (levels[0], height - 0.001), SHADOW),
    ]
    if has_top:
        parts.append(
            block(around(depth + 0.004), around(width + 0.004), (height - BOARD, height + 0.001), wood)
        )
    cells = product(enumerate(pairwise(np.linspace(*around(width), columns + 1))), pairwise(levels))
    for (column, (left, right)), (bottom, top) in cells:
        y, z = (left + GAP, right - GAP), (bottom + GAP, top - GAP)
        parts.append(block((front, depth / 2), y, z, wood))
        if top - bottom < 0.33:  # a drawer
            place = around(grip, (left + right) / 2), around(0.02, (bottom + top) / 2)
        else:
            place = (
                around(0.02, left + 0.04 if column % 2 else right - 0.04),
                around(grip, (bottom + top) / 2),
            )
            parts += [framed(depth / 2, y, z, 0.06, wood)] * is_panelled
        parts.append(block((depth / 2, depth / 2 + 0.025), *place, handle))
    return Mesh.join(parts)


def _chest(style: Style, low: tuple, high: tuple, row_height: float, column_width: float) -> Mesh:
    size, wood = style.rng.uniform(low, high), style.wood()
    lift = style.choice([0, 0, style.rng.uniform(0.06, 0.15)])
    body = (*size[:2], size[2] - lift)
    levels = np.linspace(0.01 if lift else 0.07, body[2] - BOARD, max(round(body[2] / row_height), 1) + 1)
    case = casework(style, body, max(round(size[1] / column_width), 1), levels, wood)
    return Mesh.join([case.moved(z=lift), legs(*size[:2] - 0.03, lift + BOARD, 0.04, wood)])


def dresser(style: Style) -> Mesh:
    low, high = style.choice([((0.42, 0.7, 0.9), (0.52, 1.0, 1.35)), ((0.42, 1.1, 0.72), (0.52, 1.65, 0.95))])
    return _chest(style, low, high, 0.22, 0.7)


def night_stand(style: Style) -> Mesh:
    if style.chance(0.7):
        return _chest(style, (0.35, 0.4, 0.48), (0.48, 0.62, 0.7), 0.21, 0.6)
    (depth, width, height), wood = style.rng.uniform((0.35, 0.4, 0.5), (0.45, 0.55, 0.68)), style.wood()
    drawer = casework(style, (depth, width, 0.18), 1, [0.01, 0.16], wood).moved(z=height - 0.18)
    shelf = block(around(depth - 0.03), around(width - 0.03), around(BOARD, 0.15), wood)
    return Mesh.join([drawer, shelf, legs(depth - 0.01, width - 0.01, height - 0.17, 0.04, wood)])


def cabinet(style: Style) -> Mesh:
    return _chest(style, (0.35, 0.6, 0.65), (0.55, 1.6, 1.3), 0.9, 0.42)


def wardrobe(style: Style) -> Mesh:
    return _chest(style, (0.45, 0.8, 1.7), (0.62, 1.7, 2.15), style.choice([1, 2]), 0.48)


def _shelving(size: np.ndarray, material: Material, spacing: float) -> Mesh:
    heights = np.linspace(0.06, size[2] - BOARD / 2, max(round(size[2] / spacing), 1) + 1)
    return Mesh.join([block(around(size[0]), around(size[1]), around(BOARD, z), material) for z in heights])


def bookshelf(style: Style) -> Mesh:
    size, wood = style.rng.uniform((0.27, 0.6, 0.85), (0.38, 1.5, 2.1)), style.wood()
    depth, width, height = size + 0.002
    uprights = np.linspace(*around(width), 3 if width > 1.05 else 2)
    sides = [block(around(depth), around(BOARD, y), (0, height), wood) for y in uprights]
    back = block(around(0.01, -depth / 2), around(width), (0, height), wood)
    return Mesh.join([_shelving(size, wood, 0.36), back, *sides])


def shelves(style: Style) -> Mesh:
    size, material = (
        style.rng.uniform((0.3, 0.6, 0.9), (0.55, 1.4, 2.0)),
        style.choice([style.metal, style.wood])(),
    )
    return Mesh.join([_shelving(size, material, 0.43), legs(*size + 0.004, 0.03, material)])


def wall_shelves(style: Style) -> Mesh:
    (depth, width), wood = style.rng.uniform((0.2, 0.6), (0.32, 1.5)), style.wood()
    heights = 0.1 + 0.36 * np.arange(style.rng.integers(1, 4))
    boards = [block((0, depth), around(width), (z, z + 0.025), wood) for z in heights]
    rails = [block((0, 0.03), around(0.025, y), (0, heights[-1]), wood) for y in around(0.7 * width)]
    return Mesh.join(boards + rails)


def _table(style: Style, size: np.ndarray, wood: Material) -> Mesh:
    depth, width, height = size
    top = block(around(depth), around(width), (height - style.rng.uniform(0.02, 0.05), height), wood)
    frame, inset = style.choice([wood, wood, style.black(), style.metal()]), style.rng.uniform(0.01, 0.14)
    apron = block(
        around(depth - inset - 0.01), around(width - inset - 0.01), (height - 0.09, height - 0.01), frame
    )
    feet = legs(depth - inset, width - inset, height - 0.01, style.rng.uniform(0.03, 0.08), frame)
    return Mesh.join([top, feet, *[apron] * style.chance(0.6)])


def table(style: Style) -> Mesh:
    return _table(style, style.rng.uniform((0.7, 0.9, 0.71), (1.1, 2.2, 0.78)), style.wood())


def coffee_table(style: Style) -> Mesh:
    return _table(style, style.rng.uniform((0.45, 0.5, 0.38), (0.7, 1.3, 0.52)), style.wood())


def desk(style: Style) -> Mesh:
    size, wood = style.rng.uniform((0.55, 1.0, 0.72), (0.8, 1.8, 0.77)), style.wood()
    depth, width, height = size - (0.06, 0.04, 0.03)
    drawers = casework(style, (depth, 0.4, height), 1, np.linspace(0.06, height, 4), wood)
    panel = block(around(BOARD, -depth / 2), around(width), (0.3, height), wood)
    return Mesh.join([_table(style, size, wood), panel, drawers.moved(y=style.choice(around(width - 0.4)))])


def chair(style: Style) -> Mesh:
    (depth, width, height), wood = style.rng.uniform((0.42, 0.4, 0.8), (0.5, 0.48, 1.0)), style.wood()
    seat, back = 0.44, around(0.035, (0.035 - depth) / 2)
    parts = [legs(depth, width, seat, 0.035, wood), block(around(depth), around(width), (0.4, seat), wood)]
    parts += [block(back, around(0.035, y), (seat, height), wood) for y in around(width - 0.035)]
    rails = style.choice([[(0.55, height)], [(z - 0.06, z) for z in np.linspace(0.6, height, 3)]])
    parts += [block(around(BOARD, sum(back) / 2), around(width - 0.07), z, wood) for z in rails]
    cushion = pad((depth - 0.04, width - 0.02, 0.05), style.fabric(), 0.2, 0.4).moved(0.02, 0, seat)
    return Mesh.join(parts + [cushion] * style.chance(0.5))


def sofa(style: Style) -> Mesh:
    depth, width, height, arm = style.rng.uniform((0.85, 1.5, 0.78, 0.14), (1.0, 2.3, 0.95, 0.28))
    fabric, seats, puff = style.fabric(), 2 + (width > 1.9), style.rng.uniform(0.25, 0.55)
    seat = (width - 2 * arm) / seats
    parts = [pad((depth - 0.04, width - 0.04, 0.3), fabric, 0.1, 0.15)]
    parts.append(pad((0.2, width - 0.04, height - 0.06), fabric, 0.2, 0.2).moved(x=0.1 - depth / 2))
    parts += [pad((depth, arm, 0.7 * height), fabric, 0.2, puff).moved(y=y) for y in around(width - arm)]
    for y in np.linspace(*around(seat * (seats - 1)), seats):
        parts.append(pad((depth - 0.2, seat, 0.18), fabric, 0.2, puff).moved(0.1, y, 0.27))
        parts.append(pad((0.24, seat, height - 0.4), fabric, 0.4, puff).moved(0.25 - depth / 2, y, 0.4))
    return Mesh.join(parts)


def ottoman(style: Style) -> Mesh:
    return pad(
        style.rng.uniform((0.4, 0.45, 0.36), (0.65, 0.9, 0.46)), style.fabric(), style.choice([0.2, 1]), 0.25
    )


def bathtub(style: Style) -> Mesh:
    white = style.white()
    outside = lathe([(1, 0), (1, 1), (0.95, 1)], white, 0.06)
    inside = lathe([(1.3, 0.995), (0.88, 0.995), (0.84, 0.9), (0.74, 0.3), (0.6, 0.2), (0, 0.2)], white, 0.4)
    rim = replace(inside, corners=inside.corners.clip(-0.98, (0.98, 0.98, 1)).astype(np.float32))
    return Mesh.join([outside, rim]).resized(style.rng.uniform((0.7, 1.45, 0.38), (0.82, 1.8, 0.58)))


def door(style: Style) -> Mesh:
    (width, height), wood = style.rng.uniform((0.72, 1.98), (0.95, 2.1)), style.wood()
    parts = [block((0, 0.04), around(width), (0, height), wood)]
    if style.chance(0.6):
        columns = np.linspace(*around(width - 0.1), style.choice([2, 3]))
        rows = style.choice([(0.15, 0.9, height - 0.06), (0.15, 0.85, 1.6, height - 0.06)])
        for (left, right), (bottom, top) in product(pairwise(columns), pairwise(rows)):
            parts.append(
                framed(0.04, (left + 0.05, right - 0.05), (bottom + 0.05, top - 0.05), 0.025, wood, 0.012)
            )
    knob = pad((0.06, style.choice([0.06, 0.13]), 0.04), style.metal(), 1, 1)
    return Mesh.join([*parts, knob.moved(0.07, style.choice(around(width - 0.16)), 0.98)])


def picture(style: Style) -> Mesh:
    width = style.rng.uniform(0.2, 0.95)
    height, border = min(width * style.rng.uniform(0.6, 1.45), 1), width * style.choice([0, 0, 0.1, 0.18])
    y, z, art = around(width), around(height), style.choice([style.artwork] * 3 + [style.packaging])()
    parts = [block((0, 0.012), y, z, style.white())]
    parts.append(block((0.012, 0.014), around(width - 2 * border), around(height - 2 * border), art))
    frame = framed(
        0.001, y, z, style.rng.uniform(0.012, 0.05), style.choice([style.wood, style.black])(), 0.028
    )
    return Mesh.join(parts + [frame] * style.chance(0.8))


def _shade(style: Style, radius: float, z: Span) -> Mesh:
    material = replace(
        style.choice([style.white, style.white, style.fabric])(), emission=style.choice([0, 0, 0.9])
    )
    return lathe([(radius, z[0]), (radius * style.rng.uniform(0.45, 1), z[1])], material)


def table_lamp(style: Style) -> Mesh:
    height, radius, belly = style.rng.uniform((0.35, 0.11, 0.015), (0.72, 0.2, 0.09))
    profile = np.array([(0.07, 0), (0.07, 0.04), (belly / 2, 0.08), (belly, 0.3), (0.012, 0.52), (0.01, 0.7)])
    return Mesh.join(
        [lathe(profile * (1, height), style.plastic()), _shade(style, radius, (0.58 * height, height))]
    )


def floor_lamp(style: Style) -> Mesh:
    height, material = style.rng.uniform(1.35, 1.85), style.choice([style.metal, style.black])()
    uplighter = vessel([(0.03, 0), (0.12, 0.04), (0.17, 0.11)], style.white()).moved(z=height - 0.11)
    head = (
        uplighter
        if style.chance(0.3)
        else _shade(style, style.rng.uniform(0.15, 0.24), (height - 0.28, height))
    )
    return Mesh.join([pad((0.27, 0.27, 0.035), material, 1), tube(0.014, (0, height - 0.1), material), head])
