import errno
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Barrier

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


def test_a_run_knows_the_files_that_another_wrote_meanwhile(tmp_path):
    first, second = OutputFolder(tmp_path), OutputFolder(tmp_path)
    for turn in range(6):
        (first, second)[turn % 2].write({"a.json": bytes([turn])}, tmp_path / "a.png")
    assert (tmp_path / "a.json").read_bytes() == bytes([5])


def test_of_two_inputs_that_race_for_a_name_one_gets_all_its_files(tmp_path):
    start = Barrier(2)

    def run(origin):
        folder, won = OutputFolder(tmp_path), []
        for name in map(str, range(20)):
            start.wait(60)
            with suppress(InputError):
                folder.write({f"{name}.json": origin.encode(), f"{name}.png": origin.encode()}, Path(origin))
                won.append((name, origin))
        return won

    with ThreadPoolExecutor(2) as pool:
        winners = [each for won in pool.map(run, ["left", "right"]) for each in won]
    assert len(winners) == len(dict(winners)) == 20
    for name, origin in winners:
        assert [path.read_text() for path in tmp_path.glob(f"{name}.*")] == [origin] * 2
