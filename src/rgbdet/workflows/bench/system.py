"""One system's timings, through the code that detection and training run."""

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, repeat

import torch
from msgspec import structs

from rgbdet.checkpoints.load import read_model
from rgbdet.cluster import DistributedContext, is_out_of_memory
from rgbdet.data.training_frames import SampleKey
from rgbdet.detector import Detector
from rgbdet.fast.folding import autocast_to
from rgbdet.fast.inference import Inference, Precision
from rgbdet.frame import Frame
from rgbdet.geometry.batch import Batch
from rgbdet.models.build import build_model
from rgbdet.models.image.backbone import random_weights
from rgbdet.models.settings.architectures import GuidedSettings
from rgbdet.models.system import System
from rgbdet.training.batching import AccumulationSchedule
from rgbdet.training.feature_cache import FeatureCache
from rgbdet.training.micro_batch import with_folded_image
from rgbdet.training.recipe import Recipe, load_recipe
from rgbdet.training.step import Stepper
from rgbdet.workflows.bench import clocks
from rgbdet.workflows.bench.room import CLASSES, labelled_batch, render

BATCH = 16
SMALL_BATCH = 2
"""Of a training step without a GPU, unless all is asked for."""

# In seconds: a CPU's slowest batch that is run, and the time for a row's repeats. They keep a run to minutes.
_LONGEST_BATCH, _BUDGET = 4.0, 2.0


@dataclass(frozen=True)
class Timing:
    """Times are milliseconds a batch."""

    system: str
    work: str
    batch: int
    ms: float | None = None
    """From a batch on the device to boxes on the host, or a whole training step."""
    from_arrays_ms: float | None = None
    """From a camera's arrays to `Boxes`."""
    first_ms: float | None = None
    peak_mib: float | None = None
    precision: str | None = None
    runs: int = 0
    stages: dict[str, float] = field(default_factory=dict)
    skipped: str | None = None


def untrained(name: str, overrides: Sequence[str] = ()) -> tuple[Recipe, System]:
    """A recipe, and its model with seeded random weights. Nothing is downloaded."""
    if name in ("bundled", "bundled-fast"):
        recipe = load_recipe("bundled", overrides, read_model(name).settings)
    else:
        recipe = load_recipe(name, overrides)
    torch.manual_seed(0)
    with random_weights():
        return recipe, build_model(recipe.model, CLASSES).eval()


class SystemBench:
    """Times one recipe's untrained model on a rendered frame."""

    def __init__(
        self, name: str, device: torch.device, precision: Precision, is_full: bool, overrides: Sequence[str]
    ) -> None:
        self.name, self.device, self.precision = name, device, precision
        self.is_full = is_full or device.type == "cuda"
        self.recipe, self.model = untrained(name, overrides)
        self.arrays = render()
        self.median = partial(clocks.median_seconds, device=device, budget=_BUDGET * (10 if is_full else 1))

    def timings(self) -> list[Timing]:
        """Three rows: inference on one frame, inference on a batch, and a training step."""
        one = self._tried(self._inference, "inference", 1)
        if self.is_full or (one.ms and one.ms * BATCH < 1000 * _LONGEST_BATCH):
            many = self._tried(self._inference, "inference", BATCH)
        else:
            many = Timing(self.name, "inference", BATCH, skipped="slow without a GPU; --full runs it")
        return [one, many, self._tried(self._training, "training", BATCH if self.is_full else SMALL_BATCH)]

    def _tried(self, measure: Callable[[Timing], Timing], work: str, size: int) -> Timing:
        blank = Timing(self.name, work, size)
        gc.collect()
        clocks.forget_peak(self.device)
        try:
            return measure(blank)
        except Exception as error:
            if is_out_of_memory(error):
                return replace(blank, skipped="out of memory")
            raise

    def _warm_up(self, work: Callable[[], None]) -> None:
        """A GPU's second call captures a graph, and its third checks the replay."""
        for _ in range(2 if self.device.type == "cuda" else 0):
            work()

    def _batch(self, size: int) -> Batch:
        inputs, with_photo = self.model.settings.inputs, self.model.image is not None
        return labelled_batch(Frame(*self.arrays), inputs, size, with_photo=with_photo).to(self.device)

    def _inference(self, blank: Timing) -> Timing:
        detector = Detector(self.model.to(self.device), precision=self.precision)
        inference = detector.infer
        assert isinstance(inference, Inference)
        size = min(blank.batch, detector.batch_size)
        batch = self._batch(size)._replace(truth=None)

        def infer() -> None:
            for _ in range(blank.batch // size):
                inference(batch)

        first = clocks.seconds_of(infer, self.device)
        self._warm_up(infer)
        seconds, runs = self.median(infer)
        peak = clocks.peak_mib(self.device)
        from_arrays, _ = self.median(lambda: detector(Frame(*self.arrays) for _ in range(blank.batch)))
        stages = clocks.stage_shares(partial(_infer_in_stages, inference, batch), self.device)
        timing = _filled(blank, seconds, first, runs, peak, inference.precision)
        return replace(timing, from_arrays_ms=1000 * from_arrays, stages=stages)

    def _training(self, blank: Timing) -> Timing:
        recipe = structs.replace(self.recipe, batch_size=blank.batch)
        plan = AccumulationSchedule.make(recipe, blank.batch, DistributedContext(self.device))
        stepper = Stepper(self.model, recipe, plan)
        settings, size = self.model.settings, stepper.schedule.micro_batch_size
        # The maps of DeMF's encoder are too large to keep for a whole dataset.
        is_kept = isinstance(settings, GuidedSettings) or not settings.stores_backbone
        if self.model.image and not self.model.is_2d and is_kept:
            stepper.cache = FeatureCache(self.model.image, settings.inputs.pad_to)
        batch, keys = self._batch(size), [SampleKey(frame, 0) for frame in range(size)]
        passes, numbers = repeat((batch, keys)), count()

        def step() -> None:
            stepper.step(next(numbers), passes)

        first = clocks.seconds_of(step, self.device)
        self._warm_up(step)
        seconds, runs = self.median(step)
        stepper.check_last_step()
        peak, dtype = clocks.peak_mib(self.device), stepper.dtype
        with stepper.autocast():
            batch = stepper.cache.attach(batch, keys) if stepper.cache else batch
        work = partial(_train_in_stages, stepper, with_folded_image(self.model, dtype), batch)
        stages = clocks.stage_shares(work, self.device)
        return replace(
            _filled(blank, seconds, first, runs, peak, str(dtype).removeprefix("torch.")), stages=stages
        )


def _filled(
    blank: Timing, seconds: float, first: float, runs: int, peak: float | None, precision: str
) -> Timing:
    return replace(
        blank, ms=1000 * seconds, first_ms=1000 * first, runs=runs, peak_mib=peak, precision=precision
    )


def _infer_in_stages(inference: Inference, batch: Batch, mark: clocks.Mark) -> None:
    model = inference.copy
    with torch.inference_mode(), ExitStack() as hooks:
        for name, part in model.named_children():
            if name in ("backbone", "neck"):
                hooks.enter_context(part.register_forward_hook(lambda *_: mark("points")))
        with autocast_to(inference.dtype, batch.images.device):
            if model.image:
                batch = model.image.with_frozen(batch)
                mark("image")
            outputs = model(batch)
        mark("heads")
        model.decode(outputs, batch)
        mark("boxes")


def _train_in_stages(stepper: Stepper, model: System, batch: Batch, mark: clocks.Mark) -> None:
    with stepper.autocast():
        outputs = model(batch)
    mark("forward")
    loss = torch.stack(list(model.losses(outputs, batch).values())).sum()
    mark("losses")
    loss.backward()
    mark("backward")
    stepper.optimizer.step()
    mark("update")
