# The DeMF paper's ImVoteNet, with the head of votenet-improved. It starts --from a faster-rcnn run.
model:
  architecture: imvotenet
  inputs: {image_limits: [1333, 600]}
  image: {backbone: resnet50.tv_in1k, stages: [1, 2, 3, 4], encoder_layers: 0}
  rcnn: {proposals: 1000}
  head: {coding: face_distances}
  image_votes: {min_score: 0.1}
