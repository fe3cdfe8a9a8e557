"""Describing each candidate by the photo and its size, in a space where a class is one direction.

A descriptor is the frozen backbone's last map, averaged over the object, with the object's size and height.
It is whitened by the spread within classes, as in linear discriminant analysis. A class's prototype is the
mean of a few examples' descriptors, or a linear function of its name's text vector. Nothing here is learnt
with the detector.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.geometry.batch import Batch, floor_of
from rgbdet.models.dense.voting import Candidates
from rgbdet.models.fusion.vote_mapping import read_pixels
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.image.stream import photo_shares_of
from rgbdet.models.layers import at_least_float32, no_autocast
from rgbdet.models.settings.parts import NamingSettings
from rgbdet.models.text import TEXT_WIDTH
from rgbdet.models.votenet import VoteOutputs

SHAPE_CUES = 5
SHARPNESS = 20.0
"""The logit of a cosine of 1 between a descriptor and a prototype."""
_SHAPE_WEIGHT = 7.0
"""Of the shape's cues, beside a map whose channels are each near 1."""
_MAX_LIFT, _LOW_LIFT = 2.2, 0.4
"""Metres above the floor. The second scale tells what stands on the floor from what does not."""
_SAME_NAME = 0.9
"""A known name whose prototype has this cosine with a class's is its synonym, and not its rival."""


def pool_cues(batch: Batch, positions: Tensor, weights: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """What a descriptor is made from.

    Args:
        batch: with `frozen_maps`.
        positions: (B, S, 3) points of the scene.
        weights: (B, M, S) how much each belongs to each object.
        boxes: (B, M, 7) the objects' boxes.

    Returns:
        (B, M, C + 5) cues, and (B, M) whether the photo shows most of each object.
    """
    assert batch.frozen_maps
    shares = photo_shares_of(batch.images, batch.image_sizes)
    image = ImageFeatures.from_maps(batch.frozen_maps[-1:], shares, whole_cells=False)
    places, is_seen = batch.project(positions)
    sampled = at_least_float32(read_pixels(image, places, is_seen))
    seen = (weights * is_seen[:, None]).sum(-1)
    with no_autocast(weights.device):
        pooled = weights @ sampled / seen[..., None].clamp(min=1e-12)
    return torch.cat([pooled, _SHAPE_WEIGHT * _shape_cues(boxes, batch)], -1), seen > weights.sum(-1) / 2


def _shape_cues(boxes: Tensor, batch: Batch) -> Tensor:
    """(B, M, 5): the logs of the long side, the short side and the height, and the lift at two scales."""
    size, floor = boxes[..., 3:6].clamp(min=0.02), floor_of(batch.points)[..., 0]
    lift = (boxes[..., 2] - size[..., 2] / 2 - floor).clamp(0.0, _MAX_LIFT)
    sides = (size[..., :2].amax(-1), size[..., :2].amin(-1), size[..., 2])
    return torch.stack([*(side.log() for side in sides), lift, (lift / _LOW_LIFT).clamp(max=1)], dim=-1)


class Naming(nn.Module):
    """The descriptors' space, the known names in it, and the map from text. `tools.naming` fits them."""

    mean: Tensor
    whitening: Tensor
    known: Tensor
    """(names, C) the prototypes of the names that it was fitted on. They are any new class's rivals."""
    known_priors: Tensor
    """(names,) logits that favour the common ones."""
    known_texts: Tensor
    """(texts, 768) the text vectors of many everyday names. In SigLIP's space, they are the rivals."""
    text_mean: Tensor
    from_text: Tensor
    """(768, C) from a centred text vector to its prototype."""

    def __init__(self, settings: NamingSettings) -> None:
        super().__init__()
        width = settings.image_width + SHAPE_CUES
        shapes = {
            "mean": (width,),
            "whitening": (width, width),
            "known": (settings.names, width),
            "known_priors": (settings.names,),
            "known_texts": (settings.texts, TEXT_WIDTH),
            "text_mean": (TEXT_WIDTH,),
            "from_text": (TEXT_WIDTH, width),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(*shape))

    def forward(self, cues: Tensor) -> Tensor:
        """(..., C) unit descriptors, from the cues of `pool_cues`."""
        with no_autocast(cues.device):
            return functional.normalize((cues - self.mean) @ self.whitening, dim=-1)

    def describe(self, outputs: VoteOutputs, batch: Batch) -> tuple[Tensor, Tensor]:
        """The candidates' (B, M, C) descriptors, and (B, M) which of them the photo shows."""
        assert isinstance(outputs.candidates, Candidates)
        boxes = outputs.predictions[-1].boxes
        if not batch.frozen_maps:
            nothing = boxes.new_zeros(*boxes.shape[:2], len(self.mean))
            return nothing, nothing[..., 0].bool()
        cues, is_seen = pool_cues(batch, outputs.seeds.positions, outputs.candidates.weights.square(), boxes)
        return self(cues), is_seen

    def prototypes_of(self, texts: Tensor) -> Tensor:
        """(N, C) unit prototypes, from (N, 768) vectors of `name_vectors`."""
        return functional.normalize((texts.to(self.text_mean) - self.text_mean) @ self.from_text, dim=-1)

    def log_odds(self, descriptors: Tensor, prototypes: Tensor) -> Tensor:
        """(..., N): how much better (..., C) descriptors fit (N, C) prototypes than the known names."""
        with no_autocast(descriptors.device):
            is_rival = functional.normalize(prototypes, dim=-1) @ self.known.T < _SAME_NAME
            rivals = (SHARPNESS * descriptors @ self.known.T + self.known_priors).exp()
            return SHARPNESS * descriptors @ prototypes.T - (rivals @ is_rival.T.to(rivals.dtype) + 1).log()
