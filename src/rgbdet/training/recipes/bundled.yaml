# The default model: votes for objects of any size, TSFF's vote mapping and DeMF on a frozen DINOv2-small, and then
# a refiner. Radii are shares of the distance from the camera, or for the candidates of the object's size.
model:
  architecture: dense-votenet
  inputs: {points: 10000, image_limits: [448, 336], pad_to: 14}
  points:
    levels:
      - {count: 1024, radius: 0.028, neighbours: 16, widths: [64]}
      - {count: 256, radius: 0.09, neighbours: 16, widths: [128, 192], pool_early: true}
      - {count: 64, radius: 0.25, neighbours: 24, widths: [192, 192], pool_early: true}
    seed_width: 160
    candidates: {count: 96, radius: 0.4, neighbours: 1, widths: [160]}
  head: {coding: solid, width: 160}
  image: {backbone: vit_small_patch14_dinov2.lvd142m, stages: [7, 11], width: 160, encoder_layers: 0, channel_dropout: 0.15}
  vote_mapping: true
  fusion: {layers: 1, heads: 8, samples: 2, hidden: 320, dropout: 0.0, outside: ignore, ensemble: false}
  refiner: {count: 48, any_size: true}
  selection:
    {min_points: 0, min_objectness: 0.01, refiner_class_weight: 0.25, default_min_score: 0.3, same_object_iou: 0.6}
augment:
  scale: 0.1
  photo_variants: 4
  smallest_photo: 0.4
  half_points: 0.25
  degrade: {holes: 0.2, noise: 0.2, coarse_depth: 0.05, narrow_view: 0.1, hidden_floor: 0.12, wrong_floor: 0.15, wrong_tilt: 0.2, no_photo: 0.2}
optimizer: muon
epochs: 85
batch_size: 8
learning_rate: 0.004
rate_factors: {offsets: 0.2}
schedule: {warm_up: 0.02, drops: [], decay_from: 0.2}
weight_decay: 0.05
validations: 1
validation_frames: 2
