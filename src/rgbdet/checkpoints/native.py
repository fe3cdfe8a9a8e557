"""The project's own model file: one safetensors file whose metadata holds the settings and class names."""

import json
from dataclasses import asdict
from pathlib import Path

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.io.atomic import atomic_path
from rgbdet.models.settings import ModelSettings
from rgbdet.models.system import System

FORMAT_VERSION = 1


def save_model(model: System, path: str | Path) -> None:
    description = {"version": FORMAT_VERSION, "classes": model.classes, "settings": asdict(model.settings)}
    tensors = {key: tensor.cpu().contiguous() for key, tensor in model.own_state().items()}
    with atomic_path(Path(path)) as partial:
        partial.write_bytes(save(tensors, {"rgbdet": json.dumps(description)}))


def read_native(path: Path) -> StoredModel:
    try:
        with safe_open(path, framework="pt") as file:
            description = json.loads((file.metadata() or {})["rgbdet"])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if description["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} is in a newer format, version {description['version']}. Upgrade rgbdet."
            )
        settings = OmegaConf.to_object(
            OmegaConf.merge(OmegaConf.structured(ModelSettings), description["settings"])
        )
        assert isinstance(settings, ModelSettings)
        return StoredModel(path, settings, tuple(map(str, description["classes"])), tensors)
    except OmegaConfBaseException as error:
        raise InputError(
            f"{path} has the setting {error.full_key}, which this version cannot use. Upgrade rgbdet."
        ) from None
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a whole rgbdet model ({error}). Use a run's best.safetensors, or copy it again."
        ) from None
