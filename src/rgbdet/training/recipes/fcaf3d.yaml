# FCAF3D with its authors' settings for SUN RGB-D: their 12 epochs are three passes each.
model:
  architecture: fcaf3d
  inputs: {points: 100000, colors: true}
  sparse: {voxel_size: 0.01}
  selection: {min_objectness: 0.01, max_overlap: 0.5, default_min_score: 0.3}
augment: {shift: 0.1}
epochs: 36
batch_size: 16
learning_rate: 0.001
schedule: {drops: [0.666666, 0.916666]}
weight_decay: 0.0001
validations: 12
resources: {device_batch: 8}
