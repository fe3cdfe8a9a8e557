"""The project's own model file: one safetensors file whose metadata holds the settings and class names."""

import json
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.io.atomic import write_bytes
from rgbdet.models.settings.migration import migrate, parse_model_settings
from rgbdet.models.system import System

FORMAT_VERSION = 2


def save_model(model: System, path: str | Path) -> None:
    """Writes the model's `own_state`, settings and class names to `path`, atomically."""
    description = {
        "version": FORMAT_VERSION,
        "classes": model.classes,
        "settings": msgspec.to_builtins(model.settings),
    }
    tensors = {key: tensor.cpu().contiguous() for key, tensor in model.own_state().items()}
    write_bytes(Path(path), save(tensors, {"rgbdet": json.dumps(description)}))


def read_native(path: Path) -> StoredModel:
    """Reads a file that `save_model` wrote, migrating its settings if they are of an earlier version."""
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
    try:
        settings = parse_model_settings(migrate(stated) if version == 1 else stated)
    except (InputError, AttributeError, TypeError) as error:
        raise InputError(
            f"{path} has settings that this version cannot use ({error}). Upgrade rgbdet."
        ) from None
    return StoredModel(path, settings, classes, tensors)
