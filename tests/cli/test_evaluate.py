import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rgbdet.data.datasets import open_dataset
from rgbdet.io.labels import boxes_to_json
from tests.miniature import shots, write_download, write_mmdet3d, write_trainval, write_votenet

ROOM = Path(__file__).resolve().parents[2] / "examples/room"
LABELS = json.loads((ROOM / "labels.json").read_text())


@pytest.fixture
def dataset(tmp_path):
    """The example frame four times over: a, b and c to validate on, and d."""
    root = tmp_path / "rooms"
    for source in ("color.jpg", "depth.png", "camera.json", "labels.json"):
        folder = root / Path(source).stem
        folder.mkdir(parents=True)
        for name in "abcd":
            shutil.copy(ROOM / source, folder / f"{name}{Path(source).suffix}")
    (root / "val.txt").write_text("a\nb\nc\n")
    return root


def write_predictions(dataset, boxes_by_frame):
    path = dataset.with_name("found.jsonl")
    lines = (json.dumps({**LABELS, "frame": name, "boxes": boxes}) for name, boxes in boxes_by_frame.items())
    path.write_text("\n".join(lines))
    return path


def test_predictions_are_paired_by_name_and_other_frames_are_reported(run_command, dataset):
    path = write_predictions(dataset, {"d": [], "c": [], "b": LABELS["boxes"], "a": LABELS["boxes"]})
    status, out, err = run_command("evaluate", dataset, "--predictions", path, "--json")
    summary = json.loads(out)
    assert (status, summary["frames"]) == (0, 3)
    assert summary["mAP@0.25"] == summary["classes"]["bed"]["recall@0.5"] == pytest.approx(200 / 3)
    assert "not in this split" in err


def test_predictions_that_lack_a_frame_are_refused(run_command, dataset):
    path = write_predictions(dataset, {"a": LABELS["boxes"], "b": []})
    status, out, err = run_command("evaluate", dataset, "--predictions", path)
    assert (status, out) == (2, "")
    assert "found.jsonl has no line for 1 of the 3 frames to score, such as 'c'" in err


def save_true_boxes(root, path):
    dataset = open_dataset(root, "all")
    lines = (boxes_to_json(dataset.boxes(index), name) for index, name in enumerate(dataset.names))
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


@pytest.mark.parametrize(
    "write", [write_votenet, lambda root, frames: write_mmdet3d(root, frames, sign=1, as_dict=True)]
)
def test_predictions_from_depth_images_and_from_clouds_are_never_mistaken(run_command, tmp_path, write):
    images = write_download(tmp_path / "images", shots())
    clouds = write(write_trainval(tmp_path / "clouds", shots()).parent, shots())
    options = ["--split", "all", "--json", "--predictions", path := tmp_path / "found.jsonl"]
    for source in (images, clouds):
        save_true_boxes(source, path)
        assert json.loads(run_command("evaluate", clouds, *options)[1])["mAP@0.5"] == 100
    status, out, err = run_command("evaluate", images, *options)
    assert (status, out) == (2, "") and "up is far from the labels'" in err


def test_a_frame_whose_up_went_wrong_is_scored_for_it_and_named(run_command, dataset):
    path = write_predictions(dataset, dict.fromkeys("ab", LABELS["boxes"]))
    tipped = LABELS | {"frame": "c", "upright_from_camera": np.eye(3).tolist()}
    path.write_text(f"{path.read_text()}\n{json.dumps(tipped)}")
    status, out, err = run_command("evaluate", dataset, "--predictions", path, "--json")
    assert (status, json.loads(out)["mAR@0.25"]) == (0, pytest.approx(200 / 3))
    assert "in 1 of 3 frames" in err


def test_labels_and_predictions_need_only_their_few_keys(run_command, dataset):
    keys = ("label", "center", "size", "yaw")
    boxes = [{key: box[key] for key in keys} for box in LABELS["boxes"]]
    bare = {"upright_from_camera": LABELS["upright_from_camera"], "boxes": boxes}
    (dataset / "labels/a.json").write_text(json.dumps(bare))
    (dataset / "labels/b.json").write_text(json.dumps({"boxes": boxes}))
    found = bare | {"boxes": [box | {"score": 0.97} for box in boxes]}
    (path := dataset / "found.jsonl").write_text("\n".join(json.dumps(found | {"frame": n}) for n in "abc"))
    assert json.loads(run_command("evaluate", dataset, "--predictions", path, "--json")[1])["mAP@0.5"] == 100


def test_the_table_shows_classes_without_true_boxes_and_keeps_names_as_text(run_command, dataset):
    boxes = [LABELS["boxes"][0] | {"score": 0.9}, LABELS["boxes"][1] | {"label": "[red]lamp\x1b[0m"}]
    path = write_predictions(dataset, dict.fromkeys("abc", boxes))
    status, out, err = run_command("evaluate", dataset, "--predictions", path)
    rows = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["bed", "3", *["100.0"] * 4] in rows
    assert ["mean", *["20.0"] * 4] in rows
    assert r"left out of the means: [red]lamp\x1b[0m." in out
    assert "Labels: the dataset's own" in out
    assert "--min-score 0" in err


def test_out_holds_the_scores_plots_and_pictures_and_spares_other_files(run_command, dataset, tmp_path):
    path, out = write_predictions(dataset, dict.fromkeys("abc", LABELS["boxes"])), tmp_path / "report"
    command = ("evaluate", dataset, "--predictions", path, "--json", "--out", out, "--pictures", 2)
    status, printed, _ = run_command(*command)
    assert status == 0
    assert json.loads((out / "scores.json").read_text()) == json.loads(printed)
    drawn = {path.relative_to(out).as_posix() for path in out.rglob("*.png")}
    assert drawn == {"precision-recall.png", "confusion.png", "frames/a.png", "frames/c.png"}

    (out / "scores.json").write_text("mine")
    assert run_command(*command)[:2] == (2, printed)
    assert (out / "scores.json").read_text() == "mine"


def test_a_new_report_leaves_no_picture_of_the_last_but_those_that_were_edited(
    run_command, dataset, tmp_path
):
    path, out = write_predictions(dataset, dict.fromkeys("abc", LABELS["boxes"])), tmp_path / "report"
    command = ("evaluate", dataset, "--predictions", path, "--out", out, "--pictures")
    run_command(*command, 3)
    (out / "frames/c.png").write_text("annotated")
    assert run_command(*command, 1)[0] == 0
    assert sorted(path.name for path in (out / "frames").iterdir()) == ["a.png", "c.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--predictions", "found.jsonl", "--model", "bundled"], "either it or --model"),
        (["other"], "Give one dataset"),
        (["--predictions", "absent.jsonl"], "absent.jsonl: There is no such file"),
        (["--seeds", 0], "--seeds"),
    ],
)
def test_wrong_arguments_are_refused(run_command, dataset, arguments, message):
    status, _, err = run_command("evaluate", dataset, *arguments)
    assert status == 2
    assert message in err


@pytest.mark.parametrize("dataset_first", [True, False])
def test_a_glob_of_runs_follows_one_model_option(run_command, dataset, tiny_model, tmp_path, dataset_first):
    (dataset / "labels/d.json").write_text(json.dumps(LABELS).replace('"bed"', '"crate"'))
    runs = [tmp_path / "run1", tmp_path / "run2"]
    for run in runs:
        run.mkdir()
        shutil.copy(tiny_model, run / "best.safetensors")
    arguments = [dataset, "--model", *runs] if dataset_first else ["--model", *runs, dataset]
    status, out, _ = run_command("evaluate", *arguments, "--split", "train", "--seeds", 2)
    assert status == 0
    assert [line.split()[0] for line in out.splitlines()[-6:]] == [
        *map(str, sorted(runs * 2)),
        "best",
        "mean",
    ]


def test_a_model_scores_the_same_directly_through_its_lines_and_in_two_processes(
    run_command, dataset, tiny_model, tmp_path
):
    lines = run_command("detect", dataset, "--model", tiny_model, "--min-score", 0, "--json")[1]
    (tmp_path / "found.jsonl").write_text(lines)
    # Some of an untrained model's own boxes serve as the labels, so that the scores are not zero.
    for step, record in enumerate(map(json.loads, lines.splitlines()), 7):
        labels = record | {"boxes": record["boxes"][::step]}
        (dataset / f"labels/{record['frame']}.json").write_text(json.dumps(labels))

    command = ["evaluate", str(dataset), "--model", str(tiny_model), "--device", "cpu", "--json"]
    direct = json.loads(run_command(*command)[1])
    assert 0 < direct["mAP@0.25"] < 100
    saved = json.loads(
        run_command("evaluate", dataset, "--predictions", tmp_path / "found.jsonl", "--json")[1]
    )
    assert saved["mean"] == pytest.approx(direct["mean"], abs=0.1)

    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    shared = subprocess.run([*launcher, "--nproc-per-node=2", "-m", "rgbdet", *command], capture_output=True)
    assert shared.returncode == 0, shared.stderr
    assert json.loads(shared.stdout) == direct
