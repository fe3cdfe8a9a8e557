"""Writes rooms as a dataset in the project's layout. A stopped run goes on from its last whole room."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import files
from .cameras import random_camera
from .catalogue import CLASSES, Catalogue
from .finishes import Style
from .frames import Frame, render
from .layouts import kind_in_turn, random_room
from .patterns import Patterns
from .scene import Scene
from .textures import Textures

SPLITS = ("val", "train")
VIEWS_PER_ROOM = 6  # they share the cost of building it


@dataclass(frozen=True)
class SceneSource:
    """Numbered rooms. Each depends only on the seed, its split and its number."""

    catalogue: Catalogue
    textures: Textures | Patterns
    seed: int

    def scene(self, split: str, number: int, kind: str | None = None) -> Scene:
        rng = np.random.default_rng([self.seed, SPLITS.index(split), number])
        return Scene(random_room(self.catalogue, split, Style(rng, self.textures), kind))

    def frames(self, split: str, number: int, size: tuple[int, int]) -> Iterator[Frame]:
        # Validation has so few rooms that random kinds could leave one out.
        scene = self.scene(split, number, kind_in_turn(number) if split == "val" else None)
        for _ in range(VIEWS_PER_ROOM):
            yield render(scene, random_camera(scene, size), scene.room.rng)


def write_dataset(source: SceneSource, out: Path, counts: dict[str, int], size: tuple[int, int]) -> None:
    """Renders `counts[split]` frames of each split. The lists of names only ever hold finished frames."""
    files.write(out / "classes.txt", "\n".join([*CLASSES, ""]))
    lists = {split: out / f"{split}.txt" for split in SPLITS}
    names = {split: path.read_text().split() if path.exists() else [] for split, path in lists.items()}
    labels = (
        json.loads((out / "labels" / f"{name}.json").read_text()) for each in names.values() for name in each
    )
    used = {box["model"] for each in labels for box in each["boxes"]}
    for split, done in names.items():
        while len(done) < counts[split]:
            number = len(done) // VIEWS_PER_ROOM
            del done[number * VIEWS_PER_ROOM :]
            for view, frame in zip(
                range(counts[split] - len(done)), source.frames(split, number, size), strict=False
            ):
                done.append(f"{split}-{number:05}-{view}")
                _write_frame(out, done[-1], frame)
                used |= {box["model"] for box in frame.boxes}
            files.write_credits(out, source.catalogue, used)
            files.write(lists[split], "\n".join([*done, ""]))


def _write_frame(out: Path, name: str, frame: Frame) -> None:
    files.write_images(frame, out / "color" / f"{name}.jpg", out / "depth" / f"{name}.png")
    files.write_png(out / "instances" / f"{name}.png", frame.instances)
    files.write_camera_and_labels(frame, out / "camera" / f"{name}.json", out / "labels" / f"{name}.json")
