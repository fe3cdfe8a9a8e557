"""Ray casting against boxes, for the made-up rooms of the benchmarks and tests."""

import numpy as np
from numpy.typing import ArrayLike


def box_crossings(rays: np.ndarray, corners: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Where rays from the origin enter and leave an axis-aligned box, by the slab method.

    Args:
        rays: (..., 3) directions in the box's axes.
        corners: (2, 3) opposite corners of the box, measured from the rays' origin.

    Returns:
        Two (...) distances, in lengths of each ray. The first is infinite where the box is missed or
        does not lie ahead. For a box round the origin, such as a room, the second is where its walls are.
    """
    crossings = np.asarray(corners) / (rays[..., None, :] + 1e-12)
    enter, leave = crossings.min(-2).max(-1), crossings.max(-2).min(-1)
    return np.where((enter > 0) & (enter < leave), enter, np.inf), leave
