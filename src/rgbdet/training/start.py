"""The model that a run starts with."""

import logging
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch
from msgspec.structs import replace

from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.data.datasets.base import Dataset
from rgbdet.data.sample import padded_size
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw
from rgbdet.models.build import build_model
from rgbdet.models.detector_stream import PREFIX, DetectorStream
from rgbdet.models.settings.architectures import (
    DenseVoteNetSettings,
    Fcaf3dSettings,
    GuidedSettings,
    ModelSettings,
)
from rgbdet.models.system import System
from rgbdet.training.recipe import Recipe, load_recipe

logger = logging.getLogger(__name__)

_OPTIONAL_PARTS = {"image", "vote_mapping", "constraint", "directions", "fusion", "refiner"}
"""A recipe for several kinds of model may freeze these, whether or not the model has them."""


def resolve(
    name: str | Path, overrides: Sequence[str], start: str | Path | None, yaw: Yaw | None = None
) -> tuple[Recipe, StoredModel | None]:
    """Reads a new run's recipe and its starting model.

    Returns:
        The recipe, with the settings that it takes from the starting model, and that model if there is one.
    """
    stated = load_recipe(name)
    if start is None and not stated.model_from_start:
        if (recipe := load_recipe(name, overrides)).keep_classes:
            raise InputError("keep_classes needs a model whose classes to keep. Give one with --from.")
        return recipe, None
    source = read_model(start, yaw=yaw)
    if not stated.model_from_start:
        return load_recipe(name, overrides, _with_image_of(source, stated.model)), source
    model = source.settings
    if isinstance(model, Fcaf3dSettings):
        # Training uses the true overlap, so NMS must too.
        model = replace(model, sparse=replace(model.sparse, mirrored_overlap=False))
    if isinstance(model, GuidedSettings):
        model = _with_image_of(source, model)
    if isinstance(model, DenseVoteNetSettings):
        # Taught classes are fitted to the network as it is. Training that makes them classes of its own.
        model = replace(model, taught=None)
    if model.is_2d and name == "finetune":
        # The learning rates of a point stream are far too high for an image backbone.
        own = load_recipe(str(model.__struct_config__.tag))
        keys = ("learning_rate", "rate_factors", "clip_norm", "weight_decay")
        overrides = [*(f"{key}={getattr(own, key)}" for key in keys), "resources.device_batch=2", *overrides]
    recipe = load_recipe(name, overrides, model)
    if isinstance(recipe.model, DenseVoteNetSettings) and _last_stage(recipe.model) != _last_stage(model):
        recipe.model.naming = None
    return recipe, source


def _last_stage(model: ModelSettings) -> tuple[str, int] | None:
    """The image features that a naming layer is fitted to."""
    return (model.image.backbone, model.image.stages[-1]) if model.image else None


def _with_image_of(source: StoredModel, model: ModelSettings) -> ModelSettings:
    """The model's settings, changed to fit an image stream that the source has trained."""
    theirs = source.settings
    if not (model.image and theirs.image and model.has_2d_stage and theirs.has_2d_stage):
        return model
    rcnn, detr = (getattr(theirs, kind, None) for kind in ("rcnn", "detr"))
    if isinstance(model, GuidedSettings) and (rcnn or detr):
        # A frozen 2D detector keeps its own architecture, image size and classes.
        inputs = replace(model.inputs, image_limits=theirs.inputs.image_limits, pad_to=theirs.inputs.pad_to)
        classes = getattr(theirs, "detector_classes", None) or [quote(c, safe=" ") for c in source.classes]
        return replace(
            model, inputs=inputs, image=theirs.image, rcnn=rcnn, detr=detr, detector_classes=classes
        )
    if bool(model.image.encoder_layers) == bool(theirs.image.encoder_layers):
        return replace(model, image=theirs.image)
    # The two kinds of 2D detector share only a backbone.
    return replace(
        model, image=replace(model.image, backbone=theirs.image.backbone, caffe=theirs.image.caffe)
    )


def starting_model(
    recipe: Recipe, dataset: Dataset, source: StoredModel | None, system: type[System] | None = None
) -> System:
    """Builds a new run's model for the dataset's classes, and copies every tensor of `source` that fits.

    `system` is the model's class, if a user defined that.
    """
    torch.manual_seed(recipe.seed)
    model = _build_and_probe(
        recipe, dataset.classes, system, pretrained=source is None or not source.settings.stores_backbone
    )
    copied = _copy_weights(source.build(system), model, source.path) if source else set()
    for part, donor in recipe.parts_from.items():
        copied |= _copy_part(part, read_model(donor), model)
    if (
        recipe.model.has_2d_stage
        and not model.is_2d
        and any(key.startswith("image.") for key in model.own_state().keys() - copied)
    ):
        if isinstance(recipe.model, GuidedSettings):
            rcnn = "faster-rcnn-small" if recipe.model.image.pyramid else "faster-rcnn"
            raise InputError(
                "This recipe freezes a 2D detector that has to be trained first. Train "
                f"{rcnn if recipe.model.rcnn else 'deformable-detr'} and pass its run with --from."
            )
        raise InputError(
            "This recipe freezes an image stream that has to be trained first. Train deformable-detr and "
            "pass its run with --from, or use a pre-trained backbone with model.image.encoder_layers=0."
        )
    if any(key.startswith(("naming.", "added.")) for key in model.own_state().keys() - copied):
        raise InputError(
            "This recipe's model.naming or model.taught cannot be trained, and no --from model has them. "
            "Set both to null."
        )
    if isinstance(model.image, DetectorStream) and (
        unknown := [name for name in model.classes if name not in model.image.classes]
    ):
        logger.warning(
            "The frozen 2D detector gives no boxes for: %s. For its help with them, train it on these "
            "frames first, as docs/training.md shows.",
            ", ".join(unknown),
        )
    sizes = _mean_sizes(dataset)
    if source and recipe.keep_classes:
        # The old classes' sizes are learnt as multiples of these.
        kept = next(
            (tensor for key, tensor in source.tensors.items() if key.endswith(".mean_sizes")), sizes[:0]
        )
        sizes[: len(kept)] = kept
    model.set_mean_sizes(sizes)
    _check_frozen(model, recipe.freeze)
    return model


def _check_frozen(model: System, frozen: list[str]) -> None:
    """Refuses a `freeze` that names no part of the model, or that leaves nothing to train."""
    parts = f"Its parts are: {', '.join(name for name, _ in model.named_children())}."
    if unknown := [name for name in frozen if name not in _OPTIONAL_PARTS and not model.names_of(name)]:
        raise InputError(f"freeze names {unknown[0]}, which is no part of this model. {parts}")
    model.freeze(frozen)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"freeze leaves nothing of this model to train. {parts}")


def _build_and_probe(
    recipe: Recipe, classes: Sequence[str], system: type[System] | None, *, pretrained: bool
) -> System:
    """Builds the model and runs its backbone once, since many timm models fail on other sizes or stages."""
    image, pad_to = recipe.model.image, recipe.model.inputs.pad_to
    try:
        model = build_model(recipe.model, classes, pretrained=pretrained, system=system)
        if model.image:
            width, height = padded_size((160, 130), pad_to)
            with torch.no_grad():
                model.image.frozen_maps(
                    torch.zeros(1, 3, height, width + pad_to), torch.tensor([[width, height]])
                )
    except (AssertionError, IndexError, RuntimeError) as error:
        if image is None or system:
            raise
        raise InputError(
            f"{image.backbone} cannot give the stages {image.stages} at a padding of {pad_to} ({error}). "
            "Check model.image.stages, make model.inputs.pad_to its patch size, or choose a backbone that "
            "takes images of any size."
        ) from None
    return model


def _copy_weights(source: System, target: System, path: Path) -> set[str]:
    """Copies the tensors that fit, and gives their names. Per-class rows are matched by class name."""
    theirs, ours = source.own_state(), target.own_state()
    their_rows, our_rows = source.row_names(), target.row_names()
    copied = set()
    # A 2D detector's tensors are the same whether it stands alone or within a 3D model.
    by_plain_name = {key.removeprefix(PREFIX): tensor for key, tensor in theirs.items()}
    theirs = {
        key: by_plain_name[plain] for key in ours if (plain := key.removeprefix(PREFIX)) in by_plain_name
    }
    for key in theirs:
        if key in our_rows and theirs[key].shape[1:] == ours[key].shape[1:]:
            for row, name in enumerate(our_rows[key]):
                if name in their_rows.get(key, ()):
                    ours[key][row] = theirs[key][their_rows[key].index(name)]
        elif theirs[key].shape == ours[key].shape:
            ours[key].copy_(theirs[key])
        else:
            continue
        copied.add(key)
    if not copied:
        raise InputError(
            f"No tensor of {path} fits this recipe's model. To keep its model, use the recipe finetune."
        )
    logger.info("Starting from %s: %d of %d tensors.", path, len(copied), len(ours))
    if (new := [name for name in target.classes if name not in source.classes]) and copied & our_rows.keys():
        logger.info("The layers that depend on the class start afresh for: %s.", ", ".join(new))
    return copied


def _copy_part(part: str, source: StoredModel, target: System) -> set[str]:
    """Copies all the tensors of one part, and gives their names."""
    ours = {key: tensor for key, tensor in target.own_state().items() if key.startswith(f"{part}.")}
    if not ours:
        raise InputError(f"parts_from names {part}, which is no part of this model.")
    for key, tensor in ours.items():
        if key not in source.tensors or source.tensors[key].shape != tensor.shape:
            raise InputError(
                f"parts_from: {source.path} has no {key} of this model's size. Use another model."
            )
        tensor.copy_(source.tensors[key])
    return set(ours)


def _mean_sizes(dataset: Dataset) -> torch.Tensor:
    """(classes, 3) mean box sizes in metres; 1 for a class with no box."""
    totals, counts = np.zeros((len(dataset.classes), 3)), np.zeros((len(dataset.classes), 1))
    for boxes in map(dataset.boxes, range(len(dataset))):
        np.add.at(totals, boxes.ids_in(dataset.classes), boxes.sizes)
        np.add.at(counts, boxes.ids_in(dataset.classes), 1)
    if not counts.any():
        raise InputError(f"The training frames of {dataset.root} have no box to learn from. Label some.")
    return torch.tensor(np.where(counts > 0, totals / counts.clip(min=1), 1))
