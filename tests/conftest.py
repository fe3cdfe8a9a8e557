import os
from pathlib import Path

import pytest
from hypothesis import settings

# Two test processes share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real frames and reference values, which are not ours to distribute."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "models").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Runs `rgbdet` in this process, and gives its exit status, standard output and standard error."""
    from rgbdet.cli.app import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["rgbdet", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The file of a narrow, untrained VoteNet that finds plenty of boxes in anything."""
    import torch

    from rgbdet.checkpoints.native import save_model
    from rgbdet.models.build import build_model
    from rgbdet.training.recipe import load_recipe
    from tests.scenes import NARROW, SIZES

    torch.manual_seed(0)
    recipe = load_recipe("votenet", [*NARROW, "model.selection.default_min_score=0.1"])
    path = tmp_path_factory.mktemp("model") / "tiny.safetensors"
    save_model(build_model(recipe.model, list(SIZES)), path)
    return path


@pytest.fixture
def named_file(random_backbones, monkeypatch, tmp_path):
    """The file of a narrow model that takes typed names, whose text vectors are made up."""
    from rgbdet.checkpoints.native import save_model
    from tests.named_models import make_up_siglip, named_model

    make_up_siglip(monkeypatch, tmp_path)
    save_model(named_model(), tmp_path / "named.safetensors")
    return tmp_path / "named.safetensors"


@pytest.fixture
def random_backbones(monkeypatch, tmp_path):
    """Seeded random weights stand in for timm's downloads."""
    import timm
    import torch
    from safetensors.torch import save_file

    def make(name):
        if not (path := tmp_path / f"{name}.safetensors").exists():
            with torch.random.fork_rng():
                torch.manual_seed(0)
                save_file(timm.create_model(name).state_dict(), path)
        return str(path)

    monkeypatch.setattr("rgbdet.models.image.backbone.fetch_weights", make)


@pytest.fixture
def two_threads():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
