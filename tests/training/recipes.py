"""Overrides that narrow the recipes until a test can train them."""

from tests.scenes import NARROW

DETR = [
    "model.image={backbone: test_resnet, width: 32, encoder_layers: 1, hidden: 64, heads: 4}",
    "model.inputs.image_limits=[96,64]",
    "model.detr={queries: 10, layers: 2, dropout: 0}",
    "resources.device_batch=4",
]
FUSED = [*NARROW, "model.fusion.hidden=64"]

MEMORISE = [
    "augment={mirror: false, turn: 0, scale: 0, rescale_photo: false}",
    "schedule={warm_up: 0.03, drops: [], decay_from: 0.4}",
    "validations=1",
    "resources.precision=float32",
]
"""No augmentation, and a schedule that suits a few hundred steps."""

SPARSE = [
    "model.inputs={points: 3000, image_limits: [96, 64]}",
    "model.sparse={voxel_size: 0.025, widths: [16, 16], blocks: [1, 1], level_boxes: 100}",
    "model.head.width=16",
]
SPARSE_FUSED = [*SPARSE, "model.sparse={candidates: 48, fusion_width: 32}", "model.fusion.hidden=64"]

RCNN = [
    "model.image={backbone: test_resnet, stages: [1, 2, 3], width: 16, encoder_layers: 0}",
    "model.inputs.image_limits=[96,64]",
    "model.rcnn={anchor_size: 4, proposals: 24, examples: 16, hidden: 64}",
]
GUIDED = {
    "tsff": [*NARROW, *RCNN],
    "imvotenet": [*NARROW, *RCNN],
    "imvotenet-demf": [*FUSED, *DETR],
}
"""With an untrained 2D detector."""

DENSE = [
    "model.inputs={points: 1500, image_limits: [96, 64]}",
    "model.points.levels=[{count: 192, radius: 0.06, neighbours: 8, widths: [16]},"
    " {count: 48, radius: 0.2, neighbours: 8, widths: [32], pool_early: true},"
    " {count: 12, radius: 0.5, neighbours: 8, widths: [32], pool_early: true}]",
    "model.points={seed_width: 48, candidates: {count: 16, widths: [48]}}",
    "model.image={backbone: test_resnet, stages: [1, 2], width: 16}",
    "model.head.width=48",
    "model.fusion.hidden=64",
    "model.refiner={count: 8, training_boxes: 6}",
]
"""For the recipe of the bundled model."""
