"""Other libraries' ways of doing an op's work on a CPU, each with any search tree that it builds."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import numpy as np

Method = tuple[str, str, Callable[[], object]]
"""The op's name, the peer's, and the work."""


def installed() -> dict[str, object]:
    found = {}
    for name in ("fpsample", "open3d"):
        try:
            found[name] = import_module(name)
        except (ImportError, OSError) as error:
            print(f"Skipped {name}: {error}. It comes with: pip install {name}")
    return found


def methods(peers: dict, cloud: np.ndarray, centres: np.ndarray, boxes: np.ndarray) -> Iterator[Method]:
    if fpsample := peers.get("fpsample"):
        given = {"pc": cloud, "n_samples": len(centres), "start_idx": 0}
        yield "furthest_points", "fpsample, plain", partial(fpsample.fps_sampling, **given)
        yield "furthest_points", "fpsample, k-d tree", partial(fpsample.bucket_fps_kdtree_sampling, **given)
        for height in (5, 7, 9):
            method = partial(fpsample.bucket_fps_kdline_sampling, **given, h=height)
            yield "furthest_points", f"fpsample, k-d line, h={height}", method
    if open3d := peers.get("open3d"):
        yield from _open3d_methods(open3d, cloud, centres, boxes)


def _open3d_methods(open3d, cloud: np.ndarray, centres: np.ndarray, boxes: np.ndarray) -> Iterator[Method]:
    tensor, geometry = open3d.core.Tensor, open3d.geometry
    points = geometry.PointCloud(open3d.utility.Vector3dVector(cloud))

    def within_radius():
        tree = open3d.core.nns.NearestNeighborSearch(tensor(cloud))
        tree.hybrid_index(0.2)
        return tree.hybrid_search(tensor(centres), 0.2, 64)

    def nearest():
        tree = open3d.core.nns.NearestNeighborSearch(tensor(centres[:512]))
        tree.knn_index()
        return tree.knn_search(tensor(centres[:1024]), 3)

    solids = [
        geometry.OrientedBoundingBox(box[:3], geometry.get_rotation_matrix_from_xyz((0, 0, box[6])), box[3:6])
        for box in boxes.astype(float)
    ]

    def inside():
        return [len(solid.get_point_indices_within_bounding_box(points.points)) for solid in solids]

    yield "furthest_points", "Open3D", partial(points.farthest_point_down_sample, len(centres))
    yield "ball_query", "Open3D, the nearest 64", within_radius
    yield "three_nearest", "Open3D", nearest
    yield "count_points_in_boxes", "Open3D", inside
    yield "voxelize", "Open3D, each voxel's mean", partial(points.voxel_down_sample, 0.01)
