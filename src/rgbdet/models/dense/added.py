"""Classes that the network was not trained on: taught from a few examples, or typed as a name."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.dense.selection import distinct_objects
from rgbdet.models.dense.voting import Candidates
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.refiner import Refined, Refiner
from rgbdet.models.heads.selection import may_reach, rescore, top_k
from rgbdet.models.settings.parts import SelectionSettings, TaughtClass
from rgbdet.models.system import Detections

_BOXES = 32
"""The most objects of added classes in a frame, for each refiner."""
_SAME_SEEDS = 0.3
"""The cosine of memberships for NMS. It is strict, as the network cuts unfamiliar things in parts."""
_MAX_LOGIT = 30


class Added(NamedTuple):
    """The added classes' part of a forward pass."""

    stages: list[tuple[Detections, Refined | None]]
    """For each refiner's classes, their best boxes before and after it, with a score for each added class."""
    taken: Tensor
    """(B, M) the probability that each candidate is of a taught class."""
    descriptors: Tensor
    """(B, M, C)"""


class AddedClasses(nn.Module):
    """Scores the candidates for N added classes, and picks the best for their own pass through a refiner.

    Args:
        classes: each one's label and refiner.
        width: of a descriptor.
        typed: how many of the last are typed names. A taught class takes its objects from the network's own
            classes, and a typed one leaves their scores as they are.
    """

    prototypes: Tensor
    """(N, C)"""
    calibration: Tensor
    """(N, 3): the slope and bias from `Naming.log_odds` to a logit, and a boost to the quality's logit."""
    is_taught: Tensor
    labels: Tensor
    groups: Tensor

    def __init__(self, classes: Sequence[TaughtClass], width: int, typed: int = 0) -> None:
        super().__init__()
        self.classes, self.typed = list(classes), typed
        self.refiner_ids = list(dict.fromkeys(each.refiner for each in classes))
        self.register_buffer("prototypes", torch.zeros(len(classes), width))
        self.register_buffer("calibration", torch.zeros(len(classes), 3))
        derived = {
            "is_taught": torch.arange(len(classes)) < len(classes) - typed,
            "labels": torch.tensor([each.label for each in classes]),
            "groups": torch.tensor([[each.refiner == own for each in classes] for own in self.refiner_ids]),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    def scores(self, log_odds: Tensor, is_seen: Tensor, prediction: Prediction) -> tuple[Tensor, Tensor]:
        """(B, M, N) scores and `Added.taken`, from (B, M, N) log odds and (B, M) what the photo shows."""
        slope, bias, boost = self.calibration.unbind(-1)
        odds = (slope * log_odds + bias).clamp(max=_MAX_LOGIT).exp() * is_seen[..., None]
        # The taught classes share a softmax with "none of them". Each typed name is judged alone.
        shares = odds / (1 + (odds * self.is_taught).sum(-1, keepdim=True).where(self.is_taught, odds))
        taken = (shares * self.is_taught).sum(-1)
        # A class that the network has too keeps what the network finds.
        own = functional.pad(prediction.class_logits.softmax(-1), (0, 1))
        shares = shares + (1 - taken[..., None]) * own[..., self.labels.clamp(max=own.shape[-1] - 1)]
        return shares * (prediction.objectness_logits.diff() + boost).sigmoid(), taken

    def refine(
        self,
        scores: Tensor,
        prediction: Prediction,
        candidates: Candidates,
        refiners: Sequence[Refiner | None],
        batch: Batch,
    ) -> list[tuple[Detections, Refined | None]]:
        """`Added.stages`, with one of `refiners` for each of `refiner_ids`."""
        stages = []
        for refiner_id, refiner, is_own in zip(self.refiner_ids, refiners, self.groups, strict=True):
            own = scores * is_own
            found = distinct_objects(prediction.boxes, own, own.amax(-1), candidates, 0, _SAME_SEEDS)
            found = top_k(found, min(_BOXES, own.shape[1]))
            assert found.candidates is not None
            # The network's refiner knows only the network's classes, so it is told the nearest of those.
            nearest = prediction.class_logits.argmax(-1).gather(1, found.candidates)
            labels = nearest if refiner_id is None else self.labels[found.scores.argmax(-1)]
            labels = labels.clamp(max=refiner.of_class.num_embeddings - 1) if refiner else labels
            wanted = may_reach(found, batch.min_score)
            refined = refiner.refine(found.boxes, labels, batch.points, None, wanted) if refiner else None
            stages.append((found, refined))
        return stages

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
        return Detections(
            *(torch.cat(each, dim=1) for each in zip(*(part[:4] for part in parts), strict=True))
        )
