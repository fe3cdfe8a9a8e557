"""The comparison's plan and report. Training and scoring are replaced, since they take hours."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from rgbdet.training.recipe import load_recipe

FOLDER = Path(__file__).parents[1] / "benchmarks/comparison"


@pytest.fixture
def comparison(monkeypatch):
    """The command's names. Its modules have common names, so they are forgotten afterwards."""
    monkeypatch.syspath_prepend(FOLDER)
    yield runpy.run_path(str(FOLDER / "__main__.py"))["main"].__globals__
    for name in ("data", "report", "rows"):
        del sys.modules[name]


@pytest.mark.parametrize(("size", "first_stages"), [("small", 3), ("full", 2)])
def test_every_row_is_another_model_on_one_budget(comparison, size, first_stages, tmp_path, monkeypatch):
    runs = {}

    def train(name, dataset, out, start, overrides):
        assert out.name not in runs
        runs[out.name] = recipe = load_recipe(name, overrides)
        assert (start is not None) == (recipe.model.has_2d_stage and not recipe.model.is_2d)
        return SimpleNamespace(scores={})

    def score(self, run, with_shuffled):
        recipe = runs[run.name]
        return {"mAP@0.25": 40 + 5 * bool(recipe.model.image) + 2 * recipe.seed, "mAP@0.5": 20}

    monkeypatch.setitem(comparison, "train", train)
    monkeypatch.setattr(comparison["Comparison"], "score", score)
    monkeypatch.setattr(sys, "argv", ["comparison", "dataset", str(tmp_path), "--size", size])
    comparison["main"]()
    comparison["main"]()

    rows = [recipe for name, recipe in runs.items() if name.endswith("-0")]
    assert len(runs) == 2 * 12 + first_stages
    assert len({msgspec.json.encode(recipe.model) for recipe in rows}) == 12
    assert len({(recipe.epochs, recipe.batch_size, tuple(recipe.freeze)) for recipe in rows}) == 1
    table = (tmp_path / "table.md").read_text()
    assert "| DeMF-VoteNet | 46.0 | 45.0, 47.0 | 20.0 |  | VoteNet | +5.0 | +5.3 |" in table
    assert "standard error is 1.4" in table and (tmp_path / "gaps.png").is_file()
