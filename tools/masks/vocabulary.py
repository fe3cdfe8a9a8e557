"""What each of NYU's fine names means for training."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

OBJECT = "object"


@dataclass(frozen=True)
class Category:
    """Mask ids whose pixels may belong to one object, such as a plant's and its pot's."""

    label: str
    ids: tuple[int, ...]
    is_ignored: bool = False


@dataclass(frozen=True)
class Vocabulary:
    classes: list[str]
    furniture: list[str]
    """The classes whose boxes come from the model."""
    names: list[str]
    """The name to write for each mask id."""
    categories: list[Category]
    background_ids: list[int]
    unknown_ids: list[int]
    floor_ids: list[int]
    wall_ids: list[int]


def _read_groups() -> dict:
    return yaml.safe_load(Path(__file__).with_name("nyu_names.yaml").read_bytes())


def held_out_names(names_file: Path) -> list[str]:
    """The `typed` classes of the names file and their synonyms, which nothing may be trained on."""
    typed = json.loads(names_file.read_bytes())["typed"]
    return [*(name for names in typed.values() for name in names), *_read_groups()["held_out"]]


def read_vocabulary(names_file: Path, fine_classes_file: Path) -> Vocabulary:
    """`names_file` maps `furniture`, `everyday` and `typed` to their classes, and those to NYU's names."""
    stated = json.loads(names_file.read_bytes())
    groups = _read_groups()
    fine_names = fine_classes_file.read_text(encoding="utf-8").splitlines()

    def ids_of(names: list[str]) -> list[int]:
        return [index for index, name in enumerate(fine_names) if name in names]

    classes = stated["furniture"] | stated["everyday"]
    categories = [Category(label, tuple(ids_of(names))) for label, names in classes.items()]
    in_classes = {name for names in classes.values() for name in names}
    ignored = {*groups["ignored"], *held_out_names(names_file)}
    categories += [
        Category(OBJECT, (index,), name in ignored)
        for index, name in enumerate(fine_names)
        if name not in {*in_classes, *groups["background"], *groups["unknown"]}
    ]
    renamed = groups["spelling"] | dict.fromkeys(groups["misnamed"], OBJECT)
    return Vocabulary(
        classes=[*classes, OBJECT],
        furniture=list(stated["furniture"]),
        names=[renamed.get(name, name) for name in fine_names],
        categories=categories,
        background_ids=ids_of(groups["background"]),
        unknown_ids=ids_of(groups["unknown"]),
        floor_ids=ids_of(["floor", "floor mat", "rug"]),
        wall_ids=ids_of(["wall", "blinds"]),
    )
