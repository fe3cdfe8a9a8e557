import numpy as np
import pytest

from rgbdet import InputError
from rgbdet.io.transforms import read_transform

ROBOT_FROM_CAMERA = np.array([[0, 0, 1, 0.5], [-1, 0, 0, 0], [0, -1, 0, 1.2], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    "text",
    [
        "0.5,0,1.2,-0.5,0.5,-0.5,0.5",
        str(ROBOT_FROM_CAMERA[:3]),
        str(ROBOT_FROM_CAMERA.tolist()),
        " ".join(f"{value:.18e}" for value in ROBOT_FROM_CAMERA.flat),
    ],
)
def test_typed_or_saved(tmp_path, text):
    (tmp_path / "pose.txt").write_bytes(f"# base from camera 1\r\n{text}\r\n".encode("utf-8-sig"))
    for given in (text, tmp_path / "pose.txt"):
        np.testing.assert_allclose(read_transform(given), ROBOT_FROM_CAMERA, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("missing.txt", "nor a file"),
        ("0,0,1,0,0,0", "6 numbers"),
        ("0,0,1,0,90,0,1", "unit quaternion"),
        (str(ROBOT_FROM_CAMERA.T), "last row is 0, 0, 0, 1"),
        (str(ROBOT_FROM_CAMERA[:3] * 2), "3 x 3 rotation"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(InputError, match=cause):
        read_transform(text)
