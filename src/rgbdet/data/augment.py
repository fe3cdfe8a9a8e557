"""Augmentations. Each updates the boxes and the projection, so that points, boxes and pixels still agree."""

from dataclasses import replace

import cv2
import numpy as np

from rgbdet.data.sample import Sample


def move_scene(sample: Sample, linear: np.ndarray) -> Sample:
    """Applies a 3 x 3 product of a mirror, a rotation and a uniform scale to the points and boxes."""
    scale = abs(np.linalg.det(linear)) ** (1 / 3)
    yaws = sample.boxes[:, 6]
    headings = np.stack([np.cos(yaws), np.sin(yaws)], axis=1) @ linear[:2, :2].T
    boxes = np.c_[
        sample.boxes[:, :3] @ linear.T,
        sample.boxes[:, 3:6] * scale,
        np.arctan2(headings[:, 1], headings[:, 0]),
    ]
    return replace(
        sample,
        points=sample.points @ linear.T.astype(np.float32),
        floor=sample.floor * scale,
        projection=np.c_[sample.projection[:, :3] @ np.linalg.inv(linear), sample.projection[:, 3]],
        boxes=boxes,
    )


def shift_scene(sample: Sample, shift: np.ndarray) -> Sample:
    """Translates the points, the floor and the boxes by a (3,) `shift` in metres."""
    linear, offset = sample.projection[:, :3], sample.projection[:, 3]
    return replace(
        sample,
        points=sample.points + shift.astype(np.float32),
        floor=sample.floor + float(shift[2]),
        projection=np.c_[linear, offset - linear @ shift],
        boxes=np.c_[sample.boxes[:, :3] + shift, sample.boxes[:, 3:]],
    )


def scene_matrix(*, mirror: bool = False, turn: float = 0, scale: float = 1) -> np.ndarray:
    """The (3, 3) matrix that negates x, rotates by `turn` radians counter-clockwise about z, and scales."""
    cos, sin = np.cos(turn), np.sin(turn)
    return scale * np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) * [-1 if mirror else 1, 1, 1]


def mirror_image(sample: Sample) -> Sample:
    """Flips the photo left to right. The points stay as they are."""
    if sample.image is None:
        return sample
    return sample.with_image(
        cv2.flip(sample.image, 1), np.array([[-1, 0, sample.image_size[0] - 1], [0, 1, 0], [0, 0, 1]])
    )


def crop_image(sample: Sample, width: int, height: int, rng: np.random.Generator) -> Sample:
    """Crops the photo to at most `width` by `height` pixels, at a random place."""
    if sample.image is None:
        return sample
    left, top = (
        rng.integers(max(whole - part, 0) + 1)
        for whole, part in zip(sample.image_size, (width, height), strict=True)
    )
    window = sample.image[top : top + height, left : left + width]
    return sample.with_image(window, np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]))


def recolour(sample: Sample, rng: np.random.Generator) -> Sample:
    """Colour jitter: a random exposure, white balance and gamma."""
    if sample.image is None:
        return sample
    gains, gamma = rng.uniform(0.7, 1.25) * rng.uniform(0.88, 1.12, 3), np.exp(rng.uniform(-0.35, 0.35))
    table = (255 * gains * np.linspace(0, 1, 256)[:, None] ** gamma).clip(0, 255).astype(np.uint8)
    return replace(sample, image=cv2.LUT(sample.image, table[:, None]))


def rescale_as_detr(sample: Sample, long_side: int, short_side: int, rng: np.random.Generator) -> Sample:
    """DETR's augmentation: a random crop half of the time, and then a random size within the limits.

    The sides are in pixels. With a `short_side` of 800, the sizes are those of DETR's code.
    """
    if rng.random() < 0.5:
        sample = sample.fitted(np.inf, short_side * rng.choice([0.5, 0.625, 0.75]))
        width, height = (short_side * rng.uniform(0.48, 0.75, 2)).astype(int)
        sample = crop_image(sample, width, height, rng)
    return sample.fitted(long_side, short_side * rng.integers(15, 26) / 25)
