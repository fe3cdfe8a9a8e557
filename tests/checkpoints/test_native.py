import json

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from rgbdet import InputError
from rgbdet.checkpoints.load import read_model


def rewritten(source, target, change):
    with safe_open(source, framework="pt") as file:
        description = json.loads(file.metadata()["rgbdet"])
    change(description)
    save_file(load_file(source), target, {"rgbdet": json.dumps(description)})
    return target


@pytest.mark.parametrize(
    "change", [lambda d: d.update(version=3), lambda d: d["settings"].update(invented_later=True)]
)
def test_a_newer_file_asks_for_an_upgrade(tiny_model, tmp_path, change):
    with pytest.raises(InputError, match="Upgrade rgbdet"):
        read_model(rewritten(tiny_model, tmp_path / "new.safetensors", change))


def test_a_setting_that_an_older_file_lacks_takes_its_default(tiny_model, tmp_path):
    path = rewritten(tiny_model, tmp_path / "old.safetensors", lambda d: d["settings"].pop("selection"))
    assert read_model(path).build().settings.selection.min_points == 6


def test_settings_that_are_not_keys_are_refused(tiny_model, tmp_path):
    path = rewritten(tiny_model, tmp_path / "m.safetensors", lambda d: d.update(version=1, settings=None))
    with pytest.raises(InputError, match="has settings"):
        read_model(path)


def test_a_refiner_cannot_take_more_boxes_than_there_are(tiny_model, tmp_path):
    path = rewritten(
        tiny_model, tmp_path / "m.safetensors", lambda d: d["settings"].update(refiner={"count": 999})
    )
    with pytest.raises(InputError, match=r"refiner\.count must not exceed"):
        read_model(path)


def test_class_names_stay_text(tiny_model, tmp_path):
    names = ["${oc.env:HOME}", "stół"]
    path = rewritten(tiny_model, tmp_path / "names.safetensors", lambda d: d.update(classes=names))
    assert read_model(path).classes == tuple(names)


def test_a_file_cannot_point_its_backbone_elsewhere(tiny_model, tmp_path):
    image = {"backbone": f"local-dir:{tmp_path}", "encoder_layers": 0}
    path = rewritten(
        tiny_model, tmp_path / "m.safetensors", lambda d: d["settings"].update(image=image, vote_mapping=True)
    )
    with pytest.raises(InputError, match="not a timm model"):
        read_model(path).build()


def test_truncated_foreign_and_absent_files_are_refused(tiny_model, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(tiny_model.read_bytes()[:-100])
    save_file(load_file(tiny_model), tmp_path / "foreign.safetensors")
    for name, message in (("cut", "not a whole"), ("foreign", "not a whole"), ("absent", "no model")):
        with pytest.raises(InputError, match=message):
            read_model(tmp_path / f"{name}.safetensors")
