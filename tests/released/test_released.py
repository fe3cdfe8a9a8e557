"""What users stored with a release opens whole, and means what it meant."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

from rgbdet.checkpoints.load import read_model
from rgbdet.data.datasets import open_layout
from rgbdet.io.labels import read_predictions
from rgbdet.models.settings.migration import migrate
from rgbdet.workflows.train import train
from tests.released.stand_ins import (
    best_detections,
    build_from_recipe,
    build_stand_in,
    tensor_shapes,
    training_losses,
    write_backbone,
)
from tests.scenes import render_room

HERE = Path(__file__).parent
VERSIONS = sorted(path.parent.name for path in HERE.glob("*/found.json"))
# The first release kept no recipes, losses or finished runs.
LATER_VERSIONS = [version for version in VERSIONS if version != "0.1.0"]
first_release = pytest.mark.parametrize("release", ["0.1.0"], indirect=True)
later_releases = pytest.mark.parametrize("release", LATER_VERSIONS, indirect=True)


def read_json(path):
    return json.loads(path.read_bytes())


def systems_of(versions):
    paths = sorted(path for version in versions for path in HERE.glob(f"{version}/systems/*.json"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parts[-3]}-{path.stem}")


@pytest.fixture(params=VERSIONS)
def release(request, tmp_path, monkeypatch):
    """A copy of a release's folder, as the working directory."""
    folder = shutil.copytree(HERE / request.param, tmp_path / "release")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(autouse=True)
def stand_in_backbones(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "rgbdet.models.image.backbone.fetch_weights", lambda name: write_backbone(name, tmp_path)
    )


def assert_finds(model, release, expected):
    found = best_detections(model, release / "batch.npz", 2 * len(expected))
    assert expected and np.abs(found[:, None] - expected).max(-1).min(0).max() < 1e-3


def test_a_model_file_gives_the_same_boxes(release):
    assert_finds(read_model(release / "run").build(), release, read_json(release / "found.json"))


@systems_of(VERSIONS)
def test_each_system_has_the_same_tensors_and_gives_the_same_boxes(path, tmp_path):
    stored = read_json(path)
    model = build_stand_in(stored, tmp_path)
    assert_finds(model, path.parents[1], stored["found"])
    # A run of version 1 stores its optimiser's moments by the order of the parameters.
    names = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert names == [name for name in stored["shapes"] if name in names]


@systems_of(LATER_VERSIONS)
def test_the_same_recipe_and_overrides_build_the_same_tensors(path):
    stored = read_json(path)
    assert tensor_shapes(build_from_recipe(stored, path.parents[1])) == stored["shapes"]


@systems_of(LATER_VERSIONS)
def test_each_system_has_the_same_losses(path, tmp_path):
    stored = read_json(path)
    losses = training_losses(build_stand_in(stored, tmp_path), path.parents[1] / "batch.npz")
    assert losses == pytest.approx(stored["losses"], rel=1e-3)


def test_migration_states_the_lengths_that_were_constants():
    stored = read_json(HERE / "0.2.0/systems/votenet-refiner.json")
    stated = migrate(json.loads(stored["metadata"]["rgbdet"])["settings"])
    assert stated["head"].keys() >= {"positive_radius", "negative_radius"}
    assert stated["refiner"] == {"count": 48, "margin": 0.45, "training_boxes": 24}


def assert_finishes_alike(name, **changes):
    """Resumes a stopped run. Its weights must move as they did when its release resumed it."""

    def weights(path):
        # Adam magnifies rounding in the gradients of biases that a norm cancels, so only matrices count.
        tensors = sorted(read_model(path).build().named_parameters())
        return np.concatenate([tensor.detach().flatten() for _, tensor in tensors if tensor.ndim > 1])

    stopped, expected = weights(f"{name}/last.safetensors"), weights(f"finished/{name}.safetensors")
    train(dataset="dataset", out=name, device="cpu", **read_json(Path("runs.json"))[name] | changes)
    error = np.linalg.norm(weights(f"{name}/last.safetensors") - expected)
    assert error < 0.02 * np.linalg.norm(stopped - expected)


@later_releases
@pytest.mark.parametrize("name", ["run", "tuned", "mixed"])
def test_a_stopped_run_finishes_with_the_same_weights(release, name):
    assert_finishes_alike(name)


@later_releases
@pytest.mark.parametrize("start", ["deleted", "overwritten", "an earlier bundled model"])
def test_a_stopped_fine_tuning_does_not_need_its_starting_model(release, start):
    file = release / "run/last.safetensors"
    file.unlink()
    if start == "overwritten":
        shutil.copy(release / "finished/mixed.safetensors", file)
    # A run knows its starting model only by its hash, so this one may as well have begun from the default.
    assert_finishes_alike("tuned", **({"start": None} if start == "an earlier bundled model" else {}))


@first_release
def test_a_stopped_run_resumes_from_its_own_state(release, caplog):
    before = load_file(release / "run/resume.safetensors")
    with caplog.at_level("INFO", "rgbdet"):
        overrides = read_json(release / "command.json")
        train("votenet", release / "dataset", release / "run", overrides=overrides, device="cpu")
    after = load_file(release / "run/resume.safetensors")
    assert "Resuming at step 2 of 4" in caplog.text
    names = [name for name, _ in read_model(release / "run").build().named_parameters()]
    assert (before["optimizer/0/step"], after[f"optimizer/{names[0]}/step"]) == (2, 4)
    for index, name in enumerate(names):
        assert after[f"optimizer/{name}/exp_avg"].shape == before[f"optimizer/{index}/exp_avg"].shape


def test_a_prepared_dataset_has_the_same_frames_and_labels(release):
    dataset = open_layout(release / "dataset").select("train")
    assert len(dataset) == 2
    for index in range(2):
        room, frame, boxes = render_room(index, (64, 48)), dataset.frame(index), dataset.boxes(index)
        np.testing.assert_allclose(frame.points, room.frame().points, atol=1e-3)
        assert np.abs(frame.color.astype(int) - room.color).mean() < 10
        np.testing.assert_allclose(boxes.array, room.boxes.array, atol=1e-4)
        assert boxes.labels == room.boxes.labels


def test_detections_are_read_whole(release):
    lines = [json.loads(line) for line in (release / "detections.jsonl").read_text().splitlines()]
    read = read_predictions(release / "detections.jsonl")
    assert len(lines) == 2
    for line in lines:
        stated = [
            (box["label"], box["score"], *box["center"], *box["size"], box["yaw"]) for box in line["boxes"]
        ]
        assert stated and stated == [
            (b.label, b.score, *b.center, *b.size, b.yaw) for b in read[line["frame"]]
        ]


@first_release
def test_a_run_that_began_from_an_earlier_bundled_model_resumes(release, tiny_model, monkeypatch, caplog):
    def finetune():
        train("finetune", release / "dataset", release / "tuned", overrides=["epochs=2"], device="cpu")

    former = release / "run/last.safetensors"
    monkeypatch.setattr("rgbdet.checkpoints.catalogue.BUNDLED_FILE", former)
    finetune()
    monkeypatch.setattr("rgbdet.checkpoints.catalogue.BUNDLED_FILE", tiny_model)
    for _ in range(2):
        caplog.clear()
        with caplog.at_level("INFO", "rgbdet"):
            finetune()
        assert "already finished" in caplog.text
