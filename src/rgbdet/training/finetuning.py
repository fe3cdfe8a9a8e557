"""What comes before the training loop when a run keeps a model's classes, or its labels include clicks."""

import logging
from dataclasses import dataclass, replace

from msgspec import structs

from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.native import save_model
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.cluster import DistributedContext
from rgbdet.data.datasets.base import Dataset
from rgbdet.data.datasets.relabelled import Relabelled
from rgbdet.data.datasets.splits import frames_of_split
from rgbdet.detector import Detector
from rgbdet.errors import InputError
from rgbdet.io.class_names import find_spelling
from rgbdet.models.settings.architectures import DenseVoteNetSettings
from rgbdet.models.system import System
from rgbdet.training.completion import Completed, Completer
from rgbdet.training.recipe import Recipe
from rgbdet.training.run_folder import RunFolder, TrainState
from rgbdet.training.teaching import taught_settings, teach
from rgbdet.training.validation import validate

logger = logging.getLogger(__name__)

_REFINER_STEPS = 150
"""The default `min_steps` where only a refiner trains, which starts from one that knows many shapes."""


@dataclass(frozen=True)
class Job:
    """The arguments of `fit`."""

    recipe: Recipe
    source: StoredModel | None
    training: Dataset
    validation: Dataset | None
    """None only for a frozen network that is taught by clicks alone."""
    mixed_in: Dataset | None = None
    has_steps: bool = True
    """If not, `source` is the finished model, and `save_taught` takes the place of `fit`."""

    @property
    def datasets(self) -> dict[str, Dataset | None]:
        """As `RunFolder.claim` takes them."""
        return {"training": self.training, "validation": self.validation, "mixed": self.mixed_in}


def plan_job(recipe: Recipe, source: StoredModel | None, layout: Dataset, *, has_own_length: bool) -> Job:
    """Splits the frames, and decides whether the network stays frozen.

    Args:
        source: None on resuming.
        has_own_length: the user has chosen the number of steps.
    """
    is_frozen = _is_frozen(recipe, source, layout)
    if not is_frozen or any(len(layout.boxes(index)) for index in range(len(layout))):
        if is_frozen and not has_own_length:
            recipe = structs.replace(recipe, min_steps=_REFINER_STEPS)
        return Job(recipe, source, layout.select("train"), layout.select("val"))
    # Clicks are few, and there is nothing to choose by validation, so none is set aside unasked.
    is_split = layout.split_is_stated and frames_of_split("val", layout.names, layout.splits)
    training = layout.select("train" if layout.split_is_stated else "all")
    return Job(recipe, source, training, layout.select("val") if is_split else None, has_steps=False)


def _is_frozen(recipe: Recipe, source: StoredModel | None, layout: Dataset) -> bool:
    """Whether the classes are taught as prototypes. Otherwise the whole network trains."""
    model = recipe.model
    if not (isinstance(model, DenseVoteNetSettings) and recipe.keep_classes):
        return False
    if source is None:
        return model.taught is not None
    if recipe.whole_model or recipe.freeze or recipe.mix.dataset or model.system:
        return False
    if not (model.naming and model.refiner and isinstance(source.settings, DenseVoteNetSettings)):
        return False
    return model == structs.replace(source.settings, taught=None) and layout.frame(0).color is not None


def complete_job(
    job: Job, layout: Dataset, run: RunFolder, context: DistributedContext, system: type[System] | None
) -> Job:
    """The job with 3D boxes for its clicks and, if it keeps classes, with the starting model's.

    A new run stores those labels and the clicks' pictures, and a resumed one reads them back.
    """
    recipe, source, is_frozen = job.recipe, job.source, _is_frozen(job.recipe, job.source, layout)
    completer = None if run.has_weights else _complete_labels(job, is_frozen, context, system)
    completed = completer.completed if completer else _stored_labels(run)
    classes, training = completed.classes, completed.applied_to(job.training)
    own = [classes[index] for name in layout.classes if (index := find_spelling(name, classes)) is not None]
    validation = job.validation and Relabelled(completed.applied_to(job.validation), list(dict.fromkeys(own)))
    labels = sorted(
        {label for index in range(len(training)) for label in training.boxes(index).class_ids.tolist()}
    )
    if is_frozen and source and labels:
        taught = taught_settings(source, labels, len(classes) if job.has_steps else None)
        recipe = structs.replace(recipe, model=structs.replace(recipe.model, taught=taught))
    mixed_in = job.mixed_in and _with_unlabelled(job.mixed_in, classes, own)
    job = replace(job, recipe=recipe, training=training, validation=validation, mixed_in=mixed_in)
    if completer is None:
        return job
    if context.is_first:
        with run.claim(recipe, job.datasets, source.path if source else None):
            completed.save(run.labels)
            completer.save_pictures(run.clicks)
    if not labels:
        raise InputError(f"The training frames of {layout.root} have no box to learn from. Label some.")
    if is_frozen and source:
        names = ", ".join(classes[label] for label in labels)
        logger.info("Teaching %s. The network stays frozen, and keeps its classes.", names)
        job = replace(job, source=teach(source, recipe, training, labels, context.device))
    return job


def _complete_labels(
    job: Job, is_frozen: bool, context: DistributedContext, system: type[System] | None
) -> Completer:
    """Lifts the clicks and, if the whole network trains, labels the old classes that the user did not."""
    labeller, training = job.source or read_model(None), job.training
    old = labeller.classes if job.recipe.keep_classes else ()
    if is_frozen and isinstance(settings := labeller.settings, DenseVoteNetSettings) and settings.refiner:
        # A click may be on any candidate, and not only on one of the best.
        refiner = structs.replace(settings.refiner, count=settings.points.candidates.count)
        labeller = replace(labeller, settings=structs.replace(settings, refiner=refiner))
    model = labeller.build(system).to(context.device)
    detector = Detector(model, str(labeller.path), precision=None if system else "auto")
    completer = Completer(detector, training.classes, keeps_classes=job.recipe.keep_classes)
    unlabelled = []
    if old and not is_frozen:
        labelled = {label for index in range(len(training)) for label in training.boxes(index).labels}
        labelled |= {click.label for index in range(len(training)) for click in training.clicks(index)}
        unlabelled = [name for name in old if find_spelling(name, list(labelled)) is None]
    if unlabelled:
        logger.info("The starting model labels its %d other classes in the frames.", len(unlabelled))
    completer.add(training, unlabelled)
    if job.validation:
        completer.add(job.validation)
    return completer


def _stored_labels(run: RunFolder) -> Completed:
    if not run.labels.is_file():
        raise InputError(f"{run.path} holds another run, which has no {run.labels.name}. Choose a new --out.")
    return Completed.read(run.labels)


def _with_unlabelled(mixed_in: Dataset, classes: tuple[str, ...], own: list[str]) -> Dataset:
    """The second dataset, in which the kept classes that it does not have are not background."""
    others = [name for name in classes if name not in (*own, *mixed_in.classes)]
    every = map(mixed_in.boxes, range(len(mixed_in)))
    return Relabelled(
        mixed_in, classes, [replace(each, unlabelled=(*each.unlabelled, *others)) for each in every]
    )


def save_taught(job: Job, run: RunFolder, context: DistributedContext) -> TrainState:
    """Finishes a run that has no steps: scores its model if there are frames for that, and saves it."""
    is_finished = run.has_weights
    model = (read_model(run.last) if is_finished or job.source is None else job.source).build()
    summary = job.validation and validate(
        model.to(context.device), job.validation, job.recipe.validation_frames, context
    )
    state = TrainState(best_summary=summary or None)
    if not context.is_first:
        return state
    with run.claim(job.recipe, job.datasets, job.source.path if job.source else None):
        if is_finished:
            logger.info("This run is already finished.")
        run.save(model, None, state)
        for path in (run.last, run.best):
            save_model(model, path)
    return state
