"""Procedural appliances and electronics."""

from itertools import pairwise, product

import numpy as np

from ..finishes import Style
from ..mesh import Material, Mesh
from .furniture import SHADOW
from .shapes import Span, around, block, lathe, loop, pad, tube


def _body(size: np.ndarray, material: Material) -> Mesh:
    """A cuboid whose front is at x = 0."""
    return block((-size[0], 0), around(size[1]), (0, size[2]), material)


def _plate(y: Span, z: Span, material: Material, thickness: float = 0.005) -> Mesh:
    return block((0, thickness), y, z, material)


def refrigerator(style: Style) -> Mesh:
    low, high = style.choice(
        [((0.55, 0.58, 1.45), (0.75, 0.9, 1.88))] * 5 + [((0.45, 0.48, 0.8), (0.55, 0.58, 0.9))]
    )
    _, width, height = size = style.rng.uniform(low, high)
    shell, handle = style.appliance(), style.appliance()
    parts = [_body(size, shell), _plate(around(width - 0.01), (0, height - 0.005), SHADOW)]
    for bottom, top in pairwise([0.05, height * style.choice([0.36, 0.68, 0.72]), height]):
        parts.append(_plate(around(width), (bottom + 0.014, top), shell, 0.05))
        parts.append(
            _plate(
                around(0.025, 0.06 - width / 2),
                around(0.5 * (top - bottom), (top + bottom) / 2),
                handle,
                0.09,
            )
        )
    for _ in range(style.choice([0, 0, 3, 7])):  # notes and magnets
        y, z, side = style.rng.uniform((-0.12, 0.55 * height, 0.04), (0.16, 0.88 * height, 0.16))
        parts.append(
            _plate(around(side, y), around(1.2 * side, z), style.plastic(), style.rng.uniform(0.051, 0.054))
        )
    return Mesh.join(parts)


def stove(style: Style) -> Mesh:
    depth, width, height = size = style.rng.uniform((0.58, 0.55, 0.88), (0.64, 0.78, 0.92))
    shell, black = style.appliance(), style.black()
    parts = [
        _body(size, shell),
        block(
            (0.01 - depth, -0.01),
            around(width - 0.02),
            (height, height + 0.006),
            style.choice([shell, black]),
        ),
        _plate(around(width - 0.01), (0.17, 0.77), SHADOW),
        _plate(around(width - 0.01), (0.185, 0.755), shell, 0.02),
        _plate(around(style.rng.uniform(0.6, 0.95) * width), (0.3, 0.64), black, 0.023),
        _plate(around(0.85 * width), (0.69, 0.715), style.appliance(), 0.06),
    ]
    parts += [
        _plate(around(0.035, y), (0.8, 0.835), black, 0.025) for y in np.linspace(*around(0.75 * width), 5)
    ]
    ring = lathe(
        [(0.095, 0), (0.09, 0.02), (0.06, 0.02), (0.055, 0.01), (0.035, 0.022), (0, 0.022)], style.black()
    )
    parts += [ring.moved(x, y, height) for x, y in product((-0.15, -0.41), around(0.5 * width))]
    if style.chance(0.6):
        parts.append(block((-depth, 0.06 - depth), around(width), (height, height + 0.18), shell))
        parts.append(
            block((-depth + 0.01, 0.063 - depth), around(0.4 * width), around(0.07, height + 0.11), black)
        )
    return Mesh.join(parts)


def dishwasher(style: Style) -> Mesh:
    shell, y = style.appliance(), around(0.59)
    controls = _plate(y, (0.725, 0.84), style.choice([shell, style.black()]), 0.03)
    handle = _plate(
        around(style.choice([0.2, 0.5])), around(0.025, style.choice([0.68, 0.76])), style.metal(), 0.06
    )
    buttons = [_plate(around(0.02, 0.1 + 0.035 * index), (0.79, 0.805), SHADOW, 0.032) for index in range(5)]
    front = [_plate(y, (0, 0.84), SHADOW), _plate(y, (0.1, 0.718), shell, 0.03), controls, handle, *buttons]
    return Mesh.join([_body(np.array([0.55, 0.595, 0.84]), shell), *front])


def microwave(style: Style) -> Mesh:
    _, width, height = size = style.rng.uniform((0.32, 0.44, 0.25), (0.42, 0.62, 0.35))
    window = _plate((-0.45 * width, 0.2 * width), around(0.7 * height, height / 2), style.black())
    display = _plate((0.3 * width, 0.46 * width), (0.76 * height, 0.88 * height), style.black())
    handle, key = (
        _plate(around(0.015, 0.245 * width), around(0.75 * height, height / 2), style.metal(), 0.03),
        style.metal(),
    )
    places = product(width * np.array([0.32, 0.38, 0.44]), height * np.linspace(0.2, 0.62, 5))
    keys = [_plate(around(0.02, y), around(0.015, z), key) for y, z in places]
    return Mesh.join([_body(size, style.appliance()), window, display, handle, *keys])


def _display(style: Style, width: float, aspect: float, shell: Material, thickness: float = 0.04) -> Mesh:
    bezel, height = style.rng.uniform(0.008, 0.03), width / aspect
    screen = _plate(around(width - 2 * bezel), (bezel, height - bezel), style.screen(), 0.001)
    return Mesh.join([_body(np.array([thickness, width, height]), shell), screen])


def _on_stand(display: Mesh, lift: float, shell: Material) -> Mesh:
    neck = block((-0.07, -0.035), around(0.07), (0, lift + 0.1), shell)
    return Mesh.join(
        [display.moved(z=lift), neck, pad((0.2, 0.45 * display.size[1], 0.02), shell, 0.5).moved(-0.03)]
    )


def wall_television(style: Style) -> Mesh:
    return _display(style, style.rng.uniform(0.75, 1.4), 1.7, style.black(), 0.06)


def television(style: Style) -> Mesh:
    shell = style.choice([style.black, style.black, style.metal])()
    if style.chance(0.7):
        return _on_stand(_display(style, style.rng.uniform(0.7, 1.25), 1.68, shell), 0.06, shell)
    width = style.rng.uniform(0.48, 0.8)  # a picture tube
    back = _body(width * np.array([0.75, 0.7, 0.62]), shell).moved(-0.01)
    return Mesh.join([_display(style, width, 1.2, shell, 0.3 * width), back])


def monitor(style: Style) -> Mesh:
    shell = style.choice([style.black, style.black, style.appliance])()
    width, aspect = style.choice([(0.38, 1.2), (0.46, 1.55), (0.53, 1.65), (0.6, 1.7)])
    return _on_stand(_display(style, width, aspect, shell), style.rng.uniform(0.06, 0.15), shell)


def _keys(style: Style, depth: float, width: float, shell: Material) -> Mesh:
    cap, columns = style.choice([shell, style.black()]), round(width / 0.021)
    base = block(around(depth), around(width), (0, 0.004), Material(np.multiply(cap.color, 0.45)))
    places = product(np.linspace(*around(depth - 0.018), 6), np.linspace(*around(width - 0.018), columns))
    return Mesh.join([base, *(block(around(0.015, x), around(0.016, y), (0, 0.008), cap) for x, y in places)])


def keyboard(style: Style) -> Mesh:
    shell, width = style.choice([style.black, style.appliance])(), style.rng.uniform(0.34, 0.46)
    base = block(around(0.155), around(width), (0, 0.018), shell)
    return Mesh.join([base, _keys(style, 0.125, width - 0.025, shell).moved(z=0.015)])


def laptop(style: Style) -> Mesh:
    shell, width = style.appliance(), style.rng.uniform(0.3, 0.39)
    lid = _display(style, width, 1.48, shell, 0.008).rotated(1, -style.rng.uniform(0.05, 0.5)).moved(z=0.015)
    base = block((0, width / 1.48), around(width), (0, 0.018), shell)
    return Mesh.join([base, lid, _keys(style, 0.115, width - 0.04, shell).moved(0.085, 0, 0.015)])


def printer(style: Style) -> Mesh:
    depth, width, height = size = style.rng.uniform((0.3, 0.38, 0.17), (0.45, 0.5, 0.38))
    shell, black = style.choice([style.white, style.white, style.black, style.metal])(), style.black()
    paper = block((0, 0.004), around(0.21), (0, 0.16), style.white()).rotated(1, -0.4)
    parts = [
        pad(size, shell, 0.15, 0.15).moved(-depth / 2),
        block(
            (-0.9 * depth, -0.25 * depth),
            around(0.8 * width),
            (height - 0.01, height + 0.008),
            style.appliance(),
        ),
        block((-0.2 * depth, -0.02), around(0.14, 0.2 * width), (height - 0.02, height + 0.006), black),
        _plate(around(0.62 * width), (0.25 * height, 0.55 * height), SHADOW, 0.002),
        _plate(around(0.55 * width), around(0.012, 0.25 * height), shell, style.rng.uniform(0.02, 0.12)),
    ]
    return Mesh.join(parts + [paper.moved(0.04 - depth, 0, height - 0.04)] * style.chance(0.4))


def computer(style: Style) -> Mesh:
    size = style.rng.uniform((0.38, 0.17, 0.35), (0.48, 0.21, 0.46))
    bays = [
        _plate(around(0.15), around(0.035, size[2] - below), style.appliance()) for below in (0.05, 0.095)
    ]
    return Mesh.join([_body(size, style.appliance()), *bays])


def faucet(style: Style) -> Mesh:
    metal, rise, reach = style.metal(), *style.rng.uniform((0.05, 0.11), (0.22, 0.18))
    spout = loop(reach, 0.06, 0.022, metal).rotated(2, np.pi / 2).moved(reach / 2, 0, rise)
    return Mesh.join([tube(0.014, (0, rise), metal), spout, pad((0.045, 0.18, 0.04), metal)])
