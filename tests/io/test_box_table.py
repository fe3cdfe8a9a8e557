import csv

import numpy as np
import pytest

from rgbdet import Boxes
from rgbdet.io.box_table import encode_csv

ROW = [1, 2, -0.6, 0.5, 0.6, 0.9, 0]


def rows_of(content):
    return list(csv.DictReader(content.decode("utf-8-sig").splitlines(keepends=True)))


def test_a_row_holds_the_box_and_its_poses():
    target_from_camera = np.eye(4)
    target_from_camera[0, 3] = 10
    (row,) = rows_of(encode_csv(Boxes.from_labels(ROW, ["chair"], [0.9]), "a", target_from_camera))
    assert (row.pop("frame"), row.pop("label")) == ("a", "chair")
    quarter_turn_about_x = [0.707107, 0, 0, 0.707107]
    expected = [0.9, *ROW, 1, 0.6, 2, *quarter_turn_about_x, 11, 0.6, 2, *quarter_turn_about_x]
    assert list(map(float, row.values())) == expected


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1+1"])
def test_a_name_never_becomes_a_formula(name):
    (row,) = rows_of(encode_csv(Boxes.from_labels(ROW, [name]), name))
    assert row["label"] == row["frame"] == f"'{name}"


@pytest.mark.parametrize("name", ["</script>", 'a,"b"\nc', "椅子"])
def test_other_names_are_unchanged(name):
    assert rows_of(encode_csv(Boxes.from_labels(ROW, [name]), "a"))[0]["label"] == name


def test_no_boxes_leave_the_header():
    assert encode_csv(Boxes.from_labels(), "a").decode().splitlines() == [
        "frame,label,score,x_m,y_m,z_m,length_m,width_m,height_m,yaw_rad,"
        "camera_x_m,camera_y_m,camera_z_m,camera_qx,camera_qy,camera_qz,camera_qw"
    ]
