"""Augmentations that imitate the faults of other cameras and rooms, to make a model robust to them."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from rgbdet import ops
from rgbdet.data.augment import move_scene
from rgbdet.data.sample import Sample
from rgbdet.schema import Settings, Share

_MIN_POINT_SHARE = 0.05
"""A fault that would leave less than this share of the points is not applied."""
_MIN_VISIBLE_SHARE = 0.1
"""A box that keeps less of its points is dropped, so that the model is not taught to find what is hidden."""


class DegradeSettings(Settings):
    """The share of samples that get each fault."""

    holes: Share = 0.0
    """Patches of depth are missing."""
    noise: Share = 0.0
    """Depth is noisy."""
    coarse_depth: Share = 0.0
    """Depth has a low resolution."""
    narrow_view: Share = 0.0
    """Only a part of the view is kept."""
    bare_view: Share = 0.0
    """Only floor or wall is in view."""
    hidden_floor: Share = 0.0
    """The lowest 0.1 to 0.55 m of the scene is not seen."""
    wrong_floor: Share = 0.0
    """The floor's height is off by about 0.1 m."""
    wrong_tilt: Share = 0.0
    """The direction of gravity is off by about 1.5 degrees."""
    no_photo: Share = 0.0
    """The frame has points alone."""


def degrade(sample: Sample, settings: DegradeSettings, rng: np.random.Generator) -> Sample:
    """Applies each fault at random, at its share in `settings`. Boxes that a fault hides are dropped."""
    of_sensor, of_view = (coarse_depth, noise, holes), (narrow_view, bare_view, hidden_floor)
    for fault in (*of_sensor, *of_view, wrong_floor, wrong_tilt, no_photo):
        if rng.random() < getattr(settings, fault.__name__):
            sample = fault(sample, rng)
    return sample


def holes(sample: Sample, rng: np.random.Generator) -> Sample:
    """Up to a third of the readings are missing in patches, and sometimes all beyond the sensor's range."""
    coarse = rng.random((rng.integers(6, 20),) * 2, dtype=np.float32)
    field = cv2.resize(coarse, (96, 96), interpolation=cv2.INTER_CUBIC).ravel()
    is_read = (field > np.quantile(field, rng.uniform(0.05, 0.33)))[_cells(sample, 96)]
    return _keep(sample, is_read & (sample.points[:, 1] < rng.uniform(4, 14)))


def noise(sample: Sample, rng: np.random.Generator) -> Sample:
    """Error along each ray that grows with the square of the distance, in waves and point by point."""
    waves = cv2.resize(rng.standard_normal((24, 24), dtype=np.float32), (96, 96)).ravel()[_cells(sample, 96)]
    errors = rng.uniform(0, 0.003) * waves + rng.uniform(0, 0.002) * rng.standard_normal(
        len(waves), dtype=np.float32
    )
    return _along_rays(sample, 1 + errors * _ranges(sample).clip(max=10))


def coarse_depth(sample: Sample, rng: np.random.Generator) -> Sample:
    """Neighbouring readings are averaged, which rounds edges and leaves points between surfaces."""
    cells, ranges = _cells(sample, int(rng.integers(64, 160))), _ranges(sample)
    return _along_rays(sample, np.bincount(cells, ranges)[cells] / np.bincount(cells)[cells] / ranges)


def narrow_view(sample: Sample, rng: np.random.Generator) -> Sample:
    """Keeps a random window of 60% to 100% of the view along each axis."""
    return _keep(sample, _window(_view(sample), rng.uniform(0.6, 1, 2), rng))


def bare_view(sample: Sample, rng: np.random.Generator) -> Sample:
    """Keeps only background: either the floor, or the emptiest of a few small windows."""
    is_object = _points_in_boxes(sample).any(0)
    if rng.random() < 0.5:
        return _keep(sample, ~is_object & (sample.points[:, 2] < sample.floor + 0.12))
    view = _view(sample)
    windows = [_window(view, rng.uniform(0.35, 0.6, 2), rng) for _ in range(6)]
    return _keep(sample, min(windows, key=lambda window: (window & is_object).sum()) & ~is_object)


def hidden_floor(sample: Sample, rng: np.random.Generator) -> Sample:
    """Drops the lowest 0.1 to 0.55 m of the scene, and takes the lowest remaining point for the floor."""
    sample = _keep(sample, sample.points[:, 2] > sample.floor + rng.uniform(0.1, 0.55))
    return replace(sample, floor=max(sample.floor, float(sample.points[:, 2].min())))


def wrong_floor(sample: Sample, rng: np.random.Generator) -> Sample:
    """Adds an error with a standard deviation of 0.1 m to the floor's height."""
    return replace(sample, floor=sample.floor + rng.normal(0, 0.1))


def wrong_tilt(sample: Sample, rng: np.random.Generator) -> Sample:
    """The scene is off level by a few degrees. The boxes stay upright, as a detector's are."""
    tilted = move_scene(sample, cv2.Rodrigues(np.r_[rng.normal(0, np.radians(1.5), 2), 0])[0])
    lowest_before, lowest_after = (np.quantile(each.points[:2000, 2], 0.01) for each in (sample, tilted))
    return replace(tilted, floor=sample.floor + float(lowest_after - lowest_before))


def no_photo(sample: Sample, rng: np.random.Generator) -> Sample:
    """Zeroes the projection, which marks a sample as having no photo."""
    return replace(sample, projection=np.zeros((3, 4)))


def _ranges(sample: Sample) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", sample.points, sample.points)).clip(min=1e-3)


def _along_rays(sample: Sample, factors: np.ndarray) -> Sample:
    return replace(sample, points=sample.points * factors.astype(np.float32)[:, None])


def _view(sample: Sample) -> np.ndarray:
    """(2, N) each point's bearing and elevation, scaled to fill [0, 1]."""
    x, y, z = sample.points.T
    angles = np.stack([np.arctan2(x, y), z / _ranges(sample)])
    return (angles - angles.min(1, keepdims=True)) / (np.ptp(angles, axis=1, keepdims=True) + 1e-6)


def _cells(sample: Sample, side: int) -> np.ndarray:
    """(N,) each point's cell in a square grid over the view."""
    columns, rows = (_view(sample) * side).astype(np.int64).clip(max=side - 1)
    return rows * side + columns


def _window(view: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    start = rng.uniform(0, 1 - size)
    return ((view >= start[:, None]) & (view <= (start + size)[:, None])).all(0)


def _points_in_boxes(sample: Sample) -> np.ndarray:
    """(boxes, N) which points each box holds."""
    points, boxes = (
        torch.tensor(array[None], dtype=torch.float32) for array in (sample.points, sample.boxes)
    )
    return ops.points_in_boxes(points, boxes)[0].numpy()


def _keep(sample: Sample, is_kept: np.ndarray) -> Sample:
    """Keeps the points of an (N,) mask, and drops the boxes that lose nearly all of theirs."""
    if is_kept.mean() < _MIN_POINT_SHARE:
        return sample
    holds = _points_in_boxes(sample)
    is_seen = (holds & is_kept).sum(1) >= _MIN_VISIBLE_SHARE * holds.sum(1)
    return sample.with_points(is_kept).with_boxes(is_seen)
