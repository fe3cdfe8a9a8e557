"""A frozen 2D detector as a 3D model's image stream. It gives boxes as well as features."""

from collections.abc import Sequence
from urllib.parse import unquote

import torch
from torch import Tensor
from typing_extensions import override

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.deformable_detr import DeformableDetr
from rgbdet.models.faster_rcnn import FasterRcnn
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.image.stream import ImageStream, layer_norm_2d
from rgbdet.models.settings.architectures import FasterRcnnSettings, GuidedSettings
from rgbdet.models.system import DETECTIONS_2D

PREFIX = "image.detector."
"""The prefix of the 2D detector's tensor names within a 3D model."""


class DetectorStream(ImageStream):
    """Runs a frozen Faster R-CNN or Deformable DETR.

    Args:
        settings: the 3D model's. Feature maps are given only if it has vote mapping or DeMF.
        classes: the 3D model's, which are the 2D detector's too unless `settings` lists others.
    """

    def __init__(self, settings: GuidedSettings, classes: Sequence[str]) -> None:
        super().__init__()
        self.settings, self.gives_maps = settings, settings.vote_mapping or settings.fusion is not None
        self.classes = tuple(map(unquote, settings.detector_classes or ())) or tuple(classes)
        own = settings.detector
        self.detector = (
            FasterRcnn(own, self.classes)
            if isinstance(own, FasterRcnnSettings)
            else DeformableDetr(own, self.classes)
        )
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "DetectorStream":
        """Stays in evaluation mode."""
        return super().train(False)

    def forward(self, batch: Batch) -> ImageFeatures | None:
        """The detector's features, or None if the 3D model uses only its boxes."""
        return super().forward(batch) if self.gives_maps else None

    def with_frozen(self, batch: Batch) -> Batch:
        """The batch with `found_2d`, and with `frozen_maps` if the 3D model uses them."""
        batch = self.with_boxes(batch)
        return super().with_frozen(batch) if self.gives_maps else batch

    def with_boxes(self, batch: Batch) -> Batch:
        """The batch with `found_2d`. The detector runs only if those are not cached."""
        if batch.found_2d is not None:
            return batch
        maps, found = self.frozen(batch.images, batch.image_sizes)
        return batch._replace(frozen_maps=maps, found_2d=found)

    def frozen(self, images: Tensor, sizes: Tensor) -> tuple[list[Tensor], Tensor]:
        """The feature maps, and the best boxes as (B, K, 6) rows of `Batch.found_2d`."""
        maps = self.detector.image.frozen_maps(images, sizes)
        photos = Batch(sizes[:, :0], images, sizes, sizes[:, :0], frozen_maps=maps)
        boxes, scores, kept, *_ = self.detector.decode(self.detector(photos), photos)  # type: ignore[arg-type]
        scores, pairs = (scores * kept).flatten(1).sort(descending=True, stable=True)
        scores, pairs, class_count = scores[:, :DETECTIONS_2D], pairs[:, :DETECTIONS_2D], len(self.classes)
        boxes, labels = ops.gather_rows(boxes, pairs // class_count), pairs % class_count
        return self._output_maps(maps), torch.cat([boxes, scores[..., None], labels[..., None]], dim=-1)

    @override
    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        return self._output_maps(self.detector.image.frozen_maps(images, sizes))

    @override
    def features(self, maps: list[Tensor], photo_shares: Tensor) -> ImageFeatures:
        if self.settings.rcnn:
            return super().features(maps, photo_shares)
        return self.detector.image.features(maps, photo_shares)

    def _output_maps(self, maps: list[Tensor]) -> list[Tensor]:
        if not self.gives_maps:
            return []
        if self.settings.rcnn:
            return [layer_norm_2d(self.detector.image.levels(maps)[self.settings.pyramid_level])]
        return maps
