"""From frames to boxes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
import torch

from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.native import save_model
from rgbdet.cluster import choose_device, out_of_memory_as
from rgbdet.data.sample import Sample, collate, fit_to_model, padded_size
from rgbdet.errors import InputError
from rgbdet.fast.inference import Inference, Precision, detect
from rgbdet.frame import Frame
from rgbdet.geometry.batch import Batch
from rgbdet.geometry.boxes import Boxes, Yaw, nms_groups
from rgbdet.geometry.tiling import Tile, merge_tiles
from rgbdet.io.class_names import find_class, find_spelling, parse_names
from rgbdet.models.image.backbone import BackboneUnavailableError
from rgbdet.models.system import Detections, System
from rgbdet.threads import map_ahead

logger = logging.getLogger(__name__)

GPU_BATCH = 16
CPU_BATCH = 1
"""So that each frame's boxes come at once."""
_SMALL_BATCH = 3
"""A CPU's, for tiles and overlapped frames. They share the overhead of small operations, half of the time."""
# On half of the cores each, two keep them all busy where the image stream is most of the work.
_WORKERS = 2
_KEPT_CHOICES = 8
"""How many lists of classes a detector stays ready for. One with typed names holds a copy of the model."""

Classes = str | Sequence[str] | None


class _Work(NamedTuple):
    """Some frames on their way through the model."""

    frames: list[Frame]
    tiled: list[list[Tile[Frame]]]
    batches: Iterable[tuple[list[Frame], Batch]]
    """Of the tiles' frames, in order."""


class Detector:
    """A model on a device. Call it with a `Frame`, or a list of them, to get `Boxes`."""

    def __init__(self, model: System, name: str = "model", *, precision: Precision | None = None) -> None:
        """With a `precision`, as from `load`, it takes the fast path on the model's present weights.

        Without one it calls the model itself, and so sees its hooks and its training.
        """
        self.name, self._precision = name, precision
        self._use(model)
        self.classes = model.classes
        """The labels that its boxes may have."""
        self.class_columns = np.arange(len(model.classes))
        """For each of `classes`, its column in the model's scores."""
        self._typed: list[str] = []
        self._choices: dict[tuple[str, ...], Detector] = {}
        self._no_photo_note = "There is no photo, so these boxes come from the points alone."

    def _use(self, model: System) -> None:
        self.model = model
        self.infer = partial(detect, model) if self._precision is None else Inference(model, self._precision)

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        *,
        device: str | torch.device | None = None,
        yaw: Yaw | None = None,
        points_only_fallback: bool = True,
        precision: Precision = "auto",
        system: type[System] | None = None,
    ) -> "Detector":
        """Loads a model onto a device.

        Args:
            model: a name from `rgbdet models`, a model file, a run's folder or a published `.pth`. By default
                the bundled model.
            device: such as `cpu` or `cuda:1`. By default the GPU if there is one.
            yaw: `cw` or `ccw`, the direction of a `.pth`'s angles where the file does not tell.
            points_only_fallback: if the image backbone cannot be fetched, load a model that can do without
                photos anyway, with a warning.
            precision: of the learnt layers. `auto` is float16 on a GPU that has matrix units, int8 for DINOv2
                on an x86 CPU, and otherwise float32.
            system: the class of a model that you defined yourself.
        """
        chosen, stored = choose_device(device), read_model(model, yaw=yaw)
        name = str(model or "bundled")
        cure = "" if chosen.type == "cpu" else ", or pass --device cpu"
        with out_of_memory_as(f"{chosen} is out of memory for loading {name}. Close other programs{cure}."):
            if system:
                # Nothing is known of its code, so it takes the fast path only in a precision that is named.
                named = None if precision == "auto" else precision
                return cls(stored.build(system).to(chosen), name, precision=named)
            try:
                return cls(stored.build().to(chosen), name, precision=precision)
            except BackboneUnavailableError as error:
                detector = cls(stored.build_without_image().to(chosen), name, precision=precision)
                if detector.model.needs_photo or not points_only_fallback:
                    raise
                detector._no_photo_note = f"These boxes come from the points alone. {error}"
                logger.warning("%s", detector._no_photo_note)
                return detector

    def with_classes(self, classes: Classes) -> "Detector":
        """A detector of only these classes, which shares this one's weights. None gives this detector.

        Args:
            classes: names, or one string of them with commas. Case, plurals and underscores do not matter.
                A name that the model lacks is taken as a synonym, or else is looked for by its text.
                Boxes carry such a name as it was typed.
        """
        if classes is None:
            return self
        names = tuple(parse_names(classes))
        if (chosen := self._choices.get(names)) is None:
            chosen = self._choose(names)
            self._choices = dict([*self._choices.items(), (names, chosen)][-_KEPT_CHOICES:])
        return chosen

    def _choose(self, names: Sequence[str]) -> "Detector":
        known, typed, labels = self.model.classes, list[str](), dict[int, str]()
        for name in names:
            if (column := find_class(name, known)) is not None:
                labels.setdefault(column, name if find_spelling(name, known) is None else known[column])
            elif find_spelling(name, typed) is None:
                labels[len(known) + len(typed)] = name
                typed.append(name)
        chosen = copy(self)
        chosen.classes, chosen.class_columns, chosen._choices = (
            tuple(labels.values()),
            np.array([*labels]),
            {},
        )
        if typed and not self.model.can_find_by_text:
            raise InputError(
                f"{self.name} has no class {typed[0]!r}, and no features to look for it by its text. "
                f"Use the bundled model, or name some of its own classes: {', '.join(known)}."
            )
        if typed and self.model.image is None:
            raise InputError(f"Looking for {typed[0]!r} needs the image backbone. {self._no_photo_note}")
        chosen._typed = [*self._typed, *typed]
        if typed:
            chosen._use(self.model.with_names(typed))
        return chosen

    def unfolded(self) -> "Detector":
        """The same detector without the fast path, so that hooks on `model` are called."""
        plain = copy(self)
        plain._precision, plain._choices = None, {}
        plain._use(self.model)
        return plain

    @property
    def device(self) -> torch.device:
        """The device that the model runs on."""
        return next(self.model.parameters()).device

    @property
    def batch_size(self) -> int:
        """The most frames that go through the model together."""
        return GPU_BATCH if self.device.type == "cuda" else CPU_BATCH

    @property
    def uses_photo(self) -> bool:
        """Whether it reads photos, as images or for the points' colours."""
        return self.model.image is not None or self.model.settings.inputs.colors

    @property
    def is_2d(self) -> bool:
        """Whether its results have only `boxes_2d`, with NaN for the 3D boxes."""
        return self.model.is_2d

    def save(self, path: str | Path) -> None:
        """Writes the model as one safetensors file."""
        if self.model.settings.image and self.model.image is None:
            raise InputError(f"{self.name} was loaded without its image stream, so it cannot be saved whole.")
        if self.classes != self.model.classes or self._typed:
            raise InputError("A choice of classes is not saved. Save the detector that it was made from.")
        save_model(self.model, path)

    @overload
    def __call__(
        self, frames: Frame, *, min_score: float | None = None, seed: int = 0, classes: Classes = None
    ) -> Boxes: ...
    @overload
    def __call__(
        self,
        frames: Iterable[Frame],
        *,
        min_score: float | None = None,
        seed: int = 0,
        classes: Classes = None,
    ) -> list[Boxes]: ...
    def __call__(
        self,
        frames: Frame | Iterable[Frame],
        *,
        min_score: float | None = None,
        seed: int = 0,
        classes: Classes = None,
    ) -> Boxes | list[Boxes]:
        """Finds the objects in a frame, or in each of several.

        Args:
            frames: a `Frame`, or any number of them.
            min_score: each object gets one box, with its most probable class, if that scores at least this.
                The default is the model's own. 0 gives every box that a benchmark scores, once a class.
            seed: decides which points are sampled. Each frame is seeded by itself.
            classes: keeps only these names, as `with_classes` does.

        Returns:
            Each frame's boxes in its upright frame, best first: one `Boxes`, or a list of them.
        """
        if isinstance(frames, Frame):
            return next(self.stream([frames], min_score=min_score, seed=seed, classes=classes))
        return list(self.stream(frames, min_score=min_score, seed=seed, classes=classes))

    def stream(
        self,
        frames: Iterable[Frame],
        *,
        min_score: float | None = None,
        seed: int = 0,
        classes: Classes = None,
        overlap: bool = False,
    ) -> Iterator[Boxes]:
        """As a call does, but taking frames only as they are needed: on a GPU, a batch at a time.

        With `overlap`, a CPU with several cores runs the image stream of later frames beside the rest of
        earlier ones, and beside your own code. That gives more frames a second, but a frame's boxes come
        only after up to eight more have been taken. PyTorch's thread count is halved until the stream
        ends. It changes nothing on a GPU, or for a model without DINOv2.
        """
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError(f"The minimum score is from 0 to 1, not {min_score}.")
        if min_score is None:
            min_score = self.model.settings.selection.default_min_score
        chosen, remaining, threads = self.with_classes(classes), iter(frames), torch.get_num_threads()
        overlap = overlap and threads > 1 and isinstance(self.infer, Inference) and self.infer.can_overlap
        size = _SMALL_BATCH if overlap else self.batch_size
        groups = iter(lambda: list(islice(remaining, size)), [])
        prepare = partial(chosen._prepare, min_score=min_score, seed=seed, batch_size=size)
        if not overlap:
            for group in groups:
                yield from chosen._finish(prepare(group), min_score)
            return
        # The workers take this count when they start.
        torch.set_num_threads(threads // 2)
        started = map_ahead(lambda group: chosen._start(prepare(group)), groups, _WORKERS, is_eager=True)
        try:
            for work in started:
                yield from chosen._finish(work, min_score)
        finally:
            started.close()
            torch.set_num_threads(threads)

    def _prepare(self, frames: list[Frame], min_score: float, seed: int, batch_size: int) -> _Work:
        tiled = [self._tiles(frame) for frame in frames]
        views = [tile.frame for tiles in tiled for tile in tiles]
        batches = self._batches(views, seed, max(batch_size, _SMALL_BATCH if len(views) > len(frames) else 1))
        # A CUDA graph needs fixed shapes, so only a CPU skips the boxes that will not be shown.
        if self.device.type == "cpu":
            batches = ((some, batch._replace(min_score=min_score)) for some, batch in batches)
        return _Work(frames, tiled, batches)

    def _start(self, work: _Work) -> _Work:
        """Does the part that seldom holds the GIL: drawing the samples, and the frozen image layers."""
        assert isinstance(self.infer, Inference)
        return work._replace(batches=[(views, self.infer.with_frozen(each)) for views, each in work.batches])

    def _finish(self, work: _Work, min_score: float) -> Iterator[Boxes]:
        found = (
            self._as_boxes(view, detections, index, min_score)
            for views, batch in work.batches
            for detections in [self.infer(batch)]
            for index, view in enumerate(views)
        )
        for frame, tiles in zip(work.frames, work.tiled, strict=True):
            boxes = merge_tiles(tiles, list(islice(found, len(tiles))))
            yield replace(self.shown(boxes, min_score), notes=self._notes(frame))

    def shown(self, boxes: Boxes, min_score: float | None = None) -> Boxes:
        """Drops boxes below `min_score`, then runs class-agnostic NMS. `boxes` come best first."""
        if min_score == 0:
            return boxes
        settings = self.model.settings.selection
        boxes = boxes[boxes.scores >= (min_score or settings.default_min_score)]
        if self.is_2d or len(boxes) < 2:
            return boxes
        return boxes[nms_groups(boxes, settings.same_object_iou) == np.arange(len(boxes))]

    def _batches(self, views: list[Frame], seed: int, batch_size: int) -> Iterator[tuple[list[Frame], Batch]]:
        pad_to = self.model.settings.inputs.pad_to
        # Drawing points and resizing a photo take longer than a GPU's whole network.
        each = map_ahead if self.device.type == "cuda" and len(views) > 1 else map
        drawn = zip(views, each(partial(self._draw, seed=seed), views), strict=True)
        # Padding changes what an image stream sees, so only images of one padded size share a batch.
        for _, alike in groupby(drawn, lambda pair: padded_size(pair[1].image_size, pad_to)):
            while pairs := list(islice(alike, batch_size)):
                batch = collate([sample for _, sample in pairs], pad_to)
                yield [view for view, _ in pairs], batch._replace(truth=None)

    def _tiles(self, frame: Frame) -> list[Tile[Frame]]:
        """What to run the model on. Refuses a frame that lacks what the model needs."""
        if not isinstance(frame, Frame):
            raise InputError(
                f"A detector takes a Frame, not a {type(frame).__name__}. Make one with Frame.read()."
            )
        if self.model.needs_photo and frame.projection is None:
            raise InputError(
                f"{frame.name} has no photo, which {self.name} needs. Give one with --color, "
                "or use a model that works from points alone: bundled or votenet."
            )
        if self.model.settings.inputs.colors and not frame.has_point_colors:
            raise InputError(
                f"{frame.name} has no colour, which {self.name} needs. Give a photo with --color or a cloud "
                "with colours, or use a model that works from points alone: bundled or votenet."
            )
        wanted = [name for name in self.classes if name in self._typed]
        if wanted and (frame.projection is None or frame.photo_fault):
            fault = f"its photo is {frame.photo_fault}" if frame.photo_fault else "it has no photo"
            raise InputError(
                f"{wanted[0]!r} cannot be looked for in {frame.name}, since {fault}. Give one with --color, "
                f"or name only classes that {self.name} has."
            )
        colors_from_photo = self.model.settings.inputs.colors and frame.depth is not None
        if (self.model.needs_photo or colors_from_photo) and frame.photo_fault:
            raise InputError(
                f"The photo of {frame.name} is {frame.photo_fault}, and {self.name} needs one that shows the "
                "scene. Check the camera's exposure, or use a model that works from points alone: "
                "bundled or votenet."
            )
        # The far tiles of a hall have no photo.
        return [Tile(frame)] if self.model.needs_photo else frame.tiles()

    def _draw(self, frame: Frame, seed: int) -> Sample:
        inputs = self.model.settings.inputs
        sample = Sample.draw(
            frame if self.is_2d or self.model.image is None else frame.cropped(),
            inputs.points,
            np.random.default_rng(seed),
            with_photo=self.model.image is not None and not frame.photo_fault,
            with_colors=inputs.colors,
        )
        return fit_to_model(sample, inputs)

    def _as_boxes(self, frame: Frame, detections: Detections, index: int, min_score: float) -> Boxes:
        boxes, scores, kept = (part[index].numpy() for part in detections[:3])
        scores, kept = scores[:, self.class_columns], kept[:, self.class_columns]
        # Faint boxes go before the tiles are merged, which takes the square of their number.
        is_faint = scores.astype(np.float64) < min_score
        rows, class_ids = np.nonzero(kept & ~is_faint & (self.is_2d or frame.point_count > 0))
        order = np.argsort(-scores[rows, class_ids], kind="stable")
        rows, class_ids = rows[order], class_ids[order]
        array, boxes_2d = boxes[rows].astype(np.float64), None
        if self.is_2d and frame.color is not None:
            boxes_2d = array * np.tile(frame.color.shape[1::-1], 2) - 0.5
            array = np.full((len(rows), 7), np.nan)
        extras = {"candidate": detections.candidates, "feature": detections.features}
        data = {name: part[index].numpy()[rows] for name, part in extras.items() if part is not None}
        found_scores = scores[rows, class_ids].astype(np.float64)
        return Boxes(
            array, class_ids, found_scores, self.classes, frame.upright_from_camera, boxes_2d, data=data
        )

    def _notes(self, frame: Frame) -> tuple[str, ...]:
        if self.model.settings.image is None:
            return frame.notes
        if frame.projection is None or self.model.image is None:
            note = self._no_photo_note
        elif fault := frame.photo_fault:
            note = f"The photo is {fault}, so these boxes come from the points alone."
        else:
            return frame.notes
        lost = ", ".join(name for name in self.classes if name in self.model.photo_classes)
        return (*frame.notes, f"{note} Those cannot show the taught classes: {lost}." if lost else note)
