"""The recipes and overrides that `make.py` stores."""

from tests.scenes import NARROW
from tests.training.recipes import DENSE, DETR, FUSED, RCNN, SPARSE, SPARSE_FUSED

KEEP_ALL = ["model.selection={min_points: 0, min_objectness: 0}"]
REFINER = "model.refiner={}"
DEMF, ON_RCNN, ON_DETR = [*FUSED, DETR[0]], [*NARROW, *RCNN], [*NARROW, *DETR]
VIT = ["model.image.backbone=test_vit", "model.image.stages=[3,5]", "model.inputs.pad_to=16"]

SYSTEMS = {
    "votenet": ("votenet", NARROW),
    "votenet-refiner": ("votenet", [*NARROW, REFINER]),
    "votenet-improved": ("votenet-improved", NARROW),
    "bundled": ("bundled", DENSE),
    "bundled-no-refiner": ("bundled", [*DENSE, "model.refiner=null"]),
    "patch-demf": ("bundled", [*DENSE, "model.system=PatchDemf"]),
    "demf-votenet": ("demf-votenet", DEMF),
    "demf-refiner": ("demf-votenet", [*DEMF, REFINER]),
    "demf-self-attention": ("demf-votenet", [*FUSED, "model.image=null"]),
    "demf-one-level": (
        "demf-votenet",
        [*DEMF, "model.fusion.levels=[0]", "model.fusion.samples=1", "model.fusion.heads=1"],
    ),
    "demf-four-samples": ("demf-votenet", [*DEMF, "model.fusion.samples=4"]),
    "demf-two-layers": ("demf-votenet", [*DEMF, "model.fusion.layers=2"]),
    "demf-fixed-grid": ("demf-votenet", [*DEMF, "model.fusion.learn_offsets=false"]),
    "demf-predicted-references": ("demf-votenet", [*DEMF, "model.fusion.reference=predicted"]),
    "demf-public-backbone": ("demf-votenet", [*FUSED, "model.image.encoder_layers=0", *VIT]),
    "fcaf3d": ("fcaf3d", SPARSE),
    "demf-fcaf3d": ("demf-fcaf3d", [*SPARSE_FUSED, DETR[0]]),
    "faster-rcnn": ("faster-rcnn", RCNN),
    "deformable-detr": ("deformable-detr", DETR),
    "imvotenet": ("imvotenet", ON_RCNN),
    "imvotenet-improved": ("imvotenet-improved", ON_RCNN),
    "imvotenet-detr": ("imvotenet-detr", ON_DETR),
    "imvotenet-demf": ("imvotenet-demf", [*FUSED, *DETR]),
    "tsff": ("tsff", ON_RCNN),
    "tsff-refiner": ("tsff", [*ON_RCNN, REFINER]),
    "tsff-vote-mapping-only": ("tsff", [*ON_RCNN, "model.constraint=null"]),
    "tsff-constraint-only": ("tsff", [*ON_RCNN, "model.vote_mapping=false"]),
    "tsff-detr": ("tsff", [*ON_DETR, "model.rcnn=null", "model.image.stages=[-3,-2,-1]"]),
}
"""Each system's recipe and overrides."""

FOUR_STEPS = ["epochs=4", "resources.precision=float32"]
TINY = [
    "model.inputs.points=1500",
    "model.points={seed_width: 8, candidates: {count: 16, neighbours: 8, widths: [8]}}",
    "model.points.levels=[{count: 128, radius: 0.4, neighbours: 8, widths: [8, 8]},"
    " {count: 64, radius: 0.8, neighbours: 8, widths: [8]},"
    " {count: 8, radius: 2, neighbours: 8, widths: [8]}]",
    "model.head.width=8",
    *KEEP_ALL,
    *FOUR_STEPS,
]

RUNS = {
    "run": {"recipe": "votenet", "overrides": TINY},
    "tuned": {"recipe": "finetune", "overrides": FOUR_STEPS, "start": "run/last.safetensors"},
    "mixed": {"recipe": "votenet", "overrides": [*TINY, "mix.dataset=other-rooms"]},
}
"""The arguments of `train` for each stopped run. Paths are relative to the release's folder."""
