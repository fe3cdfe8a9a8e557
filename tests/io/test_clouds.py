import numpy as np
import pytest
from pypcd4 import Encoding, PointCloud

from rgbdet import Frame, InputError
from rgbdet.io.clouds import read_cloud

RNG = np.random.default_rng(0)
XYZ = RNG.uniform(-3, 3, (100, 3)).astype(np.float32)
RGB = RNG.integers(0, 256, (100, 3), dtype=np.uint8)
NORMALS = np.abs(XYZ) / np.linalg.norm(XYZ, axis=1, keepdims=True)
PACKED = RGB.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)
NAMES = ["x", "y", "z", "nx", "ny", "nz", "red", "green", "blue", "alpha"]
COLUMNS = dict(zip(NAMES, [*XYZ.T, *NORMALS.T, *RGB.T, RGB[:, 0]], strict=True))
TYPES = {"float": "f4", "double": "f8", "uchar": "u1"}


def ply(encoding, properties, faces=False, count=100, newline="\n"):
    fields = [(name, kind) for kind, names in properties for name in names.split()]
    header = ["ply", f"format {encoding} 1.0", "comment café", f"element vertex {count}"]
    header += [f"property {kind} {name}" for name, kind in fields]
    header += ["element face 2", "property list uchar int vertex_indices"] * faces + ["end_header", ""]
    order = ">" if "big" in encoding else "<"
    records = np.rec.fromarrays(
        [COLUMNS[name] for name, _ in fields], [(name, order + TYPES[kind]) for name, kind in fields]
    )
    if encoding == "ascii":
        body = newline.join(
            [" ".join(map(repr, row)) + " " for row in records.tolist()] + ["3 0 1 2", "4 0 1 2 3"] * faces
        ).encode()
    else:
        body = records.tobytes() + (b"\3" + bytes(12) + b"\4" + bytes(16)) * faces
    return newline.join(header).encode() + body


def pcd(fields, types, body, encoding="ascii", count=100):
    sizes = " 4" * len(types.split())
    return (
        f"# .PCD\nVERSION .7\nFIELDS {fields}\nSIZE{sizes}\nTYPE {types}\n"
        f"WIDTH {count}\nHEIGHT 1\nPOINTS {count}\nDATA {encoding}\n".encode()
        + body
    )


def text_rows(last):
    return "".join(
        f"{x!r} {y!r} {z!r} {each!r} \r\n"
        for (x, y, z), each in zip(XYZ.tolist(), last.tolist(), strict=True)
    ).encode()


PLAIN, COLOURED = [("float", "x y z")], [("double", "x y z nx ny nz"), ("uchar", "red green blue alpha")]
FILES = {
    "ascii.ply": (ply("ascii", PLAIN), False),
    "normals.ply": (ply("binary_little_endian", [("float", "x y z nx ny nz")]), False),
    "doubles.PLY": (ply("binary_little_endian", COLOURED), True),
    "big.ply": (ply("binary_big_endian", [("uchar", "red green blue"), *PLAIN]), True),
    "mesh.ply": (ply("binary_little_endian", COLOURED, faces=True, newline="\r\n"), True),
    "text mesh.ply": (ply("ascii", COLOURED, faces=True, newline="\r\n"), True),
    "bits.pcd": (pcd("x y z rgb", "F F F F", text_rows(PACKED.view(np.float32))), True),
    "spelt.pcd": (pcd("x y z rgb", "F F F F", text_rows(PACKED)), True),
    "alpha.pcd": (pcd("x y z rgba", "F F F U", text_rows(PACKED | 0xFF000000)), True),
    "padded.pcd": (
        pcd(
            "x y z _ rgb _",
            "F F F U F U",
            np.c_[XYZ.view(np.uint32), PACKED, PACKED | 0xFF000000, PACKED].tobytes(),
            "binary",
        ),
        True,
    ),
    "single.bin": (np.c_[XYZ, RGB / 255].astype("<f4").tobytes(), True),
    "double.bin": (np.c_[XYZ, RGB / 255].astype("<f8").tobytes(), True),
    "bytes.bin": (np.c_[XYZ, RGB].astype("<f4").tobytes(), True),
}


def check(path, coloured):
    frame = Frame.read(path, up=(0, 0, 1))
    np.testing.assert_allclose(frame.points, XYZ, atol=1e-6)
    np.testing.assert_array_equal(frame.point_colors, RGB if coloured else None)


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_points_and_colours(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name][0])
    check(tmp_path / name, FILES[name][1])


@pytest.mark.parametrize(
    ("array", "coloured"),
    [
        (XYZ, False),
        (XYZ.reshape(10, 10, 3), False),
        (np.c_[XYZ, NORMALS], False),
        (np.c_[XYZ, RGB[:, 0]], False),
        (np.c_[XYZ, RGB], True),
        (np.c_[XYZ, NORMALS, RGB / 255], True),
        (np.rec.fromarrays([*XYZ.T, *RGB.T], names="x,y,z,r,g,b"), True),
    ],
)
def test_npy(tmp_path, array, coloured):
    np.save(tmp_path / "cloud.npy", array)
    check(tmp_path / "cloud.npy", coloured)


def test_compressed_pcd_whole_and_cut_short(tmp_path):
    rows, path = np.tile(np.c_[XYZ, PACKED.view(np.float32)], (20, 1)), tmp_path / "cloud.pcd"
    PointCloud.from_xyzrgb_points(rows).save(path, Encoding.BINARY_COMPRESSED)
    assert b"binary_compressed" in path.read_bytes()
    xyz, rgb = read_cloud(path)
    np.testing.assert_array_equal(np.c_[xyz, rgb][:100], np.c_[XYZ, RGB])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        read_cloud(path)


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".bin")])
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_truncated_file_is_refused(tmp_path, name, share):
    (tmp_path / name).write_bytes(FILES[name][0][: int(share * len(FILES[name][0]))])
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        read_cloud(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        RNG.uniform(-3, 3, (1001, 4)).astype("<f4").tobytes(),
        RNG.uniform(-3, 3, (1002, 4)).astype("<f4").tobytes(),
        XYZ.tobytes(),
        b"1.25 2.50 0.75 10 20 30\n" * 100,
        b"",
    ],
    ids=["four values", "four values that divide evenly", "three values", "text", "empty"],
)
def test_a_bin_of_another_kind_is_refused_with_the_layout_and_size(tmp_path, content):
    (tmp_path / "cloud.bin").write_bytes(content)
    with pytest.raises(InputError, match=f"{len(content):,} bytes.*float32"):
        read_cloud(tmp_path / "cloud.bin")


def test_too_many_points_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.ply").write_bytes(ply("ascii", PLAIN, count=200_000_001))
    (tmp_path / "a.pcd").write_bytes(pcd("x y z", "F F F", b"", "binary_compressed", 200_000_001))
    for name in ("a.ply", "a.pcd"):
        with pytest.raises(InputError, match="the limit is 200,000,000"):
            read_cloud(tmp_path / name)


def test_a_huge_count_of_values_is_refused_from_the_header(tmp_path):
    header = b"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 2000000000\nWIDTH 1\nPOINTS 1\nDATA binary\n"
    (tmp_path / "a.pcd").write_bytes(header)
    with pytest.raises(InputError, match="over 10,000 values"):
        read_cloud(tmp_path / "a.pcd")


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "cloud.npy", np.array([{"x": 1}]), allow_pickle=True)
    with pytest.raises(InputError, match=r"not a \.npy array of numbers"):
        Frame.read(tmp_path / "cloud.npy")
