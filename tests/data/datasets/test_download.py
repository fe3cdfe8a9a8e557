import logging
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from rgbdet import InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.geometry.camera import project
from rgbdet.workflows.prepare import prepare
from tests.miniature import A, Shot, Thing, shots, write_download


def test_depth_is_rotated_back_held_at_8_m_and_counted_from_pixel_1(tmp_path):
    shot = Shot("kv2/a", "val", [], millimetres=np.uint16([[2000, 0, 0], [9000, 0, 1500]]))
    shot.K = np.array([[100, 0, 2], [0, 100, 1.5], [0, 0, 1]])
    shot.Rtilt = np.array([[1, 0, 0], [0, 0.96, 0.28], [0, -0.28, 0.96]])
    write_download(tmp_path / "in", [shot])
    assert np.asarray(Image.open(tmp_path / "in/SUNRGBD/kv2/a/depth/0_abs.png"))[1, 0] == 6465
    frame = prepare(tmp_path / "in", tmp_path / "out").dataset.frame(0)
    expected = [(-0.02, 1.9228, -0.5504), (-0.08, 7.6688, -2.2784), (0.015, 1.4379, -0.4272)]
    np.testing.assert_allclose(frame.points, expected, atol=1e-4)
    np.testing.assert_array_equal(frame.point_colors, frame.color[[0, 1, 1], [0, 0, 2]])


def test_a_view_that_is_mostly_held_at_8_m_stays_there(tmp_path):
    shot = Shot("kv2/a", "val", [])
    shot.millimetres[:24] = 9000
    frame = prepare(write_download(tmp_path / "in", [shot]), tmp_path / "out").dataset.frame(0)
    np.testing.assert_allclose(frame.depth, np.minimum(shot.millimetres, 8000) / 1000, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({"frames_in": "."}, "OFFICIAL_SUNRGBD"),
        ({"frames_in": "SUNRGBD/SUNRGBD"}, "OFFICIAL_SUNRGBD"),
        ({}, "OFFICIAL_SUNRGBD/SUNRGBD"),
        ({}, "."),
        ({"zipped": True}, "OFFICIAL_SUNRGBD/SUNRGBD.zip"),
    ],
)
def test_the_parts_are_found_however_they_were_unpacked(tmp_path, options, given):
    write_download(tmp_path / "OFFICIAL_SUNRGBD", shots(), **options)
    dataset = open_dataset(tmp_path / given, "val")
    assert (list(dataset.names), dataset.boxes(0).labels) == (["000002", "000003"], ["table"])


def test_copies_made_by_macos_and_a_half_unpacked_folder_are_passed_over(tmp_path):
    write_download(tmp_path, shots(), zipped=True)
    (tmp_path / "SUNRGBD/kv1").mkdir(parents=True)
    with ZipFile(tmp_path / "SUNRGBDtoolbox.zip", "a") as archive:
        archive.writestr("__MACOSX/SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat", b"")
    assert open_dataset(tmp_path, "train").frame(0).point_count > 1000


def test_a_neighbouring_download_does_not_stand_in_for_missing_parts(tmp_path):
    write_download(tmp_path / "SUNRGBD_old", shots())
    shutil.rmtree(write_download(tmp_path / "new", shots()) / "SUNRGBD")
    with pytest.raises(InputError, match=r"lacks SUNRGBD\.zip"):
        open_dataset(tmp_path / "new")


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("SUNRGBD", r"lacks SUNRGBD\.zip"),
        ("SUNRGBDtoolbox", r"lacks SUNRGBDtoolbox\.zip"),
        ("SUNRGBD/kv2", r"b/depth/0_abs\.png is missing \(2 of 6"),
    ],
)
def test_an_incomplete_download_is_refused(tmp_path, removed, message):
    shutil.rmtree(write_download(tmp_path / "in", shots()) / removed)
    with pytest.raises(InputError, match=message):
        prepare(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_frame_in_neither_split_is_refused(tmp_path):
    with pytest.raises(InputError, match="leaves out 1 of 4"):
        open_dataset(write_download(tmp_path, [*shots(), Shot("kv2/c", "neither", [])]))


def test_the_three_label_sets(tmp_path, caplog):
    lists = [
        ("sofa table lamp chair", "sofa table cushion lamp chair"),
        ("chair chair desk", "chair chair"),
        ("bed", "bed"),
        ("", ""),
    ]
    frames = [Shot(f"kv1/{i}", "val", [*map(Thing, a.split())], b.split()) for i, (a, b) in enumerate(lists)]
    frames[2].things_v1 = [Thing("bed"), Thing("bed", left_top_width_height=()), Thing("bed")]
    write_download(tmp_path, frames)
    caplog.set_level(logging.INFO, "rgbdet")
    for labels, name, counts in (
        (None, "SUN RGB-D v2 as extracted", [2, 2, 1, 0]),
        ("v1", "SUN RGB-D v1", [3, 3, 1, 0]),
        ("v2-complete", "SUN RGB-D v2 complete", [3, 3, 1, 0]),
    ):
        dataset = open_dataset(tmp_path, labels=labels)
        assert (dataset.label_set, [len(dataset.boxes(index)) for index in range(4)]) == (name, counts)
    assert "v2 as extracted leaves out 2 boxes" in caplog.text
    assert np.isnan(dataset.boxes(0).boxes_2d[:, 0]).tolist() == [False, False, True]


def test_a_box_that_is_not_numbers_does_not_stop_the_rest(tmp_path):
    things = [Thing("bed"), Thing("chair", (0, 3, 0, 1, 1, 1, np.nan)), Thing("desk")]
    dataset = open_dataset(write_download(tmp_path, [Shot("kv1/a", "val", things)]))
    assert dataset.boxes(0).labels == ["bed", "desk"]


def test_real_frame_folders(shared, tmp_path):
    raw = shared / "data/sunrgbd-samples/raw"
    done = prepare(raw, tmp_path)
    assert len(done.dataset) == 2
    for index, name in enumerate(done.dataset.names):
        frame = done.dataset.frame(index)
        stored = np.asarray(Image.open(next(raw.glob(f"{name}/depth/*.png"))))
        millimetres = np.minimum(stored // 8 + stored % 8 * 8192, 8000)
        extrinsics = np.loadtxt(next(raw.glob(f"{name}/extrinsics/*.txt")))[:, :3]
        shot = Shot(name, "val", [], millimetres=millimetres, Rtilt=A @ extrinsics @ A.T)
        shot.K = np.loadtxt(raw / name / "intrinsics.txt")
        cloud = shot.cloud()[:, :3]
        columns, rows = np.nonzero(millimetres.T)
        np.testing.assert_allclose(frame.depth, millimetres / 1000, atol=1e-6)
        np.testing.assert_allclose(project(frame.projection, cloud), np.c_[columns, rows], atol=0.01)
        np.testing.assert_array_equal(frame.color, Image.open(next(raw.glob(f"{name}/image/*.jpg"))))
    boxes = done.dataset.boxes(done.dataset.names.index("img_0063"))
    assert (boxes.labels, done.report.faults) == (["bookshelf", "bookshelf", "chair"], [])
    # The shelves are wider than deep, and face the camera.
    assert (boxes.sizes[:2, 0] < boxes.sizes[:2, 1]).all()
    assert (np.sin(boxes.yaws[:2]) < -0.9).all()
