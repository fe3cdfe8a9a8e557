# faster-rcnn on a frozen DINOv2-small, at a size that a CPU can train.
model:
  architecture: faster-rcnn
  inputs: {image_limits: [448, 336], pad_to: 14}
  image: {backbone: vit_small_patch14_dinov2.lvd142m, stages: [7, 11], width: 64, encoder_layers: 0, channel_dropout: 0.15, pyramid: 3}
  rcnn: {anchor_size: 5, finest_size: 100, proposals: 64, examples: 64, hidden: 160}
augment: {photo_variants: 4, smallest_photo: 0.4}
optimizer: muon
epochs: 14
batch_size: 8
learning_rate: 0.003
schedule: {warm_up: 0.03, drops: [], decay_from: 0.3}
weight_decay: 0.05
validations: 4
