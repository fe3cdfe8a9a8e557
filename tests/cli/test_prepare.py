import json
import re

from rgbdet.data.datasets import open_dataset
from tests.miniature import Thing, shots, write_download, write_mmdet3d
from tests.scenes import write_dataset


def test_counts_pictures_and_warnings(run_command, tmp_path):
    frames = shots()
    frames[2].things = [Thing("chair", (0, 1, 2, 0.5, 0.5, 0.5, 0))]
    write_download(tmp_path / "in", frames, zipped=True)
    status, out, err = run_command("prepare", tmp_path / "in", tmp_path / "out")
    assert status == 0
    assert "Labels: SUN RGB-D v2 as extracted" in out
    assert re.search(r"^  chair +1 +1 +2$", out, re.MULTILINE)
    assert re.search(r"^  frames +1 +2 +3$", out, re.MULTILINE)
    assert "A box holds no point: 000003 box 1 (chair)" in err
    assert len(list((tmp_path / "out/pictures").glob("*.png"))) == 3


def test_scores_name_the_label_set(run_command, tmp_path):
    frames = shots()
    frames[1].things = [Thing("table", (0, 3, -0.8, 1.2, 0.8, 0.7, 0))]
    frames[1].things_v1 = [Thing("table", (0, 3, -0.8, 4, 4, 0.7, 0))]
    write_download(tmp_path / "in", frames)
    for labels in ("v1", "v2"):
        assert run_command("prepare", tmp_path / "in", tmp_path / labels, "--labels", labels)[0] == 0
    records = [json.loads((tmp_path / f"v2/labels/00000{id_}.json").read_text()) for id_ in (2, 3)]
    (tmp_path / "found.jsonl").write_text("\n".join(map(json.dumps, records)))
    for labels, score in (("v1", 0), ("v2", 100)):
        options = ["--predictions", tmp_path / "found.jsonl", "--labels", labels]
        _, out, _ = run_command("evaluate", tmp_path / "in", *options, "--json")
        assert json.loads(out)["classes"]["table"]["AP@0.25"] == score
        _, table, _ = run_command("evaluate", tmp_path / labels, *options, "--out", tmp_path / "report")
        saved = json.loads((tmp_path / "report/scores.json").read_text())
        assert saved["mAP@0.25"] == score
        assert all(f"SUN RGB-D {labels}" in text for text in (out, table, saved["label_set"]))


def test_an_unknown_yaw_is_asked_for(run_command, tmp_path):
    arguments = "prepare", write_mmdet3d(tmp_path / "in", shots(), sign=-1), tmp_path / "out"
    status, _, err = run_command(*arguments)
    assert (status, "--dataset-yaw cw" in err) == (2, True)
    assert run_command(*arguments, "--yaw", "cw")[0] == 0
    assert open_dataset(tmp_path / "out", "train").boxes(0)[0].yaw == 0.6


def test_class_names_stay_text(run_command, tmp_path):
    labels = write_dataset(tmp_path / "in", 1) / "labels/000.json"
    labels.write_text(labels.read_text().replace("crate", "[/red] :smile: \\u001b[2J"))
    status, out, _ = run_command("prepare", tmp_path / "in", tmp_path / "out")
    assert (status, "[/red] :smile: \\x1b[2J" in out) == (0, True)
