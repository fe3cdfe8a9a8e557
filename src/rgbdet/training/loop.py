"""The training loop, which is the same for every system and any number of devices."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from math import ceil
from time import monotonic
from typing import TYPE_CHECKING

import torch

from rgbdet.checkpoints.native import save_model
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.cluster import DistributedContext, Poll
from rgbdet.data.datasets.base import Dataset
from rgbdet.data.training_frames import TrainingFrames
from rgbdet.errors import InputError
from rgbdet.models.build import build_model
from rgbdet.models.image.stream import keep_features
from rgbdet.models.system import System
from rgbdet.training.batching import AccumulationSchedule, load_micro_batches
from rgbdet.training.feature_cache import FeatureCache
from rgbdet.training.monitor import monitor
from rgbdet.training.recipe import Recipe
from rgbdet.training.run_folder import RunFolder, TrainState
from rgbdet.training.start import starting_model
from rgbdet.training.step import NotFiniteError, Stepper
from rgbdet.training.validation import mean_aps, require_photos, validate

if TYPE_CHECKING:
    from lightning_fabric import Fabric

logger = logging.getLogger(__name__)


def fit(
    recipe: Recipe,
    training: Dataset,
    validation: Dataset,
    source: StoredModel | None,
    run: RunFolder,
    fabric: "Fabric",
    system: type[System] | None = None,
    mixed_in: Dataset | None = None,
) -> TrainState:
    """Trains a new run, or resumes it, and gives its final state. Every process of the job must call this.

    Args:
        recipe: with its overrides applied.
        training, validation: the frames to learn from, and those that choose the best weights.
        source: the model to start from, if any. A resumed run does not read it.
        run: the folder to write in.
        fabric: from `launch_fabric`.
        system: the model's class, if a user defined that.
        mixed_in: the dataset of `recipe.mix`.
    """
    context = DistributedContext.of(fabric)
    if run.has_weights:
        model = build_model(recipe.model, training.classes, system=system)
    else:
        model = starting_model(recipe, training, source, system)
    model.freeze(recipe.freeze)
    trained = model.trainable()
    stepper = Stepper(trained, recipe, AccumulationSchedule.make(recipe, len(training), context))
    photos = "required" if trained.needs_photo else "optional" if trained.image else "unused"
    frames = TrainingFrames(
        training,
        recipe.model.inputs,
        recipe.augment,
        photos,  # type: ignore[arg-type]
        recipe.seed,
        mixed_in,
        recipe.mix.share,
        recipe.mix.photo_variants,
    )
    if model.needs_photo:
        require_photos(validation)
    first = frames.typical_batch().to(context.device)
    keep_features(model, recipe.resources.feature_folder)
    stepper.cache = FeatureCache.if_it_fits(trained, frames, first, recipe.resources.feature_cache_gib)

    start = source.path if source else None
    datasets = {"training": training, "validation": validation, "mixed": mixed_in}
    with run.claim(recipe, datasets, start) if context.is_first else nullcontext():
        fabric.barrier()
        state = run.restore(model, stepper.optimizer)
        # Nothing may replace the state until every process has read it.
        fabric.barrier()
        state.step = ceil(state.step * state.batch_size / stepper.schedule.batch_size)
        state.batch_size = stepper.schedule.batch_size
        _describe(stepper, len(training), state)
        try:
            _run_steps(model.to(context.device), stepper, frames, validation, run, state)
        except NotFiniteError as error:
            names = ", ".join(map(frames.name, error.frames))
            raise InputError(
                f"The loss or its gradient is not finite at step {error.step + 1}, on the frames {names}. "
                "That step was not applied. Check their labels or lower learning_rate, "
                f"then start a new run{f' --from {run.last}' if run.last.exists() else ''}."
            ) from None
    return state


def _run_steps(
    model: System,
    stepper: Stepper,
    frames: TrainingFrames,
    validation: Dataset,
    run: RunFolder,
    state: TrainState,
) -> None:
    recipe, schedule, context = stepper.recipe, stepper.schedule, stepper.context
    count = min(recipe.validations, ceil(schedule.steps * schedule.batch_size / len(frames.dataset)))
    validation_steps = {ceil(schedule.steps * nth / count) for nth in range(1, count + 1)}
    poll, saved_at = Poll(context), monotonic()

    def save() -> None:
        nonlocal saved_at
        if context.is_first:
            run.save(model, stepper.optimizer, state)
        saved_at = monotonic()

    if not state.step:
        save()
    with (
        _interruption() as asked_to_stop,
        monitor(run.tensorboard, state.step, schedule.steps, is_shown=context.is_first) as shown,
        load_micro_batches(frames, schedule, state.step, recipe.resources.workers) as micro_batches,
    ):
        for step in range(state.step, schedule.steps):
            shown.stepped(step + 1, stepper.step(step, micro_batches), stepper.rate(step))
            state.step = step + 1
            if is_validated := state.step in validation_steps:
                stepper.check_last_step()
                summary = validate(model, validation, recipe.validation_frames, context)
                shown.validated(state.step, mean_aps(summary))
                if (score := sum(mean_aps(summary).values())) >= state.best_score:
                    state.best_score, state.best_summary = score, summary
                    if context.is_first:
                        save_model(model, run.best)
            # Saving checks the last step, which all processes must do together, so one clock decides.
            if is_due := context.is_first and monotonic() - saved_at > recipe.resources.save_every_seconds:
                saved_at = monotonic()
            must_stop, must_save = poll(asked_to_stop.is_set(), is_due)
            if is_validated or must_stop or must_save:
                stepper.check_last_step()
                # The state goes last: until it is written, resuming repeats this step and so these files.
                if context.is_first:
                    save_model(model, run.last)
                save()
            if must_stop and state.step < schedule.steps:
                logger.warning("Stopped and saved at step %d. Repeat the command to resume.", state.step)
                raise KeyboardInterrupt


def _describe(stepper: Stepper, frame_count: int, state: TrainState) -> None:
    schedule, context = stepper.schedule, stepper.context
    if state.step >= schedule.steps:
        logger.info("This run is already finished.")
        return
    verb = f"Resuming at step {state.step} of" if state.step else "Training for"
    each = f"{schedule.micro_batches} micro-batches x {schedule.micro_batch_size}"
    where = f"{context.device} in {'float32' if stepper.dtype == torch.float32 else 'bf16'}"
    steps = (
        f"{schedule.steps} steps of {schedule.batch_size} frames ({context.world_size} processes x {each})"
    )
    logger.info("%s %s, over %d frames, on %s.", verb, steps, frame_count, where)


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """Set by Ctrl-C or a scheduler's SIGTERM, so that the step can finish. A second one stops at once."""
    asked = threading.Event()

    def note(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, note) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
