"""Looking for a name by its text."""

import json
import pickle
import sys

import numpy as np
import pytest
import torch

from rgbdet import Detector, Frame, InputError
from rgbdet.io.hub import fetch_file
from rgbdet.models import text
from rgbdet.models.text import name_vectors
from tests.models.test_on_cuda import OnlyTheDevice, on_fake_gpu
from tests.named_models import made_up_encoder
from tests.scenes import render_room, write_dataset


def of_class(boxes, name):
    return list(boxes[boxes.ids_in([name]) == 0])


def test_a_typed_name_gets_boxes_and_leaves_the_others_alone(named_file):
    detector, frame = Detector.load(named_file), render_room().frame()
    before = detector(frame, min_score=0)
    found = detector(frame, min_score=0, classes="couch, Coffee_Machines,coffee machine")
    assert found.classes == ("couch", "Coffee_Machines") and "feature" not in before.data
    assert [box.score for box in of_class(found, "couch")] == [box.score for box in of_class(before, "sofa")]
    typed = [box.score for box in of_class(found, "Coffee_Machines")]
    assert typed and 0 < min(typed) <= max(typed) < 1
    assert typed == pytest.approx(detector(frame, min_score=0, classes=["coffee machine"]).scores)
    assert np.linalg.norm(found.data["feature"], axis=1) == pytest.approx(1, abs=1e-4)
    assert list(detector(frame, min_score=0)) == list(before)


def test_a_choice_of_names_can_be_pickled_and_is_not_saved(named_file, tmp_path):
    chosen, frame = Detector.load(named_file).with_classes("bed,sofa,kettle"), render_room().frame()
    assert list(pickle.loads(pickle.dumps(chosen))(frame, min_score=0)) == list(chosen(frame, min_score=0))
    with pytest.raises(InputError, match="not saved"):
        chosen.save(tmp_path / "chosen.safetensors")


def test_the_commands_take_typed_names(named_file, run_command, tmp_path):
    rooms, options = (
        write_dataset(tmp_path / "rooms", 1),
        ("--model", named_file, "--classes", "Crates", "--json"),
    )
    for command in (["detect"], ["explain", "--out", tmp_path / "out"]):
        record = json.loads(run_command(*command, rooms, *options, "--min-score", 0)[1])
        assert {box["label"] for box in record["boxes"]} == {"Crates"}
    assert list(json.loads(run_command("evaluate", rooms, *options)[1])["classes"]) == ["crate"]


def test_a_typed_name_needs_a_photo(named_file):
    detector, room = Detector.load(named_file), render_room()
    bare = Frame(room.depth, None, room.camera)
    assert len(detector(bare, classes=["bed"], min_score=0))
    with pytest.raises(InputError, match=r"'kettle' .* no photo\. Give one with --color"):
        detector(bare, classes=["bed", "kettle"])
    with pytest.raises(InputError, match=r"'kettle' .* its photo is"):
        detector(Frame(room.depth, 0 * room.color, room.camera), classes=["kettle"])


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RGBDET_CACHE", str(tmp_path))
    return tmp_path / "names"


def test_the_text_model_is_loaded_only_for_names_that_are_not_cached(cache, monkeypatch):
    loads = []
    monkeypatch.setattr(text, "_load_encoder", lambda name: loads.append(name) or made_up_encoder(name))
    first = name_vectors(["fan", "../piano"])
    assert name_vectors(["Fans", "../piano"]).equal(first) and loads == ["fan"]
    for path, damage in zip(sorted(cache.iterdir()), (b"", b"\xff" * 3072), strict=True):
        path.write_bytes(damage)
    assert name_vectors(["fan", "../piano"]).equal(first) and len(loads) == 2


def test_a_missing_extra_is_named(cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r"'fan'.*pip install.*\[text\]"):
        name_vectors(["fan"])


def test_a_missing_network_is_named(cache, monkeypatch):
    def offline(*_):
        raise ConnectionError

    pytest.importorskip("transformers")
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", offline)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda **_: None)
    with pytest.raises(InputError, match=r"'fan'.*siglip.*access to huggingface\.co"):
        name_vectors(["fan"])


def test_siglip_puts_synonyms_together(cache):
    pytest.importorskip("transformers")
    try:
        fetch_file("text model", text.REPOSITORY, "model.safetensors", text.REVISION)
    except InputError:
        pytest.skip("needs the text model")
    sofa, couch, fan = name_vectors(["sofa", "couch", "fan"])
    assert [float(sofa @ couch), float(sofa @ fan)] == pytest.approx([0.9825, 0.8256], abs=1e-3)


def test_added_classes_could_be_captured_in_a_graph(named_file):
    model = Detector.load(named_file).with_classes("kettle,broom").model
    with on_fake_gpu(model) as batch, OnlyTheDevice():
        with torch.autocast("cuda", torch.float16):
            outputs = model(batch)
        found = model.decode(outputs, batch)
    assert found.scores.dtype == torch.float32 and found.scores.shape[-1] == 4
