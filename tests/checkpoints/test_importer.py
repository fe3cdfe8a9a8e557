import pickle
from collections import defaultdict

import numpy as np
import pytest
import torch

from rgbdet import Detector, InputError
from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.mmdetection.keys import convert, reverse_yaw
from rgbdet.models.build import build_model
from rgbdet.models.heads import yaw_bins
from rgbdet.models.settings.architectures import VoteNetSettings
from tests.scenes import render_room

CONFIG = """
open('never-made', 'w')
model = dict(
    backbone=dict(num_points=(512, 256, 128, 64), radius=(0.1, 0.2, 0.4, 0.8), num_samples=(8, 8, 8, 8)),
    bbox_head=dict(
        vote_aggregation_cfg=dict(num_point=32, radius=0.25, num_sample=8),
        bbox_coder=dict(mean_sizes=[[0.4, 0.3, 0.2], [1.0, 2.0, 3.0]])))
test_pipeline = [dict(type='Load'), dict(type='Wrap', transforms=[dict(type='PointSample', num_points=2000)])]
"""


def mmdetection3d_state():
    """A two-class VoteNet's tensors, under the names and in the shapes that mmdetection3d saves."""
    torch.manual_seed(0)
    ours = build_model(VoteNetSettings(), ["crate", "lamp"]).state_dict()
    layers = [f"backbone.SA_modules.{level}.mlps.0.layer{n}" for level in range(4) for n in range(3)]
    layers += [f"backbone.FP_modules.{level}.mlps.layer{n}" for level in range(2) for n in range(2)]
    layers += [f"bbox_head.vote_aggregation.mlps.0.layer{n}" for n in range(3)]
    biased = [
        f"bbox_head.{name}{n}"
        for name in ("vote_module.vote_conv.", "conv_pred.shared_convs.layer")
        for n in range(2)
    ]
    outputs = [
        f"bbox_head.{name}" for name in ("vote_module.conv_out", "conv_pred.conv_cls", "conv_pred.conv_reg")
    ]
    leaves = ("conv.weight", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var")
    keys = [f"{layer}.{leaf}" for layer in layers + biased for leaf in leaves]
    keys += [f"{layer}.conv.bias" for layer in biased] + [
        f"{o}.{leaf}" for o in outputs for leaf in ("weight", "bias")
    ]
    state = {key: torch.cat([ours[part] for part in convert(key, torch.zeros(9))]) for key in keys}
    return {key: tensor[..., None] if tensor.ndim == 2 else tensor for key, tensor in state.items()}


@pytest.fixture
def write(tmp_path):
    def write(state=None, meta=None, **others):
        meta = {"CLASSES": ("crate", "lamp"), "config": CONFIG} if meta is None else meta
        torch.save(
            {"state_dict": state or mmdetection3d_state(), "meta": meta, **others}, tmp_path / "model.pth"
        )
        return tmp_path / "model.pth"

    return write


def test_a_users_own_classes_and_settings_come_from_the_metadata(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = read_model(write(), yaw="ccw").build()
    assert model.classes == ("crate", "lamp")
    assert model.heads[0].coding.mean_sizes[1].tolist() == [1, 2, 3]
    assert [level.radius for level in model.settings.points.levels] == [0.1, 0.2, 0.4, 0.8]
    assert (model.settings.points.candidates.count, model.settings.inputs.points) == (32, 2000)
    assert not (tmp_path / "never-made").exists()


def test_the_yaw_sign_is_never_guessed(write):
    with pytest.raises(InputError, match="--yaw cw"):
        read_model(write())
    clockwise, counter = (
        read_model(write(), yaw=yaw).tensors["heads.0.regressor.bias"] for yaw in ("cw", "ccw")
    )
    assert torch.equal(clockwise, reverse_yaw(counter, 3))


def test_reversing_the_weights_negates_the_yaw():
    code = torch.randn(yaw_bins.CHANNELS, 50, generator=torch.Generator().manual_seed(0))
    total = yaw_bins.decode(code.T) + yaw_bins.decode(reverse_yaw(code, 0).T)
    assert torch.allclose(total.cos(), torch.ones(1)) and total.sin().abs().max() < 1e-5


class History:
    def __init__(self):
        self.values = [1, 2]


def test_an_mmengine_file_loads_without_its_objects_and_is_counter_clockwise(write):
    meta = {"dataset_meta": {"classes": ["crate", "lamp"]}, "cfg": CONFIG, "mmengine_version": "0.7"}
    stored = read_model(write(meta=meta, message_hub={"loss": History()}))
    assert torch.equal(
        stored.tensors["heads.0.regressor.bias"], mmdetection3d_state()["bbox_head.conv_pred.conv_reg.bias"]
    )


class ConfigDict(dict):
    def __getstate__(self):
        return dict(self)


@pytest.mark.parametrize("is_zip", [True, False])
def test_kinds_of_dict_and_numpy_values_load_in_both_formats(tmp_path, is_zip):
    coder = ConfigDict(mean_sizes=[[0.4, 0.3, 0.2], [1.0, 2.0, 3.0]])
    meta = ConfigDict(
        CLASSES=("crate", "lamp"),
        config=ConfigDict(model=ConfigDict(bbox_coder=coder, rate=np.float32(1)), **{"not a name": 1}),
        best=np.float64(0.5),
        history=defaultdict(list, {np.int64(1): [np.arange(3)]}),
    )
    content = {"state_dict": mmdetection3d_state(), "meta": meta, "extra": MakesAFile(tmp_path / "marker")}
    torch.save(content, tmp_path / "model.pth", _use_new_zipfile_serialization=is_zip)
    model = read_model(tmp_path / "model.pth", yaw="ccw").build()
    assert model.classes == ("crate", "lamp")
    assert model.heads[0].coding.mean_sizes[1].tolist() == [1, 2, 3]
    assert not (tmp_path / "marker").exists()


def test_a_known_file_refuses_the_wrong_yaw(shared):
    with pytest.raises(InputError, match="yaw is ccw"):
        read_model(next(shared.glob("checkpoints/*bf11f014.pth")), yaw="cw")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: state.pop("backbone.FP_modules.1.mlps.layer0.bn.bias"),
            r"1 missing: .*FP_modules|up\.1\.0\.norm\.bias",
        ),
        (
            lambda state: state.update({"neck.extra.weight": torch.ones(2)}),
            r"1 left over: neck\.extra\.weight",
        ),
        (lambda state: state["bbox_head.vote_module.conv_out.bias"].fill_(torch.nan), "not finite"),
        (lambda state: state.pop("bbox_head.conv_pred.conv_reg.bias"), "missing the tensor"),
    ],
)
def test_faulty_tensors_are_named(write, change, message):
    state = mmdetection3d_state()
    change(state)
    with pytest.raises(InputError, match=message):
        read_model(write(state), yaw="ccw").build()


def test_other_systems_are_refused(write):
    with pytest.raises(InputError, match="not a system that this version can run"):
        read_model(write({"rpn_head.weight": torch.ones(1)}))


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_code_runs_from_a_file(write, tmp_path):
    marker = tmp_path / "marker"
    assert read_model(write(extra=MakesAFile(marker)), yaw="cw").classes == ("crate", "lamp")
    (tmp_path / "plain.pth").write_bytes(pickle.dumps(MakesAFile(marker)))
    with pytest.raises(InputError, match="loaded safely"):
        read_model(tmp_path / "plain.pth")
    assert not marker.exists()


@pytest.mark.parametrize("length", [0, 5, 1000, 100_000])
def test_a_truncated_file_is_refused(write, length):
    path = write()
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="cut short"):
        read_model(path)


def test_an_imported_model_saves_as_one_file_with_the_same_boxes(write, tmp_path):
    frame, imported = render_room().frame(), Detector.load(write(), yaw="cw")
    imported.save(tmp_path / "own.safetensors")
    before, after = (
        each(frame, min_score=0) for each in (imported, Detector.load(tmp_path / "own.safetensors"))
    )
    assert len(before) > 0
    assert list(before) == list(after)


@pytest.mark.parametrize("test", ["{}", "img_rcnn=dict(score_thr=0.9), pts=dict({})"])
def test_its_own_thresholds_are_kept(write, test):
    stated = test.format("nms_thr=0.4, score_thr=0.2")
    config = f"test_cfg = dict(){CONFIG}nested = dict(test_cfg=dict({stated}))"
    selection = read_model(
        write(meta={"CLASSES": ("crate", "lamp"), "config": config}), yaw="cw"
    ).settings.selection
    assert (selection.max_overlap, selection.min_objectness) == (0.4, 0.2)


@pytest.mark.parametrize("option", ["normalize_xyz=False", "pool_mod='avg'"])
def test_an_option_that_would_change_the_boxes_unseen_is_refused(write, option):
    meta = {"CLASSES": ("crate", "lamp"), "config": CONFIG.replace("num_point=32", option)}
    with pytest.raises(InputError, match=f"another {option.partition('=')[0]}"):
        read_model(write(meta=meta), yaw="cw")
