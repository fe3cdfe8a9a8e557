"""The generator of training scenes, on a tiny library of wedges and on its procedural models."""

import json
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("embreex", reason="needs the scenes extra")

from rgbdet import Frame, Recording, box_iou
from rgbdet.data.datasets import open_dataset
from tools.scenes.__main__ import main
from tools.scenes.catalogue import CLASSES, TABLE, Catalogue, held_out, read_table
from tools.scenes.layouts import KINDS, kind_in_turn
from tools.scenes.procedural import BUILDERS
from tools.scenes.room import overlaps

SIZE = ("--size", 128, 96)
# A wedge whose tall side is its back, with y up and the front at +z, and a pillow far above it.
WEDGE = """mtllib wedge.mtl
v -1 0 -1\nv 1 0 -1\nv 1 0 1\nv -1 0 1\nv -1 1 -1\nv 1 1 -1\nv 0 2 0
g body\nusemtl red\nf 1 2 3 4\nf 1 2 6 5\nf 4 3 6 5\nf 1 4 5\nf 2 3 6
g pillow\nf 5 6 7
"""
ROLES = {"chair": (45, 50, 180), "bottle": (7, 8, 50), "plant": (40, 45, 160)}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with a library of ten wedges for each of ROLES, a table and a texture."""
    folder = tmp_path_factory.mktemp("inputs")
    header, *rows = TABLE.read_text().splitlines()
    rows = [row for row in rows if row.startswith("procedural#")]
    properties = ["license=Public domain"]
    for number, (role, (width, depth, height)) in enumerate(list(ROLES.items()) * 10, 1):
        rows.append(f"Test#{number},{role},wedge,{role},,,pillow")
        stated = {"id": f"Test#{number}", "model": "/m/wedge.obj", "creator": "Tester"}
        stated |= {"width": width, "depth": depth, "height": height}
        properties += [f"{key}#{number}={value}" for key, value in stated.items()]
    with ZipFile(folder / "test.sh3f", "w") as archive:
        archive.writestr("PluginFurnitureCatalog.properties", "\r\n".join(properties))
        archive.writestr("m/wedge.obj", WEDGE)
        archive.writestr("m/wedge.mtl", "newmtl red\nKd 1 0 0\nmap_Kd never-shipped.jpg")
    (folder / "models.csv").write_text("\n".join([header, *rows]))
    Image.fromarray(np.random.default_rng(0).integers(90, 255, (8, 8, 3), np.uint8)).save(folder / "a.png")
    (folder / "index.csv").write_text("file,kind,width_m\na.png,floor,0.5\n")
    return folder


def generate(inputs, command, out, *options):
    sources = "--models", inputs, "--textures", inputs, "--table", inputs / "models.csv"
    main(list(map(str, (command, out, *sources, *SIZE, *options))))
    return out


@pytest.fixture(scope="module")
def dataset(inputs, tmp_path_factory):
    return generate(inputs, "dataset", tmp_path_factory.mktemp("rendered"), "--train", 36, "--val", 18)


def records(path):
    return json.loads(path.read_text())["boxes"]


def distances_outside(points, instances, boxes):
    """For each pixel of an object that has depth, how far its point is outside that object's box."""
    array = np.array([[*box["center"], *box["size"], box["yaw"]] for box in boxes]).reshape(-1, 7)
    own = array[instances[instances > 0] - 1]
    x, y, z = (points[instances > 0] - own[:, :3]).T
    cos, sin = np.cos(own[:, 6]), np.sin(own[:, 6])
    return (abs(np.c_[x * cos + y * sin, y * cos - x * sin, z]) - own[:, 3:6] / 2).max(1)


def points_and_instances(frame, path):
    rows, columns = np.indices(frame.depth.shape)
    return frame.camera.unproject(columns, rows, frame.depth), np.array(Image.open(path)) * (frame.depth > 0)


def test_instance_pixels_lie_in_their_boxes(dataset):
    opened, outside = open_dataset(dataset, "train"), []
    assert list(opened.classes) == CLASSES and len(opened) == 36
    for index, name in enumerate(opened.names):
        frame, boxes = opened.frame(index), records(dataset / "labels" / f"{name}.json")
        mask = dataset / "instances" / f"{name}.png"
        assert np.bincount(np.ravel(Image.open(mask)))[1:].tolist() == [box["pixels"] for box in boxes]
        assert all(box.get("ignore") for box in boxes if box["pixels"] < 80)
        points, instances = points_and_instances(frame, mask)
        outside.append(distances_outside(points @ frame.upright_from_camera.T, instances, boxes))
    # The rest is the sensor's noise, and its smeared edges.
    assert (np.concatenate(outside) < 0.03).mean() > 0.9


def test_exact_depth_lies_in_the_boxes(inputs, tmp_path):
    out = generate(inputs, "example", tmp_path, "--room", "kitchen")
    frame = Frame.read(depth=out / "depth.png", color=out / "color.jpg", camera=out / "camera.json")
    rows, columns = np.indices(frame.depth.shape)
    points = frame.camera.unproject(columns, rows, frame.depth) @ frame.upright_from_camera.T
    boxes = records(out / "labels.json")
    assert len(boxes) > 5
    for box in boxes:
        assert (distances_outside(points, np.ones_like(rows), [box]) < 0.002).sum() >= box["pixels"]


def test_held_out_models_are_only_in_validation_rooms(inputs, dataset):
    unseen = Catalogue(inputs, inputs / "models.csv").held_out
    train, val = (
        [box for path in dataset.glob(f"labels/{split}-*") for box in records(path)]
        for split in ("train", "val")
    )
    in_training = {box["model"] for box in train if box["label"] in ROLES}
    in_validation = {box["model"] for box in val if box["label"] in ROLES}
    assert len(unseen) == 6 and len(in_training) > 6 and not in_training & unseen
    assert in_validation and in_validation <= unseen
    credits = (dataset / "CREDITS.md").read_text()
    assert all(f"| {id} | Tester | Public domain |" in credits for id in in_validation)


def test_a_resumed_run_gives_the_same_frames_and_another_seed_is_refused(inputs, dataset, tmp_path, capsys):
    for count in (4, 8):
        generate(inputs, "dataset", tmp_path, "--train", count, "--val", 0)
    assert (tmp_path / "train.txt").read_text().split() == (dataset / "train.txt").read_text().split()[:8]
    written = [path.relative_to(tmp_path) for path in tmp_path.glob("*/*")]
    assert len(written) == 5 * 8
    assert all((tmp_path / path).read_bytes() == (dataset / path).read_bytes() for path in written)
    with pytest.raises(SystemExit, match="2"):
        generate(inputs, "dataset", tmp_path, "--seed", 1)
    assert "other settings" in capsys.readouterr().err


def test_a_walks_poses_put_its_pixels_in_the_rooms_boxes(inputs, tmp_path):
    frames = list(Recording(generate(inputs, "walk", tmp_path, "--frames", 8)))
    assert len(frames) == 8
    outside = []
    for index, frame in enumerate(frames):
        points, instances = points_and_instances(frame, tmp_path / "instances" / f"{index:04}.png")
        in_room = points @ frame.pose[:3, :3].T + frame.pose[:3, 3]
        outside.append(distances_outside(in_room, instances, records(tmp_path / "truth.json")))
    assert (np.concatenate(outside) < 0.03).mean() > 0.9


def test_a_library_model_has_its_true_size_and_faces_x(inputs):
    catalogue = Catalogue(inputs, inputs / "models.csv")
    mesh = catalogue.mesh(next(each for each in catalogue.models if each.id == "Test#1"))
    assert mesh.size == pytest.approx([0.5, 0.45, 0.9])  # the pillow was half of the stated height
    assert mesh.corners[mesh.corners[..., 2] > 0.8][:, 0] == pytest.approx(-0.25)


def test_200_validation_frames_have_every_kind_of_room_near_its_share():
    kinds = [kind_in_turn(number) for number in range(34)]
    assert all(abs(kinds.count(name) - 34 * kind.share) < 1.3 for name, kind in KINDS.items())


def test_overlaps_agrees_with_the_librarys_iou():
    rng = np.random.default_rng(0)
    boxes = np.c_[rng.uniform(-1, 1, (300, 3)), rng.uniform(0.2, 2, (300, 3)), rng.uniform(-3, 3, 300)]
    ious, found = (
        np.asarray(box_iou(boxes[:20], boxes)),
        np.array([overlaps(box, boxes) for box in boxes[:20]]),
    )
    assert found[ious > 0.01].all() and not found[ious == 0].any()


def test_the_table_covers_every_class_and_holds_out_about_a_fifth():
    models = read_table(TABLE)
    assert len({each.id for each in models}) == len(models)
    assert {each.label for each in models} | {"counter"} == set(CLASSES)
    assert all(each.id.partition("#")[2] in BUILDERS for each in models if each.is_procedural)
    assert len(held_out(models)) / sum(not each.is_procedural for each in models) == pytest.approx(
        0.2, abs=0.02
    )
    assert held_out(models) == held_out(models[::-1])
