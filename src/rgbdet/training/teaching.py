"""Adding classes to a frozen network, by a prototype for each that is fitted to a few labelled objects."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rgbdet import ops
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.data.datasets.base import Dataset
from rgbdet.data.sample import collate
from rgbdet.data.training_frames import AugmentSettings, SampleKey, TrainingFrames
from rgbdet.geometry.batch import Batch
from rgbdet.models.dense.added import SLOPE, class_logits
from rgbdet.models.dense.head import padded_boxes
from rgbdet.models.dense.naming import SHARPNESS, Naming, pool_cues
from rgbdet.models.dense.voting import Candidates
from rgbdet.models.dense_votenet import DenseVoteNet
from rgbdet.models.heads.refiner import Refiner
from rgbdet.models.image.stream import keep_features
from rgbdet.models.settings.architectures import DenseVoteNetSettings
from rgbdet.models.settings.parts import TaughtClass, TaughtSettings
from rgbdet.progress import track
from rgbdet.training.completion import CLICKED
from rgbdet.training.feature_cache import FeatureCache
from rgbdet.training.recipe import Recipe

logger = logging.getLogger(__name__)

_FEW_FRAMES = 64
"""Up to so many frames are each seen a second time, mirrored and recoloured."""
_MIN_MATCH = 0.2
"""A candidate whose seeds have this IoU with an object's is an example of it."""
_MAX_STRAY = 0.15
"""A candidate with a smaller share of its seeds on a class's objects is an example of something else."""
_CLICK_WEIGHT = 3.0
"""Of the photo right under a click, beside its object's candidates, which may hold its surroundings too."""
_BIAS = -0.4
"""Of a class's logit, before its own examples correct it."""
_USUAL_LOGIT = 4.5
"""The bias is lowered until the mean example has at most this, so that a distinctive class is strict."""
_BIAS_STIFFNESS, _PROTOTYPE_STIFFNESS = 4.0, 3.0
"""The weights of the squared corrections. A few frames then change little, and many frames much."""
_NEVER = -100.0
"""The bias of a class with no example."""


class Examples(NamedTuple):
    """N descriptors from the training frames, for K classes."""

    descriptors: Tensor
    quality_logits: Tensor
    frames: Tensor
    positives: Tensor
    """(N, K) weights, which sum to 1 over each object's examples."""
    negatives: Tensor
    """(N, K) weights: a candidate's quality, as one that scores little does little harm."""
    clicks: Tensor
    """(N, K) weights of the rows that are not candidates, but the places that were clicked."""


def taught_settings(
    source: StoredModel, labels: Sequence[int], refiner_classes: int | None
) -> TaughtSettings:
    """What `source` was taught before, and now the classes at the indices `labels`.

    With `refiner_classes`, the number of all the classes, these get a refiner of their own.
    """
    assert isinstance(source.settings, DenseVoteNetSettings)
    earlier = source.settings.taught or TaughtSettings(len(source.classes), [])
    classes = [each for each in earlier.classes if each.label not in labels]
    classes += [TaughtClass(label, len(earlier.refiners) if refiner_classes else None) for label in labels]
    refiners = [*earlier.refiners, refiner_classes] if refiner_classes else earlier.refiners
    return TaughtSettings(earlier.network_classes, classes, refiners)


def teach(
    source: StoredModel, recipe: Recipe, dataset: Dataset, labels: Sequence[int], device: torch.device
) -> StoredModel:
    """The model of `recipe`, with the network of `source` and a prototype for each of `labels`.

    The dataset has the new model's classes. A new refiner starts as a copy of the network's.
    """
    network = source.build().to(device)
    assert isinstance(network, DenseVoteNet) and network.naming
    assert isinstance(recipe.model, DenseVoteNetSettings) and recipe.model.taught
    examples = _collect_examples(network, recipe, dataset, labels)
    rows = {}
    if network.added:
        earlier = zip(network.added.taught, network.added.prototypes, network.added.biases, strict=True)
        rows = {each.label: (prototype, bias) for each, prototype, bias in earlier}
    for column, label in enumerate(labels):
        own = Examples(*examples[:3], *(weights[:, column] for weights in examples[3:]))
        rows[label] = _fit_class(network.naming, own)
        _warn_if_seldom_proposed(dataset, label, round(own.positives.sum().item()))
    prototypes, biases = zip(*(rows[each.label] for each in recipe.model.taught.classes), strict=True)
    tensors = {"added.prototypes": torch.stack(prototypes), "added.biases": torch.stack(biases)}
    if len(refiners := recipe.model.taught.refiners) > len(network.taught_refiners) and network.refiner:
        tensors |= _copy_refiner(network.refiner, refiners[-1], f"taught_refiners.{len(refiners) - 1}.")
    tensors = source.tensors | {key: tensor.cpu() for key, tensor in tensors.items()}
    return replace(source, settings=recipe.model, classes=dataset.classes, tensors=tensors)


def _warn_if_seldom_proposed(dataset: Dataset, label: int, proposed: int) -> None:
    boxes = sum(int((dataset.boxes(index).class_ids == label).sum()) for index in range(len(dataset)))
    if proposed <= boxes / 2:
        logger.warning(
            "The network proposes only %d of the %d objects of %r, so it will miss others too. "
            "Add whole_model=true to train all of it.",
            *(proposed, boxes, dataset.classes[label]),
        )


def _copy_refiner(refiner: Refiner, class_count: int, prefix: str) -> dict[str, Tensor]:
    """The tensors of a refiner for `class_count` classes. The new classes' rows are the mean of the old."""
    tensors = refiner.state_dict(prefix=prefix)
    for key in ("of_class.weight", "classifier.weight", "classifier.bias"):
        old = tensors[prefix + key]
        tensors[prefix + key] = torch.cat([old, old.mean(0).expand(class_count - len(old), *old.shape[1:])])
    return tensors


@torch.no_grad()
def _collect_examples(
    model: DenseVoteNet, recipe: Recipe, dataset: Dataset, labels: Sequence[int]
) -> Examples:
    assert model.image and model.naming
    inputs = model.settings.inputs
    frames = TrainingFrames(dataset, inputs, AugmentSettings(), "optional", recipe.seed)
    keep_features(model, recipe.resources.feature_folder)
    cache, device = FeatureCache(model.image, inputs.pad_to, 0), next(model.parameters()).device
    variants, rng = 2 if len(dataset) <= _FEW_FRAMES else 1, np.random.default_rng(recipe.seed)
    keys = [SampleKey(index, variant) for index in range(len(dataset)) for variant in range(variants)]
    parts = []
    for key in track(keys, "Teaching", len(keys)):
        batch = collate([frames.view(key, inputs.points, rng)], inputs.pad_to).to(device)
        batch = cache.attach(batch, [key]) if batch.images.numel() else batch
        outputs = model(batch._replace(truth=None))
        assert isinstance(outputs.candidates, Candidates)
        descriptors, is_seen = (part[0] for part in model.naming.describe(outputs, batch))
        quality = outputs.predictions[-1].objectness_logits.diff()[0, :, 0]
        positives, is_other = _match(outputs.candidates.weights[0], outputs.seeds.positions, batch, labels)
        weights = positives / variants, is_other * quality.sigmoid()[:, None] / variants
        part = Examples(descriptors, quality, torch.full_like(quality, key.frame), *weights, 0 * positives)
        parts.append(Examples(*(column[is_seen] for column in part)))
        if (points := dataset.boxes(key.frame).data.get(CLICKED)) is not None and batch.frozen_maps:
            parts += _at_clicks(model.naming, batch, points, labels, key.frame, 1 / variants)
    return Examples(*(torch.cat(columns) for columns in zip(*parts, strict=True)))


def _at_clicks(
    naming: Naming, batch: Batch, points: np.ndarray, labels: Sequence[int], frame: int, weight: float
) -> list[Examples]:
    """The examples at the (T, 3) points that were clicked on a frame's boxes, if any were."""
    if not (rows := np.flatnonzero(np.isfinite(points[:, 0])).tolist()):
        return []
    assert batch.truth is not None
    places, weights = batch.points.new_tensor(points[rows]), torch.eye(len(rows)).to(batch.points)
    cues, _ = pool_cues(batch, places[None], weights[None], batch.truth.boxes[:, rows])
    clicks = weight * (batch.truth.labels[0, rows, None] == batch.truth.labels.new_tensor(labels))
    zeros = torch.zeros_like(clicks)
    return [Examples(naming(cues[0]), zeros[:, 0], zeros[:, 0] + frame, zeros, zeros, clicks)]


def _match(members: Tensor, seeds: Tensor, batch: Batch, labels: Sequence[int]) -> tuple[Tensor, Tensor]:
    """`Examples.positives` of one frame's candidates, and which are surely of another class: both (M, K).

    They are matched by their (M, S) `members`, since the network's box for a new shape may be poor.
    """
    truth = batch.truth
    assert truth is not None
    holds = ops.points_in_boxes(seeds, padded_boxes(truth.boxes))[0].to(members.dtype)
    shared, sizes = members @ holds.T, members.sum(1, keepdim=True).clamp(min=1e-6)
    overlaps = shared / (sizes + holds.sum(1) - shared)
    # Cubed, so that an object's best candidate outweighs those that hold only a part of it.
    examples = functional.normalize((overlaps * (overlaps > _MIN_MATCH)) ** 3, p=1, dim=0)
    wanted = torch.tensor(labels, device=members.device)
    is_of_class = (truth.labels[0, :, None] == wanted).to(members.dtype)
    is_other = (shared / sizes) @ is_of_class < _MAX_STRAY
    is_other &= ~truth.is_unlabelled(wanted[None])
    is_other &= (members @ truth.is_ignored(seeds).T.to(members.dtype)) / sizes < _MAX_STRAY
    positives = examples @ is_of_class
    return positives, is_other & (positives == 0)


def _fit_class(naming: Naming, examples: Examples) -> tuple[Tensor, Tensor]:
    """One class's (C,) prototype and its bias: its examples' mean, corrected by logistic regression."""
    descriptors, quality_logits, frames, positives, negatives, clicks = examples
    weights = positives + _CLICK_WEIGHT * clicks
    if not weights.any():
        return descriptors.new_zeros(descriptors.shape[1]), descriptors.new_tensor(_NEVER)
    total = weights @ descriptors
    prototype = functional.normalize(total, dim=0)
    log_odds = naming.log_odds(descriptors, prototype[None])[:, 0]
    # Each frame is judged by the other frames' mean, as a new frame will be.
    labelled = frames[weights > 0].unique()
    for frame in labelled if len(labelled) > 1 else ():
        own = frames == frame
        others = functional.normalize(total - weights[own] @ descriptors[own], dim=0)
        log_odds[own] += SHARPNESS * descriptors[own] @ (others - prototype)

    bias = min(_BIAS, _USUAL_LOGIT - SLOPE * (weights @ log_odds / weights.sum()).item())
    correction = descriptors.new_zeros(len(prototype) + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([correction], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        turn, shift = correction[:-1], correction[-1]
        logits = class_logits(log_odds, quality_logits, bias + shift) + descriptors @ turn
        value = positives @ functional.softplus(-logits) + negatives @ functional.softplus(logits)
        value = value + _PROTOTYPE_STIFFNESS * turn.square().sum() + _BIAS_STIFFNESS * shift.square()
        value.backward()
        return value

    optimizer.step(loss)
    turn, shift = correction.detach()[:-1], correction.detach()[-1]
    return prototype + turn / (SLOPE * SHARPNESS), bias + shift
