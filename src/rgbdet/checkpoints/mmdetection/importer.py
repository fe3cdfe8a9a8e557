"""Recognising a published checkpoint, and turning it into one of our models."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from torch import Tensor

from rgbdet.checkpoints.mmdetection.checkpoint import Checkpoint
from rgbdet.checkpoints.mmdetection.fcaf3d import convert_fcaf3d, import_fcaf3d, is_fcaf3d
from rgbdet.checkpoints.mmdetection.image import import_detr, import_faster_rcnn
from rgbdet.checkpoints.mmdetection.keys import convert, count_modules
from rgbdet.checkpoints.mmdetection.pickles import read_checkpoint
from rgbdet.checkpoints.mmdetection.votenet import import_votenet
from rgbdet.checkpoints.stored import StoredModel, damaged
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw

# Options that change the boxes but not the tensors' shapes, each with the only value that rgbdet supports.
_FIXED = {
    "pool_mod": "max",
    "normalize_xyz": True,
    "norm_feats": True,
    "vote_xyz_range": None,
    "max_imvote_per_pixel": 3,
    "yaw_parametrization": "fcaf3d",
    "num_heads": 8,
    "with_box_refine": False,
    "scales": [8],
    "ratios": [0.5, 1, 2],
}


def read_published(path: Path, yaw: Yaw | None) -> StoredModel:
    """Imports a `.pth` file. `yaw` is the user's choice of the angles' direction, if given."""
    checkpoint = read_checkpoint(path)
    try:
        stored = _import(checkpoint, yaw)
        _refuse_variants(checkpoint)
        return stored
    except KeyError as error:
        raise damaged(path, f"is missing the tensor for {error.args[0]}") from None
    except InputError:
        raise
    except (IndexError, TypeError, ValueError, RuntimeError, msgspec.MsgspecError) as error:
        raise damaged(path, f"has tensors or settings of an unknown form ({error})") from None


def _import(checkpoint: Checkpoint, yaw: Yaw | None) -> StoredModel:
    if is_fcaf3d(checkpoint.tensors):
        return import_fcaf3d(checkpoint, _converted(checkpoint, convert_fcaf3d), yaw)
    tensors = _converted(checkpoint, convert)
    if count_modules(tensors, "backbone.down") and count_modules(tensors, "heads"):
        return import_votenet(checkpoint, tensors, yaw)
    if count_modules(tensors, "layers") and count_modules(tensors, "image.encoder.layers"):
        return import_detr(checkpoint, tensors)
    if count_modules(tensors, "regions.mlp"):
        return import_faster_rcnn(checkpoint, tensors)
    raise InputError(
        f"{checkpoint.path} is not a system that this version can run. "
        "`rgbdet models` lists those that it can."
    )


def _converted(checkpoint: Checkpoint, ours: Callable[[str, Tensor], dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: part for pair in checkpoint.tensors.items() for name, part in ours(*pair).items()}


def _refuse_variants(checkpoint: Checkpoint) -> None:
    for name, built in _FIXED.items():
        for value in checkpoint.stated("model", name):
            if (list(value) if isinstance(value, tuple) else value) != built:
                raise InputError(
                    f"{checkpoint.path} was trained with another {name} than {built}, which is the only one "
                    "that rgbdet has, so its boxes would be wrong. Train a recipe in its place."
                )
