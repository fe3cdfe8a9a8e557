# imvotenet-detr with DeMF on its joint tower. One frozen detector, --from a deformable-detr run, serves both.
model:
  architecture: imvotenet
  image: {backbone: resnet50.tv_in1k, encoder_layers: 6}
  detr: {queries: 300, layers: 6}
  points:
    candidates: {widths: [256, 256, 256]}
  head: {coding: direct}
  image_votes: {min_score: 0.09}
  fusion: {layers: 1, heads: 8, samples: 2, dropout: 0.4}
rate_factors: {fusion: 0.05}
