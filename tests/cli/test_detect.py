import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from rgbdet import Boxes, Detector, Frame
from rgbdet.data.datasets import open_dataset
from rgbdet.io.labels import read_labels, read_predictions
from rgbdet.workflows.prepare import prepare
from tests.scenes import render_room, write_dataset


@pytest.fixture
def frames(tmp_path):
    folder = write_dataset(tmp_path / "mes pièces [red]", 3)
    shutil.rmtree(folder / "labels")
    return folder


@pytest.fixture
def detect(run_command, tiny_model):
    return lambda *arguments: run_command("detect", *arguments, "--model", tiny_model)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def test_the_lines_are_the_librarys_boxes_and_can_be_scored(detect, frames, tiny_model, tmp_path):
    status, output, _ = detect(frames, "--json", "--min-score", 0)
    (tmp_path / "lines.jsonl").write_text(output)
    predictions = read_predictions(tmp_path / "lines.jsonl")
    frame = Frame.read(frames / "depth/001.png", frames / "color/001.jpg", frames / "camera/001.json")
    expected = Detector.load(tiny_model)(frame, min_score=0)
    assert (status, list(predictions)) == (0, ["000", "001", "002"])
    assert predictions["001"].labels == expected.labels != []
    np.testing.assert_allclose(predictions["001"].array, expected.array, atol=1e-5)
    assert records(output)[1].items() >= frame.report().items()


def test_the_frames_options_reach_it(detect, frames, tmp_path):
    Image.fromarray(np.rot90(render_room().depth * 4)).save(tmp_path / "turned.png")
    options = [
        "--camera",
        "115.2,115.2,47.5,63.5",
        "--depth-unit",
        0.00025,
        "--rotate",
        90,
        "--camera-height",
        1.5,
    ]
    (record,) = records(detect(tmp_path / "turned.png", *options, "--json")[1])
    assert (record["frame"], record["depth_unit"]["metres"], record["floor"]["z"]) == (
        "turned",
        0.00025,
        -1.5,
    )
    np.testing.assert_allclose(record["up"]["direction"], [-np.cos(0.3), 0, -np.sin(0.3)], atol=0.03)
    assert records(detect(frames, "--up", "0,-1,0", "--json")[1])[0]["up"]["direction"] == [0, -1, 0]


def test_names_stay_text_in_the_table(run_command, frames, tiny_model, monkeypatch):
    found = Boxes.from_labels([1, 2, -0.6, 0.5, 0.6, 0.9, 0.3], ["[red]chair\x1b[2J"], [0.9])
    monkeypatch.setattr(Detector, "load", lambda *_, **__: Detector.__new__(Detector))
    monkeypatch.setattr(Detector, "is_2d", False)
    monkeypatch.setattr(Detector, "stream", lambda _, frames, **__: (found for _ in frames))
    heading, _, row = run_command("detect", frames, "--model", tiny_model)[1].splitlines()[:3]
    assert heading.startswith("000: 1 box (depth unit 1 mm, median distance")
    assert row.split() == [
        r"[red]chair\x1b[2J",
        "0.90",
        "1.00",
        "2.00",
        "-0.60",
        "0.50",
        "0.60",
        "0.90",
        "0.30",
    ]


def test_every_format_with_boxes_and_with_no_points(detect, frames, tmp_path):
    Image.fromarray(np.zeros((96, 128), np.uint16)).save(frames / "depth/002.png")
    out = tmp_path / "out"
    status, output, _ = detect(frames, "--out", out, "--format", "all", "--json", "--poses")
    full, _, empty = records(output)
    assert status == 0
    for name in ("000", "002"):
        assert {path.name[4:] for path in out.glob(f"{name}.*")} == {
            "json",
            "png",
            "csv",
            "boxes.ply",
            "mask.png",
            "points.ply",
            "html",
        }
    assert json.loads((out / "000.json").read_text()) == full
    scores = [box["score"] for box in full["boxes"]]
    assert scores and scores == sorted(scores, reverse=True) and "pose" in full["boxes"][0]
    assert empty["boxes"] == [] and "no points" in empty["notes"][0]
    assert list(open_dataset(out, "all").names) == ["000", "001"]


def test_boxes_in_a_robots_frame(detect, frames):
    box = records(detect(frames, "--json", "--target-from-camera", "1,2,3,0,0,0,1")[1])[0]["boxes"][0]
    np.testing.assert_allclose(box["target_corners"], np.add(box["corners"], (1, 2, 3)), atol=1e-5)


def test_a_bad_frame_is_named_and_the_rest_are_done(detect, frames, tmp_path):
    (frames / "depth/000.png").write_bytes((frames / "depth/000.png").read_bytes()[:200])
    status, output, errors = detect(frames, "--json", "--out", tmp_path / "out")
    assert (status, [record["frame"] for record in records(output)]) == (2, ["001", "002"])
    assert str(frames / "depth/000.png") in errors and "1 of 3" in errors
    assert sorted(path.name for path in (tmp_path / "out").glob("0*")) == [
        "001.json",
        "001.png",
        "002.json",
        "002.png",
    ]


def test_results_are_labels_and_corrections_outlive_another_run(detect, frames):
    labels = frames / "labels"
    assert detect(frames, "--out", labels)[0] == detect(frames, "--out", labels)[0] == 0
    record = json.loads((labels / "001.json").read_text())
    (labels / "001.json").write_text(
        json.dumps(record | {"boxes": [record["boxes"][0] | {"label": "stool"}]})
    )

    status, _, errors = detect(frames, "--out", labels, "--min-score", 1)
    assert status == 2 and "001.json was edited" in errors
    assert len(read_labels(labels / "000.json")) == 0
    assert open_dataset(frames, "all").boxes(1).labels == ["stool"]


@pytest.mark.parametrize("formats", ["json,png", "labelcloud"])
def test_another_inputs_frames_of_the_same_names_replace_nothing(detect, frames, tmp_path, formats):
    options = ["--out", tmp_path / "out", "--format", formats]
    assert detect(frames, *options)[0] == detect(frames, *options)[0] == 0
    before = contents(tmp_path / "out")
    other = write_dataset(tmp_path / "other", [render_room(seed) for seed in (7, 8, 9)])
    status, _, errors = detect(other, *options)
    assert (status, errors.count("from another input")) == (2, 1)
    assert contents(tmp_path / "out") == before
    assert detect(frames.rename(tmp_path / "moved"), *options)[0] == 0


def test_a_label_file_that_was_deleted_as_unchecked_stays_deleted(detect, frames, tmp_path):
    options, labels = ["--out", tmp_path, "--format", "labelcloud"], tmp_path / "labelcloud/labels/001.json"
    detect(frames, *options)
    labels.unlink()
    assert "001.json was deleted" in detect(frames, *options)[2] and not labels.exists()
    (tmp_path / "labelcloud/pointclouds/001.ply").unlink()
    assert detect(frames, *options)[0] == 0 and labels.exists()


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("way", ["json", "labelcloud"])
def test_training_reads_frames_with_the_unit_and_height_that_they_were_labelled_with(
    detect, frames, tmp_path, way, prepared
):
    for seed in range(3):
        Image.fromarray(render_room(seed).depth * 2).save(frames / f"depth/00{seed}.png")
    root = frames if way == "json" else tmp_path / "out"
    options = ["--out", frames / "labels" if way == "json" else root, "--format", way]
    assert detect(frames, *options, "--depth-unit", 0.0005, "--camera-height", 1.9)[0] == 0
    frame = open_dataset(prepare(root, tmp_path / "fast").dataset.root if prepared else root, "all").frame(0)
    np.testing.assert_allclose(frame.depth, render_room().depth / 1000, atol=1e-5)
    assert frame.floor == -1.9


@pytest.mark.parametrize("out", [".", "depth", "color", "camera", "depth/../depth"])
def test_inputs_are_never_written_over(detect, frames, out):
    before = contents(frames)
    assert detect(frames, "--out", frames / out)[0] == 2
    assert contents(frames).items() >= before.items()
    assert detect(frames)[0] == 0


def test_a_labelling_project_is_not_exported_over_itself(detect, frames, tmp_path):
    options = ["--out", tmp_path / "out", "--format", "labelcloud"]
    assert detect(frames, *options)[0] == 0
    status, _, errors = detect(tmp_path / "out/labelcloud", *options)
    assert status == 2 and "holds input files" in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.png"], "no such file"),
        (["depth/000.png"], "needs its camera"),
        (["color/000.jpg", "--camera", "camera/000.json"], "not depth"),
        ([".", "--camera", "missing.json"], "missing.json"),
        ([".", "--color", "color/000.jpg"], "holds 3 frames"),
        ([".", "--depth-unit", "inches"], "not a unit"),
        ([".", "--rotate", "45"], "quarter turn"),
        ([".", "--up", "0,1"], "not a direction"),
        ([".", "--camera-height", "130"], "cannot be right"),
        (["depth"], "no one camera file"),
        ([".", "--min-score", "50"], "from 0 to 1"),
        ([".", "--format", "csv"], "Add --out"),
        ([".", "--out", "out", "--format", "json,xlsx"], "'xlsx' is not"),
        ([".", "--out", "train.txt"], "Cannot write"),
        ([".", "--device", "abacus"], "not a device"),
    ],
)
def test_mistakes_get_one_message_before_the_model_loads(run_command, frames, monkeypatch, arguments, cause):
    monkeypatch.chdir(frames)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: pytest.fail("the model was loaded"))
    status, output, errors = run_command("detect", *arguments)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors


def test_two_processes_print_what_one_does(detect, frames, tiny_model, tmp_path):
    (frames / "depth/001.png").write_bytes(b"")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [
        "detect",
        frames,
        "--json",
        "--device",
        "cpu",
        "--model",
        tiny_model,
        "--out",
        tmp_path / "out",
    ]
    done = subprocess.run(
        [*launch, "--nproc-per-node=2", "-m", "rgbdet", *command], capture_output=True, text=True, timeout=300
    )
    assert done.returncode != 0 and done.stderr.count("Skipped 001") == 1
    shared, alone = records(done.stdout), records(detect(frames, "--json", "--device", "cpu")[1])
    assert [record["frame"] for record in shared] == ["000", "002"]
    for first, second in zip(shared, alone, strict=True):
        assert first["boxes"][0]["center"] == pytest.approx(second["boxes"][0]["center"], abs=1e-4)
