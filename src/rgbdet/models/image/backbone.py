"""Any timm model as a source of feature maps."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rgbdet.errors import InputError
from rgbdet.io.hub import fetch_file
from rgbdet.models.image import dinov2
from rgbdet.models.layers import Linear
from rgbdet.models.settings.parts import ImageSettings

# The timm options that let each family of transformers take images of any size.
_ANY_SIZE = {
    "vision_transformer": {"dynamic_img_size": True},
    "deit": {"dynamic_img_size": True},
    "eva": {"dynamic_img_size": True},
    "swin_transformer": {"strict_img_size": False},
}

_REVISIONS = {
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
"""The commits on Hugging Face of the backbones that the package's recipes and models name."""
_COMMIT = re.compile("[0-9a-f]{40}")


class BackboneUnavailableError(InputError):
    """Pre-trained weights are not cached, and could not be downloaded."""


_is_random = ContextVar("random weights", default=False)
is_public = ContextVar("public backbone", default=False)
"""Set while a backbone is built whose weights are loaded by name."""


@contextmanager
def _setting(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def random_weights() -> AbstractContextManager[None]:
    """Backbones that are built in this block get random weights, so that timing needs no download."""
    return _setting(_is_random)


def public_backbone(settings: ImageSettings) -> "Backbone":
    """A frozen backbone with its published weights, which model files name and do not hold."""
    with _setting(is_public):
        return Backbone(settings, pretrained=True, is_stored=False).requires_grad_(False)


class Backbone(nn.Module):
    """A timm model's feature maps. Its batch norms are frozen, and `pretrained` loads timm's weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: ImageSettings, *, pretrained: bool, is_stored: bool = True) -> None:
        """`is_stored=False` says that model files will not hold its tensors, so their names are free."""
        super().__init__()
        name, pretrained = settings.backbone.partition("@")[0], pretrained and not _is_random.get()
        self.network: Any
        if name in dinov2.WIDTHS and not is_stored:
            weights = fetch_weights(settings.backbone) if pretrained else None
            self.network = dinov2.build(name, settings.stages, weights).eval()
            self.widths = [dinov2.WIDTHS[name]] * len(settings.stages)
            self.strides, statistics = [dinov2.PATCH] * len(settings.stages), dinov2.STATISTICS
        else:
            self.network = _timm_network(name, settings, pretrained).eval()
            self.widths = self.network.feature_info.channels()
            self.strides, statistics = self.network.feature_info.reduction(), self.network.pretrained_cfg
        for statistic in ("mean", "std"):
            values = 255 * torch.tensor(statistics[statistic])
            self.register_buffer(statistic, values[:, None, None], persistent=False)
        if settings.caffe:
            self.std.fill_(1)

    def train(self, mode: bool = True) -> "Backbone":
        """Stays in evaluation mode, so that batch norms use their running statistics."""
        return super().train(False)

    def freeze_first_stage(self) -> None:
        """Freezes the layers up to a stride of 4, as 2D detectors usually do."""
        early = [stage["module"] for stage in self.network.feature_info.info if stage["reduction"] <= 4]
        names = [name for name, _ in self.network.named_children()]
        if early and (last := early[-1].replace(".", "_")) in names:
            for name in names[: names.index(last) + 1]:
                self.network.get_submodule(name).requires_grad_(False)

    def normalised(self, images: Tensor, sizes: Tensor) -> Tensor:
        """The network's (B, 3, H, W) input for `forward`'s arguments, with zeros in the padding."""
        columns, rows = (
            torch.arange(side, device=images.device) for side in (images.shape[3], images.shape[2])
        )
        is_photo = (columns < sizes[:, 0, None, None, None]) & (rows[:, None] < sizes[:, 1, None, None, None])
        # With the channels last, these steps would loop over three numbers at a time.
        scaled = (images.contiguous() - self.mean) / self.std * is_photo
        return scaled.contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """Each stage's (B, C, h, w) map, from (B, 3, H, W) RGB bytes and (B, 2) unpadded sizes."""
        maps = self.network(self.normalised(images, sizes))
        is_channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return [level.permute(0, 3, 1, 2) if is_channels_last else level for level in maps]


def _timm_network(name: str, settings: ImageSettings, pretrained: bool) -> Any:
    import timm

    # Only timm's own names: a model file must not be able to point at any other source.
    if not timm.is_model(name) or ":" in name:
        raise InputError(
            f"{name!r} is not a timm model. Choose an image backbone from timm.list_pretrained()."
        )
    options: dict[str, Any] = {"features_only": True, "out_indices": tuple(settings.stages)}
    for family, any_size in _ANY_SIZE.items():
        options |= any_size if timm.models.is_model_in_modules(name, [family]) else {}
    if pretrained:
        options["pretrained_cfg_overlay"] = {"file": fetch_weights(settings.backbone), "custom_load": False}
    network = timm.create_model(name, pretrained=pretrained, **options)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.requires_grad_(False)
        elif type(module) is nn.Linear:
            module.__class__ = Linear
        elif settings.caffe and isinstance(module, timm.models.resnet.Bottleneck):
            module.conv1.stride, module.conv2.stride = module.conv2.stride, module.conv1.stride
    return network


def pinned_name(name: str) -> str:
    """A timm model's name, followed by `@` and the commit of its weights unless that is already fixed."""
    if "@" in name or f"timm/{name}" in _REVISIONS:
        return name
    commit = Path(fetch_weights(name)).parent.name
    return f"{name}@{commit}" if _COMMIT.fullmatch(commit) else name


def fetch_weights(name: str) -> str:
    """The path of the weights of a timm model, `NAME` or `NAME@COMMIT`. Once cached, they need no network."""
    name, _, commit = name.partition("@")
    if commit and not _COMMIT.fullmatch(commit):
        raise InputError(f"{commit!r} is not a commit of {name}. Give its 40 hexadecimal digits.")
    repository = _repository(name)
    try:
        return fetch_file(
            "image backbone", repository, "model.safetensors", commit or _REVISIONS.get(repository)
        )
    except InputError as error:
        raise BackboneUnavailableError(str(error)) from error


def _repository(name: str) -> str:
    """Where on Hugging Face a timm model's weights are."""
    if f"timm/{name}" in _REVISIONS:
        return f"timm/{name}"
    import timm

    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError:
        published = None
    if published is None or not published.hf_hub_id:
        raise InputError(f"timm has no pre-trained weights for {name!r}. Choose from timm.list_pretrained().")
    return published.hf_hub_id
