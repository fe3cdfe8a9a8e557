import pickle
from pathlib import Path

import numpy as np
import pytest

from rgbdet import InputError
from rgbdet.io.pickles import read_plain_pickle


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_arrays_and_scalars_of_every_protocol(tmp_path, protocol):
    arrays = [
        np.arange(6.0).reshape(2, 3).T,
        np.array(["bed", "sofa"]),
        np.zeros((0, 7)),
        np.arange(3, dtype=">i4"),
    ]
    content = {"arrays": arrays, "height": np.int32(530), "name": np.str_("bed")}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    np.testing.assert_equal(read_plain_pickle(tmp_path / "a.pkl"), content)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_that_a_file_names_is_run(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([Touches(tmp_path / "touched")]))
    with pytest.raises(InputError, match=r"a\.pkl cannot be read: it refers to pathlib"):
        read_plain_pickle(tmp_path / "a.pkl")
    assert not (tmp_path / "touched").exists()


def test_arrays_of_objects_are_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(np.array([None])))
    with pytest.raises(InputError, match="array of type object"):
        read_plain_pickle(tmp_path / "a.pkl")
