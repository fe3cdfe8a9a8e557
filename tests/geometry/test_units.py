import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import Frame, InputError
from rgbdet.geometry.units import depth_in_metres, unrotate_bits
from tests.rooms import CAMERA, render_depth

MM = render_depth()
METRES = (MM / 1000).astype(np.float32)


@pytest.mark.parametrize(
    ("depth", "option", "camera", "source"),
    [
        (MM, None, None, "convention"),
        (MM.astype(">u2"), None, None, "convention"),
        (MM.astype(np.int32)[..., None], None, None, "convention"),
        (MM / 1000, None, None, "convention"),
        (METRES, None, 1000, "convention"),
        (MM.astype(np.float32), None, 1000, "camera"),
        (MM * 5, None, 5000, "camera"),
        (MM * 5, "0.0002", 1000, "option"),
        (MM * 4, float(np.float32(0.00025)), None, "option"),
        (MM.astype(float), "MM", None, "option"),
        (MM << 3, None, None, "format"),
        (MM << 3, None, 1000, "format"),
    ],
)
def test_every_encoding_gives_the_same_metres(depth, option, camera, source):
    metres, unit = depth_in_metres(depth, option, camera)
    np.testing.assert_array_equal(metres, METRES)
    assert (unit.source, unit.notes) == (source, ())


@pytest.mark.parametrize(
    ("depth", "value"),
    [(MM, 0), (MM, 65535), (MM.astype(np.int16), 32767), (MM.astype(np.int32), -1)]
    + [(METRES, value) for value in (np.nan, np.inf, -np.inf, -1, 65.535, 1e10)],
)
def test_values_that_mean_no_reading(depth, value):
    depth = depth.copy()
    depth[:50] = value
    metres, _ = depth_in_metres(depth)
    assert not metres[:50].any()
    np.testing.assert_array_equal(metres[50:], METRES[50:])


@pytest.mark.parametrize(
    ("depth", "option", "likely"),
    [
        (MM.astype(float), None, "millimetres"),
        (MM, "m", "millimetres"),
        (MM / 10, None, "centimetres"),
        (METRES, "mm", "probably metres"),
        (MM * 4, None, "0.00025"),
        (MM * 5, None, "0.0002"),
        (MM * 10, None, "0.0001"),
        ((MM // 20).astype(np.uint8), None, "picture of depth"),
    ],
)
def test_what_cannot_be_a_room_is_refused_with_the_likely_unit(depth, option, likely):
    with pytest.raises(InputError, match=likely):
        Frame(depth, None, CAMERA, depth_unit=option)


def test_a_hall_is_accepted_when_its_unit_is_stated():
    assert Frame(MM * 4, None, CAMERA, depth_unit="mm").floor == pytest.approx(-5.2, abs=0.1)


def test_millimetres_that_happen_to_be_multiples_of_eight_are_not_unrotated():
    far = np.minimum(MM.astype(np.int64) * 4 + np.arange(160) % 7, 8000)
    for depth in (np.full((120, 160), 5600), MM // 8 * 8, far):
        assert depth_in_metres(depth)[1].source == "convention"


@given(st.integers(0, 65535))
def test_unrotating_undoes_the_rotation(millimetres):
    assert unrotate_bits(np.array([(millimetres << 3 | millimetres >> 13) & 0xFFFF], np.int32)) == millimetres
