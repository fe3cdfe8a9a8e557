# DeMF on VoteNet. Its frozen image stream comes --from a deformable-detr run.
model:
  architecture: votenet
  points:
    candidates: {widths: [256, 256, 256]}
  head: {coding: direct}
  image: {backbone: resnet50.tv_in1k, encoder_layers: 6}
  fusion: {layers: 1, heads: 8, samples: 2, dropout: 0.4}
rate_factors: {fusion: 0.05}
