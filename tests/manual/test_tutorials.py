"""The tutorials' commands, on the shipped models, and what the tutorials say of their results.

They run in order in an empty folder, with fewer frames and steps, and with made-up text vectors.
"""

import json
from pathlib import Path

import pytest

pytest.importorskip("embreex", reason="needs the scenes extra")

from rgbdet import Detector
from rgbdet.io.labels import read_labels
from rgbdet.models.image.backbone import BackboneUnavailableError
from tests.manual.pages import ROOT, TUTORIALS, blocks
from tests.manual.test_snippets import check_without_running, commands_in
from tests.named_models import make_up_siglip
from tools.scenes.__main__ import main as render_scenes

SHORTER = {"--frames": "8", "--train": "2", "--val": "2", "--epochs": "1", "--seeds": "1"}


@pytest.fixture
def follow(run_command, capsys, monkeypatch, tmp_path):
    """Runs a tutorial, and gives all that it printed."""
    try:
        Detector.load(points_only_fallback=False)
    except BackboneUnavailableError:
        pytest.skip("needs DINOv2 from Hugging Face")
    monkeypatch.chdir(tmp_path)
    make_up_siglip(monkeypatch, tmp_path)
    Path("examples").symlink_to(ROOT / "examples")

    def run_shell(words):
        words = [SHORTER.get(before, word) for before, word in zip(["", *words], words, strict=False)]
        if words[:3] == ["python", "-m", "tools.scenes"]:
            render_scenes(words[3:])
        elif words[0] == "rgbdet":
            status, output, errors = run_command(*words[1:])
            assert status == 0, f"{words}\n{errors}"
            return output
        else:
            check_without_running(words)
        return ""

    def run(name):
        names, printed = {}, ""
        for language, text in blocks(f"docs/tutorials/{name}.md"):
            if language == "sh":
                printed += "".join(map(run_shell, commands_in(text)))
            elif language == "python":
                exec(text, names)
                printed += capsys.readouterr().out
        return printed

    return run


def test_each_tutorial_is_followed_here():
    assert {Path(page).stem for page in TUTORIALS} == {"first-room", "own-object", "fusion"}


def test_from_a_frame_to_a_room(follow):
    printed = follow("first-room")
    bed = read_labels("out/depth.json")[0]
    assert bed.label == "bed" and bed.center[:2] == pytest.approx((0.9, 3.2), abs=0.1)
    assert bed.size[:2] == pytest.approx((2, 1.5), abs=0.1)
    assert "seen/of" in printed and Path("map/room/objects.html").is_file()
    assert "sofa" in read_labels("map/room/objects.json").labels


def test_finding_your_own_object(follow):
    follow("own-object")
    assert len(list(Path("taught/clicks").glob("*.png"))) == 5
    found = read_labels("found/depth.json")
    assert set(found.labels) == {"tissue box", "table", "bookshelf"}
    best = found[found.labels.index("tissue box")]
    assert best.score > 0.5 and best.center == pytest.approx((0.19, 0.49, -0.12), abs=0.05)


def test_training_a_papers_model(follow):
    printed = follow("fusion")
    scores = json.loads(Path("report/scores.json").read_text())
    assert set(scores["classes"]) == {"bed", "chair", "sofa", "table"}
    assert "runs/blind" in printed and not Detector.load("runs/blind").uses_photo
    for picture in ("demf/depth-votes.png", "demf/depth-samples.png", "tsff/depth-votes.png"):
        assert Path(picture).is_file()
