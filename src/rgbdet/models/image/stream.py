"""Image streams. Each has a first part that is frozen in 3D training, whose output can be kept."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from rgbdet.geometry.batch import Batch
from rgbdet.models.image.backbone import Backbone
from rgbdet.models.image.encoder import Encoder, Neck
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.layers import Linear
from rgbdet.models.settings.parts import ImageSettings


class ImageStream(nn.Module, ABC):
    """From photos to `ImageFeatures`, in two parts: `frozen_maps`, which can be cached, and `features`."""

    @abstractmethod
    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """(B, C, h, w) maps, from (B, 3, H, W) RGB bytes and (B, 2) unpadded widths and heights."""

    def features(self, maps: list[Tensor], photo_shares: Tensor) -> ImageFeatures:
        """The rest of the stream, on `frozen_maps`. `photo_shares` is as for `ImageFeatures.from_maps`."""
        return ImageFeatures.from_maps(maps, photo_shares, whole_cells=False)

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
    """A frozen pre-trained backbone, with one learnt projection for each level."""

    def __init__(self, settings: ImageSettings) -> None:
        super().__init__()
        self.backbone = Backbone(settings, pretrained=True, is_stored=False).requires_grad_(False)
        self.projections = nn.ModuleList(
            nn.Sequential(Linear(width, settings.width), nn.LayerNorm(settings.width))
            for width in self.backbone.widths
        )
        self.dropout = nn.Dropout2d(settings.channel_dropout)

    @override
    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        return [layer_norm_2d(level) for level in self.backbone(images, sizes)]

    @override
    def features(self, maps: list[Tensor], photo_shares: Tensor) -> ImageFeatures:
        projected = [
            projection(self.dropout(level).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            for projection, level in zip(self.projections, maps, strict=True)
        ]
        return super().features(projected, photo_shares)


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
