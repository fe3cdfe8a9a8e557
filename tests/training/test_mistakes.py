"""Mistakes that only show once the model is built, and commands that must still resume."""

import pytest
import yaml

from rgbdet import InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.training.recipe import load_recipe
from rgbdet.training.run_folder import RunFolder
from rgbdet.workflows.train import train
from tests.scenes import NARROW, write_dataset

QUICK = [*NARROW, "epochs=1"]


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        ("[backbon]", "backbon, .* no part.* backbone"),
        ("[backbone,voting,heads]", "nothing .* to train"),
    ],
)
def test_a_wrong_freeze_is_refused(rooms, tmp_path, frozen, message):
    with pytest.raises(InputError, match=message):
        train("votenet", rooms, tmp_path, overrides=[*QUICK, f"freeze={frozen}"], device="cpu")


def test_a_class_that_the_automatic_split_would_hide_is_refused(tmp_path):
    rooms = write_dataset(tmp_path / "rooms", 4)
    for split in ("train", "val"):
        (rooms / f"{split}.txt").unlink()
    path = rooms / f"labels/{open_dataset(rooms, 'val').names[0]}.json"
    path.write_text(path.read_text().replace("crate", "trunk"))
    with pytest.raises(InputError, match=r"Every label of 'trunk' .* val\.txt"):
        train("votenet", rooms, tmp_path / "run", overrides=QUICK)


def test_a_run_whose_model_was_edited_is_refused(rooms, tmp_path):
    train("votenet", rooms, tmp_path, overrides=QUICK, device="cpu")
    stored = yaml.safe_load((tmp_path / "recipe.yaml").read_text())
    stored["model"]["head"]["width"] += 8
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(stored))
    with pytest.raises(InputError, match=r"recipe\.yaml was edited"):
        train("votenet", rooms, tmp_path, overrides=QUICK, device="cpu")


def test_repeating_the_command_keeps_the_backbones_revision(tmp_path, monkeypatch):
    overrides = ["model.image.backbone=resnet18.a1_in1k"]

    def claim(commit, *resources):
        monkeypatch.setattr("rgbdet.models.image.backbone.fetch_weights", lambda _: f"{commit}/weights")
        run = RunFolder(tmp_path, "bundled", None, [*overrides, *resources])
        recipe = run.stored_recipe() if run.is_resumed_by_command() else load_recipe("bundled", overrides)
        with run.claim(recipe.pin_backbone(), {"training": None}, None):
            run.last.touch()
            (tmp_path / "resume.safetensors").touch()
        return recipe

    claim("a" * 40)
    resumed = claim("b" * 40, "resources.workers=3")
    assert (resumed.model.image.backbone, resumed.resources.workers) == (f"resnet18.a1_in1k@{'a' * 40}", 3)
