"""Choosing classes by name, with any model."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import Detector, InputError
from rgbdet.io.class_names import find_class, parse_names, plain_name
from tests.scenes import render_room, write_dataset

CLASSES = ["sofa", "night_stand", "shelves", "box", "person", "vase", "garbage_bin", "can", "glass"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Sofas", "sofa"),
        ("couches", "sofa"),
        ("NightStands", "night_stand"),
        ("bedside-table", "night_stand"),
        ("shelf", "shelves"),
        ("boxes", "box"),
        ("people", "person"),
        ("vases", "vase"),
        ("trash can", "garbage_bin"),
        ("glasses", "glass"),
        ("canes", None),
        ("tissue box", None),
    ],
)
def test_a_name_finds_its_class(typed, meant):
    assert find_class(typed, CLASSES) == (meant and CLASSES.index(meant))


def test_the_exact_spelling_wins():
    classes = ["Chairs", "chair", "couch", "sofa"]
    assert [find_class(name, classes) for name in classes] == [0, 1, 2, 3]


@given(st.lists(st.text(min_size=1, max_size=12), min_size=1, max_size=4, unique=True))
def test_any_class_is_found_by_its_own_name(classes):
    assert [find_class(name, classes) for name in classes] == list(range(len(classes)))


def test_the_text_of_a_name_ignores_case_number_and_underscores():
    assert {plain_name(name) for name in ("Coffee_Machines", " coffee-machine")} == {"coffee machine"}
    assert [plain_name(name) for name in ("scissors", "cactus", "batteries")] == [
        "scissors",
        "cactus",
        "battery",
    ]


@pytest.mark.parametrize("names", ["", " , _", [], [3], 3, ["x" * 101], ["x"] * 257])
def test_a_list_that_cannot_be_meant_is_refused(names):
    with pytest.raises(InputError, match="classes"):
        parse_names(names)


def test_only_the_named_classes_are_given(tiny_model):
    detector, frame = Detector.load(tiny_model), render_room().frame()
    every = detector(frame, min_score=0)
    lamps = detector(frame, min_score=0, classes=["Floor_Lamps", "floor lamp"])
    wanted = every[np.array(every.labels) == "floor lamp"]
    assert lamps.classes == ("floor lamp",) and 0 < len(lamps) < len(every)
    assert list(lamps) == list(wanted)
    assert list(detector(frame, min_score=0)) == list(every)


def test_the_commands_take_classes(tiny_model, run_command, tmp_path):
    rooms, chosen = write_dataset(tmp_path / "rooms", 2), ("--classes", "Crates", "--json")
    model = ("--model", tiny_model)
    for command in (["detect"], ["explain", "--out", tmp_path / "out"]):
        lines = run_command(*command, rooms, *model, *chosen, "--min-score", 0)[1].splitlines()
        assert {box["label"] for line in lines for box in json.loads(line)["boxes"]} == {"crate"}

    (tmp_path / "all.jsonl").write_text(run_command("detect", rooms, *model, "--min-score", 0, "--json")[1])
    every = json.loads(run_command("evaluate", rooms, *model, "--json")[1])
    for scored in (model, ("--predictions", tmp_path / "all.jsonl")):
        only = json.loads(run_command("evaluate", rooms, *scored, *chosen)[1])
        assert only["classes"] == {"crate": pytest.approx(every["classes"]["crate"])}

    status, _, message = run_command("detect", rooms, *model, "--classes", "crate,toaster")
    assert status == 2 and "'toaster'" in message and "crate, floor lamp" in " ".join(message.split())
    status, _, message = run_command("evaluate", rooms, *model, "--classes", "toaster")
    assert status == 2 and "no labels of toaster" in " ".join(message.split())
