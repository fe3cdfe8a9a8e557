"""Looking for a name by its text."""

import json
import pickle
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from rgbdet import Detector, Frame, InputError, Recording
from rgbdet.data.sample import Sample, collate
from rgbdet.models import text
from rgbdet.models.dense.typed import TypedNames
from rgbdet.models.siglip import LOGIT_SCALE, RegionEncoder, load_region_encoder
from rgbdet.models.text import fetch_siglip, name_vectors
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


def test_a_typed_name_can_be_chosen_again_beside_a_new_one(named_file):
    detector, frame = Detector.load(named_file), render_room().frame()
    again = detector.with_classes("kettle")(frame, min_score=0, classes="kettle,broom")
    assert list(again) == list(detector(frame, min_score=0, classes="kettle,broom"))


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
    with pytest.raises(InputError, match=r"'fan'.*siglip.*access to huggingface\.co"):
        load_region_encoder("fan")


@pytest.fixture
def siglip():
    """The folder of the real model."""
    pytest.importorskip("transformers")
    try:
        paths = [fetch_siglip(file, "a test") for file in ("model.safetensors", "config.json")]
    except InputError:
        pytest.skip("needs SigLIP from Hugging Face")
    return Path(paths[0]).parent


@torch.no_grad()
def test_a_region_of_the_whole_photo_gets_siglips_own_vector(siglip):
    from transformers import SiglipModel

    theirs, ours = SiglipModel.from_pretrained(siglip), load_region_encoder("a test")
    photo = torch.tensor(cv2.resize(render_room().color, (224, 224))).permute(2, 0, 1)[None]
    expected = theirs.vision_model(photo / 127.5 - 1).pooler_output
    values, logits = ours.encode(photo).flatten(2).mT.split((768, 12), dim=-1)
    assert torch.cosine_similarity(ours.pool(values, logits, torch.ones(1, 1, 196))[0], expected) > 0.9999
    assert theirs.logit_scale.exp().item() == pytest.approx(LOGIT_SCALE, abs=0.01)


@torch.no_grad()
def test_a_regions_vector_comes_from_its_own_points_that_the_photo_shows():
    batch = collate([Sample.draw(render_room().frame(), 200, np.random.default_rng(0), with_photo=True)], 14)
    # With no blocks, a token sees only its own patch.
    encoder, points = RegionEncoder(depth=0), batch.points[..., :3].clone()
    columns = batch.project(points)[0][..., 0]
    weights = torch.stack([columns < 0.3, columns > 0.7], dim=1).float()
    before = encoder(batch, points, weights)
    changed = batch.images.clone()
    changed[..., changed.shape[-1] // 2 :] = 255
    behind = torch.cat([points, -points], dim=1), torch.cat([weights, 1 - weights], dim=2)
    left, right = torch.cosine_similarity(encoder(batch._replace(images=changed), *behind), before, dim=-1)[0]
    assert left > 0.9999 and right < 0.99


def test_a_synonym_is_no_rival_and_a_close_rival_lowers_the_scores(named_file):
    naming, names = Detector.load(named_file).model.naming, ["fan", "kettle", "computer"]
    _, kettle, computer = name_vectors(names)
    naming.known_texts[2] = kettle
    naming.known_texts[3] = computer + naming.known_texts[3]
    typed = TypedNames(names, [2, 3, 4], naming)
    assert (~typed.is_rival).nonzero().tolist() == [[1, 2]]
    assert (typed.penalties > 0).tolist() == [False, False, True]


def test_the_bundled_model_finds_a_typed_thing_only_where_it_is(siglip):
    (frame,) = Recording(Path(__file__).parents[1] / "examples/tissues/table")
    found = Detector.load()(frame, classes="tissue box,piano,bicycle")
    assert found.labels == ["tissue box"] and found[0].center == pytest.approx((0.19, 0.49, -0.12), abs=0.05)


def test_siglip_puts_synonyms_together(cache, siglip):
    sofa, couch, fan = name_vectors(["sofa", "couch", "fan"])
    assert [float(sofa @ couch), float(sofa @ fan)] == pytest.approx([0.9825, 0.8256], abs=1e-3)


def test_added_classes_could_be_captured_in_a_graph(named_file):
    model = Detector.load(named_file).with_classes("kettle,broom").model
    with on_fake_gpu(model) as batch, OnlyTheDevice():
        with torch.autocast("cuda", torch.float16):
            outputs = model(batch)
        found = model.decode(outputs, batch)
    assert found.scores.dtype == torch.float32 and found.scores.shape[-1] == 4
