"""A hand-held walk through one room, written as a recording with poses and the room's true objects."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial import KDTree

from . import files
from .cameras import Camera, aim, landmarks
from .dataset import SceneSource
from .frames import render
from .labels import box_record
from .room import Room

HEIGHT = 1.4  # of the camera, in metres
FIELD_OF_VIEW = 58  # degrees
SPACING = 0.15  # of the grid that the path follows
ARM_SPACE = 0.5  # the side of a cube round the camera that holds no object
STANDOFF = 1.7  # how far the walker stands from what they look at, where there is space
STOPS = 8  # the most things that the walker looks at, in turn round the room
SHAKE = (0.01, 0.01, 0.025, 0.015, 0.015, 0.02)  # standard deviations of x, y, z, heading, pitch and roll


def _walkable(room: Room) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 3) places of the largest free region, and the (N, N) predecessors of shortest paths."""
    xs, ys = (np.arange(-side / 2, side / 2, SPACING) for side in room.size[:2])
    boxes = [np.r_[x, y, HEIGHT, np.full(3, ARM_SPACE), 0] for x in xs for y in ys]
    places = np.array([box[:3] for box in boxes if room.is_free(box, ignoring=[None])])
    steps = KDTree(places).sparse_distance_matrix(KDTree(places), 1.5 * SPACING).tocsr()
    regions = connected_components(steps)[1]
    is_kept = regions == np.bincount(regions).argmax()
    return places[is_kept], shortest_path(steps[is_kept][:, is_kept], return_predecessors=True)[1]


def walk_cameras(room: Room, count: int, size: tuple[int, int]) -> list[Camera]:
    """`count` cameras along a smooth path that faces the room's furniture piece by piece."""
    places, predecessors = _walkable(room)
    targets = np.unique(landmarks(room), axis=0)
    targets = targets[np.arctan2(targets[:, 1], targets[:, 0]).argsort()]
    targets = targets[np.linspace(0, len(targets) - 1, STOPS).round().astype(int)]
    # Of the places at about the right distance, those nearer the room's middle see the fronts of things.
    costs = abs(np.linalg.norm((places - targets[:, None])[..., :2], axis=-1) - STANDOFF)
    stops = (costs + 0.3 * np.linalg.norm(places[:, :2], axis=1)).argmin(1)
    aims = np.array([aim(places[stop], target) for stop, target in zip(stops, targets, strict=True)])
    aims[:, 0] = np.unwrap(aims[:, 0])

    legs = []
    for (start, end), turn in zip(pairwise(stops), pairwise(aims), strict=True):
        route = [start]
        while route[-1] != end:
            route.append(predecessors[end, route[-1]])
        moments = np.linspace(0, len(route) - 1, 2 * len(route) + int(20 * np.ptp(turn, axis=0).max()))
        legs.append(np.c_[places[route][moments.round().astype(int)], np.linspace(*turn, len(moments))])
    path = gaussian_filter1d(np.concatenate(legs), 2, axis=0, mode="nearest")
    moments = np.linspace(0, len(path) - 1, count)
    poses = np.array([np.interp(moments, range(len(path)), column) for column in path.T]).T
    shake = 3 * gaussian_filter1d(
        room.rng.normal(0, SHAKE, (count, 6)), 2.5, axis=0
    )  # smoothing leaves a third
    poses = np.c_[poses, np.zeros(count)] + shake
    return [Camera(pose[:3], *pose[3:], FIELD_OF_VIEW, *size) for pose in poses]


def write_walk(source: SceneSource, out: Path, kind: str, count: int, size: tuple[int, int]) -> None:
    """A room of held-out models. Poses and truth.json are in its frame: z is up, and the floor at 0."""
    scene = source.scene("val", 0, kind)
    things, shown = scene.room.things, set()
    for index, camera in enumerate(walk_cameras(scene.room, count, size)):
        # One seed for all frames makes them look as if one sensor took them.
        frame = render(scene, camera, np.random.default_rng(source.seed))
        files.write_images(frame, out / f"{index:04}.color.jpg", out / f"{index:04}.depth.png")
        files.write_png(out / "instances" / f"{index:04}.png", frame.owners.astype(np.uint16))
        pose = np.r_[np.c_[camera.room_from_camera, camera.position], [[0, 0, 0, 1]]]
        files.write(
            out / f"{index:04}.pose.txt", "".join(" ".join(map(str, row)) + "\n" for row in pose.tolist())
        )
        owners = np.unique(frame.owners[frame.owners > 0])
        shown |= {owner for owner, box in zip(owners, frame.boxes, strict=True) if "ignore" not in box}
    boxes = [
        box_record(thing, np.zeros(3), 0) | ({} if owner in shown else {"ignore": True})
        for owner, thing in enumerate(things, 1)
    ]
    files.write(out / "camera.json", json.dumps(camera.intrinsics()))
    files.write(out / "truth.json", json.dumps({"upright_from_camera": np.eye(3).tolist(), "boxes": boxes}))
    files.write_credits(out, source.catalogue, (thing.model.id for thing in things))
