import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rgbdet import Detector, InputError
from rgbdet.checkpoints.native import save_model
from rgbdet.fast.backbones import ReluConvolution
from rgbdet.fast.inference import Inference
from rgbdet.fast.int8 import products
from rgbdet.fast.int8.layers import Int8Convolution, Int8Linear
from rgbdet.fast.int8.transformer import Int8Blocks
from rgbdet.models.image.backbone import Backbone
from rgbdet.models.image.dinov2 import Block
from rgbdet.models.layers import Linear
from rgbdet.models.settings.parts import ImageSettings
from rgbdet.ops.cpu_runtime import has_feature
from tests.fast.systems import batch_for, narrow
from tests.scenes import render_room

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
READS_DINOV2 = [f"model.image.backbone={DINOV2}", "model.inputs.pad_to=14"]
needs_x86 = pytest.mark.skipif(not has_feature("avx2"), reason="the 8-bit kernels are for x86")


def relative_error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize(("size", "stages"), [((28, 70), [0, 1]), ((518, 14), [-11])])
def test_our_dinov2_gives_what_timms_does(size, stages, random_backbones):
    ours, timms = (
        Backbone(ImageSettings(DINOV2, stages), pretrained=True, is_stored=each) for each in (False, True)
    )
    photos = torch.randint(256, (2, 3, *size), dtype=torch.uint8), torch.tensor([size[::-1]] * 2)
    with torch.no_grad():
        # timm starts the layer scales near zero, which would hide the blocks.
        for name, gamma in [*ours.named_parameters(), *timms.named_parameters()]:
            if name.endswith("gamma"):
                gamma.copy_(torch.linspace(0.5, 2, len(gamma)))
        assert_close(ours(*photos), timms(*photos), rtol=1e-4, atol=1e-4)
    assert (ours.widths, ours.strides) == (timms.widths, timms.strides)


@needs_x86
@pytest.mark.parametrize("count", [1, 6, 13])
def test_a_product_of_numbers_that_fit_in_8_bits_is_exact(count):
    rng, peak = np.random.default_rng(count), products.MAX_WEIGHT
    rows, weights = rng.integers(0, 256, (count, 128)), rng.integers(-peak, peak + 1, (192, 128))
    # The largest codes side by side would overflow a 16-bit sum.
    rows[:, :5], weights[:, :4] = (255, 255, 255, 255, 0), peak
    rows, weights = (rows - 100).astype(np.float32), weights.astype(np.float32)
    found = products.multiply(products.quantize(rows), products.pack(weights))
    np.testing.assert_allclose(found, rows @ weights.T, atol=0.5)
    transposed = products.pack_columns(np.ascontiguousarray(weights.T))
    np.testing.assert_allclose(products.multiply(products.quantize(rows), transposed), found, atol=0.5)


@needs_x86
@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 211])
@pytest.mark.parametrize("silenced", ["ls1", "ls2"])
@torch.no_grad()
def test_each_half_of_a_block_stays_close_on_any_number_of_threads(count, silenced, monkeypatch):
    torch.manual_seed(count)
    block, tokens = Block(128), 3 * torch.randn(2, count, 128) + 1
    for parameter in block.parameters():
        parameter += torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else 0.1)
    block.get_submodule(silenced)["gamma"].zero_()
    found = Int8Blocks([block])(tokens)
    assert relative_error(found - tokens, block(tokens) - tokens) < 0.05
    twice = Int8Blocks([block])(found)
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        assert torch.equal(Int8Blocks([block, block])(tokens), twice)


@needs_x86
def test_the_kernels_are_right_without_vnni(tmp_path):
    older = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    code = (
        "from tests.fast.test_int8 import *; assert products.MAX_WEIGHT == 63;"
        "test_a_product_of_numbers_that_fit_in_8_bits_is_exact(13)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | older, check=True)


@needs_x86
def test_it_is_the_default_on_a_cpu_and_leaves_the_model_alone(random_backbones, tmp_path):
    save_model(narrow("bundled", *READS_DINOV2), path := tmp_path / "model.safetensors")
    quick, exact = (Detector.load(path, device="cpu", precision=each) for each in ("auto", "float32"))
    assert (quick.infer.precision, exact.infer.precision) == ("int8", "float32")
    assert isinstance(quick.infer.copy.image.backbone.network.blocks[0], Int8Blocks)
    assert_close(quick.model.state_dict(), exact.model.state_dict(), rtol=0, atol=0)
    frame = render_room().frame()
    found = quick(frame, min_score=0)
    assert list(pickle.loads(pickle.dumps(quick))(frame, min_score=0)) == list(found) != []
    assert_close(found.scores[:10], exact(frame, min_score=0).scores[:10], rtol=0.02, atol=0)


@needs_x86
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(1, 1, 0), (1, 2, 0), (3, 1, 1), ((3, 1), (2, 1), (1, 0))]
)
@torch.no_grad()
def test_convolutions_and_linear_layers_stay_close(kernel, stride, padding):
    torch.manual_seed(0)
    plain, maps = nn.Conv2d(64, 128, kernel, stride, padding), torch.randn(2, 64, 9, 13)
    assert relative_error(Int8Convolution(plain)(maps), plain(maps)) < 0.02
    fused, shortcut = (
        ReluConvolution(plain, nn.BatchNorm2d(128), torch.float32),
        torch.randn_like(plain(maps)),
    )
    assert relative_error(Int8Convolution(fused)(maps, shortcut), fused(maps, shortcut)) < 0.02
    layer, rows = Linear(64, 128), maps.permute(0, 2, 3, 1)
    for relu in (False, True):
        assert relative_error(Int8Linear(layer)(rows, relu), layer(rows, relu)) < 0.02


@needs_x86
@pytest.mark.parametrize("name", ["demf-votenet", "tsff"])
@torch.no_grad()
def test_other_image_streams_take_it_only_when_asked(name):
    model = narrow(name, "model.image={backbone: resnet10t, width: 64}")
    assert Inference(model).precision == "float32"
    batch, copy = batch_for(model, size=1), Inference(model, "int8").copy
    found, expected = (each.image.frozen_maps(batch.images, batch.image_sizes)[0] for each in (copy, model))
    assert 1e-4 < relative_error(found, expected) < 0.05


def test_it_is_refused_for_a_model_that_has_no_such_layers():
    assert Inference(narrow("votenet")).precision == "float32"
    with pytest.raises(InputError, match="image stream"):
        Inference(narrow("votenet"), "int8")
