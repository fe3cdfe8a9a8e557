"""The table of models: their classes, which are kept out of training, and drawing one for a room."""

import csv
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .finishes import Style
from .library import read_libraries
from .mesh import Mesh
from .procedural import BUILDERS
from .thing import Model, Thing

TABLE = Path(__file__).with_name("models.csv")
CLASSES = Path(__file__).with_name("classes.txt").read_text().split()
HELD_OUT_SHARE = 0.2
SCALE_SPREAD = 0.1  # of the whole model, and again of each axis


def read_table(path: Path) -> list[Model]:
    return [
        Model(**row | {"ignore": bool(row["ignore"]), "weight": float(row["weight"] or 1)})
        for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())
    ]


def held_out(models: Iterable[Model]) -> set[str]:
    """The ids that training never sees: the fifth of each class and role whose hashes are lowest."""
    groups = defaultdict(list)
    for model in models:
        if not model.is_procedural:
            groups[model.label, model.role].append(model.id)
    ranked = (sorted(ids, key=lambda id: hashlib.sha256(id.encode()).digest()) for ids in groups.values())
    return {id for ids in ranked for id in ids[: round(HELD_OUT_SHARE * len(ids))]}


class Catalogue:
    """The rows of `table` that are procedural or in a library under `folder`, if there is one."""

    def __init__(self, folder: Path | None, table: Path = TABLE):
        self.library = read_libraries(folder) if folder else {}
        listed = read_table(table)
        self.held_out = held_out(listed)
        self.models = [each for each in listed if each.is_procedural or each.id in self.library]
        self._meshes: dict[str, Mesh] = {}

    def models_for(self, split: str) -> list[Model]:
        """Training has all but the held-out models. Validation has those, and stand-ins where none is."""
        if split == "train":
            return [each for each in self.models if each.id not in self.held_out]
        unseen = [each for each in self.models if each.id in self.held_out]
        labels, roles = {each.label for each in unseen}, {(each.label, each.role) for each in unseen}
        others = [each for each in self.models if (each.label, each.role) not in roles]
        return unseen + [each for each in others if each.is_procedural or each.label not in labels]

    def mesh(self, model: Model) -> Mesh:
        if model.id not in self._meshes:
            self._meshes[model.id] = self.library[model.id].read(model.without).grounded()
        return self._meshes[model.id]


class Supply:
    """Draws the things of one room."""

    def __init__(self, catalogue: Catalogue, split: str, style: Style):
        self._catalogue, self._style = catalogue, style
        self._by_role = defaultdict(list)
        for model in catalogue.models_for(split):
            self._by_role[model.role].append(model)

    def draw(self, role: str) -> Thing | None:
        """A random model for `role` in a new size and finish, or None if this split has none."""
        models, rng = self._by_role[role], self._style.rng
        if not models:
            return None
        weights = np.array([each.weight for each in models])
        model = models[rng.choice(len(models), p=weights / weights.sum())]
        if model.is_procedural:
            return Thing.of(model, BUILDERS[model.id.partition("#")[2]](self._style))
        mesh = self._catalogue.mesh(model)
        spread = SCALE_SPREAD * (0.4 if model.label in ("person", "door", "table", "desk") else 1)
        scale = (1 + rng.uniform(-spread, spread)) * (1 + rng.uniform(-spread, spread, 3))
        return Thing(model, mesh, self._style.refinish(mesh, model.label), mesh.size * scale)
