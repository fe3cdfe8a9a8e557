"""Ray casting against triangles, with Embree."""

from typing import NamedTuple

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore import EmbreeDevice
from embreex.rtcore_scene import EmbreeScene

DEVICE = EmbreeDevice()
FAR = 100.0  # metres: the distance given for a ray that hits nothing


class Hits(NamedTuple):
    distances: np.ndarray  # in lengths of each ray's direction
    triangles: np.ndarray  # -1 for no hit
    u: np.ndarray  # the barycentric weights of the triangle's second and third corners
    v: np.ndarray


def _flat(origins: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
    pair = np.broadcast_arrays(origins, directions)
    return [np.array(each, np.float32, order="C").reshape(-1, 3) for each in pair]


class RayCaster:
    """Casts rays at (T, 3, 3) triangles. Origins and directions broadcast together; results are flat."""

    def __init__(self, corners: np.ndarray):
        self._scene = EmbreeScene(DEVICE)
        TriangleMesh(self._scene, np.ascontiguousarray(corners, np.float32))

    def hits(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        found = self._scene.run(*_flat(origins, directions), output=1)
        return Hits(np.minimum(found["tfar"], FAR), found["primID"], found["u"], found["v"])

    def distances(self, origins: np.ndarray, directions: np.ndarray, limit: float = FAR) -> np.ndarray:
        """How far each ray goes, up to `limit`, in lengths of its direction."""
        origins, directions = _flat(origins, directions)
        limits = np.full(len(origins), limit, np.float32)
        return self._scene.run(origins, directions, dists=limits, query="DISTANCE")
