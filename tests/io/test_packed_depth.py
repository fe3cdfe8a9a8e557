import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from rgbdet import InputError
from rgbdet.io.packed_depth import pack_depth, read_packed_depth


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2)) | arrays(np.float32, (3, 4)))
def test_depth_comes_back_exactly(tmp_path_factory, depth):
    path = tmp_path_factory.getbasetemp() / "depth.zst"
    path.write_bytes(pack_depth(depth))
    np.testing.assert_array_equal(read_packed_depth(path), depth, strict=True)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:900] + b"\1\2" + b[902:]])
def test_damage_is_noticed(tmp_path, damage):
    depth = np.random.default_rng(0).integers(0, 8000, (30, 40), np.uint16)
    (tmp_path / "a.zst").write_bytes(damage(pack_depth(depth)))
    with pytest.raises(InputError, match="rgbdet prepare"):
        read_packed_depth(tmp_path / "a.zst")
