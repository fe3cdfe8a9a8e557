import pytest
import torch

from rgbdet import Detector, InputError
from rgbdet.checkpoints.load import read_model
from tests.scenes import render_room

HEAD_LAYERS = {
    "neck_with_head": ("centerness_conv", "reg_conv", "cls_conv"),
    "head": ("conv_center", "conv_reg", "conv_cls"),
    "bbox_head": ("conv_center", "conv_reg", "conv_cls"),
}
CONFIG = """
model = dict(voxel_size=0.025, neck_with_head=dict(pts_threshold=900))
test_pipeline = [dict(type='IndoorPointSample', num_points=3000)]
"""


def published_state(head, numbers):
    """A narrow FCAF3D of two levels and two classes, as the code base with this prefix saves it."""
    torch.manual_seed(0)
    stem, norm = ("conv1.0", "conv1.1") if head == "neck_with_head" else ("conv1", "norm1")
    state = {f"backbone.{stem}.kernel": torch.randn(27, 3, 8)}
    state |= {f"backbone.{norm}.{leaf}": torch.rand(1, 8) for leaf in ("weight", "bias")}
    layers = [(f"{head}.up_block_1.", "0", "1", 8), (f"{head}.up_block_1.", "3", "4", 27)]
    for level in range(2):
        block = f"backbone.layer{level + 1}.0."
        layers += [(block, "conv1", "norm1", 27), (block, "conv2", "norm2", 27)]
        layers += [(f"{block}downsample.", "0", "1", 1), (f"{head}.out_block_{level}.", "0", "1", 27)]
        state[f"{head}.scales.{level}.scale"] = torch.tensor(1.0)
    for prefix, convolution, norm, offsets in layers:
        state[f"{prefix}{convolution}.kernel"] = torch.randn(offsets, 8, 8) / 20
        for leaf in ("weight", "bias", "running_mean", "running_var"):
            state[f"{prefix}{norm}.bn.{leaf}"] = torch.rand(8) + 0.1
    for layer, width in zip(HEAD_LAYERS[head], (1, numbers, 2), strict=True):
        state[f"{head}.{layer}.kernel"] = torch.randn(8, width) / 4
    return state | {f"{head}.{layer}.bias": torch.zeros(1, 2)}


@pytest.fixture
def write(tmp_path):
    def write(head, numbers=8, config=CONFIG):
        meta = {"CLASSES": ("crate", "lamp"), "config": config}
        torch.save({"state_dict": published_state(head, numbers), "meta": meta}, tmp_path / "model.pth")
        return tmp_path / "model.pth"

    return write


@pytest.mark.parametrize("head", ["head", "bbox_head"])
def test_the_prefix_tells_the_conventions(write, head):
    original, later = (read_model(write(each)).build() for each in ("neck_with_head", head))
    assert (original.sparse.color_scale, original.sparse.mirrored_overlap) == (1 / 255, True)
    assert (later.sparse.color_scale, later.sparse.mirrored_overlap) == (1, False)
    assert (later.sparse.voxel_size, later.sparse.max_voxels, later.settings.inputs.points) == (
        0.025,
        900,
        3000,
    )
    original.head.regressor.weight.detach()[6] *= -1
    torch.testing.assert_close(original.state_dict(), later.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("numbers", [6, 8])
def test_an_imported_model_saves_with_its_quirks(write, tmp_path, numbers):
    imported, frame = Detector.load(write("neck_with_head", numbers)), render_room().frame()
    imported.save(tmp_path / "own.safetensors")
    boxes = imported(frame, min_score=0)
    assert len(boxes) > 0 and boxes.array[:, 6].any() == (numbers == 8)
    assert list(boxes) == list(Detector.load(tmp_path / "own.safetensors")(frame, min_score=0))


def test_an_unknown_voxel_size_is_not_guessed(write):
    with pytest.raises(InputError, match="voxel_size"):
        read_model(write("head", config=""))


def test_its_own_thresholds_are_kept(write):
    config = f"{CONFIG}test_cfg = dict(nms_pre=70, iou_thr=.4, score_thr=0)"
    settings = read_model(write("head", config=config)).settings
    assert (settings.sparse.level_boxes, settings.selection.max_overlap) == (70, 0.4)
    assert settings.selection.min_objectness == 0


def test_another_coding_of_yaw_is_refused(write):
    config = CONFIG.replace("pts_threshold=900", "yaw_parametrization='sin-cos'")
    with pytest.raises(InputError, match="another yaw_parametrization"):
        read_model(write("neck_with_head", config=config))
