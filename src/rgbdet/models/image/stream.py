"""Image streams. Each has a first part that is frozen in 3D training, whose output can be kept."""

from abc import ABC, abstractmethod
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from rgbdet.geometry.batch import Batch
from rgbdet.models.image.backbone import Backbone, public_backbone
from rgbdet.models.image.encoder import Encoder, Neck
from rgbdet.models.image.feature_store import FeatureStore
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.layers import Linear
from rgbdet.models.settings.parts import ImageSettings


class ImageStream(nn.Module, ABC):
    """From photos to `ImageFeatures`, in two parts: `frozen_maps`, which can be cached, and `features`."""

    @abstractmethod
    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """(B, C, h, w) maps, from (B, 3, H, W) RGB bytes and (B, 2) unpadded widths and heights."""

    def levels(self, maps: list[Tensor]) -> list[Tensor]:
        """The rest of the stream: its (B, C, h, w) levels, finest first, from `frozen_maps`."""
        return maps

    def features(self, maps: list[Tensor], photo_shares: Tensor) -> ImageFeatures:
        """`levels` as tokens. `photo_shares` is as for `ImageFeatures.from_maps`."""
        return ImageFeatures.from_maps(self.levels(maps), photo_shares, whole_cells=False)

    def frozen(self, images: Tensor, sizes: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """A `Batch`'s `frozen_maps` and, from a stream that detects, its `found_2d`."""
        return self.frozen_maps(images, sizes), None

    def maps(self, batch: Batch) -> list[Tensor]:
        """The batch's `frozen_maps`, computed unless they are cached."""
        return batch.frozen_maps or self.frozen_maps(batch.images, batch.image_sizes)

    def with_frozen(self, batch: Batch) -> Batch:
        """The batch with the frozen part's results filled in."""
        return batch._replace(frozen_maps=self.maps(batch)) if batch.images.numel() else batch

    def forward(self, batch: Batch) -> ImageFeatures | None:
        """The features of the batch's photos, or None if no frame has one."""
        if batch.images.numel() == 0:
            return None
        return self.features(self.maps(batch), photo_shares_of(batch.images, batch.image_sizes))


class EncodedStream(ImageStream):
    """DeMF's stream: a backbone and a deformable encoder, which are trained as part of Deformable DETR."""

    def __init__(self, settings: ImageSettings, *, pretrained: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        self.backbone = Backbone(settings, pretrained=pretrained)
        self.backbone.freeze_first_stage()
        self.neck = Neck(self.backbone.widths, settings.width)
        self.encoder = Encoder(settings, dropout)

    @override
    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        maps = self.neck(self.backbone(images, sizes))
        return self.encoder(self.features(maps, photo_shares_of(images, sizes))).maps()

    @override
    def features(self, maps: list[Tensor], photo_shares: Tensor) -> ImageFeatures:
        return ImageFeatures.from_maps(maps, photo_shares, whole_cells=True)


class FrozenBackbone(ImageStream):
    """A frozen pre-trained backbone, with a learnt projection for each of its stages.

    With `settings.pyramid`, the projections are summed and pooled to that many scales, each with a
    convolution of its own. That is the simple feature pyramid of ViTDet (Li et al., 2022).
    """

    store: FeatureStore | None = None
    """Set by `keep_features`."""

    def __init__(self, settings: ImageSettings) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.backbone = public_backbone(settings)
        self.projections = nn.ModuleList(
            nn.Sequential(Linear(width_in, width), nn.LayerNorm(width)) for width_in in self.backbone.widths
        )
        self.dropout = nn.Dropout2d(settings.channel_dropout)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(settings.pyramid))
        strides = self.backbone.strides
        self.strides = [strides[0] * 2**level for level in range(settings.pyramid)] or strides

    @override
    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        def compute() -> list[Tensor]:
            return [layer_norm_2d(level) for level in self.backbone(images, sizes)]

        return self.store.maps(images, sizes[0], compute) if self.store and len(images) == 1 else compute()

    @override
    def levels(self, maps: list[Tensor]) -> list[Tensor]:
        projected = [
            projection(self.dropout(level).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            for projection, level in zip(self.projections, maps, strict=True)
        ]
        if not self.smooth:
            return projected
        finest, *others = projected
        scales = [sum((functional.interpolate(level, finest.shape[2:]) for level in others), finest)]
        for _ in self.smooth[1:]:
            halved = [(side + 1) // 2 for side in scales[-1].shape[2:]]
            scales.append(functional.interpolate(scales[-1], halved, mode="area"))
        return [scale + smooth(scale.relu()) for smooth, scale in zip(self.smooth, scales, strict=True)]


def keep_features(model: nn.Module, folder: str | Path | None) -> None:
    """Makes any frozen public backbone in `model` keep each single photo's output in `folder`, if given."""
    for part in model.modules():
        if folder and isinstance(part, FrozenBackbone):
            part.store = FeatureStore(Path(folder), part.settings)


def frozen_stream(settings: ImageSettings) -> ImageStream:
    """A 3D model's image stream: a frozen `EncodedStream` or, with no encoder layers, a `FrozenBackbone`."""
    return (
        EncodedStream(settings).requires_grad_(False) if settings.encoder_layers else FrozenBackbone(settings)
    )


def layer_norm_2d(level: Tensor) -> Tensor:
    """Layer norm over the channels of a (B, C, H, W) map, whose raw scale may overflow half precision."""
    return functional.layer_norm(level.permute(0, 2, 3, 1), level.shape[1:2]).permute(0, 3, 1, 2)


def photo_shares_of(images: Tensor, sizes: Tensor) -> Tensor:
    """(B, 2) the share of a `Batch`'s padded width and height that each photo takes."""
    return torch.stack([sizes[:, 0] / images.shape[3], sizes[:, 1] / images.shape[2]], dim=-1)
