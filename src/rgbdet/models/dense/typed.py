"""How well each candidate fits a typed name, by SigLIP's image tower and by the naming layer together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.geometry.batch import Batch
from rgbdet.models.dense.naming import Naming
from rgbdet.models.dense.voting import Candidates
from rgbdet.models.layers import no_autocast
from rgbdet.models.siglip import LOGIT_SCALE, load_region_encoder
from rgbdet.models.text import TEXT_WIDTH, name_vectors
from rgbdet.models.votenet import VoteOutputs

_MEMBER_POWER = 3
"""Of a seed's membership, as its weight in SigLIP's pooling. It leaves little to the doubtful seeds."""
_NAMING_WEIGHT = 0.5
"""Of the naming layer's log odds beside SigLIP's. It knows sizes and heights, but far fewer things."""
_SAME_TEXT = 0.8
"""A known name whose centred text vector has this cosine with a typed one is its synonym, not its rival."""
_CLOSE_TEXT, _CLOSE_PENALTY = 0.6, 7.0
"""A name with a rival of this cosine also takes that rival's objects, as `computer` takes laptops.

Its log odds are lowered by the penalty times the excess, so that it gives no more false boxes than others.
"""


class TypedNames(nn.Module):
    """N names to look for, whose `labels` are their indices among the model's classes."""

    texts: Tensor
    """(N, 768)"""
    prototypes: Tensor
    """(N, C) in the naming layer's space."""
    is_rival: Tensor
    """(N, texts): which of `Naming.known_texts` each competes with."""
    penalties: Tensor
    """(N,)"""

    def __init__(self, names: Sequence[str], labels: Sequence[int], naming: Naming) -> None:
        super().__init__()
        self.names, self.labels = list(names), list(labels)
        texts = name_vectors(names).to(naming.mean.device)
        self.encoder = load_region_encoder(names[0])
        own, known = (functional.normalize(x - naming.text_mean, dim=-1) for x in (texts, naming.known_texts))
        self.register_buffer("texts", texts)
        self.register_buffer("prototypes", naming.prototypes_of(texts))
        cosines = own @ known.T
        self.register_buffer("is_rival", cosines < _SAME_TEXT)
        closest = (cosines * self.is_rival).amax(1)
        self.register_buffer("penalties", _CLOSE_PENALTY * (closest - _CLOSE_TEXT).clamp(min=0))

    def forward(
        self, outputs: VoteOutputs, batch: Batch, naming: Naming, descriptors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The candidates' (B, M, N) log odds against the known names, and their (B, M, 768) unit vectors."""
        assert isinstance(outputs.candidates, Candidates)
        if batch.images.numel():
            weights = outputs.candidates.weights**_MEMBER_POWER
            vectors = self.encoder(batch, outputs.seeds.positions, weights)
        else:
            vectors = descriptors.new_zeros(*descriptors.shape[:2], TEXT_WIDTH)
        with no_autocast(vectors.device):
            own, known = (LOGIT_SCALE * vectors @ texts.T for texts in (self.texts, naming.known_texts))
            # No cosine between an image and a text comes near the 0.75 at which this would overflow.
            rivals = known.exp() @ self.is_rival.T.to(known.dtype)
        by_siglip = own - rivals.clamp(min=torch.finfo(rivals.dtype).tiny).log()
        by_naming = naming.log_odds(descriptors, self.prototypes)
        return by_siglip + _NAMING_WEIGHT * by_naming - self.penalties, vectors
