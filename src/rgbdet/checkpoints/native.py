"""The project's own model file: one safetensors file whose metadata holds the settings and class names."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.io.atomic import write_bytes
from rgbdet.models.settings import ModelSettings
from rgbdet.models.system import System

FORMAT_VERSION = 1


def save_model(model: System, path: str | Path) -> None:
    description = {"version": FORMAT_VERSION, "classes": model.classes, "settings": asdict(model.settings)}
    tensors = {key: tensor.cpu().contiguous() for key, tensor in model.own_state().items()}
    write_bytes(Path(path), save(tensors, {"rgbdet": json.dumps(description)}))


def read_native(path: Path) -> StoredModel:
    try:
        with safe_open(path, framework="pt") as file:
            description = json.loads((file.metadata() or {})["rgbdet"])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        version = msgspec.convert(description["version"], int)
        classes, stated = msgspec.convert(description["classes"], tuple[str, ...]), description["settings"]
    except (SafetensorError, msgspec.MsgspecError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole rgbdet model ({error}). Use a run's best.safetensors, or copy it again."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} is in a newer format, version {version}. Upgrade rgbdet.")
    return StoredModel(path, _settings(stated, path), classes, tensors)


def _settings(stated: Any, path: Path) -> ModelSettings:
    try:
        settings = msgspec.convert(stated, ModelSettings)
        if not (fault := ", ".join(_unknown(stated, asdict(settings)))):
            return settings
    except msgspec.ValidationError as error:
        fault = str(error)
    raise InputError(f"{path} has settings that this version cannot use ({fault}). Upgrade rgbdet.")


def _unknown(stated: Any, known: Any) -> Iterator[str]:
    """The names that conversion passed over."""
    if isinstance(stated, dict):
        for name, value in stated.items():
            yield from _unknown(value, known[name]) if name in known else [name]
    elif isinstance(stated, list):
        for pair in zip(stated, known, strict=True):
            yield from _unknown(*pair)
