"""Faster R-CNN's image stream: a backbone and a feature pyramid."""

from torch import Tensor, nn
from torch.nn import functional

from rgbdet.models.image.backbone import Backbone
from rgbdet.models.image.stream import ImageStream
from rgbdet.models.settings.parts import ImageSettings


class PyramidStream(ImageStream):
    """A backbone with a feature pyramid network (FPN; Lin et al., 2017)."""

    def __init__(self, settings: ImageSettings, *, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone = Backbone(settings, pretrained=pretrained)
        self.backbone.freeze_first_stage()
        self.strides, width = self.backbone.strides, settings.width
        self.lateral = nn.ModuleList(nn.Conv2d(width_in, width, 1) for width_in in self.backbone.widths)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in self.lateral)

    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """The pyramid's (B, width, H, W) levels, finest first."""
        maps = [layer(level) for layer, level in zip(self.lateral, self.backbone(images, sizes), strict=True)]
        for finer in reversed(range(len(maps) - 1)):
            maps[finer] = maps[finer] + functional.interpolate(maps[finer + 1], maps[finer].shape[2:])
        return [layer(level) for layer, level in zip(self.smooth, maps, strict=True)]
