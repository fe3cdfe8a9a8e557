import pytest

from rgbdet import InputError
from rgbdet.io.folders import FrameFiles, find_frames

LAYOUTS = {
    "one frame": (["depth.png color.jpg camera.json"], "labels.json notes.txt ._depth.png"),
    "dotted": (
        ["2.depth.png 2.color.jpg camera.json", "10.depth.png 10.color.jpg camera.json"],
        "2.pose.txt 2.json NOTE.md",
    ),
    "dataset": (
        ["depth/a.png color/a.jpg camera/a.json", "depth/frame.png color/frame.jpg camera/frame.json"],
        "labels/a.json mask/a.png val.txt",
    ),
    "like names": (
        ["depth/a-1.png color/a-1.jpg camera.json", "depth/a_1.png color/a_1.jpg camera.json"],
        "",
    ),
    "windows": (["Depth/Pièce.PNG RGB/pièce.JPG Intrinsics.TXT"], ""),
    "ScanNet": (
        ["depth/0.png color/0.jpg intrinsic/intrinsic_depth.txt"],
        "intrinsic/intrinsic_color.txt intrinsic/extrinsic_depth.txt pose/0.txt",
    ),
    "SUN RGB-D": (
        ["depth/img_63_abs.png image/img_63.jpg intrinsics.txt"],
        "depth_bfx/img_63_abs.png scene.txt",
    ),
    "3D Scanner App": (
        ["depth_0.png frame_0.jpg frame_0.json", "depth_1.png - frame_1.json"],
        "conf_0.png conf_1.png info.json",
    ),
    "7-Scenes": (["frame-0.depth.png frame-0.color.png camera-intrinsics.txt"], "frame-0.pose.txt"),
    "unnamed": (["1.png 1.jpg K.txt", "2.png 2.jpg K.txt"], ""),
    "cam_params": (["depth.png rgb.png cam_params.json"], ""),
    "clouds": (["a.ply - -", "b.pcd - -"], "a.png"),
    "a cloud beside its depth": (["1.depth.png 1.color.jpg K.txt", "1.ply - -"], ""),
    "conf in a cloud's name": (
        ["conf_room.ply - -", "hall.ply - -"],
        "trajectory.ply hall_labels.ply",
    ),
    "conf in a frame's name": (
        ["conf_room_depth.png conf_room_rgb.jpg K.txt", "hall_depth.png hall_rgb.jpg K.txt"],
        "hall_depth_conf.png mask_chair.png depth_conf_7.png",
    ),
    "two cameras": (["depth.png rgb.png -"], "camera_a.json camera_b.json"),
}


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_are_paired(tmp_path, layout):
    frames, others = LAYOUTS[layout]
    rows = [[None if name == "-" else tmp_path / name for name in row.split()] for row in frames]
    touch(tmp_path, [path for row in rows for path in row if path] + others.split())
    assert find_frames(tmp_path) == [FrameFiles(row[0].stem, *row) for row in rows]


def test_a_file_stands_alone(tmp_path):
    touch(tmp_path, ["depth.png", "color.jpg"])
    assert find_frames(str(tmp_path / "depth.png")) == [FrameFiles("depth", tmp_path / "depth.png")]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("color.jpg", "no depth image"),
        ("depth.png depth.npy", "would both be"),
        ("depth/1.png rgb/1.png rgb/1.jpg", "both go with"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, names, cause):
    touch(tmp_path, names.split())
    with pytest.raises(InputError, match=cause):
        find_frames(tmp_path)


def test_a_missing_path_is_refused(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        find_frames(tmp_path / "gone")
