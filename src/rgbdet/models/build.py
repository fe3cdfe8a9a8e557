"""From settings to a model."""

from collections.abc import Sequence

from rgbdet.errors import InputError
from rgbdet.models.conflicts import find_conflicts
from rgbdet.models.deformable_detr import DeformableDetr
from rgbdet.models.faster_rcnn import FasterRcnn
from rgbdet.models.fcaf3d import Fcaf3d
from rgbdet.models.limits import find_excesses
from rgbdet.models.settings import ModelSettings
from rgbdet.models.system import System
from rgbdet.models.votenet import VoteNet


def build_model(
    settings: ModelSettings,
    classes: Sequence[str],
    *,
    pretrained: bool = False,
    with_image: bool = True,
    system: type[System] | None = None,
) -> System:
    """An untrained model. `pretrained` starts a backbone that is to be trained from timm's weights.

    `with_image=False` leaves a 3D model's image stream out. `system` is the class that
    `settings.system` names, if it names one.
    """
    if excesses := "; ".join(find_excesses(settings)):
        raise InputError(f"The model's settings are out of range: {excesses}.")
    if conflicts := "; ".join(find_conflicts(settings)):
        raise InputError(f"The model's settings do not fit together: {conflicts}.")
    if settings.system:
        if system is None or system.__name__ != settings.system:
            raise InputError(
                f"This model is a {settings.system}, a class that is not part of rgbdet. "
                "In Python, pass that class as system= to Detector.load or train."
            )
        return system(settings, classes)
    if settings.inputs.points == 0:
        return (FasterRcnn if settings.rcnn else DeformableDetr)(settings, classes, pretrained=pretrained)
    return (Fcaf3d if settings.sparse else VoteNet)(settings, classes, with_image=with_image)
