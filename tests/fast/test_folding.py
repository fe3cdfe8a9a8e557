import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from rgbdet.fast.folding import autocast_to, folded
from rgbdet.models.image.backbone import Backbone
from rgbdet.models.settings.parts import ImageSettings
from tests.fast.systems import SYSTEMS, batch_for, narrow


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_copy_gives_the_same_and_leaves_the_model_alone(name):
    model = narrow(name).train()
    before, batch = {key: tensor.clone() for key, tensor in model.state_dict().items()}, batch_for(model)
    folded(model, torch.float16)
    copy = folded(model, torch.float32)
    assert model.training
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    with torch.inference_mode():
        found, expected = (
            [x for x in tree_leaves(each(batch)) if isinstance(x, torch.Tensor)]
            for each in (copy, model.eval())
        )
    assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("size", [(32, 48), (33, 47)])
@pytest.mark.parametrize(
    ("name", "stages", "caffe"),
    [("resnet14t", [1, 2], False), ("resnet26", [0, 2], True), ("test_efficientnet", [1], False)],
)
def test_backbones_in_half_precision(name, stages, caffe, size):
    torch.manual_seed(0)
    backbone = Backbone(ImageSettings(name, stages, caffe=caffe), pretrained=False)
    for norm in backbone.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.uniform_(0.5, 1), norm.running_mean.normal_(0, 0.1)
    photos = torch.randint(256, (1, 3, *size), dtype=torch.uint8), torch.tensor([size[::-1]])
    with torch.inference_mode():
        expected = backbone(*photos)
        with autocast_to(torch.float16, photos[0].device):
            found = folded(backbone, torch.float16)(*photos)
    for half, exact in zip(found, expected, strict=True):
        assert half.shape == exact.shape and (half - exact).norm() < 5e-3 * exact.norm()
