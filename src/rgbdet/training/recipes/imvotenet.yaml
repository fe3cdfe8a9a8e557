# ImVoteNet as in mmdetection3d. Its frozen 2D detector comes --from a faster-rcnn run.
model:
  architecture: imvotenet
  inputs: {image_limits: [1333, 600]}
  image: {backbone: resnet50.tv_in1k, stages: [1, 2, 3, 4], encoder_layers: 0}
  rcnn: {proposals: 1000}
  points: {sample_in_training: votes}
  head: {coding: size_bins}
  image_votes: {min_score: 0.1}
