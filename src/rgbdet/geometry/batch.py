"""What a model is given."""

from typing import Annotated, NamedTuple

import torch
from msgspec import Meta, field
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from rgbdet import ops
from rgbdet.schema import Settings, require

PADDING, IGNORED = -1, -2
"""The labels of rows of `GroundTruth` that are no object: filling, and regions to ignore."""
BACKGROUND, BY_BOXES = -1, -3
"""The owner of a point that is no object's, and of one whose frame has no instance mask."""

_Pixels = Annotated[int, Meta(ge=1, le=8192)]


class InputSettings(Settings):
    """How a model wants frames turned into a `Batch`."""

    points: Annotated[int, Meta(ge=0, le=4_000_000)] = 20000
    """Points sampled from each frame; 0 for a 2D detector."""
    image_limits: list[_Pixels] = field(default_factory=lambda: [1333, 800])
    """The photo is resized to fit a long and a short side."""
    pad_to: _Pixels = 32
    """The photo's sides are padded to a multiple of this."""
    published_pixels: bool = False
    """Project as DeMF's code does, up to two pixels off, since its weights were trained so."""
    colors: bool = False
    """Each point comes with its colour: a cloud's own, or else the photo's."""

    def __post_init__(self) -> None:
        limits = self.image_limits
        require(len(limits) == 2 and limits[0] >= limits[1], "image_limits is a long and then a short side")


class GroundTruth(NamedTuple):
    """Each frame's objects, then its regions to ignore, then padding. T is at least 1."""

    boxes: Tensor
    """(B, T, 7) in the frame of the points."""
    labels: Tensor
    """(B, T) class indices, `IGNORED` or `PADDING`."""
    boxes_2d: Tensor
    """(B, T, 4) left, top, right and bottom as fractions of the unpadded image."""
    unlabelled: Tensor | None = None
    """(B, classes): the classes whose objects a frame may hold without boxes. None if there are none."""
    owners: Tensor | None = None
    """(B, N) from instance masks: each point's row, or `BACKGROUND`, `IGNORED` or `BY_BOXES`."""

    @property
    def is_in_photo(self) -> Tensor:
        """(B, T): which are objects with a 2D box that is not empty."""
        return (self.labels >= 0) & (self.boxes_2d[..., 2:] > self.boxes_2d[..., :2]).all(-1)

    def is_ignored(self, positions: Tensor) -> Tensor:
        """(B, M): which of (B, M, 3) positions lie in a region to ignore, and so are not background."""
        return (ops.points_in_boxes(positions, self.boxes) & (self.labels == IGNORED)[..., None]).any(1)

    def is_ignored_2d(self, places: Tensor) -> Tensor:
        """The same for (..., B, M, 2) fractions of the image."""
        low, high = self.boxes_2d[:, None].chunk(2, dim=-1)
        is_inside = ((low < places[..., None, :]) & (places[..., None, :] < high)).all(-1)
        return (is_inside & (self.labels == IGNORED)[:, None]).any(-1)

    def is_unlabelled(self, classes: Tensor) -> Tensor:
        """(B, M): which of (B, M) class indices their frame does not label."""
        if self.unlabelled is None:
            return torch.zeros_like(classes, dtype=torch.bool)
        return self.unlabelled.gather(1, classes)

    def unlabelled_mask(self, class_count: int) -> Tensor:
        """(B, 1, classes): the same for every class."""
        classes = torch.arange(class_count, device=self.labels.device).expand(len(self.labels), -1)
        return self.is_unlabelled(classes)[:, None]

    def padded(self, count: int) -> "GroundTruth":
        """With `count` rows a frame."""
        more = count - self.labels.shape[1]
        boxes, boxes_2d = (functional.pad(part, (0, 0, 0, more)) for part in (self.boxes, self.boxes_2d))
        labels = functional.pad(self.labels, (0, more), value=PADDING)
        return self._replace(boxes=boxes, labels=labels, boxes_2d=boxes_2d)


def floor_of(cloud: Tensor) -> Tensor:
    """(B, 1, 1) the floor's z in metres, from a `Batch`'s (B, N, 4) points."""
    return cloud[:, :1, 2:3] - cloud[:, :1, 3:]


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
    min_score: float | None = None
    """Boxes that cannot reach this score need not be refined. The work then depends on the scene."""

    def to(self, device: torch.device) -> "Batch":
        """The batch on `device`."""
        # Only CUDA keeps the source alive until a non-blocking copy is done. MPS may read freed memory.
        is_async = torch.device(device).type == "cuda"
        return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=is_async), self)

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
