"""Each page's examples run in order in an empty folder, on made-up files and narrow models.

A command that needs hardware, a launcher, the network or a minute has only its options checked.
The tutorials run on the real models, in test_tutorials.py.
"""

import ast
import json
import re
import shlex
from glob import glob
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import typer
from torch.distributed.run import parse_args as parse_torchrun

from rgbdet import Detector, read_camera
from rgbdet.cli.app import app
from rgbdet.io.labels import boxes_from_json
from rgbdet.workflows import train as training
from tests.manual.pages import PAGES, ROOT, TUTORIALS, blocks, spans
from tests.manual.props import NARROWED, make_props, write_bundled
from tests.named_models import make_up_siglip
from tests.scenes import render_room

COMMANDS = typer.main.get_command(app).commands
NEEDS_HARDWARE = re.compile(r"^(bench|export)\b|--rerun view|--device (cuda|mps)")
OTHER_PROGRAMS = {"labelCloud", "tensorboard", "rerun", "pytest", "git"}


@pytest.fixture(autouse=True)
def narrowed(monkeypatch, tmp_path, random_backbones):
    """A narrow model is the bundled one, and training takes a step unless the example says otherwise."""
    real_train = training.train

    def train(recipe, *arguments, overrides=(), **options):
        quick = ["epochs=1", "validations=1", "resources.precision=float32", "augment.photo_variants=1"]
        short = [re.sub(r"^(epochs|min_steps)=\d+$", r"\1=2", override) for override in overrides]
        return real_train(recipe, *arguments, overrides=[*NARROWED[recipe], *quick, *short], **options)

    monkeypatch.setattr(training, "train", train)
    monkeypatch.setattr(
        "rgbdet.checkpoints.catalogue.BUNDLED_FILE", write_bundled(tmp_path / "bundled.safetensors")
    )
    make_up_siglip(monkeypatch, tmp_path)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def commands_in(text):
    """The words of each command, less comments and leading variables."""
    for line in text.replace("\\\n", " ").splitlines():
        for command in re.sub(r"(^|\s)#.*", "", line).strip(" ()").split("&&"):
            if words := shlex.split(re.sub(r"^\s*([A-Z_]+=\S+ )+", "", command)):
                yield words


def check_options(words):
    """Of an `rgbdet` command, which may be a synopsis."""
    known = {"--help"}
    if words[1].startswith("-"):
        known |= {name for option in typer.main.get_command(app).params for name in option.opts}
    else:
        known |= {name for option in COMMANDS[words[1]].params for name in option.opts}
    assert set(re.findall(r"--[\w-]+", " ".join(words))) - known == set(), words


def check_without_running(words):
    program, text = words[0], " ".join(words[1:])
    if program == "rgbdet":
        check_options(words)
        COMMANDS[words[1]].make_context(words[1], words[2 : words.index(">") if ">" in words else None])
    elif program == "torchrun":
        launched = parse_torchrun(words[1:])
        assert launched.module
        check_without_running([launched.training_script, *launched.training_script_args])
    elif program == "srun":
        check_without_running(words[words.index("rgbdet") :])
    elif program == "python":
        script = ROOT / (words[2].replace(".", "/") if words[1] == "-m" else words[1])
        script = ROOT / "src/rgbdet" if words[1:3] == ["-m", "rgbdet"] else script
        script = script / "__main__.py" if script.is_dir() else script.with_suffix(".py")
        source = script.read_text(encoding="utf-8")
        assert [option for option in re.findall(r"--[\w-]+", text) if f'"{option}"' not in source] == [], (
            words
        )
    elif program == "pip":
        for extra in re.findall(r"[\[,](\w+)", text):
            assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text(encoding="utf-8"), words
    elif program == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text(encoding="utf-8"), words
    elif program == "cd":
        assert Path(words[1]).is_dir(), words
    else:
        assert program in OTHER_PROGRAMS, words


def run_shell(text, run_command, frame_size):
    for words in commands_in(text):
        if words[0] != "rgbdet" or NEEDS_HARDWARE.search(" ".join(words[1:])):
            check_without_running(words)
            continue
        words, target = (words[:-2], words[-1]) if words[-2] == ">" else (words, None)
        inputs = [word for before, word in pairwise(words) if before != "--out"]
        make_props(inputs[:2] if words[1] == "prepare" else inputs, frame_size)
        arguments = [each for word in words[1:] for each in (glob(word) if "*" in word else [word])]  # noqa: PTH207
        status, output, errors = run_command(*arguments)
        assert status == 0, f"{shlex.join(words)}\n{errors}"
        if target:
            Path(target).write_text(output, encoding="utf-8")


def run_python(text, names, frame_size):
    tree = ast.parse(text)
    values = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    make_props([value for value in values if isinstance(value, str)], frame_size)
    exec(compile(tree, "<the manual>", "exec"), names)


def check_json(text):
    record = json.loads(text)
    if "boxes" in record:
        assert len(boxes_from_json(record, "the manual")) == len(record["boxes"])
    elif "fx" in record:
        Path("example.json").write_text(text, encoding="utf-8")
        assert read_camera("example.json").fx == record["fx"]


def readers_own_names(page):
    """What examples take for granted that the reader has."""
    room = render_room()
    frame, camera = room.frame(), room.camera
    names = {"depth": room.depth, "rgb": room.color, "camera": camera, "xyz": frame.points}
    names |= {key: getattr(camera, key) for key in ("fx", "fy", "cx", "cy")}
    names |= {"frame": frame, "detector": Detector.load(), "boxes": room.boxes, "colors": frame.point_colors}
    names |= {"predictions": [room.boxes], "truths": [room.boxes], "__name__": "__main__"}
    names["world_from_camera"] = torch.block_diag(torch.tensor(frame.upright_from_camera), torch.ones(1))
    if page == "docs/ops.md":
        names |= {"boxes": torch.tensor(room.boxes.array[None]).float(), "scores": torch.rand(1, 2)}
    return names


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page not in TUTORIALS])
def test_the_examples_run(page, run_command):
    # Intrinsics are refused unless their principal point is near the image's middle.
    stated = re.search(r"--camera \d+,\d+,([\d.]+),([\d.]+)", str(blocks(page)))
    frame_size = tuple(2 * round(float(middle)) for middle in stated.groups()) if stated else (128, 96)
    names = readers_own_names(page)
    for language, text in blocks(page):
        if language == "sh":
            run_shell(text, run_command, frame_size)
        elif language == "python":
            run_python(text, names, frame_size)
        elif language == "json":
            check_json(text)
        else:
            assert language in ("", "text", "yaml")
            for synopsis in re.findall(r"^rgbdet .*", text, re.MULTILINE):
                check_options(synopsis.split())


@pytest.mark.parametrize("page", PAGES)
def test_commands_within_sentences_exist(page):
    for words in (span.content.split() for span in spans(page, "code_inline")):
        if len(words) > 1 and words[0] in ("rgbdet", *COMMANDS):
            check_options(words if words[0] == "rgbdet" else ["rgbdet", *words])
        elif len(words) > 1 and words[0] in ("python", "pip", "make"):
            check_without_running(words)
