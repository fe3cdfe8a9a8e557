"""ImVoteNet's image votes: geometric, semantic and texture cues from the 2D boxes that a seed lies in."""

import numpy as np
import torch
from torch import Tensor, nn

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.fusion.boxes_2d import Boxes2d, first_true
from rgbdet.models.layers import normed_mlp
from rgbdet.models.points.pointnet import PointSet
from rgbdet.models.settings.parts import ImageVoteSettings

BOXES_PER_SEED = 3  # mmdetection3d's max_imvote_per_pixel
_MEAN_COLOR = (0.485, 0.456, 0.406)  # ImageNet's
_MAX_OFFSET = 50.0
"""Metres. The offsets have no bound where a ray runs across the y axis."""


class ImageVotes(nn.Module):
    """Pairs `seed_count` seeds with 2D boxes of `class_count` classes. The cues get `width` channels."""

    shuffle: Tensor
    mean_color: Tensor

    def __init__(self, settings: ImageVoteSettings, width: int, class_count: int, seed_count: int) -> None:
        super().__init__()
        self.settings, self.class_count = settings, class_count
        self.mlp = normed_mlp(5 + class_count + 3, width, width, bias=True)
        # A fixed permutation is random enough, since each frame's points are sampled at random.
        shuffle = np.random.RandomState(0).permutation(BOXES_PER_SEED * seed_count)
        self.register_buffer("shuffle", torch.from_numpy(shuffle), persistent=False)
        self.register_buffer("mean_color", torch.tensor(_MEAN_COLOR), persistent=False)

    def forward(self, seeds: PointSet, batch: Batch) -> PointSet:
        """Samples N pairs of a seed and a 2D box. Gives (B, N) seeds with the cues' features appended."""
        boxes = Boxes2d.of(batch, self.settings.min_score, self.class_count)
        if self.training:
            boxes = boxes._replace(exists=drop_half(boxes.exists))
        cues, is_valid = self.cues(seeds.positions, boxes, batch)
        entries = self.choose(is_valid)
        positions, features = (ops.gather_rows(part, entries % entries.shape[1]) for part in seeds)
        return PointSet(positions, torch.cat([features, self.mlp(ops.gather_rows(cues, entries))], dim=-1))

    def cues(self, seeds: Tensor, boxes: Boxes2d, batch: Batch) -> tuple[Tensor, Tensor]:
        """The cues of (B, N, 3) seeds, for each of the three best-scoring boxes that hold a seed.

        Returns:
            (B, 3 N, 8 + classes) cues, and (B, 3 N) whether there is such a box. Entry `rank * N + seed` is
            for that seed's box of that rank.
        """
        assert batch.photo_sizes is not None
        photo_sizes = batch.photo_sizes[:, None].clamp(min=1).to(seeds.dtype)
        zoom = batch.image_sizes[:, None] / photo_sizes
        places, depth, is_ahead = batch.project_unclamped(seeds)
        # The published weights were trained on whole pixels of the photo before it was resized.
        pixels = (places * photo_sizes - 0.5).round()
        low, high = (corner * photo_sizes for corner in boxes.corners.chunk(2, dim=-1))
        is_inside = ((low[:, None] < pixels[:, :, None]) & (pixels[:, :, None] < high[:, None])).all(-1)
        is_inside &= boxes.exists[:, None] & is_ahead[..., None]
        rows, is_valid = (part.mT for part in first_true(is_inside, BOXES_PER_SEED))

        to_middle = (ops.gather_rows((low + high) / 2, rows) - pixels[:, None]) * (zoom * depth)[:, None]
        geometry = _lift_to_3d(seeds, to_middle, batch.projection).where(is_valid[..., None], 0)
        is_read = is_ahead if self.settings.outside == "clamp" else batch.project(seeds)[1]
        texture = (_colors(batch, (pixels * zoom).round()) / 255 - self.mean_color) * is_read[..., None]
        cues = [geometry, boxes.semantics_at(rows, is_valid), texture[:, None].expand(*rows.shape, -1)]
        return torch.cat(cues, dim=-1).flatten(1, 2), is_valid.flatten(1)

    def choose(self, is_valid: Tensor) -> Tensor:
        """(B, N) indices of random valid entries of (B, 3 N). Seeds in no box make up any shortfall."""
        total = is_valid.shape[1]
        count, entry = total // BOXES_PER_SEED, torch.arange(total, device=is_valid.device)
        among_valid = self.shuffle.where(is_valid.sum(1, keepdim=True) >= count, entry)
        return among_valid.where(is_valid, self.shuffle + total * (1 + (entry >= count))).argsort()[:, :count]


def drop_half(exists: Tensor) -> Tensor:
    """Keeps a random half, rounded up, of each row of a (B, K) mask, so that no box is relied on."""
    ranks = (torch.rand(exists.shape, device=exists.device) + ~exists).argsort().argsort()
    return 2 * ranks < exists.sum(1, keepdim=True)


def _lift_to_3d(seeds: Tensor, to_middle: Tensor, projection: Tensor) -> Tensor:
    """(B, 3, N, 5) x and z from each seed to the ray through its box's middle, and that ray's direction.

    `to_middle` is (B, 3, N, 2) pixels times the seed's depth.
    """
    # The inverse by cross products, since a solver would wait for the device and refuse a zero matrix.
    rows, shift = projection[..., :3], projection[..., 3]
    steps = torch.linalg.cross(rows.roll(-1, 1), rows.roll(-2, 1))
    determinant = (rows[:, :1] * steps[:, :1]).sum(-1, keepdim=True)
    steps = steps / determinant.where(determinant != 0, 1)
    from_camera = (seeds + (shift[..., None] * steps).sum(1, keepdim=True))[:, None]
    ray = from_camera + (to_middle[..., None] * steps[:, None, None, :2]).sum(-2)
    ray = ray * (ray.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
    offsets = ray[..., ::2] * from_camera[..., 1:2] / (ray[..., 1:2] + 1e-6) - from_camera[..., ::2]
    return torch.cat([offsets.clamp(-_MAX_OFFSET, _MAX_OFFSET), ray], dim=-1)


def _colors(batch: Batch, pixels: Tensor) -> Tensor:
    """(B, N, 3) bytes at (B, N, 2) pixels, which are held within the photo."""
    columns, rows = pixels.minimum(batch.image_sizes[:, None] - 1).clamp(min=0).long().unbind(-1)
    return batch.images[torch.arange(len(pixels), device=pixels.device)[:, None], :, rows, columns]
