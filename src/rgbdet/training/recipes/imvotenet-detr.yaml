# The DeMF paper's ImVoteNet with Deformable DETR's boxes. It starts --from a deformable-detr run.
model:
  architecture: imvotenet
  image: {backbone: resnet50.tv_in1k, encoder_layers: 6}
  detr: {queries: 300, layers: 6}
  head: {coding: face_distances}
  image_votes: {min_score: 0.09}
