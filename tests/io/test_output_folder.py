import pytest

from rgbdet import InputError
from rgbdet.io.output_folder import OutputFolder


def test_our_own_files_are_replaced_whichever_process_wrote_them(tmp_path):
    OutputFolder(tmp_path, process=3).write({"labels/a.json": b"old"})
    OutputFolder(tmp_path).write({"labels/a.json": b"new"})
    assert (tmp_path / "labels/a.json").read_bytes() == b"new"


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
