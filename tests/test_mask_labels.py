"""Objects from class masks, in a room of flat cut-outs that face a level camera."""

import json
import shutil

import cv2
import numpy as np
import pytest

from rgbdet import Boxes, box_iou
from rgbdet.checkpoints.catalogue import BUNDLED_FILE
from rgbdet.data.datasets import open_dataset
from rgbdet.errors import InputError
from rgbdet.io.labels import write_labels
from tools.masks.__main__ import label_dataset
from tools.masks.instances import BACKGROUND, UNKNOWN

WIDTH, HEIGHT, FOCAL = 480, 360, 300
CAMERA_HEIGHT, WALL = 1.3, 4.0
LEVEL = [[1, 0, 0], [0, 0, 1], [0, -1, 0]]
NAMES = {
    "furniture": {"dresser": ["dresser"], "sofa": ["sofa"]},
    "everyday": {name: [name] for name in ("picture", "cabinet", "bottle", "cup", "television")}
    | {"refrigerator": ["refridgerator"]},
    "typed": {"speaker": ["speaker"]},
}
CUT_OUTS = [
    # The name, distance, left and right, and bottom and top above the floor. Later ones are in front.
    ("picture", 3.98, -2.8, -2.3, 1.5, 2.0),
    ("picture", 3.98, -2.27, -1.8, 1.5, 2.0),
    ("television", 3.5, -1.3, -0.3, 1.4, 2.0),
    ("column", 3.0, -0.75, -0.6, 0, 3.0),
    ("cabinet", 3.8, 0.0, 0.8, 1.6, 2.2),
    ("refridgerator", 3.0, 1.0, 1.7, 0, 1.8),
    ("clothes", 2.5, 0.7, 1.6, 0, 1.0),
    ("dresser", 3.5, -2.4, -1.4, 0, 1.0),
    ("sofa", 3.0, 2.3, 2.4, 0.6, 0.9),
    ("bottle", 1.0, -0.1, -0.02, 0.9, 1.15),
    ("toaster", 1.5, 0.1, 0.35, 0.9, 1.1),
    ("speaker", 2.0, -0.7, -0.5, 0.6, 0.9),
    ("cup", 3.5, 0.2, 0.3, 1.2, 1.32),
]
FINE_NAMES = ["unlabelled", "wall", "floor", *dict.fromkeys(name for name, *_ in CUT_OUTS)]
DRESSER = [-1.9, 3.75, 0.5 - CAMERA_HEIGHT, 0.5, 1.0, 1.0, -np.pi / 2]


def paint_room():
    rows, columns = np.indices((HEIGHT, WIDTH))
    right, up = (columns - WIDTH / 2) / FOCAL, (HEIGHT / 2 - rows) / FOCAL
    depth = np.minimum(WALL, CAMERA_HEIGHT / (-up).clip(min=1e-6))
    mask = np.where(depth == WALL, FINE_NAMES.index("wall"), FINE_NAMES.index("floor"))
    for name, distance, left, end, bottom, top in CUT_OUTS:
        x, z = distance * right, distance * up + CAMERA_HEIGHT
        is_on = (left < x) & (x < end) & (bottom < z) & (z < top)
        depth[is_on], mask[is_on] = distance, FINE_NAMES.index(name)
    return (1000 * depth).round().astype(np.uint16), mask.astype(np.uint16)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The frame `given` has a rough box of the dresser, `bare` has none, and `held-out` has no mask."""
    root, (depth, mask) = tmp_path_factory.mktemp("masked"), paint_room()
    for part in ("depth", "fine_mask", "labels"):
        (root / part).mkdir()
    camera = {"width": WIDTH, "height": HEIGHT, "fx": FOCAL, "fy": FOCAL, "cx": WIDTH / 2, "cy": HEIGHT / 2}
    (root / "camera.json").write_text(json.dumps(camera | {"upright_from_camera": LEVEL}))
    rough = Boxes.from_labels(
        [np.add(DRESSER, [0.2, -0.1, 0.1, 0, 0, 0, 0.2])], ["dresser"], upright_from_camera=LEVEL
    )
    for name, boxes in {"given": rough, "bare": rough[:0], "held-out": rough}.items():
        cv2.imwrite(str(root / f"depth/{name}.png"), depth)
        write_labels(root / f"labels/{name}.json", boxes)
    for name in ("given", "bare"):
        cv2.imwrite(str(root / f"fine_mask/{name}.png"), mask)
    (root / "train.txt").write_text("given\nbare\n")
    (root / "val.txt").write_text("held-out\n")
    (root / "fine_classes.txt").write_text("\n".join(FINE_NAMES))
    (root / "names.json").write_text(json.dumps(NAMES))
    return root


def label(source, out):
    label_dataset(source, source / "names.json", BUNDLED_FILE, out)
    return out


@pytest.fixture(scope="module")
def labelled(source, tmp_path_factory):
    return label(source, tmp_path_factory.mktemp("labelled"))


def boxes_of(folder, name=None, frame="given"):
    boxes = json.loads((folder / f"labels/{frame}.json").read_bytes())["boxes"]
    return [box for box in boxes if name in (None, box["name"])]


def test_each_object_has_one_box_and_the_right_ones_are_ignored(labelled):
    assert sorted((box["name"], box["label"], box.get("ignore", False)) for box in boxes_of(labelled)) == [
        ("bottle", "bottle", False),
        ("cabinet", "cabinet", False),
        ("cup", "cup", True),  # Too small.
        ("dresser", "dresser", False),
        ("picture", "picture", False),  # They are 3 cm apart.
        ("picture", "picture", False),
        ("refrigerator", "refrigerator", False),
        ("sofa", "sofa", True),  # Too little of it shows.
        ("speaker", "object", True),
        ("television", "television", False),  # The column cuts it in two.
        ("toaster", "object", False),
    ]


@pytest.mark.parametrize(
    ("name", "center", "size"),
    [
        ("refrigerator", (1.35, 3.35, 0.9), (0.7, 0.7, 1.8)),  # Its usual depth, and down behind the clothes.
        ("cabinet", (0.4, 3.9, 1.9), (0.2, 0.8, 0.6)),  # The wall stops it, and it stays off the floor.
        ("bottle", (-0.06, 1.04, 1.025), (0.08, 0.08, 0.25)),
        ("picture", (-2.55, 3.98, 1.75), (0.04, 0.5, 0.5)),
    ],
)
def test_hidden_extents_are_completed(labelled, name, center, size):
    box = min(boxes_of(labelled, name), key=lambda box: box["center"])
    assert np.add(box["center"], [0, 0, CAMERA_HEIGHT]) == pytest.approx(center, abs=0.02)
    assert box["size"] == pytest.approx(size, rel=0.1)
    assert box["yaw"] == pytest.approx(-np.pi / 2, abs=0.05)


@pytest.mark.parametrize("frame", ["given", "bare"])
def test_furniture_is_whole_and_on_the_floor_with_or_without_a_given_box(labelled, frame):
    (box,) = boxes_of(labelled, "dresser", frame)
    assert "ignore" not in box
    assert box_iou([[*box["center"], *box["size"], box["yaw"]]], [DRESSER])[0, 0] > 0.55
    assert box["center"][2] - box["size"][2] / 2 == pytest.approx(-CAMERA_HEIGHT, abs=0.01)


def test_the_instance_image_numbers_the_boxes_from_one(labelled):
    image, (depth, mask) = (
        cv2.imread(str(labelled / "instances/given.png"), cv2.IMREAD_UNCHANGED),
        paint_room(),
    )
    names = np.array(FINE_NAMES)[mask]
    for number, box in enumerate(boxes_of(labelled), 1):
        assert (image == number).sum() == box["pixels"]
        assert set(names[image == number]) == {box["name"].replace("refrig", "refridg")}
    assert set(names[image == BACKGROUND]) == {"wall", "floor", "column"}
    assert set(image[names == "clothes"]) == {UNKNOWN}
    assert set(image[1:][np.abs(np.diff(depth.astype(int), axis=0)) > 300]) == {UNKNOWN}


def test_the_result_is_a_dataset_with_the_same_validation_labels(source, labelled):
    assert list(open_dataset(labelled, "train").classes) == [
        *NAMES["furniture"],
        *NAMES["everyday"],
        "object",
    ]
    boxes = open_dataset(labelled, "train").boxes(0)
    assert (len(boxes), len(boxes.ignored)) == (8, 3)
    assert (labelled / "labels/held-out.json").samefile(source / "labels/held-out.json")


def test_a_stopped_run_labels_only_what_is_left_and_alike(source, labelled, tmp_path):
    out = shutil.copytree(labelled, tmp_path / "out", symlinks=True)
    (out / "labels/bare.json").unlink()
    (out / "instances/given.png").write_bytes(b"kept")
    label(source, out)
    assert boxes_of(out, frame="bare") == boxes_of(labelled, frame="bare")
    assert (out / "instances/given.png").read_bytes() == b"kept"


def test_a_folder_of_other_files_is_refused(source):
    with pytest.raises(InputError, match="holds other files"):
        label(source, source)
