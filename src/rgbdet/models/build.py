"""From settings to a model."""

from collections.abc import Sequence

import msgspec

from rgbdet.errors import InputError
from rgbdet.models.deformable_detr import DeformableDetr
from rgbdet.models.dense_votenet import DenseVoteNet
from rgbdet.models.faster_rcnn import FasterRcnn
from rgbdet.models.fcaf3d import Fcaf3d
from rgbdet.models.imvotenet import ImVoteNet
from rgbdet.models.settings.architectures import (
    DeformableDetrSettings,
    DenseVoteNetSettings,
    FasterRcnnSettings,
    Fcaf3dSettings,
    ImVoteNetSettings,
    ModelSettings,
    TsffSettings,
    VoteNetSettings,
)
from rgbdet.models.system import System
from rgbdet.models.tsff import Tsff
from rgbdet.models.votenet import VoteNet
from rgbdet.schema import parse


def build_model(
    settings: ModelSettings,
    classes: Sequence[str],
    *,
    pretrained: bool = False,
    with_image: bool = True,
    system: type[System] | None = None,
) -> System:
    """An untrained model.

    Args:
        settings: a recipe's `model`.
        classes: the names of the classes that it finds.
        pretrained: start a 2D detector's backbone from timm's weights.
        with_image: False leaves the image stream out of a VoteNet or an FCAF3D.
        system: the class that `settings.system` names, if it names one.
    """
    # An importer may have changed them since they were checked.
    parse(msgspec.to_builtins(settings), type(settings))
    if settings.system:
        if system is None or system.__name__ != settings.system:
            raise InputError(
                f"This model is a {settings.system}, a class that is not part of rgbdet. "
                "In Python, pass that class as system= to Detector.load or train."
            )
        return system(settings, classes)
    match settings:
        case DenseVoteNetSettings():
            return DenseVoteNet(settings, classes, with_image=with_image)
        case VoteNetSettings():
            return VoteNet(settings, classes, with_image=with_image)
        case ImVoteNetSettings():
            return ImVoteNet(settings, classes)
        case TsffSettings():
            return Tsff(settings, classes)
        case Fcaf3dSettings():
            return Fcaf3d(settings, classes, with_image=with_image)
        case DeformableDetrSettings():
            return DeformableDetr(settings, classes, pretrained=pretrained)
        case FasterRcnnSettings():
            return FasterRcnn(settings, classes, pretrained=pretrained)
    raise TypeError(f"{type(settings).__name__} is not an architecture's settings.")
