# demf-votenet at a size that a CPU can train. Its four image levels are made from a frozen DINOv2-small.
extends: votenet-small
model:
  head: {coding: direct}
  image: {backbone: vit_small_patch14_dinov2.lvd142m, stages: [7, 11], width: 64, encoder_layers: 0, channel_dropout: 0.15, pyramid: 4}
  fusion: {layers: 1, heads: 8, samples: 2, hidden: 256, dropout: 0.1}
rate_factors: {offsets: 0.2}
