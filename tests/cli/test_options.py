from importlib.metadata import version

import numpy as np
import pytest

from rgbdet.geometry.gravity import stated_up


@pytest.mark.parametrize("text", ["0,-1,0.5", "0 -1 .5", " [0, -1, 5e-1] ", "(0; \N{MINUS SIGN}1; 0.5)"])
def test_a_direction_as_people_type_it(text):
    np.testing.assert_allclose(stated_up(text), np.array([0, -1, 0.5]) / np.sqrt(1.25))


def test_auto_and_absent():
    assert stated_up("Auto") is stated_up(None) is None


@pytest.mark.parametrize("text", ["", "z", "0,0,0", "0,1", "0,-0,9,0,3", "nan,0,1", "inf,0,0"])
def test_what_is_no_direction_is_refused_before_anything_is_read(run_command, text):
    status, _, messages = run_command("evaluate", "absent", "--up", text)
    assert status == 2 and "three numbers" in messages


def test_choices_reach_the_library_as_plain_text_in_any_case(run_command, monkeypatch):
    given = {}
    monkeypatch.setattr("rgbdet.workflows.train.train", lambda *_, **options: given.update(options))
    run_command("train", "votenet", "rooms", "--out", "run", "--yaw", "CW", "--labels", "V2-Complete")
    assert repr([given["yaw"], given["dataset_yaw"], given["labels"]]) == "['cw', None, 'v2-complete']"


def test_the_version(run_command):
    assert run_command("--version") == (0, f"rgbdet {version('rgbdet')}\n", "")
