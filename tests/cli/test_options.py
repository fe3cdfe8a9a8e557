import numpy as np
import pytest

from rgbdet import InputError
from rgbdet.cli.options import parse_up
from rgbdet.geometry.gravity import stated_up


@pytest.mark.parametrize("text", ["0,-1,0.5", "0 -1 .5", " [0, -1, 5e-1] ", "(0; \N{MINUS SIGN}1; 0.5)"])
def test_a_direction_as_people_type_it(text):
    np.testing.assert_allclose(stated_up(parse_up(text)), np.array([0, -1, 0.5]) / np.sqrt(1.25))


def test_auto_and_absent():
    assert (stated_up(parse_up("Auto")), parse_up(None)) == (None, None)


@pytest.mark.parametrize("text", ["", "z", "0,0,0", "0,1", "0,-0,9,0,3", "nan,0,1", "inf,0,0"])
def test_what_is_no_direction(text):
    with pytest.raises(InputError, match="three numbers"):
        parse_up(text)
