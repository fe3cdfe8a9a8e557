"""One frame on its way to a `Batch`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch

from rgbdet.frame import Frame
from rgbdet.geometry.batch import BACKGROUND, BY_BOXES, IGNORED, PADDING, Batch, GroundTruth, InputSettings
from rgbdet.geometry.camera import project, resize_matrix


@dataclass(frozen=True)
class Sample:
    """One frame as a model takes it: sampled points, the photo and the labels, in NumPy arrays."""

    points: np.ndarray
    """(N, 3) upright, in random order."""
    floor: float
    image: np.ndarray | None = None
    projection: np.ndarray = field(default_factory=lambda: np.zeros((3, 4)))
    """From `points` to pixels of `image`."""
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 7)))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    boxes_2d: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    """In pixels of `image`."""
    colors: np.ndarray | None = None
    """(N, 3) RGB bytes of `points`."""
    photo_size: tuple[int, int] | None = None
    """Width and height before `image` was first changed."""
    unlabelled: np.ndarray | None = None
    """(classes,) as in `GroundTruth`."""
    point_ids: np.ndarray | None = None
    """(N,) from an instance mask: the id of each point's object, or 0 for background."""
    box_ids: np.ndarray | None = None
    """The id of each of `boxes`. A point whose id is not among them is unknown."""

    @classmethod
    def draw(
        cls,
        frame: Frame,
        count: int,
        rng: np.random.Generator,
        *,
        with_photo: bool,
        with_colors: bool = False,
    ) -> "Sample":
        """`count` of a frame's points; all at the camera, if it has none."""
        if count == 0 or frame.point_count == 0:
            black = np.zeros((count, 3), dtype=np.uint8) if with_colors else None
            sample = cls(np.zeros((count, 3), dtype=np.float32), 0.0, colors=black)
        elif with_colors:
            points, colors = frame.draw_colored_points(count, rng)
            sample = cls(points, frame.floor, colors=colors)
        else:
            sample = cls(frame.draw_points(count, rng), frame.floor)
        projection = frame.projection if with_photo else None
        return sample if projection is None else replace(sample, image=frame.color, projection=projection)

    @property
    def image_size(self) -> tuple[int, int]:
        """Width and height."""
        return (0, 0) if self.image is None else (self.image.shape[1], self.image.shape[0])

    def with_points(self, chosen: np.ndarray) -> "Sample":
        """The sample with the points at a mask or an index."""
        colors, ids = (None if each is None else each[chosen] for each in (self.colors, self.point_ids))
        return replace(self, points=self.points[chosen], colors=colors, point_ids=ids)

    def with_boxes(self, chosen: np.ndarray) -> "Sample":
        """The sample with the boxes at a mask or an index."""
        ids = None if self.box_ids is None else self.box_ids[chosen]
        return replace(
            self,
            boxes=self.boxes[chosen],
            labels=self.labels[chosen],
            boxes_2d=self.boxes_2d[chosen],
            box_ids=ids,
        )

    def with_instances(self, mask: np.ndarray, box_ids: np.ndarray | None) -> "Sample":
        """The sample with each point's id read from an (H, W) `mask`, which shows what `image` does."""
        size = np.array(mask.shape[::-1])
        pixels = (project(self.projection, self.points) + 0.5) * (size / self.image_size)
        is_shown = ((pixels >= 0) & (pixels < size)).all(1)
        columns, rows = np.where(is_shown[:, None], pixels, 0).astype(np.intp).T
        return replace(
            self, point_ids=np.where(is_shown, mask[rows, columns].astype(np.int64), -1), box_ids=box_ids
        )

    def owners(self) -> np.ndarray:
        """(N,) as in `GroundTruth`."""
        if self.point_ids is None or self.box_ids is None:
            return np.full(len(self.points), BY_BOXES)
        ids, index = np.unique(self.point_ids, return_inverse=True)
        rows = {0: BACKGROUND} | {each: row for row, each in enumerate(self.box_ids.tolist())}
        return np.array([rows.get(each, IGNORED) for each in ids.tolist()])[index]

    def with_image(self, image: np.ndarray, new_from_old: np.ndarray) -> "Sample":
        """The sample with a changed image, given the 3 x 3 map of pixels, which keeps the axes."""
        corners = self.boxes_2d.reshape(-1, 2, 2) * np.diag(new_from_old)[:2] + new_from_old[:2, 2]
        corners = np.sort(corners, axis=1).clip(-0.5, np.array(image.shape[1::-1]) - 0.5)
        return replace(
            self,
            image=image,
            projection=new_from_old @ self.projection,
            boxes_2d=corners.reshape(-1, 4),
            photo_size=self.photo_size or self.image_size,
        )

    def fitted(self, long_side: float, short_side: float, *, published_pixels: bool = False) -> "Sample":
        """The sample with its image resized to fit two limits."""
        if self.image is None:
            return self
        old = self.image_size
        scale = min(long_side / max(old), short_side / min(old))
        new = (max(1, int(old[0] * scale + 0.5)), max(1, int(old[1] * scale + 0.5)))
        image = self.image
        # Bilinear resizing skips pixels when it shrinks by more than half.
        while image.shape[1] > 2 * new[0] and image.shape[0] > 2 * new[1]:
            image = cv2.resize(
                image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA
            )
        new_from_old = _published_resize_matrix(old, new) if published_pixels else resize_matrix(old, new)
        return self.with_image(cv2.resize(image, new), new_from_old)


def _published_resize_matrix(old: tuple[int, int], new: tuple[int, int]) -> np.ndarray:
    """DeMF's code counts pixels from 1, and divides by the size less 1 where it samples by the size."""
    sx, sy = (after / before * after / max(after - 1, 1) for before, after in zip(old, new, strict=True))
    return np.array([[sx, 0, sx - 0.5], [0, sy, sy - 0.5], [0, 0, 1]])


def fit_to_model(sample: Sample, inputs: InputSettings) -> Sample:
    """Resizes the sample's photo to `inputs.image_limits`, and updates its projection."""
    long_side, short_side = inputs.image_limits
    return sample.fitted(long_side, short_side, published_pixels=inputs.published_pixels)


def padded_size(size: Sequence[int], multiple: int) -> tuple[int, int]:
    """A width and height in pixels, each rounded up to a multiple of `multiple`."""
    width, height = (-(-side // multiple) * multiple for side in size)
    return width, height


def collate(samples: Sequence[Sample], pad_to: int) -> Batch:
    """Stacks samples with equal point counts. Photos are padded to one size, a multiple of `pad_to`."""
    sizes = np.array([sample.image_size for sample in samples])
    width, height = padded_size(sizes.max(0).tolist(), pad_to)
    longest = max(1, *(len(sample.boxes) for sample in samples))
    points = np.empty((len(samples), len(samples[0].points), 4), dtype=np.float32)
    images = np.zeros((len(samples), height, width, 3), dtype=np.uint8)
    boxes, boxes_2d = (np.zeros((len(samples), longest, columns), dtype=np.float32) for columns in (7, 4))
    labels = np.full((len(samples), longest), PADDING, dtype=np.int64)
    for index, sample in enumerate(samples):
        points[index, :, :3], points[index, :, 3] = sample.points, sample.points[:, 2] - sample.floor
        boxes[index, : len(sample.boxes)], labels[index, : len(sample.labels)] = sample.boxes, sample.labels
        if sample.image is not None:
            images[index, : sample.image.shape[0], : sample.image.shape[1]] = sample.image
            boxes_2d[index, : len(sample.boxes_2d)] = (sample.boxes_2d + 0.5) / np.tile(sample.image_size, 2)
    colors = [sample.colors for sample in samples if sample.colors is not None]
    masks = np.broadcast_arrays(*(False if each.unlabelled is None else each.unlabelled for each in samples))
    unlabelled = torch.from_numpy(np.stack(masks)) if masks[0].ndim else None
    has_owners = any(sample.point_ids is not None for sample in samples)
    owners = torch.from_numpy(np.stack([sample.owners() for sample in samples])) if has_owners else None
    return Batch(
        torch.from_numpy(points),
        torch.from_numpy(images).permute(0, 3, 1, 2),
        torch.from_numpy(sizes),
        torch.from_numpy(np.stack([sample.projection for sample in samples], dtype=np.float32)),
        GroundTruth(
            torch.from_numpy(boxes), torch.from_numpy(labels), torch.from_numpy(boxes_2d), unlabelled, owners
        ),
        colors=torch.from_numpy(np.stack(colors)) if colors else None,
        photo_sizes=torch.tensor([sample.photo_size or sample.image_size for sample in samples]),
    )
