"""Shades what a camera's rays hit: mipmapped textures, soft shadows, ambient occlusion and highlights."""

from typing import NamedTuple

import numpy as np
from numba import njit

from .cameras import Camera
from .mesh import unit
from .rays import Hits
from .scene import Lights, Palette, Scene
from .textures import LEVELS, SIDE

# Shadows and occlusion are traced at every STEP-th pixel. Each of a TILE x TILE square of those casts
# different rays, so a blur of that size gives every pixel the whole set, with no noise.
STEP, TILE = 3, 5
OCCLUSION_RAYS = 2
OCCLUSION_REACH = 0.7  # metres
LIGHT_RADIUS = 0.25  # metres
OFFSET = 0.003  # metres from a surface at which its rays start, so that they do not hit it

kernel = njit(cache=True, fastmath=True, error_model="numpy")


class Surfaces(NamedTuple):
    """What each pixel shows."""

    points: np.ndarray  # (H, W, 3) in the room
    normals: np.ndarray  # (H, W, 3), towards the camera
    albedos: np.ndarray  # (H, W, 3), linear
    materials: np.ndarray  # (H, W)


def shade(scene: Scene, camera: Camera, rays: np.ndarray, hits: Hits) -> tuple[np.ndarray, Surfaces]:
    """The (H, W, 3) linear radiance along `rays`, and the surfaces that they hit."""
    mesh = scene.mesh
    points = np.float32(camera.position) + rays * hits.distances.reshape(*rays.shape[:2], 1)
    geometry = mesh.corners, mesh.normals, mesh.uvs, mesh.material_ids
    surfaces = Surfaces(points, *_look_up(*geometry, scene.palette, hits, points, rays, camera.focal))
    visibility = _upsample(_trace_visibility(scene, surfaces), points, surfaces.normals)
    return _light(surfaces, visibility, rays, scene.palette, scene.lights), surfaces


def _sphere_tile(shape: tuple[int, int], rays: int) -> np.ndarray:
    """(H, W, rays, 3) unit vectors, which cover the sphere evenly within any TILE x TILE square."""
    index = np.arange(TILE * TILE * rays)
    z, angle = 1 - 2 * (index + 0.5) / len(index), np.pi * (3 - np.sqrt(5)) * index
    sphere = np.c_[np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z]
    tile = np.float32(np.random.default_rng(0).permutation(sphere)).reshape(TILE, TILE, rays, 3)
    return tile[np.arange(shape[0])[:, None] % TILE, np.arange(shape[1]) % TILE]


def _trace_visibility(scene: Scene, surfaces: Surfaces) -> np.ndarray:
    """(H / STEP, W / STEP, 1 + L): how open the surroundings are, and whether each light is seen."""
    points, normals = surfaces.points[::STEP, ::STEP, None], surfaces.normals[::STEP, ::STEP, None]
    origins, shape, caster = points + OFFSET * normals, points.shape[:2], scene.mesh.caster
    around = unit(1.05 * normals + _sphere_tile(shape, OCCLUSION_RAYS))
    reach = caster.distances(origins, around, OCCLUSION_REACH).reshape(*shape, -1) / OCCLUSION_REACH
    to_lights = scene.lights.positions + LIGHT_RADIUS * _sphere_tile(shape, 1) - origins
    is_lit = caster.distances(origins, to_lights, 1).reshape(*shape, -1) >= 1
    return np.dstack([np.sqrt(reach).mean(-1), is_lit]).astype(np.float32)


@kernel
def _dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _at(image, row, column):
    return image[row, column, 0], image[row, column, 1], image[row, column, 2]


@kernel
def _minus(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def _scaled(a, factor):
    return a[0] * factor, a[1] * factor, a[2] * factor


@kernel
def _unit(a):
    return _scaled(a, 1 / np.sqrt(_dot(a, a) + 1e-30))


@kernel
def _blend(values, triangle, axis, u, v):
    """One coordinate of a triangle's corner values, at barycentric (u, v)."""
    return (
        (1 - u - v) * values[triangle, 0, axis]
        + u * values[triangle, 1, axis]
        + v * values[triangle, 2, axis]
    )


@kernel
def _texel(textures, index, u, v, footprint):
    """A bilinear sample from the mipmap level whose texels suit a pixel `footprint` tiles wide."""
    side, start = SIDE, 0
    while side * footprint > 1.4 and side > SIDE >> (LEVELS - 1):
        side, start = side // 2, start + side * side
    x, y = (u % 1 + 1) * side - 0.5, (2 - v % 1) * side - 0.5
    left, top = int(x), int(y)
    red = green = blue = 0.0
    for row in (top, top + 1):
        for column in (left, left + 1):
            weight = (1 - abs(x - column)) * (1 - abs(y - row)) / 255
            texel = _at(textures, index, start + (row & side - 1) * side + (column & side - 1))
            red, green, blue = red + weight * texel[0], green + weight * texel[1], blue + weight * texel[2]
    return red, green, blue


@kernel
def _look_up(corners, normals, uvs, material_ids, palette: Palette, hits: Hits, points, rays, focal):
    """Each pixel's normal, albedo and material."""
    height, width, _ = rays.shape
    shading_normals, albedos = np.empty_like(rays), np.empty_like(rays)
    materials = np.empty((height, width), np.int64)
    colors, texture_ids, repeats, _, _, textures = palette
    distances, triangles, us, vs = hits
    for pixel in range(height * width):
        row, column = pixel // width, pixel % width
        t, u, v = max(triangles[pixel], 0), us[pixel], vs[pixel]
        a, b = _minus(_at(corners, t, 1), _at(corners, t, 0)), _minus(_at(corners, t, 2), _at(corners, t, 0))
        cross = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
        face = _unit(cross)
        facing = _dot(face, _at(rays, row, column))
        normal = _unit(
            (_blend(normals, t, 0, u, v), _blend(normals, t, 1, u, v), _blend(normals, t, 2, u, v))
        )
        if abs(_dot(normal, face)) < 0.3:  # the model's normal is missing or wrong
            normal = face
        normal = _scaled(normal, -1.0 if _dot(normal, face) * facing > 0 else 1.0)

        material, texel = material_ids[t], (1.0, 1.0, 1.0)
        if texture_ids[material] >= 0:
            if repeats[material] > 0:
                density = 1 / repeats[material]
                x, y, z = _scaled(_at(points, row, column), density)
                is_level, faces_x = abs(face[2]) > 0.7, abs(face[0]) > abs(face[1])
                s, r = (x, y) if is_level else (y if faces_x else x, z)
            else:
                s, r = _blend(uvs, t, 0, u, v), _blend(uvs, t, 1, u, v)
                area = (uvs[t, 1, 0] - uvs[t, 0, 0]) * (uvs[t, 2, 1] - uvs[t, 0, 1])
                area -= (uvs[t, 2, 0] - uvs[t, 0, 0]) * (uvs[t, 1, 1] - uvs[t, 0, 1])
                density = np.sqrt(abs(area) / np.sqrt(_dot(cross, cross) + 1e-30))
            footprint = density * distances[pixel] / focal / np.sqrt(abs(facing) + 0.02)
            texel = _texel(textures, texture_ids[material], s, r, footprint)
        materials[row, column] = material
        for axis in range(3):
            shading_normals[row, column, axis] = normal[axis]
            albedos[row, column, axis] = (
                colors[material, axis] * texel[axis]
            ) ** 2  # a gamma of 2 is near sRGB
    return shading_normals, albedos, materials


@kernel
def _upsample(coarse, points, normals):
    """A joint bilateral filter: each pixel averages the nearby samples that lie on its own surface."""
    height, width, _ = points.shape
    fine = np.empty((height, width, 3), np.float32)
    coarse_points, coarse_normals = points[::STEP, ::STEP].copy(), normals[::STEP, ::STEP].copy()
    for row in range(height):
        top = max(min((row + 1) // STEP - TILE // 2, coarse.shape[0] - TILE), 0)
        for column in range(width):
            left = max(min((column + 1) // STEP - TILE // 2, coarse.shape[1] - TILE), 0)
            point, normal = _at(points, row, column), _at(normals, row, column)
            total = openness = first = second = np.float32(0)
            for y in range(top, top + TILE):
                for x in range(left, left + TILE):
                    off_plane = abs(_dot(normal, _minus(_at(coarse_points, y, x), point)))
                    is_same = (off_plane < 0.02) & (_dot(normal, _at(coarse_normals, y, x)) > 0.7)
                    weight = np.float32(1 if is_same else 0.01)
                    total, openness = total + weight, openness + weight * coarse[y, x, 0]
                    first, second = first + weight * coarse[y, x, 1], second + weight * coarse[y, x, 2]
            fine[row, column, 0], fine[row, column, 1] = openness / total, first / total
            fine[row, column, 2] = second / total
    return fine


@kernel
def _light(surfaces: Surfaces, visibility, rays, palette: Palette, lights: Lights):
    points, normals, albedos, materials = surfaces
    (positions, colors, ambient), glosses, emissions = lights, palette.glosses, palette.emissions
    radiance = np.empty_like(rays)
    for row in range(rays.shape[0]):
        for column in range(rays.shape[1]):
            point, normal, ray = (
                _at(points, row, column),
                _at(normals, row, column),
                _unit(_at(rays, row, column)),
            )
            gloss, mirrored = (
                glosses[materials[row, column]],
                _minus(ray, _scaled(normal, 2 * _dot(ray, normal))),
            )
            # Smooth bands stand in for the room's reflection.
            sheen = (
                gloss * (0.5 + 0.5 * np.sin(5 * mirrored[0] + 4 * mirrored[1] + 3 * mirrored[2]))
                if gloss > 0.2
                else 0.0
            )
            openness = 0.08 + 0.92 * visibility[row, column, 0] ** 2
            for axis in range(3):
                albedo = albedos[row, column, axis]
                reflected = albedo * (0.85 + 0.15 * normal[2] + gloss * (sheen - gloss / 2)) + 0.03 * sheen
                radiance[row, column, axis] = (
                    ambient[axis] * openness * reflected + albedo * emissions[materials[row, column]]
                )
            for light in range(len(positions)):
                offset = _minus((positions[light, 0], positions[light, 1], positions[light, 2]), point)
                direction = _unit(offset)
                strength = (
                    2
                    * visibility[row, column, 1 + light]
                    * max(_dot(direction, normal), 0)
                    / (1 + 0.25 * _dot(offset, offset))
                )
                highlight = 0.7 * gloss * max(_dot(direction, mirrored), 0) ** 24
                for axis in range(3):
                    radiance[row, column, axis] += (
                        colors[light, axis] * strength * (albedos[row, column, axis] + highlight)
                    )
    return radiance
