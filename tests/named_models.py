"""A narrow model with a naming layer, and a stand-in for SigLIP."""

from zlib import crc32

import numpy as np
import torch

from rgbdet.models.build import build_model
from rgbdet.models.siglip import RegionEncoder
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


def made_up_region_encoder(name):
    """Stands in for `rgbdet.models.siglip.load_region_encoder`."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return RegionEncoder(depth=1).requires_grad_(False).eval()


def make_up_siglip(monkeypatch, folder):
    """Typed names then need no download. Their vectors are cached in `folder`."""
    monkeypatch.setenv("RGBDET_CACHE", str(folder / "cache"))
    monkeypatch.setattr("rgbdet.models.text._load_encoder", made_up_encoder)
    monkeypatch.setattr("rgbdet.models.dense.typed.load_region_encoder", made_up_region_encoder)


def named_model(classes=OLD, recipe="bundled", overrides=()):
    """Untrained, with a random naming layer. It needs the fixture `random_backbones`."""
    torch.manual_seed(0)
    settings = load_recipe(recipe, [*DENSE, *overrides]).model
    width = build_model(settings, classes).image.backbone.widths[-1]
    naming = f"model.naming={{image_width: {width}, names: 4, texts: 5}}"
    model = build_model(load_recipe(recipe, [*DENSE, *overrides, naming]).model, classes)
    model.naming.whitening.copy_(torch.eye(len(model.naming.mean)))
    model.naming.from_text.normal_()
    for known in (model.naming.known, model.naming.known_texts):
        known.copy_(torch.nn.functional.normalize(torch.randn_like(known), dim=1))
    return model.eval()
