# fcaf3d at a size that a CPU can train.
extends: fcaf3d
model:
  inputs: {points: 8000, image_limits: [448, 336], pad_to: 14}
  sparse: {voxel_size: 0.025, widths: [32, 64, 96], blocks: [1, 1, 1], level_boxes: 128, candidates: 128, fusion_width: 128}
  head: {width: 64}
  selection: {default_min_score: 0.1}
augment: {scale: 0.1, photo_variants: 4, smallest_photo: 0.4}
optimizer: muon
epochs: 40
batch_size: 8
learning_rate: 0.005
schedule: {warm_up: 0.03, drops: [], decay_from: 0.3}
weight_decay: 0.05
validations: 4
