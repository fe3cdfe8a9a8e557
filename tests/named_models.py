"""A narrow model with a naming layer, and text vectors that need no text model."""

from zlib import crc32

import numpy as np
import torch

from rgbdet.models.build import build_model
from rgbdet.models.text import TEXT_WIDTH
from rgbdet.training.recipe import load_recipe
from tests.training.recipes import DENSE

OLD = ["bed", "sofa"]


def made_up_encoder(name):
    """Stands in for `rgbdet.models.text._load_encoder`."""

    def encode(text):
        vector = np.random.default_rng(crc32(text.encode())).normal(size=TEXT_WIDTH)
        return (vector / np.linalg.norm(vector)).astype(np.float32)

    return encode


def named_model(classes=OLD, recipe="bundled", overrides=()):
    """Untrained, with a random naming layer. It needs the fixture `random_backbones`."""
    torch.manual_seed(0)
    settings = load_recipe(recipe, [*DENSE, *overrides]).model
    width = build_model(settings, classes).image.backbone.widths[-1]
    model = build_model(
        load_recipe(recipe, [*DENSE, *overrides, f"model.naming={{image_width: {width}, names: 4}}"]).model,
        classes,
    )
    model.naming.whitening.copy_(torch.eye(len(model.naming.mean)))
    model.naming.from_text.normal_()
    model.naming.known.copy_(torch.nn.functional.normalize(torch.randn_like(model.naming.known), dim=1))
    return model.eval()
