"""The endless, shuffled and augmented stream of a dataset's frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from msgspec import field

from rgbdet.data import augment
from rgbdet.data.datasets.base import Dataset
from rgbdet.data.degrade import DegradeSettings, degrade
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.errors import InputError
from rgbdet.geometry.batch import IGNORED, Batch, InputSettings
from rgbdet.geometry.boxes import Boxes
from rgbdet.schema import Count, NonNegative, Settings, Share


class AugmentSettings(Settings):
    """The defaults are VoteNet's."""

    mirror: bool = True
    """Mirror half of the scenes left to right."""
    turn: NonNegative = 0.523599
    """Rotate the scene about z by up to this many radians either way."""
    scale: Share = 0.15
    """Scale the scene by up to this share either way."""
    shift: NonNegative = 0.0
    """The deviation in metres of a shift along each axis, which moves the scene against a voxel grid."""
    photo_variants: Count = 1
    """Fixed versions of each photo: all but the first recoloured and shrunk, and every second mirrored."""
    smallest_photo: Share = 0.7
    """The variants are shrunk to a random share of the full size, from this to 1."""
    half_points: Share = 0.0
    """The share of batches that have only half of the points, so that a model also works with fewer."""
    rescale_photo: bool = False
    """Mirror, crop and resize the photo anew each time, as for a 2D detector."""
    degrade: DegradeSettings = field(default_factory=DegradeSettings)
    """Imitate the faults of sensors and views."""


class SampleKey(NamedTuple):
    """Which frame a sample is of, and which version of its photo it has."""

    frame: int
    variant: int


NO_PHOTO = -1
"""The variant of a frame that has none."""


@dataclass(frozen=True)
class TrainingFrames:
    """Whatever stands at a position in the stream depends only on that position and the seed.

    Training therefore sees the same samples with any number of loaders and processes, and after resuming.
    """

    dataset: Dataset
    inputs: InputSettings
    settings: AugmentSettings
    photos: Literal["unused", "optional", "required"]
    seed: int = 0
    mixed_in: Dataset | None = None
    """Its frames are numbered after the dataset's."""
    mixed_share: float = 0
    mixed_variants: int | None = None
    """If given, its photos have only so many variants, and never the unchanged one."""

    def name(self, frame: int) -> str:
        """A frame's name and dataset, for messages."""
        dataset, index = self.source(frame)
        return f"{dataset.names[index]} of {dataset.root}"

    def __getitem__(self, positions: Sequence[int]) -> tuple[Batch, list[SampleKey]] | Exception:
        """A batch. Errors are returned, since a loader's worker would wrap them in its traceback."""
        try:
            samples, drawn = zip(*map(self.sample, positions), strict=True)
        except (InputError, OSError) as error:
            return error
        if np.random.default_rng([self.seed, 3, positions[0]]).random() < self.settings.half_points:
            samples = tuple(each.with_points(np.arange(len(each.points) // 2)) for each in samples)
        return collate(samples, self.inputs.pad_to), list(drawn)

    def typical_batch(self) -> Batch:
        """One frame of the dataset's own, with a photo if any of the first has one."""
        own = replace(self, mixed_in=None)
        for position in range(1 if self.photos == "unused" else 20):
            sample, drawn = own.sample(position)
            if drawn.variant != NO_PHOTO:
                break
        return collate([sample], self.inputs.pad_to)

    def sample(self, position: int) -> tuple[Sample, SampleKey]:
        """The augmented sample at this position of the run. It depends on nothing else but the seed."""
        settings, rng = self.settings, np.random.default_rng([self.seed, 1, position])
        epoch, place = divmod(position, len(self.dataset))
        drawn = SampleKey(
            int(_order(self.seed, epoch, len(self.dataset))[place]),
            int(rng.integers(settings.photo_variants)),
        )
        if self.mixed_in and rng.random() < self.mixed_share:
            variant = 1 + drawn.variant % self.mixed_variants if self.mixed_variants else drawn.variant
            drawn = SampleKey(len(self.dataset) + int(rng.integers(len(self.mixed_in))), variant)
        # Some faults drop points, so more are drawn than the model takes.
        is_degraded = settings.degrade != DegradeSettings() and self.inputs.points > 0
        sample = self._read(drawn.frame, int(self.inputs.points * (1.5 if is_degraded else 1)), rng)
        sample, has_photo = self._change_photo(sample, drawn, rng), sample.image is not None
        if self.photos == "optional" and not has_photo:
            # No point projects to this, and every layer still gets a gradient.
            sample = replace(sample, image=np.zeros((48, 64, 3), dtype=np.uint8))
        if is_degraded:
            sample = degrade(sample, settings.degrade, rng)
            sample = sample.with_points(np.arange(self.inputs.points) % len(sample.points))

        # Where photos are mirrored the scene follows, so that left and right mean the same in both.
        is_mirrored = drawn.variant % 2 == 1 if settings.photo_variants > 1 else rng.random() < 0.5
        turn, scale = rng.uniform(-1, 1, 2) * (settings.turn, settings.scale)
        matrix = augment.scene_matrix(mirror=settings.mirror and is_mirrored, turn=turn, scale=1 + scale)
        sample = augment.move_scene(sample, matrix)
        if settings.shift:
            sample = augment.shift_scene(sample, rng.normal(0, settings.shift, 3))
        return sample, drawn if has_photo else drawn._replace(variant=NO_PHOTO)

    def view(self, key: SampleKey, count: int, rng: np.random.Generator) -> Sample:
        """`count` points of a frame as it was seen, with one version of its photo."""
        return self._change_photo(self._read(key.frame, count, rng), key, rng)

    def source(self, frame: int) -> tuple[Dataset, int]:
        """The dataset that a numbered frame is in, and its index there."""
        own = len(self.dataset)
        return (self.mixed_in, frame - own) if self.mixed_in and frame >= own else (self.dataset, frame)

    def _read(self, number: int, count: int, rng: np.random.Generator) -> Sample:
        dataset, index = self.source(number)
        with_photo, with_colors = self.photos != "unused", self.inputs.colors
        frame = dataset.frame(index, color=with_photo or with_colors)
        if with_colors and not frame.has_point_colors:
            raise InputError(
                f"{self.name(number)} has neither a photo nor coloured points, and this "
                "model needs colour. Add it, or train a recipe that can do without: bundled or votenet."
            )
        sample = Sample.draw(frame, count, rng, with_photo=with_photo, with_colors=with_colors)
        if sample.image is None and self.photos == "required":
            raise InputError(
                f"{self.name(number)} has no photo, which this model needs. "
                "Add it, or train a recipe that can do without: bundled, finetune or votenet."
            )
        boxes = dataset.boxes(index).relevelled(frame.upright_from_camera)
        classes, unlabelled = self.dataset.classes, boxes.unlabelled
        boxes = boxes[boxes.ids_in(classes) >= 0]
        labels = np.r_[boxes.ids_in(classes), np.full(len(boxes.ignored or ()), IGNORED)]
        boxes = Boxes.concatenate([boxes, boxes.ignored]) if boxes.ignored else boxes
        boxes_2d = with_boxes_2d(boxes, frame).boxes_2d if count == 0 else np.zeros((len(boxes), 4))
        assert boxes_2d is not None
        mask = np.isin(classes, unlabelled) if unlabelled else None
        sample = replace(sample, boxes=boxes.array, labels=labels, boxes_2d=boxes_2d, unlabelled=mask)
        instances = None if sample.image is None or boxes.ids is None else dataset.instances(index)
        return sample if instances is None else sample.with_instances(instances, boxes.ids)

    def _change_photo(self, sample: Sample, drawn: SampleKey, rng: np.random.Generator) -> Sample:
        long_side, short_side = self.inputs.image_limits
        if self.settings.rescale_photo:
            sample = augment.mirror_image(sample) if self.settings.mirror and rng.random() < 0.5 else sample
            return augment.rescale_as_detr(sample, long_side, short_side, rng)
        if drawn.variant == 0:
            return fit_to_model(sample, self.inputs)
        # A variant does not depend on the seed, so that all runs can share its stored features.
        rng = np.random.default_rng([0, 2, *drawn])
        shrink = rng.uniform(self.settings.smallest_photo, 1)
        sample = augment.recolour(sample.fitted(shrink * long_side, shrink * short_side), rng)
        return augment.mirror_image(sample) if self.settings.mirror and drawn.variant % 2 else sample


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)
