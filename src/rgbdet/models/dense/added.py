"""Classes that the network was not trained on: taught from a few examples, or typed as a name."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.dense.naming import Naming
from rgbdet.models.dense.selection import distinct_objects
from rgbdet.models.dense.typed import TypedNames
from rgbdet.models.dense.voting import Candidates
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.refiner import Refined, Refiner
from rgbdet.models.heads.selection import may_reach, rescore, top_k
from rgbdet.models.settings.parts import SelectionSettings, TaughtClass
from rgbdet.models.system import Detections
from rgbdet.models.votenet import VoteOutputs

SLOPE = 0.7
"""From a candidate's log odds of being of an added class to its logit."""
_QUALITY_WEIGHT = 0.5
"""Of the log of a candidate's quality, in that logit. The network underrates things that it never learnt."""
_TYPED_BIAS = 0.7
"""With this, at most about one frame in twenty that lacks a thing has a box at the default threshold."""
_MAX_BOXES = 32
"""The most objects of added classes in a frame, for each refiner."""
_SAME_SEEDS = 0.2
"""The cosine of memberships for NMS. It is strict, as the network cuts unfamiliar things in parts."""
_MAX_LOGIT = 30
"""Keeps a sum of odds finite."""


class Added(NamedTuple):
    """The added classes' part of a forward pass."""

    stages: list[tuple[Detections, Refined | None]]
    """For each refiner's classes, their best boxes before and after it, with a score for each added class."""
    taken: Tensor
    """(B, M) the probability that each candidate is of a taught class."""
    vectors: Tensor | None
    """(B, M, 768) the candidates in SigLIP's text space, if there are typed names."""


def class_logits(log_odds: Tensor, quality_logits: Tensor, biases: Tensor | float) -> Tensor:
    """Candidates' logits for added classes, from `Naming.log_odds`. The arguments broadcast."""
    return SLOPE * log_odds + _QUALITY_WEIGHT * functional.logsigmoid(quality_logits) + biases


class AddedClasses(nn.Module):
    """Scores the candidates for N added classes, and gives the best their own pass through a refiner.

    A taught class takes its objects from the network's own classes. A typed name leaves their scores alone.

    Args:
        taught: each taught class's label and refiner.
        width: of a descriptor.
        typed: the typed names, which come after the taught classes.
    """

    prototypes: Tensor
    """(taught, C)"""
    biases: Tensor
    """(taught,)"""
    labels: Tensor
    """(N,) indices among the model's classes."""
    groups: Tensor
    """(len(refiner_ids), N): which classes each refiner serves."""

    def __init__(self, taught: Sequence[TaughtClass], width: int, typed: TypedNames | None = None) -> None:
        super().__init__()
        self.taught, self.typed = list(taught), typed
        classes = [*taught, *map(TaughtClass, typed.labels if typed else ())]
        self.refiner_ids = list(dict.fromkeys(each.refiner for each in classes))
        groups = [[each.refiner == own for each in classes] for own in self.refiner_ids]
        self.register_buffer("prototypes", torch.zeros(len(taught), width))
        self.register_buffer("biases", torch.zeros(len(taught)))
        self.register_buffer("labels", torch.tensor([each.label for each in classes]), persistent=False)
        self.register_buffer("groups", torch.tensor(groups), persistent=False)

    def with_names(self, names: Sequence[str], labels: Sequence[int], naming: Naming) -> "AddedClasses":
        """These classes, and then typed `names` with these `labels`."""
        if self.typed:
            names, labels = [*self.typed.names, *names], [*self.typed.labels, *labels]
        added = AddedClasses(self.taught, len(naming.mean), TypedNames(names, labels, naming))
        added.prototypes, added.biases = self.prototypes, self.biases
        return added.to(naming.mean.device)

    def forward(
        self, outputs: VoteOutputs, batch: Batch, naming: Naming, refiners: Sequence[Refiner | None]
    ) -> Added:
        """Finds the classes among the candidates, with one of `refiners` for each of `refiner_ids`."""
        candidates, prediction = outputs.candidates, outputs.predictions[-1]
        assert isinstance(candidates, Candidates)
        descriptors, is_seen = naming.describe(outputs, batch)
        parts, taken, vectors = [], descriptors.new_zeros(is_seen.shape), None
        if self.taught:
            log_odds = naming.log_odds(descriptors, self.prototypes)
            scores, taken = self._score_taught(log_odds, is_seen, prediction)
            parts.append(scores)
        if self.typed:
            log_odds, vectors = self.typed(outputs, batch, naming, descriptors)
            logits = class_logits(log_odds, prediction.objectness_logits.diff(), _TYPED_BIAS)
            parts.append(logits.sigmoid() * is_seen[..., None])
        scores = torch.cat(parts, dim=-1)
        stages = [
            self._refine(scores * is_own, prediction, candidates, refiner_id, refiner, batch)
            for refiner_id, refiner, is_own in zip(self.refiner_ids, refiners, self.groups, strict=True)
        ]
        return Added(stages, taken, vectors)

    def _score_taught(
        self, log_odds: Tensor, is_seen: Tensor, prediction: Prediction
    ) -> tuple[Tensor, Tensor]:
        """(B, M, taught) scores and `Added.taken`. The classes share a softmax with "none of them"."""
        quality_logits = prediction.objectness_logits.diff()
        odds = class_logits(log_odds, quality_logits, self.biases).clamp(max=_MAX_LOGIT).exp()
        odds = odds * is_seen[..., None]
        shares = odds / (1 + odds.sum(-1, keepdim=True))
        taken = shares.sum(-1)
        # A class that the network has too keeps what the network finds. The others read the padding.
        own = functional.pad(prediction.class_logits.softmax(-1) * quality_logits.sigmoid(), (0, 1))
        own = own[..., self.labels[: len(self.taught)].clamp(max=own.shape[-1] - 1)]
        return shares + (1 - taken[..., None]) * own, taken

    def _refine(
        self,
        scores: Tensor,
        prediction: Prediction,
        candidates: Candidates,
        refiner_id: int | None,
        refiner: Refiner | None,
        batch: Batch,
    ) -> tuple[Detections, Refined | None]:
        """The best distinct candidates by their (B, M, N) scores, and what the refiner makes of them."""
        found = distinct_objects(prediction.boxes, scores, scores.amax(-1), candidates, 0, _SAME_SEEDS)
        found = top_k(found, min(_MAX_BOXES, scores.shape[1]))
        if refiner is None:
            return found, None
        assert found.candidates is not None
        if refiner_id is None:
            # The network's refiner knows only the network's classes, so it is told the nearest of those.
            labels = prediction.class_logits.argmax(-1).gather(1, found.candidates)
        else:
            # A box with no score may name a class that was taught after this refiner.
            labels = self.labels[found.scores.argmax(-1)].clamp(max=refiner.of_class.num_embeddings - 1)
        wanted = may_reach(found, batch.min_score)
        return found, refiner.refine(found.boxes, labels, batch.points, None, wanted)

    def join(
        self, found: Detections, added: Added, class_count: int, settings: SelectionSettings
    ) -> Detections:
        """The network's own detections, then rows for the added classes, with `class_count` columns."""
        assert found.candidates is not None
        placement = self.labels[:, None] == torch.arange(class_count, device=self.labels.device)
        padding = (0, class_count - found.scores.shape[-1])
        left = 1 - ops.gather_rows(added.taken[..., None], found.candidates)
        kept = functional.pad(found.kept, padding) & ~placement.any(0)
        parts = [found._replace(scores=functional.pad(found.scores * left, padding) * kept, kept=kept)]
        for (part, refined), is_own in zip(added.stages, self.groups, strict=True):
            if refined:
                # The refiner has no opinion on these classes, so it is made to agree with the first stage.
                agreeing = refined._replace(class_logits=part.scores.clamp(min=1e-20).log())
                part = rescore(part, agreeing, settings)
            scores = (part.scores[..., None] * placement).sum(-2)
            kept = part.kept[..., :1] & (placement & is_own[:, None]).any(0)
            parts.append(part._replace(scores=scores * kept, kept=kept))
        boxes, scores, kept, candidates = (
            torch.cat(each, dim=1) for each in zip(*(part[:4] for part in parts), strict=True)
        )
        features = None if added.vectors is None else ops.gather_rows(added.vectors, candidates)
        return Detections(boxes, scores, kept, candidates, features)
