# Trains the refiner of the voting model of --from, or gives it one. The rest is frozen, and is not even run.
model_from_start: true
model:
  refiner: {training_boxes: 8}
freeze: [image, backbone, vote_mapping, constraint, voting, directions, fusion, heads]
augment:
  scale: 0.08
  degrade: {holes: 0.3, noise: 0.3, coarse_depth: 0.1, narrow_view: 0.15, hidden_floor: 0.12, wrong_floor: 0.15, wrong_tilt: 0.3}
epochs: 20
min_steps: 5000
batch_size: 16
learning_rate: 0.003
schedule: {warm_up: 0.02, drops: [], decay_from: 0.3}
weight_decay: 0.05
validations: 1
resources: {device_batch: 16}
