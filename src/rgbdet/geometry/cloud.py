"""A point cloud as a source of points."""

from functools import cached_property
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_array, as_color_bytes
from rgbdet.geometry.units import check_precision, cloud_unit

_SAMPLE, _VIEW_SAMPLE, _PATCH_SAMPLE = 8000, 16_000, 60_000
"""The points from which the unit and floor, the view, and the normals are estimated."""
_FAR_FROM_ORIGIN = 1000.0
"""Metres beyond which points stay in float64. Within it, float32 is exact to 0.1 mm."""
_MIN_VIEW_POINTS, _MIN_PATCH_POINTS = 50, 100
"""Fewer points show neither a view nor a surface."""
_VIEW_COSINES = (0.4, 0.97)
"""Of the angle to a view's corners. Depth cameras see about 30 to 130 degrees across their diagonal."""
_MAX_HIDDEN, _MAX_HIDDEN_IF_SCANLIKE = 0.12, 0.03
"""The share of points that may lie behind another in one camera's view, as they do at objects' edges. Real
views have about 0.01. The second limit is for a cloud that has another sign of being a scan."""
_FARTHEST_NEAR_POINT = 3.0
"""Metres. Indoors, a camera nearly always sees something that is nearer."""
_PATCH_VOXEL, _PATCH_POINTS, _MAX_PATCHES = 0.03, 20, 3000
"""A patch is the nearest points of a cloud thinned to this many metres, so it is wider than the noise."""
_MAX_THICKNESS = 0.08
"""A patch is flat if its least variance is under this share of the next."""
_STRAY_VOXEL, _STRAY_SHARE = 0.4, 0.15
"""A stray is alone in a voxel of this size or, in a view, at under this share of the median density."""
_STEP_SHARE, _STEP = 0.1, 0.3
"""Points on one ray are on different surfaces if this share of their range, or this many metres, apart."""


class Cloud:
    """Finite points in metres, in the cloud's own axes, and their colours if it has any.

    Args:
        points: (N, 3) or (H, W, 3).
        colors: RGB of the same shape.
        depth_unit: as for `Frame`. By default it follows from the cloud's extent.
        one_view: whether the points are one camera's view from the origin. By default their layout decides.
    """

    def __init__(
        self,
        points: Any,
        colors: Any = None,
        depth_unit: str | float | None = None,
        *,
        one_view: bool | None = None,
    ) -> None:
        xyz = as_array(points, "A cloud")
        if xyz.ndim not in (2, 3) or xyz.shape[-1] != 3:
            raise InputError(f"A cloud is rows of x, y, z, of shape (N, 3); got {xyz.shape}.")
        rgb = None if colors is None else as_color_bytes(colors, "The points' colour")
        if rgb is not None and rgb.shape != xyz.shape:
            raise InputError(f"Give one RGB colour a point, of shape {xyz.shape}; got {rgb.shape}.")
        # Doubles are kept, because surveys lie millions of metres from their origin.
        xyz = xyz.reshape(-1, 3).astype(np.result_type(xyz.dtype, np.float32), order="C")
        # Drivers write a missing reading as NaN or as the origin.
        with np.errstate(all="ignore"):
            size = np.abs(xyz[:, 0]) + np.abs(xyz[:, 1]) + np.abs(xyz[:, 2])
        valid = (size > 1e-9) & (size < 1e12)
        kept = slice(None) if valid.all() else valid
        self.xyz, self.colors = xyz[kept], None if rgb is None else rgb.reshape(-1, 3)[kept]
        self.unit, self._one_view = cloud_unit(sample := self.some(_SAMPLE), depth_unit), one_view
        self._is_far = np.abs(sample).max(initial=0) > _FAR_FROM_ORIGIN * self.unit.per_metre
        if self._is_far:
            check_precision(sample, self.unit)
            self.xyz = self.xyz.astype(np.float64, copy=False)
        self.xyz /= self.unit.per_metre

    def count(self) -> int:
        """The number of points."""
        return len(self.xyz)

    def median_distance(self) -> float | None:
        """The median distance from the origin in metres; None with no points."""
        distances = np.linalg.norm(self.some(_SAMPLE), axis=1)
        return round(float(np.median(distances)), 3) if len(distances) else None

    def some(self, count: int) -> np.ndarray:
        """(N, 3) at most `count` points, the same ones every time, as float64."""
        points = self.xyz
        if len(points) > count:
            points = points.take(np.random.default_rng(0).choice(len(points), count, replace=False), axis=0)
        # In float32, rounding moves points between voxels, and so changes a scan's tiles and its boxes.
        return points.astype(np.float64)

    @cached_property
    def view(self) -> np.ndarray | None:
        """The (3,) unit vector along which a camera at the origin looked; None if this is not one view."""
        if self._one_view is False or len(self.xyz) < _MIN_VIEW_POINTS:
            return None
        points = self.some(_VIEW_SAMPLE)
        ranges = np.sqrt(np.einsum("ij,ij->i", points, points))
        rays = points / ranges[:, None]
        view = rays.mean(axis=0)
        view /= np.linalg.norm(view) + 1e-9
        if not _VIEW_COSINES[0] < np.quantile(rays @ view, 0.01) < _VIEW_COSINES[1]:
            return None
        if self._one_view:
            return view
        # Seen from far off, or from over its floor, a scan can hide almost as little as a view does.
        # The sign of that is a seventh of the points within 5 cm along the axis of the view.
        along = np.sort(points[:, np.abs(view).argmax()])
        faces_a_level_plane = (along[len(along) // 7 :] - along[: -(len(along) // 7)]).min() < 0.05
        is_scanlike = faces_a_level_plane or np.quantile(ranges, 0.01) > _FARTHEST_NEAR_POINT
        # In a sparser cloud, more neighbours lie across an edge.
        limit = _MAX_HIDDEN_IF_SCANLIKE if is_scanlike else _MAX_HIDDEN
        return view if _hidden_share(rays, ranges) < limit * (_VIEW_SAMPLE / len(points)) ** 0.25 else None

    def depths(self, indices: np.ndarray) -> np.ndarray:
        """(N,) metres along `view` of the points at these indices."""
        return self.xyz.take(indices, axis=0) @ self.view

    def points(self, indices: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """(N, 3) points at these indices, rotated: float32, or float64 if the origin is far away."""
        points = self.xyz.take(indices, axis=0) @ rotation.T.astype(self.xyz.dtype)
        return points if self._is_far else points.astype(np.float32)

    def above(self, up: np.ndarray, level: float, slope: float) -> np.ndarray:
        """(N,) mask of the points over `level` metres along `up`, less `slope` times a view's depth."""
        tilted = up if self.view is None else up + slope * self.view
        return self.xyz @ tilted.astype(self.xyz.dtype) > level

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) a few thousand points, and (N,) a mask of those on a surface, as opposed to strays."""
        points = self.some(_SAMPLE)
        if self.view is None:
            cells = self._voxel_ids(points, _STRAY_VOXEL)
        else:
            # Cells that grow with range hold about as many points of any surface, near or far.
            ranges = np.linalg.norm(points, axis=1, keepdims=True)
            cells = voxel_ids(points / ranges * (3 + np.log(ranges) / 2), 0.15)
        _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
        density, is_view = counts[cell], self.view is not None
        return points, density > (_STRAY_SHARE * np.median(density) if is_view else 1)

    @cached_property
    def patches(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) centres and (N, 3) unit normals of flat patches. The normals face the origin."""
        from scipy.spatial import KDTree

        points = self.some(_PATCH_SAMPLE)
        if len(points) < _MIN_PATCH_POINTS:
            return np.empty((0, 3)), np.empty((0, 3))
        points = points[np.sort(np.unique(self._voxel_ids(points, _PATCH_VOXEL), return_index=True)[1])]
        centres = points[:: max(1, len(points) // _MAX_PATCHES)]
        around = points[KDTree(points).query(centres, k=range(1, min(_PATCH_POINTS, len(points)) + 1))[1]]
        around = around - around.mean(axis=1, keepdims=True)
        spreads, directions = np.linalg.eigh(around.swapaxes(1, 2) @ around)
        flat = spreads[:, 0] < _MAX_THICKNESS * spreads[:, 1]
        centres, normals = centres[flat], directions[flat, :, 0]
        return centres, np.where((centres * normals).sum(axis=1, keepdims=True) > 0, -normals, normals)

    def _voxel_ids(self, points: np.ndarray, size: float) -> np.ndarray:
        """A scan's grid follows its principal axes, so the same points share a voxel however it is moved."""
        if self.view is None and len(points):
            points = points - points.mean(axis=0)
            points = points @ np.linalg.eigh(points.T @ points)[1]
        return voxel_ids(points, size)


def _hidden_share(rays: np.ndarray, ranges: np.ndarray) -> float:
    """Of the pairs of points in nearly one direction from the origin, the share at different ranges."""
    cells = voxel_ids(rays, 2.5 * np.sqrt(rays.var(axis=0).sum() / len(rays)))
    order = np.argsort(cells)
    is_pair, ranges = np.diff(cells[order]) == 0, ranges[order]
    is_step = np.abs(np.diff(ranges)) > np.minimum(_STEP_SHARE * ranges[1:], _STEP)
    return float(is_step[is_pair].sum() / max(1, is_pair.sum()))


def voxel_ids(points: np.ndarray, size: float) -> np.ndarray:
    """(N,) int64 ids of the voxels, `size` wide, of (N, 3) points. They repeat every two million voxels."""
    x, y, z = (np.floor(points[:, axis] / size).astype(np.int64) & 0x1FFFFF for axis in range(3))
    return x << 42 | y << 21 | z
