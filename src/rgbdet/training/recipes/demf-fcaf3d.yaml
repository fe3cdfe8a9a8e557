# DeMF on FCAF3D, trained together. Its frozen image stream comes --from a deformable-detr run.
model:
  architecture: fcaf3d
  inputs: {points: 100000, colors: true}
  sparse: {voxel_size: 0.01}
  image: {backbone: resnet50.tv_in1k, encoder_layers: 6}
  fusion: {layers: 1, heads: 8, samples: 4, dropout: 0.1, ensemble: false}
  selection: {min_objectness: 0.01, max_overlap: 0.5, default_min_score: 0.3}
augment: {shift: 0.1}
epochs: 36
batch_size: 16
learning_rate: 0.001
rate_factors: {fusion: 0.05}
schedule: {drops: [0.666666, 0.916666]}
weight_decay: 0.0001
validations: 12
resources: {device_batch: 8}
