"""A frozen 2D detector as a 3D model's image stream. It gives boxes as well as features."""

from collections.abc import Sequence
from urllib.parse import unquote

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.deformable_detr import DeformableDetr
from rgbdet.models.faster_rcnn import FasterRcnn
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.image.stream import ImageStream, layer_norm_2d
from rgbdet.models.settings.architectures import FasterRcnnSettings, GuidedSettings
from rgbdet.models.system import DETECTIONS_2D

PREFIX = "image.detector."
"""What stands before the 2D detector's own names for its tensors, in a 3D model."""


class DetectorStream(ImageStream):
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
        return super().train(False)

    def forward(self, batch: Batch) -> ImageFeatures | None:
        return super().forward(batch) if self.gives_maps else None

    def with_frozen(self, batch: Batch) -> Batch:
        batch = self.with_boxes(batch)
        return super().with_frozen(batch) if self.gives_maps else batch

    def with_boxes(self, batch: Batch) -> Batch:
        if batch.found_2d is not None:
            return batch
        maps, found = self.frozen(batch.images, batch.image_sizes)
        return batch._replace(frozen_maps=maps, found_2d=found)

    def frozen(self, images: Tensor, sizes: Tensor) -> tuple[list[Tensor], Tensor]:
        maps = self.detector.image.frozen_maps(images, sizes)
        photos = Batch(sizes[:, :0], images, sizes, sizes[:, :0], frozen_maps=maps)
        boxes, scores, kept, *_ = self.detector.decode(self.detector(photos), photos)  # type: ignore[arg-type]
        scores, pairs = (scores * kept).flatten(1).sort(descending=True, stable=True)
        scores, pairs, class_count = scores[:, :DETECTIONS_2D], pairs[:, :DETECTIONS_2D], len(self.classes)
        ratings = torch.stack([scores, pairs % class_count], dim=-1)
        return self._output_maps(maps), torch.cat(
            [ops.gather_rows(boxes, pairs // class_count), ratings], dim=-1
        )

    def frozen_maps(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        return self._output_maps(self.detector.image.frozen_maps(images, sizes))

    def features(self, maps: list[Tensor], photo_shares: Tensor) -> ImageFeatures:
        return self.detector.image.features(maps, photo_shares)

    def _output_maps(self, maps: list[Tensor]) -> list[Tensor]:
        if not self.gives_maps:
            return []
        return [layer_norm_2d(maps[self.settings.pyramid_level])] if self.settings.rcnn else maps
