"""Reading any model that users can name."""

from pathlib import Path

from rgbdet.checkpoints.catalogue import locate
from rgbdet.checkpoints.mmdetection.importer import read_published
from rgbdet.checkpoints.native import read_native
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw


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
    return read_native(path) if is_native else read_published(path, yaw)
