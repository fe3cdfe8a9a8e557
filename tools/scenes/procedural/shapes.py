"""The solids that procedural models are made of."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..mesh import Material, Mesh, area_normals

Span = tuple[float, float]

_QUAD = np.array([[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]], np.float32)
_CUBE = np.concatenate([np.insert(_QUAD, axis, side, axis=-1) for axis, side in product(range(3), (0, 1))])
_CUBE_NORMALS = np.repeat(area_normals(_CUBE)[:, None], 3, 1)
_CUBE_UVS = np.tile(_QUAD, (6, 1, 1))


def around(length: float, middle: float = 0) -> Span:
    return middle - length / 2, middle + length / 2


def block(x: Span, y: Span, z: Span, material: Material) -> Mesh:
    """A cuboid. Each face shows the whole texture."""
    start, end = np.float32([x, y, z]).T
    return Mesh(start + _CUBE * (end - start), _CUBE_NORMALS, _CUBE_UVS, np.zeros(12, int), [material])


def surface(points: np.ndarray, material: Material) -> Mesh:
    """A smooth sheet through an (R, C, 3) grid of points. The texture's u runs along C, and v along R."""
    rows, columns = points.shape[:2]
    normals = np.cross(*np.gradient(points, axis=(0, 1)))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-12
    uvs = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 1, rows)), -1)
    firsts = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    triangles = (firsts + np.array([0, 1, columns + 1, 0, columns + 1, columns])).reshape(-1, 3)
    arrays = (np.float32(each).reshape(rows * columns, -1)[triangles] for each in (points, normals, uvs))
    return Mesh(*arrays, np.zeros(len(triangles), int), [material])


def _signed_power(values: np.ndarray, exponent: float) -> np.ndarray:
    return np.sign(values) * np.abs(values.round(9)) ** exponent


def _rings(radii: np.ndarray, heights: np.ndarray, roundness: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 25)
    x, y = (radii[:, None] * _signed_power(each(angles), roundness) for each in (np.cos, np.sin))
    return np.stack(np.broadcast_arrays(x, y, heights[:, None]), -1)


def lathe(profile: ArrayLike, material: Material, roundness: float = 1) -> Mesh:
    """A profile of (radius, height) turned about z. A `roundness` near 0 gives square rings, 1 circles."""
    profile = np.array(profile, float)
    # Points near both ends of each segment keep its middle flat and its corners sharp.
    steps = (np.arange(len(profile) - 1)[:, None] + [0, 0.08, 0.92]).ravel()
    radii, heights = (np.interp([*steps, len(profile) - 1], range(len(profile)), each) for each in profile.T)
    return surface(_rings(radii, heights, roundness), material)


def tube(radius: float, z: Span, material: Material) -> Mesh:
    """The side of an upright cylinder, with the texture once round it."""
    return surface(_rings(np.full(2, radius), np.array(z), 1), material)


def vessel(profile: ArrayLike, material: Material, roundness: float = 1, wall: float = 0.004) -> Mesh:
    """An open container whose outside has this profile, from the foot to the rim."""
    inside = [(radius - wall, max(height, wall)) for radius, height in profile[::-1]]
    return lathe([(0, 0), *profile, *inside, (0, wall)], material, roundness)


def pad(size: ArrayLike, material: Material, roundness: float = 0.3, puff: float = 0.4) -> Mesh:
    """A superellipsoid that rests on z = 0. `roundness` shapes its outline, and `puff` its top and bottom."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, 13)
    points = _rings(_signed_power(np.cos(angles), puff), 1 + _signed_power(np.sin(angles), puff), roundness)
    return surface(points * np.divide(size, 2), material)


def loop(width: float, height: float, thickness: float, material: Material) -> Mesh:
    """A handle: half a ring that stands on z = 0, across y."""
    along, round_it = np.meshgrid(np.linspace(0, np.pi, 10), np.linspace(0, 2 * np.pi, 7))
    out, x = thickness / 2 * np.cos(round_it), thickness / 2 * np.sin(round_it)
    return surface(
        np.stack([x, (width / 2 + out) * np.cos(along), (height + out) * np.sin(along)], -1), material
    )


def legs(depth: float, width: float, height: float, thickness: float, material: Material) -> Mesh:
    """Four legs whose outer corners span `depth` by `width`."""
    places = product(around(depth - thickness), around(width - thickness))
    return Mesh.join(
        [block(around(thickness, x), around(thickness, y), (0, height), material) for x, y in places]
    )
