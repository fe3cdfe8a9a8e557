"""Renders one frame of a scene."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from .cameras import Camera
from .labels import label
from .mesh import unit
from .scene import Scene
from .sensor import develop, sense_depth
from .shading import shade


class Frame(NamedTuple):
    camera: Camera
    color: np.ndarray  # (H, W, 3) RGB bytes
    depth: np.ndarray  # (H, W) metres, 0 for none
    instances: np.ndarray  # (H, W): 0 for the background, k for boxes[k - 1]
    boxes: list[dict]
    owners: np.ndarray  # (H, W): 0 for the background, k for the room's things[k - 1]


def render(scene: Scene, camera: Camera, rng: Generator, is_exact: bool = False) -> Frame:
    """With `is_exact`, neither the photo nor the depth has a sensor's faults."""
    rays = camera.rays()
    hits = scene.mesh.caster.hits(camera.position, rays)
    radiance, surfaces = shade(scene, camera, rays, hits)
    depth = hits.distances.reshape(rays.shape[:2])
    owners = scene.owners[hits.triangles.clip(0)].reshape(depth.shape)
    boxes, instances = label(scene.room.things, camera, owners, depth)
    if not is_exact:
        depth = sense_depth(depth, abs(np.einsum("...i,...i", unit(rays), surfaces.normals)), rng)
    return Frame(
        camera, develop(radiance, rng, roughness=0 if is_exact else 1), depth, instances, boxes, owners
    )
