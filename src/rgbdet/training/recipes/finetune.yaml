# Teaches the model of --from, by default the bundled one, a dataset's classes.
model_from_start: true
keep_classes: true
augment:
  degrade: {holes: 0.2, noise: 0.2, narrow_view: 0.15, wrong_floor: 0.15, wrong_tilt: 0.2, no_photo: 0.1}
epochs: 20
min_steps: 600
batch_size: 8
learning_rate: 0.002
rate_factors: {fusion: 0.2, projections: 0.2}
schedule: {warm_up: 0.05, drops: [], decay_from: 0.3}
weight_decay: 0.05
validations: 4
