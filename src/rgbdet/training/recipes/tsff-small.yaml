# tsff at a size that a CPU can train. Its frozen 2D detector comes --from a faster-rcnn-small run.
extends: votenet-small
model:
  architecture: tsff
  image: {backbone: vit_small_patch14_dinov2.lvd142m, stages: [7, 11], width: 64, encoder_layers: 0, channel_dropout: 0.15, pyramid: 3}
  rcnn: {anchor_size: 5, finest_size: 100, proposals: 64, examples: 64, hidden: 160}
  pyramid_level: 0
  head: {coding: size_bins}
  constraint: {min_score: 0.2}
