"""What detection, training and saving ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn

from rgbdet.geometry.batch import Batch
from rgbdet.models.heads.box_head import box_heads
from rgbdet.models.heads.codings import SizeBins
from rgbdet.models.image.stream import ImageStream
from rgbdet.models.settings.architectures import ModelSettings

Module = TypeVar("Module", bound=nn.Module)

DETECTIONS_2D = 100
"""The most that a 2D detector gives for a photo."""


class Detections(NamedTuple):
    """A batch's result. Its shapes do not depend on the scene, except for a sparse model's."""

    boxes: Tensor
    """(B, M, 7); from a 2D detector (B, M, 4) corners, as fractions of the unpadded image."""
    scores: Tensor
    """(B, M, classes)"""
    kept: Tensor
    """(B, M, classes): which pairs of a box and a class are detections."""
    candidates: Tensor | None = None
    """(B, M): the index of the candidate that each box came from."""
    features: Tensor | None = None
    """(B, M, C): a vector that describes each box's object, from a model that gives one."""


def with_part(module: Module, name: str, part: nn.Module) -> Module:
    """A shallow copy of `module` with `part` as its child `name`. The original is unchanged."""
    twin = copy(module)
    twin._modules = dict(module._modules)
    setattr(twin, name, part)
    return twin


class System(nn.Module, ABC):
    """A whole detector. Only `forward` may run under autocast; `losses` and `decode` take its outputs."""

    image: ImageStream | None
    can_capture_inference = False
    """Whether `forward` and `decode` fit in a CUDA graph: they have fixed shapes, and never wait."""
    can_capture_training = False
    """The same for `forward`, `losses` and the backward pass."""

    can_find_by_text = False
    """Whether `with_names` works."""
    photo_classes: Collection[str] = ()
    """The classes that it finds only with a photo, where it finds the others without."""

    def __init__(self, settings: ModelSettings, classes: Sequence[str]) -> None:
        super().__init__()
        self.settings, self.classes = settings, tuple(classes)
        self.is_2d, self.needs_photo = settings.is_2d, settings.needs_photo
        self._frozen: Collection[str] = ()

    @abstractmethod
    def forward(self, batch: Batch) -> Any:
        """Whatever `losses` and `decode` need."""

    @abstractmethod
    def losses(self, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Weighted scalar terms by name, whose sum is the loss. The targets are in `batch.truth`."""

    @abstractmethod
    def decode(self, outputs: Any, batch: Batch) -> Detections:
        """The boxes that are left after NMS."""

    def with_names(self, names: Sequence[str]) -> "System":
        """A model that shares this one's weights, with `names` as further classes, found by their text."""
        raise NotImplementedError

    def names_of(self, part: str) -> list[str]:
        """The dotted names of the modules that `part` names, such as `backbone` or `down.0`."""
        return [name for name, _ in self.named_modules() if f".{name}".endswith(f".{part}")]

    def freeze(self, parts: Collection[str]) -> None:
        """Stops training every module that has one of these names, and keeps it in evaluation mode."""
        self._frozen = [name for part in parts for name in self.names_of(part)]
        for name in self._frozen:
            self.get_submodule(name).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "System":
        """As `nn.Module.train`, except for the frozen parts."""
        super().train(mode)
        for name in self._frozen:
            self.get_submodule(name).eval()
        return self

    def trainable(self) -> "System":
        """What a training step has to run: this model, or less if most of it is frozen."""
        return self

    def row_names(self) -> dict[str, list[str]]:
        """A name for each row of the tensors that depend on the classes, by which fine-tuning keeps rows."""
        return {
            f"{name}.{layer}.{leaf}": rows
            for name, head in box_heads(self).items()
            for layer, rows in (
                ("classifier", list(self.classes)),
                ("regressor", head.coding.channel_names(self.classes)),
            )
            for leaf in ("weight", "bias")
        }

    def set_mean_sizes(self, mean_sizes: Tensor) -> None:
        """Takes the (classes, 3) mean sizes of the training boxes, if this model has a use for them."""
        for head in box_heads(self).values():
            if isinstance(head.coding, SizeBins):
                head.coding.mean_sizes.copy_(mean_sizes)

    def own_state(self) -> dict[str, Tensor]:
        """The tensors to store: all but those of a public backbone, which is loaded by name."""
        by_name = self.settings.image is not None and not self.settings.stores_backbone
        public = ("image.backbone.", "image.detector.image.backbone.") if by_name else ()
        return {key: tensor for key, tensor in self.state_dict().items() if not key.startswith(public)}
