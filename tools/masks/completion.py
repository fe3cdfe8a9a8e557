"""Grows a box of visible points to the whole object: into hidden space only, and never through a wall."""

import numpy as np

from tools.masks.cuboid import Cuboid
from tools.masks.priors import BASE_CABINET_DEPTH, PRIORS, Prior
from tools.masks.scene import Scene

DEPTH, WIDTH, HEIGHT = range(3)
LOW, HIGH = range(2)
LEAST_SIDE = 0.04
STEP = 0.03
"""Metres by which a face moves at a time."""
HIDDEN_SHARE = 0.75
"""Of a face, for it to move there. It is not 1, since few objects fill their box."""
PLINTH = 0.2
"""A gap to the floor that is closed even in plain view: plinths and feet are seldom outlined."""
CLEARANCE = 0.1
"""What hides an object's lower part is this far in front of it. Anything nearer is what it stands on."""
WALL_REACH = 0.5
"""How far to the side a visible wall tells where the hidden one is."""
FEWEST_WALL_POINTS = 15


def complete(scene: Scene, box: Cuboid, prior: Prior) -> Cuboid:
    """`box` has its x towards the camera, as `fit_visible` gives it."""
    floor = scene.floor_under(box.center)
    stands = max(0, box.limits[LOW, HEIGHT] - floor) < prior.floor_within
    depth = max(prior.depth, prior.depth_ratio * box.size[1:].min())
    if stands and prior is PRIORS["cabinet"]:
        depth = BASE_CABINET_DEPTH
    box = _grown(scene, box, LOW, DEPTH, depth)
    if prior.shape == "slab":
        box = _grown(scene, box, HIGH, DEPTH, depth)
    for side in (LOW, HIGH):
        box = _grown(scene, box, side, WIDTH, prior.width)
    if stands and (prior.has_legs or _reaches_floor(scene, box, floor)):
        box = box.with_face(LOW, HEIGHT, min(floor, box.limits[HIGH, HEIGHT] - LEAST_SIDE))
    # A door's top is out of view, and a sink's bottom is behind its rim.
    box = _grown(scene, box, HIGH if prior.floor_within else LOW, HEIGHT, prior.height)
    return box.padded_to(LEAST_SIDE)


def _grown(scene: Scene, box: Cuboid, side: int, axis: int, size: float) -> Cuboid:
    """The box with one face moved out, until it has `size` along that axis or could grow no further."""
    wanted, outward = size - box.size[axis], 2 * side - 1
    if wanted <= 0:
        return box
    start, room = box.limits[side, axis], min(wanted, _room_to_wall(scene, box, side, axis))
    for distance in np.linspace(0, room, int(np.ceil(room / STEP)) + 1)[1:]:
        larger = box.with_face(side, axis, start + outward * distance)
        if not _is_face_hidden(scene, larger, side, axis):
            break
        box = larger
    return box


def _reaches_floor(scene: Scene, box: Cuboid, floor: float) -> bool:
    bottom, front = box.limits[LOW, HEIGHT], box.limits[HIGH, DEPTH]
    if bottom - floor < PLINTH:
        return True
    below = box.with_face(HIGH, HEIGHT, bottom).with_face(LOW, HEIGHT, floor + PLINTH)
    return _is_face_hidden(scene, below.with_face(HIGH, DEPTH, front + CLEARANCE), HIGH, DEPTH, share=0.5)


def _is_face_hidden(scene: Scene, box: Cuboid, side: int, axis: int, share: float = HIDDEN_SHARE) -> bool:
    grid = np.insert(np.mgrid[0.15:0.85:5j, 0.15:0.85:5j].reshape(2, -1).T, axis, side, axis=1)
    return scene.is_hidden((box.limits[LOW] + grid * box.size) @ box.axes.T).mean() >= share


def _room_to_wall(scene: Scene, box: Cuboid, side: int, axis: int) -> float:
    """Metres from a face to a parallel wall beyond it, or infinity."""
    if axis == HEIGHT:
        return np.inf
    outward, across = 2 * side - 1, 1 - axis
    points = scene.points[scene.walls] @ box.axes
    beyond = outward * (points[:, axis] - box.limits[side, axis])
    is_facing = outward * scene.normals(scene.walls) @ box.axes[:, axis] < -0.8
    is_beside = np.abs(points[:, across] - box.limits[:, across].mean()) < box.size[across] / 2 + WALL_REACH
    beyond = beyond[is_facing & is_beside & (beyond > -box.size[axis] / 2)]
    return max(0.0, float(np.median(beyond))) if len(beyond) >= FEWEST_WALL_POINTS else np.inf
