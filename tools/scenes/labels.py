"""The boxes of what a camera sees, and the instance mask that goes with them."""

import numpy as np

from .cameras import Camera
from .mesh import rotation, unit
from .room import UP
from .thing import Thing

# A detector is neither asked to find a thing that shows less than this, nor blamed for finding it.
FEWEST_PIXELS = 80
LEAST_SHOWN = 0.08
SILHOUETTE_CELLS = 24


def box_record(thing: Thing, origin: np.ndarray, heading: float) -> dict:
    """A label file's entry, in the upright frame at `origin` whose yaw in the room is `heading`."""
    return {
        "label": thing.model.label,
        "name": thing.model.name,
        "model": thing.model.id,
        "center": ((thing.center - origin) @ rotation(2, heading)).round(4).tolist(),
        "size": thing.size.round(4).tolist(),
        "yaw": round(float((thing.yaw - heading + np.pi) % (2 * np.pi) - np.pi), 5),
    } | ({"ignore": True} if thing.model.ignore else {})


def silhouette_area(thing: Thing, eye: np.ndarray) -> float:
    """About how many square metres the whole thing would cover, seen alone from the direction of `eye`."""
    forward = unit(thing.center - eye)
    right = unit(np.cross(forward, UP))
    flat = np.array([right, np.cross(forward, right)]) @ thing.room_from_mesh @ thing.mesh.samples.T
    flat -= flat.min(1, keepdims=True)
    cell = flat.max(1, keepdims=True) / SILHOUETTE_CELLS + 1e-6
    columns, rows = (flat / cell).astype(int)
    return np.count_nonzero(np.bincount(rows * SILHOUETTE_CELLS + columns)) * cell.prod()


def label(
    things: list[Thing], camera: Camera, owners: np.ndarray, depth: np.ndarray
) -> tuple[list[dict], np.ndarray]:
    """The boxes of the things that show, and a 16-bit mask that counts them from 1.

    `owners` has 1 + the index of each pixel's thing, or 0, and `depth` its exact depth.
    """
    pixels = np.bincount(owners.ravel(), minlength=len(things) + 1)
    areas = np.bincount(owners.ravel(), (depth.ravel() / camera.focal) ** 2, len(things) + 1)
    boxes, numbers = [], np.zeros(len(pixels), np.uint16)
    for owner in 1 + np.flatnonzero(pixels[1:]):
        thing = things[owner - 1]
        box = box_record(thing, camera.position, camera.heading) | {"pixels": int(pixels[owner])}
        if pixels[owner] < FEWEST_PIXELS or areas[owner] < LEAST_SHOWN * silhouette_area(
            thing, camera.position
        ):
            box["ignore"] = True
        boxes.append(box)
        numbers[owner] = len(boxes)
    return boxes, numbers[owners]
