"""Every seed votes for its object's class and box. Votes that agree are grouped into candidates."""

from math import log
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.dense.seeds import Seeds, ranges_of
from rgbdet.models.heads.codings import Solid
from rgbdet.models.layers import ExactLinear, NormedLinear, no_autocast, normed_mlp
from rgbdet.models.settings.parts import AbstractionSettings

SURE_MEMBER = 0.55
"""A seed with this probability of lying on a candidate's object bounds that object."""
_OUTLINE_SEEDS = 64
"""How many of a candidate's members the head measures its box against."""
_KEY_WIDTH = 32
_CLASS_DISTANCE = 2.0
"""In matrix NMS, votes for different classes count as this far apart, in squared reaches."""
_DUPLICATE_SHARE = 0.02
"""An exact duplicate keeps this share of its score, so that it can still outrank a background seed."""
_USUAL_SIZE = 0.2
"""Of an object, as a share of its distance. Sizes start there."""


class Votes(NamedTuple):
    """What each of (B, S) seeds says of the object that it lies on."""

    positions: Tensor
    """(B, S, 3) its centre."""
    features: Tensor
    shapes: Tensor
    """(B, S, 8) the rest of its box, in the solid coding. These can be averaged."""
    radii: Tensor
    """(B, S, 1) half of that box's diagonal, without a gradient."""
    class_logits: Tensor
    """(B, S, classes + 1); the last is background."""
    keys: Tensor
    """(B, S, K) vectors that lie close together for the seeds of one object."""


class Outline(NamedTuple):
    """Some of the members of (B, M) candidates, spread over each one's object."""

    positions: Tensor
    """(B, M, K, 3)"""
    weights: Tensor
    """(B, M, K) the probability that each is a member."""


class Candidates(NamedTuple):
    """(B, M) groups of votes, each around one of them, its leader."""

    positions: Tensor
    """(B, M, 3) the centres of `boxes`."""
    features: Tensor
    boxes: Tensor
    """(B, M, 7) the mean of each group's votes."""
    class_priors: Tensor
    """(B, M, classes + 1) the mean of their probabilities."""
    leaders: Tensor
    """(B, M) indices of seeds."""
    member_logits: Tensor
    """(B, M, S): whether each seed lies on the candidate's object."""
    weights: Tensor
    """(B, M, S) those as probabilities, without a gradient."""

    @property
    def class_log_priors(self) -> Tensor:
        """(B, M, classes) the log of `class_priors`, without the background."""
        return (self.class_priors[..., :-1] + 1e-4).log()

    def outline(self, seeds: Seeds) -> Outline:
        """Each one's first sure members. Seeds are in furthest-point order, so those are well spread."""
        count = self.weights.shape[-1]
        lateness = torch.linspace(0, 0.01, count, device=self.weights.device)
        ranks = self.weights.clamp(max=SURE_MEMBER) - lateness
        index = ranks.topk(min(_OUTLINE_SEEDS, count), sorted=False).indices
        return Outline(ops.gather_rows(seeds.positions, index), self.weights.gather(-1, index))


class DenseVoting(nn.Module):
    """The votes, and their grouping."""

    def __init__(self, settings: AbstractionSettings, width: int, class_count: int) -> None:
        super().__init__()
        self.settings, self.coding = settings, Solid()
        self.hidden = NormedLinear(width, width)
        self.regressor = ExactLinear(width, self.coding.channels)
        self.classifier = ExactLinear(width, class_count + 1)
        self.keys = ExactLinear(width, _KEY_WIDTH)
        self.membership = nn.Parameter(torch.tensor([3.0, 1.0]))
        self.aggregation = normed_mlp(2 * width, *settings.widths)
        nn.init.normal_(self.regressor.weight, std=0.01)

    def forward(self, seeds: Seeds) -> Votes:
        """Each seed's vote for its object's centre, shape and class."""
        hidden = self.hidden(seeds.features)
        offsets, scales, angles = self.regressor(hidden).split((3, 2, 6), dim=-1)
        shapes = torch.cat([scales + ranges_of(seeds.positions).log() + log(_USUAL_SIZE), angles], dim=-1)
        # Offsets are in units of the object's own size, so that small objects are learnt as well as large.
        radii = self.coding.half_diagonal(shapes.detach())
        positions = seeds.positions + offsets * radii
        return Votes(positions, seeds.features, shapes, radii, self.classifier(hidden), self.keys(hidden) / 2)

    def propose(self, votes: Votes) -> Candidates:
        """Chooses the leaders by matrix NMS on the votes, and averages the votes that agree with each."""
        positions, probabilities = votes.positions.detach(), votes.class_logits.detach().softmax(-1)
        leaders = self._choose_leaders(positions, votes.radii, probabilities)
        centres, radii, keys = (ops.gather_rows(x, leaders) for x in (positions, votes.radii, votes.keys))
        apart = _pairwise_squares(centres, positions) / (radii * votes.radii.mT)
        bias, slope = self.membership
        member_logits = bias - slope * (8 * apart + 1).log() - _pairwise_squares(keys, votes.keys)
        weights = member_logits.detach().sigmoid()
        # Squared, so that the many doubtful seeds of a large neighbour do not outweigh a small object's few.
        shares = functional.normalize(weights.square() + 1e-12, p=1, dim=-1)
        summary = torch.cat([positions, votes.shapes.detach(), probabilities], dim=-1)
        with no_autocast(summary.device):
            code, priors = (shares @ summary).tensor_split([self.coding.channels], dim=-1)
        boxes = self.coding.decode(code, torch.zeros_like(centres))
        own = ops.gather_rows(votes.features, leaders)
        pooled = shares.to(votes.features.dtype) @ votes.features
        features = self.aggregation(torch.cat([own, pooled], dim=-1))
        return Candidates(boxes[..., :3], features, boxes, priors, leaders, member_logits, weights)

    def _choose_leaders(self, positions: Tensor, radii: Tensor, probabilities: Tensor) -> Tensor:
        """A vote's score decays with its similarity to any better vote: in place, size and class."""
        of_classes = probabilities[..., :-1]
        scores = (of_classes.sum(-1) * of_classes.amax(-1)).sqrt()
        # Sorted, the better votes are a triangle of the matrix.
        scores, order = scores.sort(descending=True)
        positions, radii, of_classes = (ops.gather_rows(x, order) for x in (positions, radii, of_classes))
        # Row j of the product is vote j's distance to every vote: in units of its own reach, and in class.
        left, right = _distance_factors(positions, positions)
        kinds = functional.normalize(of_classes, dim=-1) * _CLASS_DISTANCE**0.5
        left = torch.cat([left / (self.settings.radius * radii).square(), -kinds], dim=-1)
        is_not_better = scores.new_full((*scores.shape, scores.shape[1]), 1e4).triu_().add_(_CLASS_DISTANCE)
        with no_autocast(scores.device):
            nearest = is_not_better.baddbmm_(left, torch.cat([right, kinds], dim=-1).mT).amin(-1)
        similarity = 1 / (1 + nearest.square())
        decayed = scores * (1 + _DUPLICATE_SHARE - similarity)
        return order.gather(1, decayed.topk(min(self.settings.count, order.shape[1])).indices)


def _pairwise_squares(a: Tensor, b: Tensor) -> Tensor:
    """(B, M, S) squared distances between (B, M, C) and (B, S, C) rows."""
    left, right = _distance_factors(a, b)
    with no_autocast(a.device):
        return (left @ right.mT).clamp(min=0)


def _distance_factors(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Rows whose dot products are the squared distances between the rows of `a` and of `b`."""
    left = torch.cat([-2 * a, a.square().sum(-1, keepdim=True), torch.ones_like(a[..., :1])], dim=-1)
    return left, torch.cat([b, torch.ones_like(b[..., :1]), b.square().sum(-1, keepdim=True)], dim=-1)
