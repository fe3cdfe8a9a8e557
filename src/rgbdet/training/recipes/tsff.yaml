# TSFF: VoteNet with vote mapping and constraint fusion. Its frozen 2D detector comes --from a faster-rcnn run.
model:
  architecture: tsff
  inputs: {image_limits: [1333, 600]}
  image: {backbone: resnet50.tv_in1k, stages: [1, 2, 3, 4], encoder_layers: 0}
  rcnn: {proposals: 1000}
  head: {coding: size_bins}
  vote_mapping: true
  constraint: {min_score: 0.2}
resources: {feature_cache_gib: 6}
