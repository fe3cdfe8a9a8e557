# The first stage of ImVoteNet and TSFF: a 2D detector, from an ImageNet backbone.
model:
  architecture: faster-rcnn
  inputs: {image_limits: [1333, 600]}
  image: {backbone: resnet50.tv_in1k, stages: [1, 2, 3, 4], encoder_layers: 0}
  rcnn: {proposals: 1000}
augment: {rescale_photo: true}
epochs: 24
batch_size: 8
learning_rate: 0.0001
schedule: {warm_up: 0.03, drops: [0.666666, 0.916666]}
weight_decay: 0.05
validations: 8
resources: {device_batch: 4}
