import re

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import InputError
from rgbdet.cluster import DistributedContext
from rgbdet.training.batching import AccumulationSchedule
from rgbdet.training.recipe import RECIPES, Recipe, Resources, load_recipe
from rgbdet.training.start import resolve


def test_the_papers_schedule_and_settings():
    recipe = load_recipe("demf-votenet")
    assert (recipe.epochs, recipe.batch_size, recipe.learning_rate, recipe.clip_norm) == (180, 128, 0.008, 10)
    assert (recipe.rate_factors, recipe.model.fusion.dropout) == ({"fusion": 1 / 20}, 0.4)
    factors = [recipe.schedule.factor(epoch, 180) for epoch in (0, 119, 120, 159, 160, 179)]
    assert factors == pytest.approx([1, 1, 0.1, 0.1, 0.01, 0.01])


def test_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(
        "learning_rate: 1e-3\r\nmodel:\r\n  head: {width: 64}\r\n".encode("utf-8-sig")
    )
    recipe = load_recipe(tmp_path / "mine.yaml", ["model.points.levels.0.radius=0.1"])
    assert (recipe.learning_rate, recipe.model.head.width, recipe.model.points.levels[0].radius) == (
        0.001,
        64,
        0.1,
    )


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("votnet", "seed=1", "one of: bundled"),
        ("votenet", "learning_rat=1", "learning_rat"),
        ("votenet", "epochs=many", "epochs"),
        ("votenet", "epochs=0", "epochs: .* > 0"),
        ("votenet", "model.points.candidates.widths=[]", "widths: .* length >= 1"),
        ("votenet", "schedule.drops=[120,160]", "drops.* <= 1"),
        ("votenet", "augment.scale=1.15", "scale: .* <= 1"),
        ("votenet", "seed=-1", "seed: .* >= 0"),
        ("votenet", "model.head.coding=round", "coding"),
        ("votenet", "model.points.levels.9.radius=1", "levels"),
        ("votenet", "model.points.levels.x.radius=1", "levels"),
        ("votenet", f"seed={2**64}", "seed: .* <="),
        ("votenet", "model.refiner.count=300", "refiner.count must not exceed"),
        ("bundled", "model.points.candidates.count=32", "refiner.count must not exceed"),
        ("votenet", "seed=[1", "not valid YAML"),
        ("votenet", "epochs", "not an override"),
        ("votenet", "learning_rate=.nan", "learning_rate"),
        ("fcaf3d", "model.head.coding=solid", "no key model.head.coding"),
        ("votenet", "epoch=3", r"no key epoch \(did you mean epochs\?"),
        ("votenet", "model.head.codng=solid", r"no key model.head.codng \(did you mean coding\?"),
        ("fcaf3d", "model.vote_mapping=true", "no key model.vote_mapping"),
        ("votenet", "model.constraint={}", "no key model.constraint"),
        ("imvotenet", "model.refiner={}", "no key model.refiner"),
        ("imvotenet", "model.image_votes=null", "model.image_votes"),
        ("faster-rcnn", "model.points.seed_width=8", "no key model.points"),
        ("faster-rcnn", "model.inputs.points=100", "inputs.points is 0 for a 2D detector"),
    ],
)
def test_mistakes_are_named(name, override, message):
    with pytest.raises(InputError, match=message):
        load_recipe(name, [override])


@given(st.integers(1, 200), st.integers(1, 20), st.integers(1, 8), st.integers(1, 300))
def test_processes_take_each_position_once(batch_size, device_batch, processes, frames):
    recipe = Recipe(batch_size=batch_size, epochs=3, resources=Resources(device_batch=device_batch))
    plans = [
        AccumulationSchedule.make(recipe, frames, DistributedContext(torch.device("cpu"), rank, processes))
        for rank in range(processes)
    ]
    size, step = plans[0].micro_batch_size, plans[0].batch_size
    taken = [start + n for plan in plans for start in plan.first_positions(2) for n in range(size)]
    assert sorted(taken) == list(range(2 * step, 3 * step))
    assert size <= device_batch and step >= min(batch_size, frames) and plans[0].steps * step >= 3 * frames


def test_a_recipe_extends_a_built_in_one(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "extends: demf-small\nmodel: {fusion: {layers: 2}}\nepochs: 3"
    )
    assert load_recipe(path) == load_recipe("demf-small", ["model.fusion.layers=2", "epochs=3"])
    assert load_recipe(path).model.points == load_recipe("votenet-small").model.points
    for base in ("mine.yaml", "[tsff]"):
        path.write_text(f"extends: {base}")
        with pytest.raises(InputError, match="extends must be one of"):
            load_recipe(path)


# Version 1 had neither dense-votenet nor extends, so a recipe with those must name its architecture.
@pytest.mark.parametrize(
    "name", [name for name in RECIPES if not re.search("dense-votenet|extends:", RECIPES[name].read_text())]
)
def test_a_recipe_that_names_no_architecture_means_the_same(name, tmp_path):
    stated = yaml.safe_load(RECIPES[name].read_text())
    if stated.get("model", {}).pop("architecture", None) in ("faster-rcnn", "deformable-detr"):
        stated["model"].setdefault("inputs", {})["points"] = 0
    (path := tmp_path / "old.yaml").write_text(yaml.safe_dump(stated))
    assert load_recipe(path) == load_recipe(name)


def test_a_foreign_key_in_a_file_is_refused_by_name(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("model: {sparse: {}, head: {coding: solid}}")
    with pytest.raises(InputError, match=r"no key model\.head\.coding"):
        load_recipe(path)


def test_a_file_that_names_no_architecture_may_switch_off_a_foreign_part(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("model: {constraint: null, head: {width: 64}}")
    assert load_recipe(path).model.head.width == 64


def test_a_folder_may_be_named_by_a_number():
    recipe = load_recipe("votenet", ["mix.dataset=2024", "resources.feature_folder=1.5"])
    assert (recipe.mix.dataset, recipe.resources.feature_folder) == ("2024", "1.5")


def test_a_files_keys_change_the_starting_model(tmp_path):
    # Alone, these keys would be a VoteNet with an image that nothing reads.
    changes = "{points: {seed_width: 64}, image: {samples: 3}}"
    (path := tmp_path / "mine.yaml").write_text(f"model_from_start: true\nmodel: {changes}")
    recipe, source = resolve(path, [], None)
    assert (recipe.model.points.seed_width, recipe.model.image.samples) == (64, 3)
    assert recipe.model.points.levels == source.settings.points.levels
