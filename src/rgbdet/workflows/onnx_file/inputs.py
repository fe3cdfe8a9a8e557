"""From a camera's arrays to a `Batch`, in tensor operations of fixed shapes. `Frame` does this with NumPy."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.data.sample import Sample, fit_to_model, padded_size
from rgbdet.geometry import floor
from rgbdet.geometry.batch import Batch, InputSettings
from rgbdet.geometry.depth_map import MIN_GRID_READINGS, grid_pixels, is_depth_jump
from rgbdet.geometry.units import FARTHEST

_ABOVE_ALL = 1000.0
"""Metres. Heights that are not to be used get this, so that they sort last."""
_FRACTION_BITS = 30
"""Of the random fractions that place each point in its run of pixels."""
# As in `find_floor`: up to this share of the points may hang under a gap of so many metres.
_STRAY_SHARE, _GAP = 0.05, 0.12


class Inputs(nn.Module):
    """Makes a batch of one frame of `size`, which is a width and a height."""

    def __init__(self, settings: InputSettings, size: tuple[int, int]) -> None:
        super().__init__()
        blank = Sample(np.zeros((0, 3)), 0.0, np.zeros((*size[::-1], 3), np.uint8), np.eye(3, 4))
        fitted, self.grid = fit_to_model(blank, settings), torch.from_numpy(grid_pixels(*size[::-1]))
        self.fitted_size, self.padded_size = (
            fitted.image_size,
            padded_size(fitted.image_size, settings.pad_to),
        )
        self.fitted_from_photo = torch.tensor(fitted.projection[:, :3], dtype=torch.float32)
        self.of_cloud, self.of_floor = _random_draws(settings.points), _random_draws(len(self.grid))

    def forward(self, depth: Tensor, color: Tensor, intrinsics: Tensor, up: Tensor) -> tuple[Batch, Tensor]:
        """The batch and its `upright_from_camera`, from the file's inputs."""
        depth, upright = depth.where(has_reading(depth), 0), _upright_from_up(up)
        is_dense = (depth.flatten().index_select(0, self.grid) > 0).sum() >= MIN_GRID_READINGS
        pixels = self.grid.where(is_dense, _draw(depth > 0, *self.of_floor))
        heights = _unproject(depth, pixels, intrinsics) @ upright[2]
        level, cut = _find_floor(heights, _is_solid(depth, pixels, intrinsics[0]))

        x, y = _rays(torch.arange(depth.shape[1]), torch.arange(depth.shape[0])[:, None], intrinsics)
        is_above = depth * (x * upright[2, 0] + (y * upright[2, 1] + upright[2, 2] + floor.SLOPE)) > cut
        points = _unproject(depth, _draw((depth > 0) & is_above, *self.of_cloud), intrinsics) @ upright.T
        cloud = torch.cat([points, points[:, 2:] - level], dim=1)

        (fx, fy, cx, cy), (right, down, ahead) = intrinsics.unbind(), upright.T.unbind()
        projection = self.fitted_from_photo @ torch.stack(
            [fx * right + cx * ahead, fy * down + cy * ahead, ahead]
        )
        sizes, projection = torch.tensor([self.fitted_size]), functional.pad(projection, (0, 1))
        return Batch(cloud[None], self._fit(color), sizes, projection[None]), upright

    def _fit(self, color: Tensor) -> Tensor:
        """The (1, 3, H, W) photo, resized as by `Sample.fitted`, and padded."""
        image, (width, height) = color.permute(2, 0, 1)[None].float(), self.fitted_size
        while image.shape[3] > 2 * width and image.shape[2] > 2 * height:
            image = functional.interpolate(image, (image.shape[2] // 2, image.shape[3] // 2), mode="bilinear")
        image = functional.interpolate(image, (height, width), mode="bilinear").round()
        return functional.pad(image, (0, self.padded_size[0] - width, 0, self.padded_size[1] - height))


def has_reading(depth: Tensor) -> Tensor:
    """Which pixels of a depth image in metres have one. NaN, infinity and saturation are none."""
    return (depth > 0) & (depth < FARTHEST)


def _random_draws(count: int) -> tuple[Tensor, Tensor]:
    """The random numbers of `sample_indices` with seed 0: the order of the runs, and a fraction of each.

    NumPy scales the same random bits to any range, so the file draws the points that a `Detector` does.
    """
    rng = np.random.default_rng(0)
    fractions, runs = rng.integers(np.full(count, 2**_FRACTION_BITS)), rng.permutation(count)
    return torch.from_numpy(runs), torch.from_numpy(fractions[runs])


def _draw(is_usable: Tensor, runs: Tensor, fractions: Tensor) -> Tensor:
    """The flat indices of one pixel from each of equal runs of the usable ones, as in `sample_indices`."""
    is_usable = is_usable.flatten()
    ranks = is_usable.int().cumsum(0, dtype=torch.int32)
    # Slot 0 takes the other pixels.
    by_rank = torch.zeros(len(ranks) + 1, dtype=torch.long)
    by_rank = by_rank.scatter(0, ranks.where(is_usable, 0).long(), torch.arange(len(ranks)))
    total = ranks[-1].long()
    starts, ends = runs * total // len(runs), (runs + 1) * total // len(runs)
    return by_rank.index_select(0, starts + (ends - starts) * fractions // 2**_FRACTION_BITS + 1)


def _rays(columns: Tensor, rows: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor]:
    fx, fy, cx, cy = intrinsics.unbind()
    return (columns - cx) / fx, (rows - cy) / fy


def _unproject(depth: Tensor, pixels: Tensor, intrinsics: Tensor) -> Tensor:
    """(N, 3) points in the camera's frame, at flat indices."""
    rows, z = pixels // depth.shape[1], depth.flatten().index_select(0, pixels)
    x, y = _rays(pixels - rows * depth.shape[1], rows, intrinsics)
    return torch.stack([x * z, y * z, z], dim=1)


def _is_solid(depth: Tensor, pixels: Tensor, fx: Tensor) -> Tensor:
    """Which of these pixels are part of a surface, as in `DepthMap.sample`; or all readings, if few are."""
    steps = torch.tensor([[0], [-1], [1], [-depth.shape[1]], [depth.shape[1]]])
    depths = depth.flatten()[(pixels + steps).clamp(0, depth.numel() - 1)]
    is_read = depths[0] > 0
    is_solid = is_read & (is_depth_jump(depths[:1], depths[1:], fx).sum(0) < 2)
    return is_solid | (is_read & (2 * is_solid.sum() <= is_read.sum()))


def _find_floor(heights: Tensor, is_solid: Tensor) -> tuple[Tensor, Tensor]:
    """`Floor.z` and `Floor.cut`. Of `find_floor`'s rules it has the quantile, and the one for a gap."""
    count, index = is_solid.sum(), torch.arange(len(heights))
    z = heights.where(is_solid, _ABOVE_ALL).sort().values
    is_over_gap = (z - torch.cat([z[:1], z[:-1]]) > _GAP) & (index < _STRAY_SHARE * count)
    first = index.where(is_over_gap, 0).amax(0, keepdim=True)
    # A level patch down there is the floor itself.
    is_level = ((z - z[first // 2]).abs() < _GAP / 2) & (index < first)
    first = first.where((2 * is_level.sum() <= first) | (first < floor.STRAYS * count + 2), 0)
    level, lowest = (z[first + (share * (count - first)).long()] for share in (floor.QUANTILE, floor.STRAYS))
    return level, lowest - floor.MARGIN


def _upright_from_up(up: Tensor) -> Tensor:
    """As `upright_from_up`."""
    z, (right, _, forward) = functional.normalize(up, dim=0), torch.eye(3).unbind()
    x = torch.linalg.cross(forward, z)
    x = functional.normalize(x.where(x.norm() >= 1e-3, right - z[0] * z), dim=0)
    return torch.stack([x, torch.linalg.cross(z, x), z])
