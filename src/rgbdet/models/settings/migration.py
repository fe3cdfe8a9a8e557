"""Reading a model's settings from plain data, of this version of the format or of version 1."""

from typing import Any

from msgspec.structs import fields

from rgbdet.errors import InputError
from rgbdet.models.settings.architectures import ARCHITECTURES, ModelSettings
from rgbdet.schema import parse

_FIXED_IN_VERSION_1: dict[str, dict[str, float]] = {
    "head": {"positive_radius": 0.3, "negative_radius": 0.6},
    "refiner": {"margin": 0.45, "training_boxes": 24},
}
"""Constants that have since become settings. Stored models keep them, even if the defaults change."""


def parse_model_settings(stated: dict[str, Any]) -> ModelSettings:
    """The checked settings of the architecture that `stated` names."""
    return parse(stated, architecture_of(stated))


def architecture_of(stated: dict[str, Any]) -> type[ModelSettings]:
    """The class of settings that the key `architecture` names."""
    if (name := str(stated.get("architecture"))) not in ARCHITECTURES:
        raise InputError(f"the architecture is one of {', '.join(ARCHITECTURES)}, and not {name}")
    return ARCHITECTURES[name]


def is_whole(stated: dict[str, Any]) -> bool:
    """Whether these keys describe a whole model: they name an architecture, or version 1 stored them."""
    return "architecture" in stated or {"points", "sparse", "detr", "rcnn"} <= stated.keys()


def migrate(stated: dict[str, Any]) -> dict[str, Any]:
    """Brings settings of version 1, which named no architecture, to version 2.

    Version 1 stored every architecture's keys in each file. Those that had no effect are dropped from such a
    file. A recipe that a person wrote keeps its keys, so that a foreign one is refused unless it is null.
    """
    if "architecture" in stated:
        return stated
    name = _architecture_in_version_1(stated)
    if name == "tsff":
        stated = {"vote_mapping": False, "constraint": None} | stated
    kinds, is_stored = {field.name: field.type for field in fields(ARCHITECTURES[name])}, is_whole(stated)
    stated = {key: value for key, value in stated.items() if key in kinds or not (is_stored or value is None)}
    if is_stored:
        stated |= {k: fixed | stated[k] for k, fixed in _FIXED_IN_VERSION_1.items() if stated.get(k)}
        for part in stated.keys() & {"head", "selection"}:
            stated[part] = {k: v for k, v in stated[part].items() if k in kinds[part].__struct_fields__}
    return {"architecture": name, **stated}


def _architecture_in_version_1(stated: dict[str, Any]) -> str:
    has = {key for key, value in stated.items() if value is not None}
    if stated.get("inputs", {}).get("points") == 0:
        return "faster-rcnn" if "rcnn" in has else "deformable-detr"
    if "sparse" in has:
        return "fcaf3d"
    if has & {"rcnn", "detr"}:
        return "imvotenet" if "image_votes" in has else "tsff"
    return "votenet"
