"""A coloured cloud that grows frame by frame, and gets coarser rather than larger."""

import numpy as np

from rgbdet.geometry.cloud import voxel_ids


class VoxelCloud:
    """Keeps one point a voxel. Voxels start `voxel` metres wide, and grow to keep `max_points` at most."""

    def __init__(self, max_points: int, voxel: float = 0.02) -> None:
        self._max_points, self._voxel = max_points, voxel
        self._parts = [(np.empty((0, 3)), np.empty((0, 3), np.uint8))]
        self._unsorted = 0

    def add(self, points: np.ndarray, colors: np.ndarray) -> None:
        """Adds (N, 3) points in metres, and their (N, 3) uint8 RGB."""
        self._parts.append((points, colors))
        self._unsorted += len(points)
        if self._unsorted > self._max_points / 2:
            self.arrays()

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) the first point of each voxel, and (N, 3) its colour."""
        points, colors = map(np.concatenate, zip(*self._parts, strict=True))
        while len(kept := np.unique(voxel_ids(points, self._voxel), return_index=True)[1]) > self._max_points:
            self._voxel *= 1.2
        kept.sort()
        self._parts, self._unsorted = [(points[kept], colors[kept])], 0
        return self._parts[0]
