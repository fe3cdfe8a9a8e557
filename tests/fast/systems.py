"""Every system, narrowed, with norms that have something to fold."""

import torch
from torch import nn

from rgbdet import Frame
from rgbdet.models.build import build_model
from rgbdet.models.image.backbone import random_weights
from rgbdet.training.recipe import load_recipe
from rgbdet.workflows.bench.room import CLASSES, labelled_batch
from tests.scenes import NARROW, render_room
from tests.training.recipes import DENSE, DETR, FUSED, GUIDED, RCNN, SPARSE, SPARSE_FUSED

VIT = "model.image={backbone: test_vit, stages: [0, 1], width: 16, encoder_layers: 0}"
VOTING = {
    "votenet": NARROW,
    "votenet-improved": NARROW,
    "demf-votenet": [*FUSED, DETR[0]],
    "bundled": [*DENSE, VIT, "model.inputs.pad_to=16"],
    **GUIDED,
}
FIXED_SHAPES = VOTING | {"deformable-detr": DETR, "faster-rcnn": RCNN}
SYSTEMS = FIXED_SHAPES | {"fcaf3d": SPARSE, "demf-fcaf3d": [*SPARSE_FUSED, DETR[0]]}


def narrow(name, *overrides):
    torch.manual_seed(0)
    with random_weights():
        model = build_model(load_recipe(name, [*SYSTEMS[name], *overrides]).model, CLASSES)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            for scale, shift in ((norm.weight, norm.bias), (norm.running_var, norm.running_mean)):
                nn.init.uniform_(scale, 0.5, 1.5)
                nn.init.normal_(shift, std=0.1)
    return model.eval()


def batch_for(model, seed=0, size=2):
    room = render_room(seed)
    frame, with_photo = Frame(room.depth, room.color, room.camera), model.image is not None
    return labelled_batch(frame, model.settings.inputs, size, with_photo=with_photo)
