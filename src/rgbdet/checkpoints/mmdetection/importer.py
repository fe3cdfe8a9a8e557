"""Recognising a published checkpoint, and turning it into one of our models."""

import re
from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor

from rgbdet.checkpoints.catalogue import KNOWN_YAWS, sha256_of
from rgbdet.checkpoints.mmdetection.fcaf3d import convert_fcaf3d, is_fcaf3d, is_from_its_authors, reverse_turn
from rgbdet.checkpoints.mmdetection.imvotenet import add_faster_rcnn, add_image_votes
from rgbdet.checkpoints.mmdetection.keys import convert, reverse_yaw
from rgbdet.checkpoints.mmdetection.pickles import Checkpoint, read_checkpoint
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.geometry.batch import InputSettings
from rgbdet.geometry.boxes import Yaw
from rgbdet.models.heads import yaw_bins
from rgbdet.models.settings import (
    DetrSettings,
    FusionSettings,
    HeadSettings,
    ImageSettings,
    ModelSettings,
    PointSettings,
    SelectionSettings,
    SparseSettings,
)

# For files that were stripped of their metadata, as releases often are.
SUN_RGBD_MEAN_SIZES = {
    "bed": (2.114256, 1.620300, 0.927272),
    "table": (0.791118, 1.279516, 0.718182),
    "sofa": (0.923508, 1.867419, 0.845495),
    "chair": (0.591958, 0.552978, 0.827272),
    "toilet": (0.699104, 0.454178, 0.756250),
    "desk": (0.695190, 1.346299, 0.736364),
    "dresser": (0.528526, 1.002642, 1.172878),
    "night_stand": (0.500618, 0.632163, 0.683424),
    "bookshelf": (0.404671, 1.071108, 1.688889),
    "bathtub": (0.765840, 1.398258, 0.472728),
}


def read_published(path: Path, yaw: Yaw | None) -> StoredModel:
    checkpoint = read_checkpoint(path)
    try:
        return _import(checkpoint, path, yaw)
    except KeyError as error:
        raise InputError(
            f"{path} is missing the tensor for {error.args[0]}. Use an unaltered checkpoint."
        ) from None
    except InputError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} has tensors or settings of an unknown form ({error}). Use an unaltered checkpoint."
        ) from None


def _import(checkpoint: Checkpoint, path: Path, yaw: Yaw | None) -> StoredModel:
    is_sparse = is_fcaf3d(checkpoint.tensors)
    tensors = {
        ours: part
        for key, tensor in checkpoint.tensors.items()
        for ours, part in (convert_fcaf3d if is_sparse else convert)(key, tensor).items()
    }
    if is_sparse:
        return _import_fcaf3d(checkpoint, path, tensors, yaw)
    if _count(tensors, "layers") and _count(tensors, "image.encoder.layers"):
        classes = _classes(checkpoint, path, len(tensors["classifier.bias"]))
        return StoredModel(path, _detr_settings(tensors), classes, tensors)
    has_rcnn = _count(tensors, "regions.mlp") > 0
    if has_rcnn and not _count(tensors, "backbone.down"):
        settings = ModelSettings(inputs=InputSettings(points=0))
        add_faster_rcnn(settings, tensors, checkpoint, path)
        classes = _classes(checkpoint, path, len(tensors["regions.classifier.bias"]) - 1)
        return StoredModel(path, settings, classes, tensors)
    if not (_count(tensors, "backbone.down") and _count(tensors, "heads")):
        raise InputError(
            f"{path} is not a system that this version can run. `rgbdet models` lists those that it can."
        )
    classes = _classes(checkpoint, path, len(tensors["heads.0.classifier.bias"]))
    settings = _vote_settings(checkpoint, path, tensors, len(classes))
    has_size_bins = settings.head.coding == "size_bins"
    regressors = [key for key in tensors if re.search(r"heads\.\d+\.regressor\.", key)]
    for key in regressors if has_size_bins else ():
        tensors[re.sub(r"regressor\..*", "coding.mean_sizes", key)] = _mean_sizes(checkpoint, path, classes)
    if has_rcnn:
        add_faster_rcnn(settings, tensors, checkpoint, path)
        add_image_votes(settings, tensors)
    if _yaw(checkpoint, path, settings, yaw) == "cw":
        tensors |= {key: reverse_yaw(tensors[key], 3 if has_size_bins else 6) for key in regressors}
    return StoredModel(path, settings, classes, tensors)


def _import_fcaf3d(
    checkpoint: Checkpoint, path: Path, tensors: dict[str, Tensor], yaw: Yaw | None
) -> StoredModel:
    levels = range(_count(tensors, "backbone.levels"))
    sparse = SparseSettings(
        widths=[len(tensors[f"backbone.levels.{level}.0.first.norm.bias"]) for level in levels],
        blocks=[_count(tensors, f"backbone.levels.{level}") for level in levels],
        oriented=len(tensors["head.regressor.weight"]) > 6,
    )
    # The published model of two levels has larger voxels, and the weights do not show their size.
    voxel_size, limit = checkpoint.configured("voxel_size"), checkpoint.configured("pts_threshold")
    if not voxel_size and len(levels) < 3:
        raise InputError(
            f"{path} does not state its voxel_size. Use the checkpoint that has its configuration."
        )
    sparse.voxel_size = float(voxel_size or sparse.voxel_size)
    limit = int(limit or checkpoint.configured("pts_prune_threshold") or sparse.max_voxels)
    sparse.max_voxels = limit if limit > 0 else 2**31
    # Of their datasets only SUN RGB-D has turned boxes, and only its colours were already divided by 255.
    if sparse.oriented and is_from_its_authors(checkpoint.tensors):
        sparse.color_scale = 1 / 255
    settings = ModelSettings(
        inputs=InputSettings(points=_point_count(checkpoint, 100_000), colors=True),
        head=HeadSettings(width=tensors["head.regressor.weight"].shape[1]),
        selection=SelectionSettings(min_objectness=0.01, max_overlap=0.5, default_min_score=0.3),
        sparse=sparse,
    )
    if _count(tensors, "fusion.layers"):
        _add_demf(settings, tensors, FusionSettings(dropout=0.1, ensemble=False))
    if _yaw(checkpoint, path, settings, yaw) == "cw":
        sparse.mirrored_overlap = True
        tensors |= {key: reverse_turn(rows) for key, rows in tensors.items() if ".regressor." in key}
    return StoredModel(
        path, settings, _classes(checkpoint, path, len(tensors["head.classifier.bias"])), tensors
    )


def _point_count(checkpoint: Checkpoint, otherwise: int) -> int:
    return int(checkpoint.configured("test_pipeline", "num_points") or otherwise)


def _add_demf(settings: ModelSettings, tensors: dict[str, Tensor], fusion: FusionSettings) -> None:
    settings.inputs.published_pixels = True
    settings.image, settings.fusion = ImageSettings(), fusion
    samples = len(tensors["fusion.layers.0.cross_attention.weights.bias"])
    fusion.layers = _count(tensors, "fusion.layers")
    fusion.samples = samples // (fusion.heads * settings.image.level_count)


def _count(keys: Collection[str], prefix: str) -> int:
    """How many numbered modules stand under a prefix."""
    return len({found[1] for key in keys if (found := re.match(rf"{re.escape(prefix)}\.(\d+)\.", key))})


def _detr_settings(tensors: dict[str, Tensor]) -> ModelSettings:
    return ModelSettings(
        inputs=InputSettings(points=0),
        image=ImageSettings(),
        detr=DetrSettings(queries=len(tensors["queries"]), layers=_count(tensors, "layers")),
    )


def _vote_settings(
    checkpoint: Checkpoint, path: Path, tensors: dict[str, Tensor], class_count: int
) -> ModelSettings:
    settings = ModelSettings(points=_point_settings(checkpoint))
    settings.inputs.points = _point_count(checkpoint, settings.inputs.points)
    rows = len(tensors["heads.0.regressor.bias"])
    if _count(tensors, "fusion.layers"):
        _add_demf(settings, tensors, FusionSettings())
        settings.points.candidates.widths = [256] * 3
        settings.head = HeadSettings("direct")
    elif rows == 6 + yaw_bins.CHANNELS:
        settings.head = HeadSettings("face_distances")
    elif rows == 3 + yaw_bins.CHANNELS + 4 * class_count:
        settings.points.sample_in_training = "votes"
    else:
        raise InputError(
            f"{path} predicts {rows} numbers a box, which is no head with twelve yaw bins. "
            "Only VoteNets of oriented boxes, as for SUN RGB-D, can be imported."
        )
    return settings


def _point_settings(checkpoint: Checkpoint) -> PointSettings:
    """Counts and radii leave no trace in the weights, so they come from the configuration."""
    points = PointSettings()
    backbone = (
        "pts_backbone" if any(key.startswith("pts_backbone.") for key in checkpoint.tensors) else "backbone"
    )
    for ours, kind, in_backbone, in_aggregation in (
        ("count", int, "num_points", "num_point"),
        ("radius", float, "radius", "radius"),
        ("neighbours", int, "num_samples", "num_sample"),
    ):
        if values := checkpoint.configured(backbone, in_backbone):
            for level, value in zip(points.levels, values, strict=True):
                setattr(level, ours, kind(value))
        if value := checkpoint.configured("vote_aggregation_cfg", in_aggregation):
            setattr(points.candidates, ours, kind(value))
    return points


def _classes(checkpoint: Checkpoint, path: Path, count: int) -> tuple[str, ...]:
    described = checkpoint.meta.get("dataset_meta")
    stated = (
        checkpoint.meta.get("CLASSES")
        or (isinstance(described, dict) and (described.get("classes") or described.get("CLASSES")))
        or checkpoint.configured("class_names")
    )
    classes = tuple(map(str, [stated] if isinstance(stated, str) else stated or SUN_RGBD_MEAN_SIZES))
    if len(classes) != count:
        raise InputError(
            f"{path} predicts {count} classes and does not name as many. Set its meta['CLASSES']."
        )
    return classes


def _mean_sizes(checkpoint: Checkpoint, path: Path, classes: tuple[str, ...]) -> Tensor:
    if stated := checkpoint.configured("bbox_coder", "mean_sizes"):
        return torch.tensor(stated, dtype=torch.float32)
    if classes != tuple(SUN_RGBD_MEAN_SIZES):
        raise InputError(
            f"{path} does not state its classes' mean_sizes. Use the checkpoint that has its configuration."
        )
    return torch.tensor(list(SUN_RGBD_MEAN_SIZES.values()))


def _yaw(checkpoint: Checkpoint, path: Path, settings: ModelSettings, given: Yaw | None) -> Yaw:
    if known := KNOWN_YAWS.get(sha256_of(path)[:8]):
        if given not in (None, known):
            raise InputError(f"{path} is a published file whose yaw is {known}. Leave --yaw out.")
        return known
    if given:
        return given
    if settings.sparse:
        return "cw" if is_from_its_authors(checkpoint.tensors) else "ccw"
    # The other heads exist only in DeMF's code, which is clockwise. mmengine came after the change of sign.
    if settings.head.coding != "size_bins":
        return "cw"
    if "mmengine_version" in checkpoint.meta or "dataset_meta" in checkpoint.meta:
        return "ccw"
    raise InputError(
        f"{path} does not say which way its yaw runs, and the wrong sign mirrors every box. Pass --yaw cw "
        "if its labels were prepared by mmdetection3d up to 0.18, or --yaw ccw if by 1.0 or later."
    )
