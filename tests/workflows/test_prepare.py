import errno
import json
import os

import numpy as np
import pytest

from rgbdet import InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.data.datasets.raw_frames import RawFrames
from rgbdet.workflows.prepare import prepare
from tests.miniature import Shot, Thing, shots, write_download
from tests.scenes import write_dataset


@pytest.fixture
def download(tmp_path):
    return write_download(tmp_path / "download", shots(), zipped=True)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_interrupted_run_resumes_to_the_same_files(download, tmp_path, monkeypatch):
    out, stored = tmp_path / "out", RawFrames.stored

    def interrupted(self, index):
        if index > 0:
            raise KeyboardInterrupt
        return stored(self, index)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RawFrames, "stored", interrupted)
        prepare(download, out, workers=1)
    (out / "depth/.partial-0.zst").write_bytes(b"half")
    with pytest.raises(InputError, match="only partly prepared"):
        open_dataset(out)
    assert prepare(download, out).converted == 2
    prepare(download, tmp_path / "unbroken", workers=3)
    assert contents(out) == contents(tmp_path / "unbroken")


def test_a_full_disk_is_named_and_the_run_resumes(download, tmp_path, monkeypatch):
    out, room, sync = tmp_path / "out", iter(range(6)), os.fsync

    def sync_while_there_is_room(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Cannot write .*000002.*Make room"):
        patch.setattr(os, "fsync", sync_while_there_is_room)
        prepare(download, out, workers=1)
    assert not list(out.rglob(".partial-*"))
    assert prepare(download, out).converted == 2


def test_a_folder_takes_one_run_at_a_time(download, tmp_path, monkeypatch):
    stored = RawFrames.stored

    def stored_as_another_run_starts(self, index):
        with pytest.raises(InputError, match="Another process is preparing"):
            prepare(download, tmp_path / "out")
        return stored(self, index)

    monkeypatch.setattr(RawFrames, "stored", stored_as_another_run_starts)
    assert prepare(download, tmp_path / "out").converted == 3


def test_a_second_run_repairs_depth_and_keeps_corrections(download, tmp_path):
    out = tmp_path / "out"
    prepare(download, out)
    (out / "depth/000002.zst").unlink()
    labels = out / "labels/000002.json"
    labels.write_text(labels.read_text().replace("table", "bed"))
    (out / "val.txt").write_text("000002")
    assert prepare(download, out).converted == 1
    val = open_dataset(out)
    assert (len(val), val.boxes(0).labels) == (1, ["bed"])


def test_label_sets_and_sources_are_never_mixed(download, tmp_path):
    out = tmp_path / "out"
    prepare(download, out, labels="v1")
    before = contents(out)
    with pytest.raises(InputError, match="holds SUN RGB-D v1, and this would add SUN RGB-D v2 as extracted"):
        prepare(download, out)
    with pytest.raises(InputError, match="other frames or labels"):
        prepare(write_download(tmp_path / "other", shots()[::-1]), out, labels="v1")
    assert contents(out) == before
    assert open_dataset(out).label_set == "SUN RGB-D v1"


def test_what_is_not_its_own_is_left_alone(tmp_path):
    source = write_dataset(tmp_path / "mine", 2)
    before = contents(tmp_path)
    for out in (source, source / "train.txt", tmp_path):
        with pytest.raises(InputError, match="was not made by `rgbdet prepare`"):
            prepare(source, out)
    assert contents(tmp_path) == before


def test_own_data_is_converted_exactly_and_a_stale_copy_is_not_taken_for_it(tmp_path):
    source, out = write_dataset(tmp_path / "mine", 2), tmp_path / "out"
    prepared, original = prepare(source, out).dataset, open_dataset(source, "all")
    assert (prepared.classes, prepared.splits, prepared.label_set) == (
        original.classes,
        original.splits,
        None,
    )
    np.testing.assert_array_equal(prepared.frame(1).points, original.frame(1).points)
    np.testing.assert_array_equal(prepared.frame(1).color, original.frame(1).color)
    np.testing.assert_array_equal(prepared.boxes(1).array, original.boxes(1).array)
    os.utime(source / "camera/001.json", (0, 0))
    with pytest.raises(InputError, match="other frames or labels"):
        prepare(source, out)


def test_flat_boxes_and_2d_boxes_past_the_photo_are_kept(tmp_path):
    thing = Thing("table", (0, 3, -0.5, 1, 1, 0, 0), (-5, 2, 90, 10))
    done = prepare(write_download(tmp_path / "in", [Shot("kv2/a", "val", [thing])]), tmp_path / "out")
    assert done.dataset.boxes(0).boxes_2d.tolist() == [[0, 1, 39, 11]]
    assert "000001 box 1 (table) is under 2 mm thick" in (tmp_path / "out/label_faults.txt").read_text()


def test_a_newer_version_is_refused(download, tmp_path):
    manifest = prepare(download, tmp_path / "out").dataset.root / "prepared.json"
    manifest.write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="upgrade rgbdet"):
        open_dataset(manifest.parent)
