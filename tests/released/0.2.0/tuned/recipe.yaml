model:
  inputs:
    points: 1500
    image_limits: [1333, 800]
    pad_to: 32
    published_pixels: false
    colors: false
  points:
    levels:
    - count: 128
      radius: 0.4
      neighbours: 8
      widths: [8, 8]
      pool_early: false
    - count: 64
      radius: 0.8
      neighbours: 8
      widths: [8]
      pool_early: false
    - count: 8
      radius: 2.0
      neighbours: 8
      widths: [8]
      pool_early: false
    seed_width: 8
    candidates:
      count: 16
      radius: 0.3
      neighbours: 8
      widths: [8]
      pool_early: false
    sample_in_training: votes
  head: {coding: size_bins, width: 8}
  image: null
  vote_mapping: false
  fusion: null
  detr: null
  selection: {min_points: 0, max_overlap: 0.25, min_objectness: 0.0, default_min_score: 0.5}
  sparse: null
  rcnn: null
  detector_classes: null
  pyramid_level: 2
  image_votes: null
  constraint: null
  refiner: null
  system: null
model_from_start: true
augment:
  mirror: true
  turn: 0.523599
  scale: 0.15
  shift: 0.0
  photo_variants: 1
  rescale_photo: false
  degrade: {holes: 0.2, noise: 0.2, coarse_depth: 0.0, narrow_view: 0.15, bare_view: 0.0,
    hidden_floor: 0.0, wrong_floor: 0.15, wrong_tilt: 0.2, no_photo: 0.1}
mix: {dataset: null, share: 0.5}
epochs: 4.0
min_steps: 0
batch_size: 8
learning_rate: 0.002
rate_factors: {fusion: 0.2, projections: 0.2}
schedule:
  warm_up: 0.05
  drops: []
  decay_from: 0.3
weight_decay: 0.05
clip_norm: 10.0
seed: 0
validations: 4
validation_frames: null
resources: {device_batch: null, precision: float32, workers: null, feature_cache_gib: 4.0,
  save_every_seconds: 120.0}
