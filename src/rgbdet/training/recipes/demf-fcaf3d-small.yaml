# demf-fcaf3d at a size that a CPU can train, with the image stream of demf-small.
extends: fcaf3d-small
model:
  image: {backbone: vit_small_patch14_dinov2.lvd142m, stages: [7, 11], width: 64, encoder_layers: 0, channel_dropout: 0.15, pyramid: 4}
  fusion: {layers: 1, heads: 8, samples: 4, hidden: 256, dropout: 0.1, ensemble: false}
rate_factors: {offsets: 0.2}
