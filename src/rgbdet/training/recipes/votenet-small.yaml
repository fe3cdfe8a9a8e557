# votenet-improved at a size that a CPU can train. The other small voting recipes extend it.
extends: votenet-improved
model:
  inputs: {points: 8000, image_limits: [448, 336], pad_to: 14}
  points:
    levels:
      - {count: 1024, radius: 0.2, neighbours: 16, widths: [32, 32, 64]}
      - {count: 512, radius: 0.4, neighbours: 16, widths: [64, 64, 128]}
      - {count: 128, radius: 0.8, neighbours: 16, widths: [96, 96, 128]}
      - {count: 48, radius: 1.2, neighbours: 16, widths: [96, 96, 128]}
    seed_width: 128
    candidates: {count: 128, radius: 0.3, neighbours: 8, widths: [128, 128, 128]}
  selection: {default_min_score: 0.7}
augment: {scale: 0.1, photo_variants: 4, smallest_photo: 0.4}
optimizer: muon
epochs: 40
batch_size: 8
learning_rate: 0.005
schedule: {warm_up: 0.03, drops: [], decay_from: 0.3}
weight_decay: 0.05
validations: 4
