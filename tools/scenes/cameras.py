"""Cameras, and where they stand: single views of four kinds, and a hand-held walk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .mesh import rotation
from .room import UP, Room
from .scene import Scene

ATTEMPTS, CANDIDATES = 80, 3
CLEARANCE = 0.16  # the side of a cube round the camera that holds no object
LANDMARKS = [
    *("bed", "sofa", "table", "desk", "counter") * 2,
    *(
        "toilet",
        "bathtub",
        "sink",
        "dresser",
        "night_stand",
        "bookshelf",
        "shelves",
        "cabinet",
        "refrigerator",
    ),
    *("stove", "dishwasher", "television", "person", "stool"),
]
MOST_BLOCKED = 0.12  # the share of a view that may be much nearer than what it aims at


@dataclass(frozen=True)
class Camera:
    position: np.ndarray
    heading: float  # the yaw of the upright frame in the room; the camera looks along that frame's +y
    pitch: float  # positive looks down
    roll: float
    field_of_view: float  # horizontal, in degrees
    width: int
    height: int

    @property
    def focal(self) -> float:
        return float(self.width / 2 / np.tan(np.radians(self.field_of_view) / 2))

    @property
    def upright_from_camera(self) -> np.ndarray:
        return rotation(0, -np.pi / 2 - self.pitch) @ rotation(2, self.roll)

    @property
    def room_from_camera(self) -> np.ndarray:
        return rotation(2, self.heading) @ self.upright_from_camera

    def intrinsics(self) -> dict[str, float]:
        center = {"cx": (self.width - 1) / 2, "cy": (self.height - 1) / 2}
        return {"width": self.width, "height": self.height, "fx": self.focal, "fy": self.focal} | center

    def rays(self, step: int = 1) -> np.ndarray:
        """(H, W, 3) directions in the room for every `step`-th pixel. Each advances 1 m in depth."""
        right, down, forward = np.float32(self.room_from_camera.T)
        x, y = (
            np.float32(np.arange(0, n, step) - (n - 1) / 2) / self.focal for n in (self.width, self.height)
        )
        return (x[:, None] * right + forward) + y[:, None, None] * down


def aim(position: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """The heading and pitch that look at `target`."""
    x, y, z = target - position
    return np.arctan2(y, x) - np.pi / 2, np.arctan2(-z, np.hypot(x, y))


def _standing_near(room: Room, target: np.ndarray, distances: tuple, heights: tuple) -> np.ndarray:
    x, y = target[:2] + room.rng.uniform(*distances) * rotation(2, room.rng.uniform(0, 2 * np.pi))[:2, 0]
    return np.array([x, y, room.rng.uniform(*heights)])


def landmarks(room: Room) -> list[np.ndarray]:
    """The centres of the furniture that people point cameras at. The largest kinds are listed twice."""
    return [each.center for each in room.things for _ in range(LANDMARKS.count(each.model.label))] or [UP]


def room_view(room: Room) -> tuple[np.ndarray, np.ndarray]:
    target = room.style.choice(landmarks(room))
    position = _standing_near(room, target, (min(0.45 * room.size[:2].min(), 2.2), 5.5), (1.1, 1.6))
    return position, np.r_[target[:2], room.rng.uniform(0.55, 1.05)]


def hand_held_view(room: Room) -> tuple[np.ndarray, np.ndarray]:
    target = room.style.choice(landmarks(room))
    return _standing_near(room, target, (0.8, 1.9), (1.1, 1.7)), np.minimum(target, (np.inf, np.inf, 0.8))


def table_top_view(room: Room) -> tuple[np.ndarray, np.ndarray]:
    small = [each.center for each in room.things if each.size.max() < 0.4 and each.center[2] < 1.3]
    target = room.style.choice(room.still_lifes or small or [UP])
    distance, elevation, azimuth = room.rng.uniform((0.35, 0.2, 0), (1.2, 1.1, 2 * np.pi))
    return target + distance * (rotation(2, azimuth) @ rotation(1, -elevation))[:, 0], target


def floor_view(room: Room) -> tuple[np.ndarray, np.ndarray]:
    target = room.style.choice(landmarks(room))
    return _standing_near(room, target, (1.2, 4), (0.15, 0.5)), np.r_[target[:2], room.rng.uniform(0.2, 0.7)]


# Each kind of view gives a position and a point to look at. These are their shares.
VIEWS = {room_view: 0.45, hand_held_view: 0.2, table_top_view: 0.25, floor_view: 0.1}


def _clear_views(scene: Scene, view: Callable, size: tuple[int, int]) -> Iterator[tuple[int, Camera]]:
    """Cameras in free space with little in their way, each with about how many things it shows."""
    room, rng = scene.room, scene.room.rng
    field_of_view = rng.uniform(50, 90) if room.style.chance(0.25) else np.clip(rng.normal(60, 3), 50, 90)
    for _ in range(ATTEMPTS):
        position, target = view(room)
        if room.is_free(np.r_[position, np.full(3, CLEARANCE), 0], ignoring=[None]):
            heading, pitch, roll = rng.normal((*aim(position, target), 0), (0.14, 0.05, 0.035))
            camera = Camera(position, heading, pitch, roll, field_of_view, *size)
            hits = scene.mesh.caster.hits(position, camera.rays(step=size[0] // 16))
            if (hits.distances < 0.4 * np.linalg.norm(target - position)).mean() < MOST_BLOCKED:
                yield len(np.unique(scene.owners[hits.triangles])), camera


def random_camera(scene: Scene, size: tuple[int, int], views: dict[Callable, float] = VIEWS) -> Camera:
    """The fullest of a few clear views of a random kind. `size` is the image's width and height."""
    view = list(views)[scene.room.rng.choice(len(views), p=list(views.values()))]
    if candidates := list(islice(_clear_views(scene, view, size), CANDIDATES)):
        return max(candidates, key=lambda each: each[0])[1]
    position = scene.room.size * (0.3, 0.3, 0.8)  # the top of a room is nearly always free
    return Camera(position, *aim(position, UP), 0, 60, *size)
