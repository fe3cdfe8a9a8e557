"""All that an exported file computes, as one module."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.detector import Detector
from rgbdet.fast.folding import folded
from rgbdet.geometry.boxes import is_same_object
from rgbdet.workflows.onnx_file.inputs import Inputs, has_reading

INPUT_NAMES = ("depth", "color", "intrinsics", "up")
BOX_COUNT = 128


class Outputs(NamedTuple):
    """The best `BOX_COUNT` objects, best first. Rows past the last object are zero."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    upright_from_camera: Tensor


class WholeDetector(nn.Module):
    """A model with its pre- and post-processing, for frames of one width and height."""

    def __init__(self, detector: Detector, size: tuple[int, int]) -> None:
        super().__init__()
        self.model, self.columns = folded(detector.model, torch.float32), torch.tensor(detector.class_columns)
        self.inputs = Inputs(self.model.settings.inputs, size)

    def forward(self, depth: Tensor, color: Tensor, intrinsics: Tensor, up: Tensor) -> Outputs:
        """From (H, W) metres, (H, W, 3) RGB bytes, fx, fy, cx and cy, and up in the camera's frame."""
        batch, upright_from_camera = self.inputs(depth, color, intrinsics, up)
        found = self.model.decode(self.model(batch), batch)
        scores = found.scores.where(found.kept & (has_reading(depth).sum() > 0), 0)[0, :, self.columns]
        same_object_iou = self.model.settings.selection.same_object_iou
        return Outputs(*_best_objects(found.boxes[0], scores, same_object_iou), upright_from_camera)


def _best_objects(
    boxes: Tensor, class_scores: Tensor, same_object_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes, scores and labels from (M, 7) boxes and (M, classes) scores, as from `Detector.shown`."""
    scores, labels = class_scores.max(-1)
    iou, volumes = ops.paired_iou(boxes[:, None], boxes[None]), boxes[:, 3] * boxes[:, 4] * boxes[:, 5]
    conflicts = is_same_object(iou, volumes[:, None], volumes, labels[:, None] == labels, same_object_iou)
    scores = scores.where(ops.suppress(conflicts[None], scores[None], scores[None] > 0)[0], 0)
    padding = max(BOX_COUNT - len(scores), 0)
    scores, order = functional.pad(scores, (0, padding)).topk(BOX_COUNT)
    order, exists = order.clamp(max=len(boxes) - 1), scores > 0
    return boxes[order].where(exists[:, None], 0), scores, labels[order].where(exists, 0)
