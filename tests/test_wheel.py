"""The package as users get it: built, installed outside the checkout, and run."""

import json
import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-index"], check=True
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", ROOT, "--no-build-isolation", "--wheel-dir", folder)
    return next(folder.glob("rgbdet-*-py3-none-any.whl"))


def test_it_holds_the_whole_package_and_nothing_else(wheel):
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert held == {path.relative_to(ROOT / "src").as_posix() for path in files}
    for part in (
        "checkpoints/bundled.safetensors",
        "checkpoints/demf-small.safetensors",
        "checkpoints/tsff-small.safetensors",
        "training/recipes/finetune.yaml",
        "viz/page.js",
        "py.typed",
    ):
        assert f"rgbdet/{part}" in held


def test_it_detects_with_no_compiler_display_or_network(wheel, tmp_path):
    site, out = tmp_path / "site", tmp_path / "out"
    pip("install", wheel, "--target", site, "--no-compile")
    bare = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "NUMBA_CACHE_DIR")}
    bare |= {"PATH": "", "PYTHONPATH": str(site), "HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}

    def run(*arguments):
        result = subprocess.run(arguments, cwd=tmp_path, env=bare, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert run(sys.executable, "-c", "import rgbdet; print(rgbdet.__file__)").startswith(str(site))
    run(site / "bin/rgbdet", "detect", ROOT / "examples/room", "--out", out, "--format", "json,png,html")
    found = json.loads((out / "depth.json").read_text())
    assert "bed" in [box["label"] for box in found["boxes"]] and "points alone" in found["notes"][0]
    assert (out / "depth.png").is_file() and "<script" in (out / "depth.html").read_text(encoding="utf-8")
