"""ImVoteNet and its Faster R-CNN, once their tensors have our names."""

from pathlib import Path

import torch
from torch import Tensor

from rgbdet.checkpoints.mmdetection.pickles import Checkpoint
from rgbdet.errors import InputError
from rgbdet.models.detector_stream import PREFIX
from rgbdet.models.settings import ImageSettings, ImageVoteSettings, ModelSettings, RcnnSettings


def add_faster_rcnn(
    settings: ModelSettings, tensors: dict[str, Tensor], checkpoint: Checkpoint, path: Path
) -> None:
    if checkpoint.configured("img_backbone", "style") not in (None, "caffe"):
        raise InputError(
            f"{path} has a ResNet that is not in Caffe's style, and only ImVoteNet's own can be imported. "
            "Train the recipe faster-rcnn in its place."
        )
    settings.inputs.image_limits = [1333, 600]
    settings.image = ImageSettings(stages=[1, 2, 3, 4], encoder_layers=0, caffe=True)
    settings.rcnn = RcnnSettings()
    # Its photos are BGR.
    tensors["image.backbone.network.conv1.weight"] = tensors["image.backbone.network.conv1.weight"].flip(1)


def add_image_votes(settings: ModelSettings, tensors: dict[str, Tensor]) -> None:
    settings.image_votes = ImageVoteSettings(outside="clamp")
    for key in [key for key in tensors if key.startswith(("image.", "proposals.", "regions."))]:
        tensors[PREFIX + key] = tensors.pop(key)
    # So is the texture, which is the last three cues.
    weight = tensors["image_votes.mlp.0.linear.weight"]
    tensors["image_votes.mlp.0.linear.weight"] = torch.cat([weight[:, :-3], weight[:, -3:].flip(1)], dim=1)
