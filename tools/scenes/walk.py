"""A hand-held walk through one room, written as a recording with poses and the room's true objects."""

import json
from collections.abc import Sequence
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
from .scene import Scene
from .thing import Thing

HEIGHT = 1.4  # of the camera, in metres
FIELD_OF_VIEW = 58  # degrees
SPACING = 0.15  # of the grid that the path follows
ARM_SPACE = 0.5  # the side of a cube round the camera that holds no object
STANDOFF = 1.7  # how far the walker stands from what they look at, where there is space
STOPS = 8  # the most things that the walker looks at, in turn round the room
CLOSE_STANDOFF, CLOSE_STOPS = 1.2, 24  # the same for a close walk, as when a room is scanned
LEAST_SCANNED = 0.5  # a close walk looks at things whose longest side has this many metres
SHAKE = (0.01, 0.01, 0.025, 0.015, 0.015, 0.02)  # standard deviations of x, y, z, heading, pitch and roll


def walkable(room: Room) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 3) places of the largest free region, and the (N, N) predecessors of shortest paths."""
    xs, ys = (np.arange(-side / 2, side / 2, SPACING) for side in room.size[:2])
    boxes = [np.r_[x, y, HEIGHT, np.full(3, ARM_SPACE), 0] for x in xs for y in ys]
    places = np.array([box[:3] for box in boxes if room.is_free(box, ignoring=[None])])
    steps = KDTree(places).sparse_distance_matrix(KDTree(places), 1.5 * SPACING).tocsr()
    regions = connected_components(steps)[1]
    is_kept = regions == np.bincount(regions).argmax()
    return places[is_kept], shortest_path(steps[is_kept][:, is_kept], return_predecessors=True)[1]


def walk_cameras(room: Room, count: int, size: tuple[int, int], is_close: bool = False) -> list[Camera]:
    """`count` cameras along a smooth path that faces the room's furniture piece by piece.

    A close walk stands nearer, and aims at parts of all large things, so few views hold a whole one.
    """
    places, predecessors = walkable(room)
    targets, standoff, stop_count = np.unique(landmarks(room), axis=0), STANDOFF, STOPS
    if is_close:
        large = [each for each in room.things if each.size.max() > LEAST_SCANNED] * 2
        parts = [
            each.point(*each.size * room.rng.uniform((-0.4, -0.4, 0.1), (0.4, 0.4, 0.9))) for each in large
        ]
        targets, standoff, stop_count = np.array([*targets, *parts]), CLOSE_STANDOFF, CLOSE_STOPS
    targets = targets[np.arctan2(targets[:, 1], targets[:, 0]).argsort()]
    targets = targets[np.linspace(0, len(targets) - 1, stop_count).round().astype(int)]
    # Of the places at about the right distance, those nearer the room's middle see the fronts of things.
    costs = abs(np.linalg.norm((places - targets[:, None])[..., :2], axis=-1) - standoff)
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
    return hand_held(poses, room.rng, size)


def hand_held(poses: np.ndarray, rng: np.random.Generator, size: tuple[int, int]) -> list[Camera]:
    """Cameras that shake about these (N, 5) rows of x, y, z, heading and pitch."""
    shake = 3 * gaussian_filter1d(
        rng.normal(0, SHAKE, (len(poses), 6)), 2.5, axis=0
    )  # smoothing leaves a third
    return [
        Camera(pose[:3], *pose[3:], FIELD_OF_VIEW, *size) for pose in np.pad(poses, ((0, 0), (0, 1))) + shake
    ]


def write_walk(
    source: SceneSource, out: Path, kind: str, count: int, size: tuple[int, int], is_close: bool = False
) -> None:
    """A room of held-out models. Poses and truth.json are in its frame: z is up, and the floor at 0."""
    scene = source.scene("val", 0, kind)
    write_recording(source, out, [scene] * count, walk_cameras(scene.room, count, size, is_close))


def write_recording(
    source: SceneSource, out: Path, scenes: Sequence[Scene], cameras: Sequence[Camera]
) -> None:
    """Renders each scene with its camera. truth.json has the things of the last."""
    shown: set[Thing] = set()
    for index, (scene, camera) in enumerate(zip(scenes, cameras, strict=True)):
        # One seed for all frames makes them look as if one sensor took them.
        frame = render(scene, camera, np.random.default_rng(source.seed))
        files.write_images(frame, out / f"{index:04}.color.jpg", out / f"{index:04}.depth.png")
        files.write_png(out / "instances" / f"{index:04}.png", frame.owners.astype(np.uint16))
        pose = np.r_[np.c_[camera.room_from_camera, camera.position], [[0, 0, 0, 1]]]
        files.write(
            out / f"{index:04}.pose.txt", "".join(" ".join(map(str, row)) + "\n" for row in pose.tolist())
        )
        things = [scene.room.things[owner - 1] for owner in np.unique(frame.owners[frame.owners > 0])]
        shown |= {thing for thing, box in zip(things, frame.boxes, strict=True) if "ignore" not in box}
    boxes = [
        box_record(thing, np.zeros(3), 0) | ({} if thing in shown else {"ignore": True})
        for thing in scene.room.things
    ]
    files.write(out / "camera.json", json.dumps(camera.intrinsics()))
    files.write(out / "truth.json", json.dumps({"upright_from_camera": np.eye(3).tolist(), "boxes": boxes}))
    files.write_credits(
        out, source.catalogue, (thing.model.id for each in scenes for thing in each.room.things)
    )
