# The default model: TSFF's vote mapping and DeMF on a frozen DINOv2-small, over a PointNet++ light enough
# to train on a CPU, and then a refiner.
model:
  inputs: {points: 10000, image_limits: [448, 336], pad_to: 14}
  points:
    levels:
      - {count: 1536, radius: 0.18, neighbours: 16, widths: [32, 64]}
      - {count: 768, radius: 0.4, neighbours: 24, widths: [128, 128], pool_early: true}
      - {count: 256, radius: 0.8, neighbours: 24, widths: [256, 256], pool_early: true}
      - {count: 96, radius: 1.4, neighbours: 24, widths: [256, 256], pool_early: true}
    seed_width: 192
    candidates: {count: 192, radius: 0.3, neighbours: 16, widths: [128, 192]}
  head: {coding: solid}
  image: {backbone: vit_small_patch14_dinov2.lvd142m, stages: [7, 11], width: 128, encoder_layers: 0}
  vote_mapping: true
  fusion: {layers: 1, heads: 8, samples: 4, hidden: 512, dropout: 0.0, outside: ignore}
  refiner: {count: 48}
  selection: {min_objectness: 0.01, default_min_score: 0.75}
augment:
  photo_variants: 4
  degrade:
    holes: 0.3
    noise: 0.3
    coarse_depth: 0.1
    narrow_view: 0.15
    bare_view: 0.03
    hidden_floor: 0.12
    wrong_floor: 0.15
    wrong_tilt: 0.3
    no_photo: 0.25
epochs: 110
batch_size: 8
learning_rate: 0.003
rate_factors: {fusion: 0.2, projections: 0.2}
schedule: {warm_up: 0.01, drops: [], decay_from: 0.2}
weight_decay: 0.05
validations: 4
