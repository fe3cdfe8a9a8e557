"""A model's refiner, applied to one frame's boxes. It has learnt how far furniture extends out of sight."""

from pathlib import Path

import numpy as np
import torch

from rgbdet.checkpoints.load import read_model
from rgbdet.errors import InputError
from rgbdet.geometry.box_tensors import align_heading
from rgbdet.models.heads.refiner import jitter_boxes
from tools.masks.scene import Scene

_FURNITURE_MARGIN = 0.45
"""Metres. The given boxes are off by about as much as a refiner of furniture expects."""


class BoxRefiner:
    def __init__(self, model_path: Path) -> None:
        self._model = read_model(model_path).build_without_image()
        if getattr(self._model, "refiner", None) is None:
            raise InputError(f"{model_path} has no refiner. Give a model that has one, such as bundled.")
        self.classes = self._model.classes

    @torch.no_grad()
    def refine(
        self, scene: Scene, label: str, starts: np.ndarray, passes: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where it takes (N, 7) boxes, and the (N,) IoU that it expects of each."""
        points = scene.frame.draw_points(self._model.settings.inputs.points, np.random.default_rng(0))
        cloud = torch.tensor(np.c_[points, points[:, 2] - scene.floor_under(starts[0])])[None].float()
        boxes, labels = (
            torch.tensor(starts)[None].float(),
            torch.full((1, len(starts)), self.classes.index(label)),
        )
        for _ in range(passes):
            refined = self._model.refiner(boxes, labels, cloud)
            boxes = refined.boxes
        return boxes[0].numpy(), refined.iou_logits[0].sigmoid().numpy()

    def refine_around(
        self, scene: Scene, label: str, box: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same from a box and `count` jittered copies. The results keep its heading, to be averaged."""
        torch.manual_seed(0)
        start = torch.tensor(box).float()
        tries, fits = self.refine(
            scene, label, np.r_[box[None], jitter_boxes(start.expand(count, 7), _FURNITURE_MARGIN)], passes=2
        )
        return align_heading(torch.tensor(tries), start).numpy(), fits
