"""Reading any model that users can name."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from rgbdet.checkpoints.catalogue import BUNDLED_FAST, locate
from rgbdet.checkpoints.mmdetection.importer import read_published
from rgbdet.checkpoints.native import read_native
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw
from rgbdet.models.settings.architectures import ModelSettings, VoteNetSettings


def read_model(model: str | Path | None = None, *, yaw: Yaw | None = None) -> StoredModel:
    """Reads a model without building it.

    Args:
        model: a name from `rgbdet models`, the project's own file, a run's folder, or a published `.pth`.
            None is the bundled model.
        yaw: the direction of a `.pth` file's angles, where its hash and code base do not settle that.
    """
    if yaw not in (None, "cw", "ccw"):
        raise InputError(f"The yaw convention is cw or ccw, not {yaw!r}.")
    path = locate(model)
    with path.open("rb") as file:
        # A safetensors file has eight bytes of length and then JSON, whatever it has been named.
        is_native = file.read(9)[8:] == b"{"
    stored = read_native(path) if is_native else read_published(path, yaw)
    return replace(stored, settings=_halve_work(stored.settings)) if model == BUNDLED_FAST.name else stored


def _halve_work(settings: ModelSettings) -> ModelSettings:
    """The bundled model's settings with half the photo's sides, points, seeds, candidates and refined boxes.

    Its weights were trained on such photos and clouds too.
    """
    assert isinstance(settings, VoteNetSettings) and settings.refiner
    halved = deepcopy(settings)
    halved.inputs.image_limits = [side // 2 for side in settings.inputs.image_limits]
    halved.inputs.points //= 2
    for part in (halved.points.levels[0], halved.points.candidates, halved.refiner):
        part.count //= 2  # type: ignore[union-attr]
    return halved
