"""A finished run is never taken for one on other data."""

import shutil

import pytest

from rgbdet import InputError
from rgbdet.workflows.train import train
from tests.scenes import NARROW, write_dataset


def run(dataset, out, *overrides):
    train("votenet", dataset, out, overrides=[*NARROW, "epochs=1", *overrides], device="cpu")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    dataset = write_dataset(folder / "data", 4)
    names = sorted(path.stem for path in (dataset / "labels").iterdir())
    (dataset / "train.txt").write_text("\n".join(names[:2]))
    (dataset / "val.txt").write_text("\n".join(names[2:]))
    run(dataset, folder / "run", "seed=1")
    return folder


@pytest.mark.parametrize(
    ("part", "frame", "named"),
    [("depth", 0, "training files"), ("color", 0, "training files"), ("labels", 2, "validation frames")],
)
def test_a_changed_file_is_noticed(finished, tmp_path, part, frame, named):
    folder = shutil.copytree(finished, tmp_path / "copy")
    files = sorted((folder / "data" / part).iterdir())
    shutil.copy(files[frame + 1], files[frame])
    with pytest.raises(InputError, match=named):
        run(folder / "data", folder / "run", "seed=1")


def test_a_moved_dataset_is_the_same_and_a_dropped_override_is_not(finished, tmp_path, caplog):
    folder = shutil.copytree(finished, tmp_path / "copy", copy_function=shutil.copy)
    with caplog.at_level("INFO", "rgbdet"):
        run(folder / "data", folder / "run", "seed=1")
    assert "already finished" in caplog.text
    with pytest.raises(InputError, match="seed"):
        run(folder / "data", folder / "run")
