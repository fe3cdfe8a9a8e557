"""FCAF3D, alone or with DeMF on its best locations."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from typing_extensions import override

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.fusion.demf import Demf
from rgbdet.models.image.stream import frozen_stream
from rgbdet.models.layers import Linear
from rgbdet.models.settings.architectures import Fcaf3dSettings
from rgbdet.models.sparse.head import AnchorFreeHead, HeadOutput
from rgbdet.models.sparse.neck import Neck
from rgbdet.models.sparse.resnet import SparseResNet
from rgbdet.models.sparse.selection import best_locations, select
from rgbdet.models.sparse.targets import Targets, assign, head_losses
from rgbdet.models.system import Detections, System


class SparseOutputs(NamedTuple):
    """What FCAF3D predicted at its (B, L) locations."""

    predicted: HeadOutput
    """At every location, the finest level first. Each level is padded to its longest scene."""
    exists: Tensor
    """(B, L): False on that padding."""
    level_sizes: list[int]
    """How many of the L locations each level has."""
    candidates: Tensor | None = None
    """(B, M) the indices of the locations that went through DeMF."""
    fused: Sequence[HeadOutput] = ()
    """Each DeMF head's predictions for those."""


class Fcaf3d(System):
    """FCAF3D (Rukhovich et al., 2022), and with `fusion` DeMF-FCAF3D."""

    settings: Fcaf3dSettings

    def __init__(self, settings: Fcaf3dSettings, classes: Sequence[str], *, with_image: bool = True) -> None:
        """`with_image=False` leaves the image stream out."""
        super().__init__(settings, classes)
        self.sparse = sparse = settings.sparse
        self.image = frozen_stream(settings.image) if settings.image and with_image else None
        self.backbone, self.neck = SparseResNet(sparse), Neck(sparse, settings.head.width)
        self.head = AnchorFreeHead(settings.head.width, len(classes), oriented=sparse.oriented, bias=False)
        self.scales = nn.ParameterList(torch.tensor(1.0) for _ in sparse.widths)
        self.fusion = settings.fusion and Demf(settings.fusion, sparse.fusion_width, settings.image, 9)
        if settings.fusion:
            self.queries = Linear(settings.head.width, sparse.fusion_width)
            self.fused_heads = nn.ModuleList(
                AnchorFreeHead(sparse.fusion_width, len(classes), oriented=sparse.oriented, bias=True)
                for _ in range(1 + settings.fusion.layers)
            )

    def forward(self, batch: Batch) -> SparseOutputs:
        """Voxelises the points, runs the backbone, neck and head, and then DeMF on the best locations."""
        assert batch.colors is not None
        size, colors = self.sparse.voxel_size, batch.colors.to(batch.points.dtype)
        voxels = ops.sparse.voxelize(batch.points[..., :3], colors * (self.sparse.color_scale / 255), size)
        levels = self.neck(self.backbone(voxels), self.head.classifier)
        by_level = [
            (cells.padded(rows), cells.padded(cells.cells), cells.padded(cells.keys >= 0))
            for cells, rows in levels
        ]
        features, cells, exists = (torch.cat(parts, dim=1) for parts in zip(*by_level, strict=True))
        level_sizes = [rows.shape[1] for rows, _, _ in by_level]
        scales = torch.cat([scale.expand(n, 1) for scale, n in zip(self.scales, level_sizes, strict=True)])
        predicted = self.head(features, cells.to(colors.dtype) * size, scales)
        outputs = SparseOutputs(predicted, exists, level_sizes)
        if not self.fusion:
            return outputs

        candidates = best_locations(predicted.scores.detach(), exists, self.sparse.candidates)
        features, positions = (ops.gather_rows(rows, candidates) for rows in (features, predicted.positions))
        image = self.image and self.image(batch)
        fused = self.fusion(self.queries(features), positions, self.fused_heads, image, batch)
        return outputs._replace(candidates=candidates, fused=fused)

    @override
    def losses(self, outputs: SparseOutputs, batch: Batch) -> dict[str, Tensor]:
        truth, (predicted, exists, level_sizes, candidates, fused) = batch.truth, outputs
        assert truth is not None
        targets = assign(predicted.positions, exists, level_sizes, truth, self.sparse)
        terms = head_losses(predicted, exists, targets, truth)
        if candidates is None:
            return terms
        inherited = Targets(*(part.gather(1, candidates) for part in targets))
        by_head = [head_losses(each, exists.gather(1, candidates), inherited, truth) for each in fused]
        return terms | {f"fused_{n}": torch.stack([each[n] for each in by_head]).mean() for n in terms}

    @override
    def decode(self, outputs: SparseOutputs, batch: Batch) -> Detections:
        if outputs.candidates is None:
            index = self._best_of_each_level(outputs)
            predicted = outputs.predicted.at(index)
        else:
            is_ensemble = self.settings.fusion and self.settings.fusion.ensemble
            heads = outputs.fused if is_ensemble else outputs.fused[-1:]
            predicted, index = HeadOutput.concatenate(heads), outputs.candidates.repeat(1, len(heads))
        exists = outputs.exists.gather(1, index)
        found = select(predicted, exists, self.settings.selection, mirrored=self.sparse.mirrored_overlap)
        if outputs.candidates is None:
            return found
        rows = torch.arange(index.shape[1], device=index.device).expand_as(index)
        return found._replace(candidates=rows % outputs.candidates.shape[1])

    def _best_of_each_level(self, outputs: SparseOutputs) -> Tensor:
        scores, best, start = outputs.predicted.scores, [], 0
        for size in outputs.level_sizes:
            level = (slice(None), slice(start, start + size))
            best.append(start + best_locations(scores[level], outputs.exists[level], self.sparse.level_boxes))
            start += size
        return torch.cat(best, dim=1)

    @override
    def row_names(self) -> dict[str, list[str]]:
        return {key: list(self.classes) for key, _ in self.named_parameters() if ".classifier." in key}
