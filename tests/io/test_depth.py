import struct
import sys
import zlib

import cv2
import numpy as np
import OpenEXR
import pytest
from PIL import Image

from rgbdet import Frame, InputError
from rgbdet.io.color import read_photo
from rgbdet.io.depth import read_depth
from rgbdet.io.sunrgbd import read_sunrgbd_depth
from tests.rooms import CAMERA, coded_photo, render_depth

MM = render_depth()
METRES = (MM / 1000).astype(np.float32)
FILES = {
    "mm.png": MM,
    "rotated.png": MM << 3,
    "mm.tiff": MM,
    "metres.TIF": METRES,
    "doubles.tiff": MM / 1000,
    "mm.npy": MM,
    "metres.npy": np.asfortranarray(METRES)[..., None],
    "z.exr": {"Z": METRES, "R": METRES * 0 + 1},
    "grey.exr": dict.fromkeys("RGB", METRES),
}


def save(path, content):
    if path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".exr":
        OpenEXR.File({"type": OpenEXR.scanlineimage}, dict(content)).write(str(path))
    else:
        cv2.imwrite(str(path), content)
    return path


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_frame_and_none_survives_truncation(tmp_path, name):
    path = save(tmp_path / name, FILES[name])
    np.testing.assert_array_equal(Frame.read(path, camera=CAMERA).points, Frame(MM, None, CAMERA).points)
    for length in (path.stat().st_size // 2, 20, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match=f"{name}.*cut short"):
            Frame.read(path, camera=CAMERA)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("grey.png", (MM // 20).astype(np.uint8)),
        ("grey.jpg", (MM // 20).astype(np.uint8)),
        ("jet.png", coded_photo()),
        ("deep.png", coded_photo().astype(np.uint16) * 257),
        ("jet.npy", coded_photo()),
        ("jet.exr", {"R": METRES, "G": METRES / 2, "B": METRES / 3}),
    ],
)
def test_a_picture_of_depth_is_refused(tmp_path, name, content):
    with pytest.raises(InputError, match=f"{name}.*picture"):
        Frame.read(save(tmp_path / name, content), camera=CAMERA)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [10_001, 60_000])
@pytest.mark.parametrize("read", [read_depth, read_photo])
def test_a_huge_image_is_refused_from_its_header(tmp_path, read, side):
    data = bytearray(save(tmp_path / "huge.png", MM).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(InputError, match="100 megapixels"):
        read(tmp_path / "huge.png")


@pytest.mark.parametrize("read", [read_depth, read_photo])
def test_a_png_with_any_wrong_bit_in_its_pixels_is_refused(tmp_path, read):
    whole = save(tmp_path / "a.png", MM[:8, :8]).read_bytes()
    for at in range(whole.index(b"IDAT"), whole.index(b"IEND") - 4):
        (tmp_path / "a.png").write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(InputError, match=r"a\.png.*damaged"):
            read(tmp_path / "a.png")


def test_sun_rgbd_depth_is_rotated_and_held_at_eight_metres(tmp_path):
    path = save(tmp_path / "depth.png", np.array([[16000, 0, 0], [6465, 0, 12000]], np.uint16))
    assert read_sunrgbd_depth(path).tolist() == [[2000, 0, 0], [8000, 0, 1500]]


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    path = save(tmp_path / "z.exr", FILES["z.exr"])
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    with pytest.raises(
        InputError, match=r'pip install "openexr>=[\d.]+", or in a clone pip install "\.\[exr\]"'
    ):
        read_depth(path)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("RGBA", "png"), ("P", "png"), ("CMYK", "tif"), ("I;16", "png")]
)
def test_any_kind_of_photo_becomes_rgb_bytes(tmp_path, mode, suffix):
    grey = (
        Image.new("I;16", CAMERA.size, 102 * 257)
        if mode == "I;16"
        else Image.new("L", CAMERA.size, 102).convert(mode)
    )
    grey.save(tmp_path / f"photo.{suffix}")
    frame = Frame.read(save(tmp_path / "depth.png", MM), tmp_path / f"photo.{suffix}", CAMERA)
    np.testing.assert_array_equal(frame.color, np.full((120, 160, 3), 102, np.uint8), strict=True)


def test_a_truncated_photo_is_refused(tmp_path):
    path = save(tmp_path / "photo.jpg", coded_photo())
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"photo\.jpg.*cut short"):
        read_photo(path)
