# The DeMF paper's first stage: a 2D detector, from an ImageNet backbone.
model:
  architecture: deformable-detr
  image: {backbone: resnet50.tv_in1k, encoder_layers: 6}
  detr: {queries: 300, layers: 6}
augment: {rescale_photo: true}
epochs: 50
batch_size: 16
learning_rate: 0.0002
rate_factors: {backbone: 0.1, offsets: 0.1, reference: 0.1}
schedule: {drops: [0.7, 0.9]}
weight_decay: 0.0001
clip_norm: 0.1
validations: 10
resources: {device_batch: 2}
