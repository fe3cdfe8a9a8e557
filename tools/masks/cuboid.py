"""An upright box as limits along its own axes, which is the easy form for fitting and growing."""

from dataclasses import dataclass

import numpy as np

TRIMMED_SHARE = 0.01
"""Of the points beyond each face, since masks spill a little over their objects."""


def axes_of(yaw: float) -> np.ndarray:
    """(3, 3): a box's x, y and z as columns, so that `points @ axes` is in the box's frame."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


@dataclass(frozen=True)
class Cuboid:
    yaw: float
    limits: np.ndarray
    """(2, 3): the low and high faces along its axes, in metres from the camera."""

    @classmethod
    def around(cls, points: np.ndarray, yaw: float) -> "Cuboid":
        return cls(yaw, np.quantile(points @ axes_of(yaw), [TRIMMED_SHARE, 1 - TRIMMED_SHARE], axis=0))

    @classmethod
    def from_array(cls, box: np.ndarray) -> "Cuboid":
        """From a centre, a size and a yaw."""
        return cls(float(box[6]), box[:3] @ axes_of(box[6]) + np.outer([-0.5, 0.5], box[3:6]))

    @property
    def axes(self) -> np.ndarray:
        return axes_of(self.yaw)

    @property
    def size(self) -> np.ndarray:
        return self.limits[1] - self.limits[0]

    @property
    def center(self) -> np.ndarray:
        return self.axes @ self.limits.mean(0)

    @property
    def array(self) -> np.ndarray:
        return np.r_[self.center, self.size, (self.yaw + np.pi) % (2 * np.pi) - np.pi]

    def with_face(self, side: int, axis: int, position: float) -> "Cuboid":
        """The box with its low (`side` 0) or high face along `axis` moved."""
        limits = self.limits.copy()
        limits[side, axis] = position
        return Cuboid(self.yaw, limits)

    def padded_to(self, least_side: float) -> "Cuboid":
        return Cuboid(self.yaw, self.limits + np.outer([-0.5, 0.5], (least_side - self.size).clip(min=0)))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """(N,): how far each point is beyond the face that it is furthest beyond. Negative inside."""
        x, y, z = (np.abs(points @ self.axes - self.limits.mean(0)) - self.size / 2).T
        return np.maximum(np.maximum(x, y), z)
