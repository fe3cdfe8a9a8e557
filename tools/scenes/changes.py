"""A recording in which a chair is hidden, then moved, then taken away."""

import json
from collections.abc import Sequence
from copy import copy
from pathlib import Path

import numpy as np

from . import files
from .cameras import aim
from .dataset import SceneSource
from .labels import box_record
from .room import Room
from .scene import Scene
from .thing import Thing
from .walk import hand_held, walkable, write_recording

FRAME_RATE = 5
PHASES = {"watched": 3, "hidden": 10, "shown again": 2, "moved": 3, "removed": 3}  # seconds
MOVE = 0.7  # metres across the view
DISTANCES = (1.9, 2.8)  # from the camera to the chair
SCREEN = (0.05, 1.1, 2.0)  # the size of the door that hides the chair, from half way to it
ATTEMPTS = 2000


def write_changes(source: SceneSource, out: Path, kind: str, size: tuple[int, int]) -> None:
    """Writes the recording, and changes.json with each phase's frames and the chair's box in it."""
    scene = source.scene("val", 0, kind)
    room = scene.room
    eye, chair, moved, screen = _stage(room)
    added = dict(zip(PHASES, ([chair], [chair, screen], [chair], [moved], []), strict=True))
    scenes, phases = [], {}
    for name, seconds in PHASES.items():
        phases[name] = {
            "frames": [len(scenes), len(scenes) + seconds * FRAME_RATE],
            "chair": box_record(added[name][0], np.zeros(3), 0) if added[name] else None,
        }
        scenes += [_with_things(scene, added[name])] * (seconds * FRAME_RATE)
    poses = np.tile(np.r_[eye, aim(eye, (chair.center + moved.center) / 2)], (len(scenes), 1))
    write_recording(source, out, scenes, hand_held(poses, room.rng, size))
    files.write(out / "changes.json", json.dumps({"frame_rate": FRAME_RATE, "phases": phases}))


def _stage(room: Room) -> tuple[np.ndarray, Thing, Thing, Thing]:
    """A place for the camera, a chair in two free places that it sees, and a screen before the first."""
    places, rng = walkable(room)[0], room.rng
    chair, screen = room.draw("chair"), room.draw("door").resized(SCREEN)
    for _ in range(ATTEMPTS):
        eye, place = rng.choice(places, 2)
        x, y, _ = away = place - eye
        distance, place = np.linalg.norm(away), place * (1, 1, 0)
        if not DISTANCES[0] < distance < DISTANCES[1]:
            continue
        both = [
            chair.at(place + np.array([-y, x, 0]) * step / distance, rng.uniform(-3, 3)) for step in (0, MOVE)
        ]
        hiding = screen.at(place - away / 2, np.arctan2(y, x))
        if all(room.is_free(each.box, ignoring=[None]) for each in (*both, hiding)):
            return eye, *both, hiding
    raise SystemExit("This room has no space to move a chair in. Choose another --seed or --room.")


def _with_things(scene: Scene, things: Sequence[Thing]) -> Scene:
    room = copy(scene.room)
    room.things = [*room.things, *things]
    changed = Scene(room)
    changed.lights = scene.lights
    return changed
