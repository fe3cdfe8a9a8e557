import errno
import os
from pathlib import Path

import pytest

from rgbdet import InputError
from rgbdet.io.output_folder import OutputFolder


def test_our_own_files_are_replaced_whichever_machine_wrote_them(tmp_path, monkeypatch):
    OutputFolder(tmp_path).write({"labels/a.json": b"old"})
    monkeypatch.setattr("platform.node", lambda: "another")
    OutputFolder(tmp_path).write({"labels/a.json": b"new"})
    assert (tmp_path / "labels/a.json").read_bytes() == b"new"
    assert len(list(tmp_path.glob(".written-*"))) == 2


@pytest.mark.parametrize("edit", [b"corrected", b"", b"labels of b"])
def test_an_edit_keeps_all_the_files_that_go_with_it(tmp_path, edit):
    OutputFolder(tmp_path).write({"a.ply": b"cloud", "a.json": b"labels of a", "b.json": b"labels of b"})
    (tmp_path / "a.json").write_bytes(edit)
    with pytest.raises(InputError, match=r"a\.json was edited"):
        OutputFolder(tmp_path).write({"a.ply": b"another cloud", "a.json": b"new"})
    assert [(tmp_path / name).read_bytes() for name in ("a.ply", "a.json")] == [b"cloud", edit]


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match="Cannot write in"):
        OutputFolder(tmp_path / "out").create()


def test_results_may_move_with_their_input(tmp_path):
    OutputFolder(tmp_path / "old/out").write({"a.json": b"old"}, tmp_path / "old/a.png")
    (tmp_path / "old").rename(tmp_path / "new")
    OutputFolder(tmp_path / "new/out").write({"a.json": b"new"}, tmp_path / "new/a.png")
    assert (tmp_path / "new/out/a.json").read_bytes() == b"new"


@pytest.mark.parametrize("last_straw", ["a.json", "a.ply"])
def test_a_full_disk_is_named_and_leaves_a_frames_old_files_together(tmp_path, monkeypatch, last_straw):
    def write_bytes(path, _):
        path.write_text("new")
        if path.suffix == Path(last_straw).suffix:
            raise OSError(errno.ENOSPC, "No space left on device")

    OutputFolder(tmp_path).write({"a.ply": b"old", "a.json": b"old"})
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(OSError, match=f"Cannot write .*{last_straw}: No space left"):
        OutputFolder(tmp_path).write({"a.ply": b"new", "a.json": b"new"})
    assert [path.read_bytes() for path in tmp_path.glob("*.*") if "written" not in path.name] == [b"old"] * 2


def test_a_folder_that_became_read_only_is_refused_at_the_start(tmp_path):
    OutputFolder(tmp_path).create()
    tmp_path.chmod(0o555)
    if os.access(tmp_path, os.W_OK):
        pytest.skip("permissions do not bind this user")
    with pytest.raises(InputError, match="Cannot write in"):
        OutputFolder(tmp_path).create()
