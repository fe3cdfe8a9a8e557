"""SigLIP's image tower (Zhai et al., 2023), which gives each object in a photo a vector in the text space.

The tower sees the whole photo once. Its attention pooling, which would sum up the photo, is then applied to
each object's points alone. That names objects nearly as well as a crop of each does, at the cost of three.
"""

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.geometry.batch import Batch
from rgbdet.models.fusion.vote_mapping import read_pixels
from rgbdet.models.image.dinov2 import HEAD_WIDTH, Block
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.image.stream import photo_shares_of
from rgbdet.models.layers import Linear, at_least_float32, no_autocast
from rgbdet.models.text import TEXT_WIDTH, fetch_siglip

LOGIT_SCALE = 117.33
"""SigLIP's own logit for a cosine of 1 between an image and a text."""
_PATCH, _TRAINED_GRID, _DEPTH, _EPS = 16, 14, 12, 1e-6
_HEADS = TEXT_WIDTH // HEAD_WIDTH
_ATTENTION_TEMPERATURE = 2.0
"""Of the pooling. Softer attention lets less of a striking neighbour into an object's vector."""


class RegionEncoder(nn.Module):
    """The tower, for photos of any size. Its blocks are DINOv2's, with layer scales of 1."""

    def __init__(self, depth: int = _DEPTH) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, TEXT_WIDTH, _PATCH, _PATCH)
        self.positions = nn.Parameter(torch.zeros(1, TEXT_WIDTH, _TRAINED_GRID, _TRAINED_GRID))
        self.blocks = nn.ModuleList(Block(TEXT_WIDTH) for _ in range(depth))
        self.norm, self.mlp_norm = (nn.LayerNorm(TEXT_WIDTH, eps=_EPS) for _ in range(2))
        # The pooling has one fixed query, so a token's attention logits are a linear function of it.
        self.attention, self.values = Linear(TEXT_WIDTH, _HEADS), Linear(TEXT_WIDTH, TEXT_WIDTH)
        self.projection = Linear(TEXT_WIDTH, TEXT_WIDTH)
        self.mlp = nn.Sequential(
            Linear(TEXT_WIDTH, 4 * TEXT_WIDTH), nn.GELU(), Linear(4 * TEXT_WIDTH, TEXT_WIDTH)
        )

    def forward(self, batch: Batch, positions: Tensor, weights: Tensor) -> Tensor:
        """Describes M regions of each photo.

        Args:
            batch: with photos.
            positions: (B, S, 3) points of the scene.
            weights: (B, M, S) how much each belongs to each region.

        Returns:
            (B, M, 768) unit vectors, to be compared with those of `name_vectors`.
        """
        shares = photo_shares_of(batch.images, batch.image_sizes)
        image = ImageFeatures.from_maps([self.encode(batch.images)], shares, whole_cells=False)
        places, is_seen = batch.project(positions)
        sampled = at_least_float32(read_pixels(image, places, is_seen))
        values, logits = sampled.split((TEXT_WIDTH, _HEADS), dim=-1)
        return self.pool(values, logits / _ATTENTION_TEMPERATURE, weights * is_seen[:, None])

    def encode(self, images: Tensor) -> Tensor:
        """A (B, 768 + 12, h, w) map of the pooling's values and logits, from (B, 3, H, W) RGB bytes."""
        grid = [max(round(side / _PATCH), 1) for side in images.shape[2:]]
        pixels = functional.interpolate(images / 127.5 - 1, [_PATCH * side for side in grid], mode="bilinear")
        codes = functional.interpolate(self.positions, grid, mode="bicubic")
        tokens = (self.patches(pixels) + codes).flatten(2).mT.contiguous()
        for block in self.blocks:
            tokens = block(tokens)
        tokens = self.norm(tokens)
        return torch.cat([self.values(tokens), self.attention(tokens)], dim=-1).mT.unflatten(2, grid)

    def pool(self, values: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
        """(B, M, 768) unit vectors, from (B, S, 768) values, (B, S, 12) logits and (B, M, S) weights."""
        # The softmax of each region is a ratio of two matrix products, so no (M, S, 12) tensor is needed.
        with no_autocast(weights.device):
            attention = logits.softmax(1)
            weighted = values.unflatten(-1, (_HEADS, -1)) * attention[..., None]
            totals = (weights @ attention)[..., None].clamp(min=1e-20)
            pooled = ((weights @ weighted.flatten(2)).unflatten(-1, (_HEADS, -1)) / totals).flatten(2)
        pooled = self.projection(pooled)
        return functional.normalize(at_least_float32(pooled + self.mlp(self.mlp_norm(pooled))), dim=-1)


def load_region_encoder(name: str) -> RegionEncoder:
    """The encoder with SigLIP's weights, which are fetched once. `name` needs it, for messages."""
    with safe_open(fetch_siglip("model.safetensors", name), "pt") as file:
        prefix = "vision_model."
        keys = (key for key in file.keys() if key.startswith(prefix))  # noqa: SIM118
        published = {key.removeprefix(prefix): file.get_tensor(key) for key in keys}
    with torch.device("meta"):
        encoder = RegionEncoder()
    encoder.load_state_dict(_convert(published), assign=True)
    return encoder.requires_grad_(False).eval()


def _convert(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """`RegionEncoder`'s tensors, from those of the `SiglipVisionModel` in Hugging Face's transformers."""
    layers = {
        "patches": "embeddings.patch_embedding",
        "norm": "post_layernorm",
        "projection": "head.attention.out_proj",
        "mlp_norm": "head.layernorm",
        "mlp.0": "head.mlp.fc1",
        "mlp.2": "head.mlp.fc2",
    }
    in_block = {"norm1": "layer_norm1", "norm2": "layer_norm2", "attn.proj": "self_attn.out_proj"}
    in_block |= {name: name for name in ("mlp.fc1", "mlp.fc2")}
    leaves, own = ("weight", "bias"), dict[str, Tensor]()
    for index in range(_DEPTH):
        ours, theirs = f"blocks.{index}", f"encoder.layers.{index}"
        layers |= {f"{ours}.{name}": f"{theirs}.{other}" for name, other in in_block.items()}
        own |= {f"{ours}.{scale}.gamma": torch.ones(TEXT_WIDTH) for scale in ("ls1", "ls2")}
        for leaf in leaves:
            parts = [published[f"{theirs}.self_attn.{part}_proj.{leaf}"] for part in "qkv"]
            own[f"{ours}.attn.qkv.{leaf}"] = torch.cat(parts)
    own |= {
        f"{name}.{leaf}": published[f"{other}.{leaf}"] for name, other in layers.items() for leaf in leaves
    }
    positions = published["embeddings.position_embedding.weight"]
    own["positions"] = positions.T.reshape(1, TEXT_WIDTH, _TRAINED_GRID, _TRAINED_GRID)

    to_query, to_keys, own["values.weight"] = published["head.attention.in_proj_weight"].chunk(3)
    query_bias, _, own["values.bias"] = published["head.attention.in_proj_bias"].chunk(3)
    query = (to_query @ published["head.probe"][0, 0] + query_bias) / HEAD_WIDTH**0.5
    own["attention.weight"] = (query[:, None] * to_keys).unflatten(0, (_HEADS, -1)).sum(1)
    # The keys' bias is the same for every token, so the softmax ignores it.
    own["attention.bias"] = torch.zeros(_HEADS)
    return own
