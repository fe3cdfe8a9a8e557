"""What a model is given."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


@dataclass
class InputSettings:
    """How a model wants frames turned into a `Batch`."""

    points: int = 20000
    """Points drawn from each frame; 0 for a model that takes none."""
    image_limits: list[int] = field(default_factory=lambda: [1333, 800])
    """The photo is resized to fit a long and a short side."""
    pad_to: int = 32
    """The photo's sides are padded to a multiple of this."""
    published_pixels: bool = False
    """Project as DeMF's code does, up to two pixels off, since its weights were trained so."""
    colors: bool = False
    """Each point comes with its colour: a cloud's own, or else the photo's."""


class GroundTruth(NamedTuple):
    """True boxes, padded to the longest list in the batch and to at least one."""

    boxes: Tensor
    """(B, T, 7) in the frame of the points."""
    labels: Tensor
    """(B, T) class indices; -1 is padding."""
    boxes_2d: Tensor
    """(B, T, 4) left, top, right and bottom as fractions of the unpadded image."""

    @property
    def is_in_photo(self) -> Tensor:
        """(B, T): which are objects with a 2D box that is not empty."""
        return (self.labels >= 0) & (self.boxes_2d[..., 2:] > self.boxes_2d[..., :2]).all(-1)

    def padded(self, count: int) -> "GroundTruth":
        more = count - self.labels.shape[1]
        boxes, boxes_2d = (functional.pad(part, (0, 0, 0, more)) for part in (self.boxes, self.boxes_2d))
        return GroundTruth(boxes, functional.pad(self.labels, (0, more), value=-1), boxes_2d)


class Batch(NamedTuple):
    """Frames of equal shapes. Whatever moved the points or the images has also updated `projection`."""

    points: Tensor
    """(B, N, 4) upright x, y, z and height above the floor, in random order."""
    images: Tensor
    """(B, 3, H, W) RGB bytes, padded at the right and bottom. H and W are 0 if no frame has a photo."""
    image_sizes: Tensor
    """(B, 2) width and height before padding."""
    projection: Tensor
    """(B, 3, 4) from points to pixels of `images`; zero for a frame without a photo."""
    truth: GroundTruth | None = None
    frozen_maps: list[Tensor] | None = None
    """The frozen image layers' output for `images`, where that is already known."""
    colors: Tensor | None = None
    """(B, N, 3) RGB bytes of `points`, for a model that takes them."""
    photo_sizes: Tensor | None = None
    """(B, 2) width and height before resizing."""
    found_2d: Tensor | None = None
    """(B, K, 6) a frozen 2D detector's boxes, best first, where they are already known.

    Each is its corners as in `GroundTruth`, its score, which is 0 for padding, and its class.
    """

    def to(self, device: torch.device) -> "Batch":
        # Only CUDA keeps the source alive until a non-blocking copy is done. MPS may read freed memory.
        is_async = torch.device(device).type == "cuda"
        truth = self.truth and GroundTruth(*(part.to(device, non_blocking=is_async) for part in self.truth))
        parts = (
            part.to(device, non_blocking=is_async) if isinstance(part, Tensor) else part for part in self
        )
        return Batch._make(parts)._replace(truth=truth)

    def project(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Where (B, M, 3) positions fall in their unpadded images, and whether the photo shows them.

        The places are (B, M, 2) fractions of the width and height, clamped to the image's edges.
        """
        places, _, is_ahead = self.project_unclamped(positions)
        return places.clamp(0, 1), ((places >= 0) & (places <= 1)).all(-1) & is_ahead

    def project_unclamped(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those places, their (B, M, 1) depths, and (B, M) whether they are in front of the camera."""
        # Not a matrix product, which autocast and TF32 would round.
        turning, moving = self.projection[:, None, :, :3], self.projection[:, None, :, 3]
        scaled = (positions[:, :, None] * turning).sum(-1) + moving
        depth = scaled[..., 2:]
        places = (scaled[..., :2] / depth.clamp(min=1e-3) + 0.5) / self.image_sizes[:, None].clamp(min=1)
        return places, depth, depth[..., 0] > 1e-3
