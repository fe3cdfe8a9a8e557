"""Training on a second dataset beside the first."""

import shutil

import pytest
import torch

from rgbdet import InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.data.training_frames import NO_PHOTO, AugmentSettings, TrainingFrames
from rgbdet.geometry.batch import InputSettings
from rgbdet.models.build import build_model
from rgbdet.models.image.backbone import Backbone
from rgbdet.models.image.stream import FrozenBackbone
from rgbdet.training.feature_cache import FeatureCache
from rgbdet.training.recipe import load_recipe
from rgbdet.workflows.train import train
from tests.scenes import NARROW, write_dataset
from tests.training.recipes import DENSE


@pytest.fixture
def others(tmp_path):
    """Without photos, and with one class that `rooms` has and one that it has not."""
    folder = write_dataset(tmp_path / "others", 6)
    shutil.rmtree(folder / "color")
    for path in (folder / "labels").iterdir():
        path.write_text(path.read_text().replace("crate", "bin"))
    return folder


def test_its_share_of_the_samples_have_only_the_first_ones_classes(rooms, others):
    own, mixed_in = open_dataset(rooms, "train"), open_dataset(others, "train")
    frames = TrainingFrames(
        own, InputSettings(200, [64, 48]), AugmentSettings(), "optional", 0, mixed_in, 0.25
    )
    theirs = [pair for pair in map(frames.sample, range(200)) if pair[1].frame >= len(own)]
    assert 35 < len(theirs) < 65
    assert {(drawn.variant, *sample.labels) for sample, drawn in theirs} == {
        (NO_PHOTO, own.classes.index("floor lamp"))
    }
    assert frames.name(len(own) + 2) == f"002 of {others}"


def test_frames_without_photos_cost_the_image_stream_one_run(
    rooms, others, tmp_path, random_backbones, monkeypatch
):
    runs, frozen = [], FrozenBackbone.frozen
    monkeypatch.setattr(FrozenBackbone, "frozen", lambda *arguments: runs.append(1) or frozen(*arguments))
    train(
        "bundled",
        rooms,
        tmp_path / "run",
        overrides=[*DENSE, "epochs=6", f"mix.dataset={others}", "mix.share=1"],
    )
    # The other is the photo by which the cache's size is judged.
    assert len(runs) == 2


def test_a_missing_one_is_named(rooms, tmp_path, random_backbones):
    with pytest.raises(InputError, match="nowhere"):
        train("bundled", rooms, tmp_path / "run", overrides=[*DENSE, f"mix.dataset={tmp_path / 'nowhere'}"])


def test_one_with_no_class_in_common_is_refused(rooms, others, tmp_path):
    for path in (others / "labels").iterdir():
        path.write_text(path.read_text().replace("floor lamp", "Floor lamp"))
    with pytest.raises(InputError, match="none of the classes"):
        train("votenet", rooms, tmp_path / "run", overrides=[f"mix.dataset={others}"])


def test_a_run_does_not_resume_with_other_mixed_frames(rooms, others, tmp_path):
    overrides = [*NARROW, "epochs=1", f"mix.dataset={others}"]
    train("votenet", rooms, tmp_path / "run", overrides=overrides)
    (others / "train.txt").write_text("000\n001")
    with pytest.raises(InputError, match="differs in: mixed frames"):
        train("votenet", rooms, tmp_path / "run", overrides=overrides)


def test_features_on_disk_are_computed_once_and_again_if_damaged(
    rooms, tmp_path, random_backbones, monkeypatch
):
    runs, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda *arguments: runs.append(1) or forward(*arguments))
    overrides = [
        *DENSE,
        "epochs=4",
        "augment.photo_variants=1",
        f"resources.feature_folder={tmp_path / 'maps'}",
    ]
    first = train("bundled", rooms, tmp_path / "first", overrides=overrides)
    files = list((tmp_path / "maps").iterdir())
    # Each run also tries the backbone once, on a blank image.
    assert len(runs) - 1 == len(files) == 4
    files[0].write_bytes(b"cut")
    second = train("bundled", rooms, tmp_path / "second", overrides=overrides)
    assert len(runs) - 2 == 5
    assert first.weights.read_bytes() == second.weights.read_bytes()


def test_some_batches_have_half_of_the_points(rooms):
    frames = TrainingFrames(
        open_dataset(rooms, "train"), InputSettings(200), AugmentSettings(half_points=0.5), "unused"
    )
    assert {frames[[n, n + 1]][0].points.shape for n in range(0, 16, 2)} == {(2, 100, 4), (2, 200, 4)}


def test_photos_beyond_the_cache_s_budget_are_computed_again(rooms, random_backbones):
    model = build_model(load_recipe("bundled", DENSE).model, ["crate"])
    frames = TrainingFrames(
        open_dataset(rooms, "train"), model.settings.inputs, AugmentSettings(), "optional"
    )
    batch, drawn = frames[range(4)]
    expected = FeatureCache(model.image, 14).attach(batch, drawn).frozen_maps
    one_photo = sum(level[0].half().nbytes for level in expected)
    cache = FeatureCache(model.image, 14, 2.5 * one_photo / 2**30)
    for _ in range(2):
        assert all(map(torch.equal, cache.attach(batch, drawn).frozen_maps, expected))
    assert len(cache._known) == 2
