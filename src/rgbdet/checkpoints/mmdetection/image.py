"""The 2D detectors and DeMF, once their tensors have our names."""

from torch import Tensor

from rgbdet.checkpoints.mmdetection.checkpoint import Checkpoint
from rgbdet.checkpoints.mmdetection.keys import count_modules
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.geometry.batch import InputSettings
from rgbdet.models.settings.architectures import (
    DeformableDetrSettings,
    FasterRcnnSettings,
    PointModelSettings,
)
from rgbdet.models.settings.parts import DetrSettings, FusionSettings, ImageSettings


def import_detr(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> StoredModel:
    """A Deformable DETR, from `tensors` under our names."""
    settings = DeformableDetrSettings(
        inputs=InputSettings(points=0, pad_to=1),
        detr=DetrSettings(queries=len(tensors["queries"]), layers=count_modules(tensors, "layers")),
    )
    _size_photos(settings.inputs, checkpoint)
    classes = checkpoint.classes(len(tensors["classifier.bias"]))
    return StoredModel(checkpoint.path, settings, classes, tensors)


def import_faster_rcnn(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> StoredModel:
    """A Faster R-CNN, alone or within an ImVoteNet. This changes its first layer in `tensors` to take RGB."""
    if checkpoint.configured("img_backbone", "style", otherwise="caffe") != "caffe":
        raise InputError(
            f"{checkpoint.path} has a ResNet that is not in Caffe's style, and only ImVoteNet's own can be "
            "imported. Train the recipe faster-rcnn in its place."
        )
    settings = FasterRcnnSettings(
        inputs=InputSettings(points=0, image_limits=[1333, 600]),
        image=ImageSettings(stages=[1, 2, 3, 4], encoder_layers=0, caffe=True),
    )
    _size_photos(settings.inputs, checkpoint)
    tensors["image.backbone.network.conv1.weight"] = tensors["image.backbone.network.conv1.weight"].flip(1)
    classes = checkpoint.classes(len(tensors["regions.classifier.bias"]) - 1)
    return StoredModel(checkpoint.path, settings, classes, tensors)


def add_demf(
    settings: PointModelSettings, tensors: dict[str, Tensor], checkpoint: Checkpoint, fusion: FusionSettings
) -> None:
    """Adds DeMF's image stream and `fusion` to `settings`, sized to fit `tensors`."""
    settings.inputs.published_pixels = True
    _size_photos(settings.inputs, checkpoint)
    settings.image, settings.fusion = ImageSettings(), fusion
    samples = len(tensors["fusion.layers.0.cross_attention.weights.bias"])
    fusion.layers = count_modules(tensors, "fusion.layers")
    fusion.samples = samples // (fusion.heads * settings.image.level_count)


def _size_photos(inputs: InputSettings, checkpoint: Checkpoint) -> None:
    inputs.pad_to = checkpoint.configured("test_pipeline", "size_divisor", otherwise=inputs.pad_to)
    match checkpoint.stated("test_pipeline", "img_scale") or checkpoint.stated("test_pipeline", "scale"):
        case [[int(one), int(other)], *_]:
            inputs.image_limits = [max(one, other), min(one, other)]
