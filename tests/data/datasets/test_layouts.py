import pickle
import shutil

import numpy as np
import pytest
from scipy.io import savemat
from scipy.spatial import KDTree

from rgbdet import InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.geometry.camera import project
from rgbdet.workflows.prepare import prepare
from tests.miniature import (
    CLASSES,
    Shot,
    Thing,
    shots,
    write_download,
    write_mmdet3d,
    write_trainval,
    write_votenet,
)

V1, V2 = "SUN RGB-D v1", "SUN RGB-D v2 as extracted"


def beside_trainval(write, **options):
    return lambda root, frames: write(write_trainval(root, frames).parent, frames, **options)


LAYOUTS = {
    "unpacked": write_download,
    "zipped": lambda root, frames: write_download(root, frames, zipped=True),
    "trainval": write_trainval,
    "votenet": beside_trainval(write_votenet),
    "old list": beside_trainval(write_mmdet3d, sign=-1),
    "new list": beside_trainval(write_mmdet3d, sign=1),
    "dict": lambda root, frames: write_mmdet3d(root, frames, sign=1, as_dict=True),
    "dict upgraded from an old list": beside_trainval(write_mmdet3d, sign=-1, as_dict=True),
}


def assert_same_points(found, expected, tolerance=2e-4):
    assert len(found) == len(expected)
    assert KDTree(found).query(expected)[0].max() < tolerance


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_frames(tmp_path, layout, prepared):
    root = LAYOUTS[layout](tmp_path / "source", shots())
    if prepared:
        root = prepare(root, tmp_path / "out").dataset.root
        assert {path.suffix for path in (root / "depth").iterdir()} == {".zst"}
    assert list(open_dataset(root, "train").names) == ["000001"]
    assert list(open_dataset(root, "val").names) == ["000002", "000003"]
    dataset = pickle.loads(pickle.dumps(open_dataset(root, "all")))
    assert (dataset.label_set, dataset.classes, dataset.split_is_stated) == (V2, tuple(CLASSES), True)
    for index, shot in enumerate(shots()):
        frame, boxes = dataset.frame(index), dataset.boxes(index)
        assert frame.name == dataset.names[index]
        assert_same_points(frame.points, shot.cloud()[:, :3])
        columns, rows = np.nonzero(shot.millimetres.T)
        np.testing.assert_allclose(
            project(frame.projection, shot.cloud()[:, :3]), np.c_[columns, rows], atol=0.01
        )
        np.testing.assert_allclose(frame.upright_from_camera, boxes.upright_from_camera)
        assert boxes.labels == [thing.name for thing in shot.wanted]
        for thing, row, corners in zip(
            shot.wanted, boxes.array, boxes.boxes_2d if len(boxes) else (), strict=True
        ):
            np.testing.assert_allclose(row, thing.box, atol=1e-5)
            np.testing.assert_allclose(corners + 1, thing.corners)
        assert dataset.frame(index, color=False).color is None


@pytest.mark.parametrize(("sign", "yaw"), [(-1, "cw"), (1, "ccw")])
def test_a_list_pickle_with_no_evidence_needs_its_yaw(tmp_path, sign, yaw):
    write_mmdet3d(tmp_path, shots(), sign=sign)
    with pytest.raises(InputError, match=r"sunrgbd_infos_train\.pkl does not say.*--dataset-yaw cw"):
        open_dataset(tmp_path, "train")
    assert open_dataset(tmp_path, "train", yaw=yaw).boxes(0)[0].yaw == pytest.approx(0.6)


def test_boxes_that_look_alike_in_a_mirror_are_no_evidence(tmp_path):
    frames = [Shot("kv1/a", "val", [Thing("sofa", (0, 3, -0.5, 0.9, 1.9, 0.85, 0))])]
    with pytest.raises(InputError, match="does not say"):
        open_dataset(LAYOUTS["old list"](tmp_path, frames))


def test_the_first_frames_bed_settles_both_pickles(tmp_path):
    bed = Thing("bed", (1.047307, 4.168696, -0.246859, 2.30207, 1.887584, 1.969614, -1.695649))
    write_mmdet3d(tmp_path, [Shot("kv2/a", "val", [bed]), Shot("kv2/b", "train", [Thing("sofa")])], sign=-1)
    assert open_dataset(tmp_path / "sunrgbd_infos_train.pkl", "train").boxes(0)[0].yaw == pytest.approx(0.6)
    with pytest.raises(InputError, match="has cw angles"):
        open_dataset(tmp_path, yaw="ccw")


def test_a_cloud_off_the_pixel_grid_is_prepared_as_a_cloud(tmp_path):
    root = LAYOUTS["dict"](tmp_path / "source", shots())
    cloud = shots()[0].cloud() + np.float32([0.013, 0, 0, 0, 0, 0])
    cloud.tofile(root / "points/000001.bin")
    frame = prepare(root, tmp_path / "out").dataset.frame(0)
    assert frame.depth is None
    assert_same_points(frame.points, cloud[:, :3])
    np.testing.assert_allclose(frame.projection, open_dataset(root, "train").frame(0).projection, atol=1e-4)


def test_a_pickle_with_no_valid_camera_is_read_without_photos(tmp_path, caplog):
    shot = Shot("kv1/a", "val", [])
    write_mmdet3d(tmp_path, [shot], sign=1)
    (info,) = pickle.loads((tmp_path / "sunrgbd_infos_val.pkl").read_bytes())
    info["calib"]["K"] = shot.Rtilt
    (tmp_path / "sunrgbd_infos_val.pkl").write_bytes(pickle.dumps([info]))
    assert open_dataset(tmp_path, yaw="ccw").frame(0).color is None
    assert "no valid camera" in caplog.text


def test_votenet_folders_alone_and_their_versions(tmp_path):
    write_votenet(write_votenet(tmp_path, shots(), "v1"), shots(), "v2")
    v1_folder = tmp_path / "sunrgbd_pc_bbox_votes_50k_v1_val"
    for dataset in (open_dataset(tmp_path, labels="v1"), open_dataset(v1_folder)):
        assert (dataset.label_set, dataset.boxes(0).labels) == (V1, ["desk"])
    dataset = open_dataset(tmp_path, "train")
    assert (dataset.label_set, dataset.frame(0).color) == (V2, None)
    np.testing.assert_allclose(dataset.boxes(0).array[0], Thing("sofa").box)
    assert_same_points(prepare(tmp_path, tmp_path / "out").dataset.frame(0).points, dataset.frame(0).points)


def test_trainval_offers_both_of_its_label_sets_and_no_other(tmp_path):
    root = write_trainval(tmp_path, shots())
    dataset = open_dataset(tmp_path, labels="v1")
    assert (dataset.label_set, dataset.boxes(0).labels) == (V1, ["desk"])
    with pytest.raises(InputError, match="not SUN RGB-D v2 complete"):
        open_dataset(root, labels="v2-complete")


@pytest.mark.parametrize(
    ("layout", "file", "message"),
    [
        ("trainval", "label/000002.txt", "line 1: expected a class name and 12 numbers"),
        ("trainval", "depth/000002.mat", "cut short"),
        ("votenet", "sunrgbd_pc_bbox_votes_50k_v2_val/000002_pc.npz", "cut short"),
        ("votenet", "sunrgbd_pc_bbox_votes_50k_v2_val/000002_bbox.npy", "cut short"),
        ("dict", "points/000002.bin", "cut short"),
        ("dict", "sunrgbd_infos_val.pkl", "cannot be read"),
        ("unpacked", "SUNRGBDMeta2DBB_v2.mat", "cut short"),
        ("unpacked", "SUNRGBD/xtion/sun3ddata/p/q/a/depth/0_abs.png", "cut short"),
        ("zipped", "SUNRGBD.zip", "not a whole zip"),
    ],
)
def test_a_file_that_is_cut_off_is_named(tmp_path, layout, file, message):
    root = LAYOUTS[layout](tmp_path / "source", shots())
    content = (root / file).read_bytes()
    (root / file).write_bytes(content[: len(content) // 2 + 1])
    with pytest.raises(InputError, match=message) as refusal:
        prepare(root, tmp_path / "out")
    assert str(root / file) in str(refusal.value)


def test_an_interrupted_extraction_is_refused(tmp_path):
    (write_trainval(tmp_path, shots()) / "label/000003.txt").unlink()
    with pytest.raises(InputError, match=r"000003\.txt is missing"):
        open_dataset(tmp_path)


def test_what_is_no_dataset_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    for path, message in (
        (tmp_path, "is not a dataset"),
        (tmp_path / "notes.txt", "is not a dataset"),
        (tmp_path / "x", "no such dataset"),
    ):
        with pytest.raises(InputError, match=message):
            open_dataset(path)


@pytest.fixture
def samples(shared):
    return shared / "data/sunrgbd-samples"


def test_real_clouds_labels_and_pickles_agree(samples, tmp_path):
    trainval = shutil.copytree(
        samples / "trainval", tmp_path / "sunrgbd_trainval", copy_function=shutil.copyfile
    )
    trainval.chmod(0o755)
    (trainval / "depth").mkdir()
    for path in sorted(samples.glob("votenet/val/*_pc.npz")):
        savemat(trainval / "depth" / f"{path.name[:6]}.mat", {"instance": np.load(path)["pc"]})
    (tmp_path / "sunrgbd_pc_bbox_votes_50k_v1_val").symlink_to(samples / "votenet/val")

    text, alone = open_dataset(trainval, "all", labels="v1"), open_dataset(samples / "votenet")
    votenet, prepared = open_dataset(tmp_path), prepare(tmp_path, tmp_path / "out").dataset
    assert text.label_set == alone.label_set == prepared.label_set == V1
    for index in range(len(text)):
        for other in (alone, votenet, prepared):
            assert other.boxes(index).labels == text.boxes(index).labels
            np.testing.assert_allclose(other.boxes(index).array, text.boxes(index).array, atol=1e-5)
        # Each point has its pixel's colour, so the two agree only if pixels are counted right.
        frame = votenet.frame(index)
        columns, rows = project(frame.projection, frame.points).round().astype(int).T
        assert np.abs(frame.color[rows, columns].astype(int) - frame.point_colors).mean() < 0.2
        assert prepared.frame(index).depth is not None
        assert KDTree(frame.points).query(prepared.frame(index).points[::20])[0].max() < 2e-4

    v2 = open_dataset(trainval, "all").boxes(0)
    for version in ("v0", "v1"):
        boxes = open_dataset(samples / f"mmdet3d/tests/sunrgbd_infos.{version}.pkl", "all").boxes(0)
        assert boxes.labels == v2.labels
        np.testing.assert_allclose(
            np.c_[boxes.array, boxes.boxes_2d], np.c_[v2.array, v2.boxes_2d], atol=1e-5
        )


def test_real_pickles_of_both_generations_agree(samples):
    old = open_dataset(samples / "mmdet3d/demo/sunrgbd_000017_infos.v0.pkl", "all", yaw="cw")
    new = open_dataset(samples / "mmdet3d/demo/sunrgbd_000017_infos.v1.pkl", "all")
    np.testing.assert_allclose(old.boxes(0).array, new.boxes(0).array)
    np.testing.assert_allclose(old.frame(0).projection, new.frame(0).projection, atol=0.01)
