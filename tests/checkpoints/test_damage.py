"""Whatever is wrong with a model's file, it is refused by name, or else it detects."""

import json
from functools import reduce
from operator import getitem

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from rgbdet import Detector, InputError
from rgbdet.checkpoints.load import read_model
from tests.checkpoints.test_fcaf3d_import import CONFIG, published_state
from tests.checkpoints.test_native import rewritten
from tests.damage import damaged
from tests.scenes import render_room

FRAME = render_room(size=(32, 24)).frame()
ABSURD = [None, "x", "${oc.env:HOME}", -1, 0, 1e-300, 10**9, 10**30, float("nan"), [], [10**9] * 2, {"a": 1}]


def is_refused(path):
    try:
        Detector(read_model(path).build())(FRAME)
    except InputError as error:
        assert path.name in str(error)
        return True
    return False


def places_in(value, place=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield (*place, key)
            yield from places_in(value[key], (*place, key))


def refusals_of_absurd_settings(model, path, values=ABSURD):
    with safe_open(model, framework="pt") as file:
        text = file.metadata()["rgbdet"]
    tensors = load_file(model)
    for *parents, key in places_in(json.loads(text)):
        for value in values:
            reduce(getitem, parents, description := json.loads(text))[key] = value
            save_file(tensors, path, {"rgbdet": json.dumps(description)})
            yield is_refused(path)


def test_every_setting_made_absurd(tiny_model, tmp_path):
    refusals = list(refusals_of_absurd_settings(tiny_model, tmp_path / "absurd.safetensors"))
    assert len(refusals) > sum(refusals) > 0.8 * len(refusals)


def test_settings_in_range_cannot_ask_for_far_more_weights_than_the_file_has(tiny_model, tmp_path):
    def widen(description):
        description["settings"]["head"]["width"] = 16384

    with pytest.raises(InputError, match=r"wide.*far more weights"):
        read_model(rewritten(tiny_model, tmp_path / "wide.safetensors", widen)).build()


def save_published(path, state=None, meta=None, **options):
    meta = {"CLASSES": ("crate", "lamp"), "config": CONFIG} | (meta or {})
    torch.save({"state_dict": published_state("head", 8) | (state or {}), "meta": meta}, path, **options)
    return path


@pytest.mark.parametrize("kind", ["safetensors", "zip", "old pickle"])
def test_damaged_bytes(tiny_model, tmp_path, kind):
    path = save_published(tmp_path / "damaged", _use_new_zipfile_serialization=kind == "zip")
    refusals = 0
    for content in damaged((tiny_model if kind == "safetensors" else path).read_bytes(), 0, 40):
        path.write_bytes(content)
        refusals += is_refused(path)
    assert refusals >= 10


@pytest.mark.parametrize(
    "tensor",
    [
        torch.zeros(1).expand(10**6, 10**6),
        torch.zeros(8, device="meta"),
        torch.ones(8).to_sparse(),
        torch.ones(8, dtype=torch.complex64),
        torch.ones(8, dtype=torch.float8_e4m3fn),
        torch.full([8], 1e300, dtype=torch.float64),
        -torch.ones(8),
        torch.tensor(1.0),
        "ones",
    ],
    ids=range(9),
)
def test_tensors_of_the_wrong_kind(tmp_path, tensor):
    assert is_refused(save_published(tmp_path / "m.pth", {"head.up_block_1.1.bn.running_var": tensor}))


def test_metadata_that_holds_itself_or_one_list_countless_times(tmp_path):
    vast, endless = reduce(lambda inner, _: [inner] * 10, range(30), [1]), []
    endless.append(endless)
    for value in (vast, endless):
        assert is_refused(save_published(tmp_path / "m.pth", meta={"CLASSES": value}))
        assert is_refused(save_published(tmp_path / "m.pth", meta={"config": {"voxel_size": value}}))
        config = {"voxel_size": 0.05, "model": {"notes": value}}
        assert not is_refused(save_published(tmp_path / "m.pth", meta={"config": config}))


@pytest.mark.parametrize(
    "config", [CONFIG.replace("3000", "1e12"), CONFIG.replace("0.025", "-1"), "(" * 2**21], ids=range(3)
)
def test_an_absurd_configuration(tmp_path, config):
    assert is_refused(save_published(tmp_path / "m.pth", meta={"config": config}))
