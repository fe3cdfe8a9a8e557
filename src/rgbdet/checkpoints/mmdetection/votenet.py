"""VoteNet, DeMF-VoteNet and ImVoteNet, once their tensors have our names."""

import re

import torch
from msgspec.structs import replace
from torch import Tensor

from rgbdet.checkpoints.mmdetection.checkpoint import SUN_RGBD_MEAN_SIZES, Checkpoint
from rgbdet.checkpoints.mmdetection.image import add_demf, import_faster_rcnn
from rgbdet.checkpoints.mmdetection.keys import count_modules, reverse_yaw
from rgbdet.checkpoints.mmdetection.yaw import yaw_of
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw
from rgbdet.models.detector_stream import PREFIX
from rgbdet.models.heads import yaw_bins
from rgbdet.models.settings.architectures import ImVoteNetSettings, VoteNetSettings, VotingSettings
from rgbdet.models.settings.parts import (
    BoxHeadSettings,
    FusionSettings,
    ImageVoteSettings,
    PointSettings,
    RcnnSettings,
)


def import_votenet(checkpoint: Checkpoint, tensors: dict[str, Tensor], yaw: Yaw | None) -> StoredModel:
    """A VoteNet, DeMF-VoteNet or ImVoteNet, from `tensors` under our names. `yaw` is the user's, if given."""
    classes = checkpoint.classes(len(tensors["heads.0.classifier.bias"]))
    settings = _settings(checkpoint, tensors, len(classes))
    has_size_bins = settings.head.coding == "size_bins"
    regressors = [key for key in tensors if re.search(r"heads\.\d+\.regressor\.", key)]
    for key in regressors if has_size_bins else ():
        tensors[re.sub(r"regressor\..*", "coding.mean_sizes", key)] = _mean_sizes(checkpoint, classes)
    if count_modules(tensors, "regions.mlp"):
        settings = _with_image_votes(settings, tensors, checkpoint)
    # The other heads exist only in DeMF's code, which is clockwise. mmengine came after the change of sign.
    is_mmengine = "mmengine_version" in checkpoint.meta or "dataset_meta" in checkpoint.meta
    if yaw_of(checkpoint.path, yaw, "cw" if not has_size_bins else "ccw" if is_mmengine else None) == "cw":
        tensors |= {key: reverse_yaw(tensors[key], 3 if has_size_bins else 6) for key in regressors}
    return StoredModel(checkpoint.path, settings, classes, tensors)


def _settings(checkpoint: Checkpoint, tensors: dict[str, Tensor], class_count: int) -> VotingSettings:
    settings = VoteNetSettings(points=_point_settings(checkpoint))
    inputs, selection = settings.inputs, settings.selection
    inputs.points = checkpoint.configured("test_pipeline", "num_points", otherwise=inputs.points)
    test = ("test_cfg", "pts") if checkpoint.stated("test_cfg", "pts") else ("test_cfg",)
    selection.max_overlap = checkpoint.configured(*test, "nms_thr", otherwise=selection.max_overlap)
    selection.min_objectness = checkpoint.configured(*test, "score_thr", otherwise=selection.min_objectness)
    rows = len(tensors["heads.0.regressor.bias"])
    if count_modules(tensors, "fusion.layers"):
        add_demf(settings, tensors, checkpoint, FusionSettings())
        settings.points.candidates.widths = [256] * 3
        settings.head = BoxHeadSettings(coding="direct")
    elif rows == 6 + yaw_bins.CHANNELS:
        settings.head = BoxHeadSettings(coding="face_distances")
    elif rows == 3 + yaw_bins.CHANNELS + 4 * class_count:
        settings.points.sample_in_training = "votes"
    else:
        raise InputError(
            f"{checkpoint.path} predicts {rows} numbers a box, which is no head with twelve yaw bins. "
            "Only VoteNets of oriented boxes, as for SUN RGB-D, can be imported."
        )
    return settings


def _point_settings(checkpoint: Checkpoint) -> PointSettings:
    """Counts and radii leave no trace in the weights, so they come from the configuration."""
    points, backbone = PointSettings(), "pts_backbone" if checkpoint.stated("pts_backbone") else "backbone"
    for ours, kind, in_backbone, in_aggregation in (
        ("count", list[int], "num_points", "num_point"),
        ("radius", list[float], "radius", "radius"),
        ("neighbours", list[int], "num_samples", "num_sample"),
    ):
        if values := checkpoint.configured(backbone, in_backbone, otherwise=None, kind=kind):
            for level, value in zip(points.levels, values, strict=True):
                setattr(level, ours, value)
        usual = getattr(points.candidates, ours)
        value = checkpoint.configured("vote_aggregation_cfg", in_aggregation, otherwise=usual)
        setattr(points.candidates, ours, value)
    return points


def _mean_sizes(checkpoint: Checkpoint, classes: tuple[str, ...]) -> Tensor:
    usual = list(SUN_RGBD_MEAN_SIZES.values()) if classes == tuple(SUN_RGBD_MEAN_SIZES) else None
    kind = list[tuple[float, float, float]]
    if not (sizes := checkpoint.configured("bbox_coder", "mean_sizes", otherwise=usual, kind=kind)):
        raise InputError(
            f"{checkpoint.path} does not state its classes' mean_sizes. "
            "Use the checkpoint that has its configuration."
        )
    return torch.tensor(sizes, dtype=torch.float32)


def _with_image_votes(
    settings: VotingSettings, tensors: dict[str, Tensor], checkpoint: Checkpoint
) -> ImVoteNetSettings:
    detector, votes = import_faster_rcnn(checkpoint, tensors).settings, ImageVoteSettings(outside="clamp")
    votes.min_score = checkpoint.configured("test_cfg", "img_rcnn", "score_thr", otherwise=votes.min_score)
    for key in [key for key in tensors if key.startswith(("image.", "proposals.", "regions."))]:
        tensors[PREFIX + key] = tensors.pop(key)
    # The last three cues are the texture, which is BGR as the photos are.
    weight = tensors["image_votes.mlp.0.linear.weight"]
    tensors["image_votes.mlp.0.linear.weight"] = torch.cat([weight[:, :-3], weight[:, -3:].flip(1)], dim=1)
    assert detector.image is not None
    return ImVoteNetSettings(
        inputs=replace(detector.inputs, points=settings.inputs.points),
        image=detector.image,
        rcnn=RcnnSettings(),
        points=settings.points,
        head=settings.head,
        selection=settings.selection,
        image_votes=votes,
    )
