import cv2
import numpy as np
import pytest

from rgbdet import Detector, Frame, InputError
from tests.scenes import render_room
from tests.test_detector import untrained
from tests.training.recipes import DENSE, DETR, FUSED

ROOM = render_room()
NOISE = np.random.default_rng(0).integers(0, 8, ROOM.color.shape, dtype=np.uint8)
USELESS = {"too dark": NOISE, "blown out": 255 - NOISE, "blank": NOISE + np.uint8([0, 135, 0])}


def test_a_useless_photo_gives_the_boxes_of_depth_alone_and_a_note(random_backbones):
    detector = Detector(untrained("bundled", DENSE))
    blind = list(detector(Frame(ROOM.depth, None, ROOM.camera), min_score=0))
    for fault, photo in USELESS.items():
        boxes = detector(Frame(ROOM.depth, photo, ROOM.camera), min_score=0)
        assert list(boxes) == blind != []
        assert fault in boxes.notes[-1]
    assert detector(Frame(ROOM.depth, ROOM.color // 6, ROOM.camera)).notes == ()


def test_a_model_that_needs_a_photo_says_what_is_wrong_with_it():
    detector = Detector(untrained("demf-votenet", [*FUSED, DETR[0]]))
    for fault, photo in USELESS.items():
        with pytest.raises(InputError, match=fault):
            detector(Frame(ROOM.depth, photo, ROOM.camera))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_photo_of_any_depth_in_16_bits_is_as_bright_as_in_8(tmp_path, bits, suffix):
    deep = np.rint(ROOM.color / 255 * (2**bits - 1)).astype(np.uint16)
    cv2.imwrite(str(photo := tmp_path / f"color.{suffix}"), deep[..., ::-1])
    np.save(tmp_path / "depth.npy", ROOM.depth)
    for frame in (
        Frame.read(tmp_path / "depth.npy", photo, ROOM.camera),
        Frame(ROOM.depth, deep, ROOM.camera),
    ):
        np.testing.assert_allclose(frame.color.astype(int), ROOM.color, atol=1)
