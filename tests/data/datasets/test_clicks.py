"""Labels that are only a place in the photo: in our own files, LabelMe's and COCO's."""

import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from rgbdet import InputError
from rgbdet.data.datasets import open_layout
from tests.scenes import write_dataset

POINT, RECTANGLE = (40, 30, 40, 30), (10, 20, 50, 60)


@pytest.fixture
def root(tmp_path):
    """Two frames of 128 x 96 pixels, with no labels and no stated tilt."""
    write_dataset(tmp_path, 2)
    shutil.rmtree(tmp_path / "labels")
    for path in (tmp_path / "camera").iterdir():
        write(path, {k: v for k, v in json.loads(path.read_text()).items() if k != "upright_from_camera"})
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").unlink()
    return tmp_path


def write(path, record):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(record))


def labelme(*shapes, size=(128, 96)):
    shapes = [{"label": "fan", "points": points, "shape_type": kind, "flags": {}} for kind, points in shapes]
    return {"version": "6.3.1", "flags": {}, "shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]}


def coco(*annotations, name="000.jpg"):
    images = [{"id": 7, "file_name": f"C:\\photos\\{name}", "width": 128, "height": 96}]
    return {
        "images": [*images, {"id": 8, "file_name": "001.jpg"}],
        "annotations": [{"image_id": 7, "category_id": 2, **each} for each in annotations],
        "categories": [{"id": 1, "name": "unused"}, {"id": 2, "name": "fan"}],
    }


def corners(root):
    return [click.corners for click in open_layout(root).clicks(0)]


def test_our_own_file_needs_no_upright_frame(root):
    boxes = [{"label": "fan", "point_2d": [40, 30]}, {"label": "mug", "box_2d": RECTANGLE}]
    write(root / "labels/000.json", {"boxes": boxes})
    dataset = open_layout(root)
    assert dataset.classes == ("fan", "mug") and len(dataset.boxes(0)) == 0
    assert corners(root) == [POINT, RECTANGLE]
    assert dataset.frame(0).upright_from_camera[2] == pytest.approx([0, -np.cos(0.3), -np.sin(0.3)], abs=0.02)
    with pytest.raises(InputError, match="box 1 has no 3D box"):
        dataset.stored(0)


@pytest.mark.parametrize("folder", ["color", "labels", "annotations"])
def test_labelme_files_are_read_where_it_saves_them(root, folder):
    shapes = [
        ("point", [[40.5, 30.5]]),
        ("rectangle", [[50.5, 20.5], [10.5, 60.5]]),
        ("polygon", [[10.5, 20.5], [50.5, 33], [20, 60.5]]),
        ("circle", [[30.5, 40.5], [42.5, 56.5]]),
    ]
    write(root / folder / "000.json", labelme(*shapes))
    assert open_layout(root).names == ["000"]
    assert corners(root) == [POINT, RECTANGLE, RECTANGLE, RECTANGLE]


def test_clicks_on_a_larger_copy_are_scaled(root):
    write(root / "color/000.json", labelme(("point", [[81, 61]]), size=(256, 192)))
    assert corners(root) == [POINT]


def test_clicks_follow_a_photo_that_its_viewer_turned(root):
    """LabelMe shows a photo by its EXIF orientation, and the depth is stored on its side as the photo is."""
    Image.open(root / "depth/000.png").rotate(90, expand=True).save(root / "depth/000.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(root / "color/000.jpg").rotate(90, expand=True).save(root / "color/000.jpg", exif=exif)
    write(
        root / "camera/000.json", {"width": 96, "height": 128, "fx": 115, "fy": 115, "cx": 47.5, "cy": 63.5}
    )
    write(root / "color/000.json", labelme(("point", [[40.5, 30.5]])))
    assert open_layout(root).frame(0).color.shape == (96, 128, 3)
    assert corners(root) == [POINT]


def test_clicks_follow_the_lens(root):
    photo = np.zeros((96, 128, 3), np.uint8)
    photo[13:16, 19:22] = 255
    Image.fromarray(photo).save(root / "color/000.jpg", quality=100)
    camera = json.loads((root / "camera/000.json").read_text())
    write(root / "camera/000.json", camera | {"distortion": [-0.3, 0, 0, 0, 0]})
    write(root / "labels/000.json", {"boxes": [{"label": "fan", "point_2d": [20, 14]}]})
    spot = np.argwhere(open_layout(root).frame(0).color[..., 0] > 128).mean(0)[::-1]
    assert spot[0] < 18 and corners(root)[0][:2] == pytest.approx(spot, abs=0.8)


def test_coco_gives_rectangles_empty_frames_and_crowds(root):
    write(root / "instances.json", coco({"bbox": [10.5, 20.5, 40, 40]}, {"bbox": [0, 0, 9, 9], "iscrowd": 1}))
    dataset = open_layout(root)
    assert dataset.classes == ("fan",) and dataset.names == ["000", "001"]
    assert corners(root) == [RECTANGLE] and dataset.clicks(1) == []
    assert dataset.boxes(0).unlabelled == ("fan",)


@pytest.mark.parametrize(
    ("name", "record", "message"),
    [
        ("labels/000.json", {"boxes": [{"label": "fan", "point_2d": [4]}]}, "box 1: .*Write it like"),
        ("labels/000.json", {"boxes": [{"label": "fan", "point_2d": [4, np.nan]}]}, "no place"),
        ("labels/000.json", {"boxes": [{"label": " ", "point_2d": [4, 4]}]}, "no class name"),
        ("labels/000.json", {"boxes": [{"label": "fan", "box_2d": [9, 9, 4, 4]}]}, "ends before"),
        ("color/000.json", labelme(("line", [[1, 1], [5, 5]])), "shape 1 .* is a line"),
        ("color/000.json", labelme(("point", [[1, 1]]), size=(96, 128)), "not the shape"),
        ("color/other.json", labelme(), "'other', which no frame"),
        ("coco.json", coco({"bbox": [1, 1, 2, 2], "category_id": 5}), "annotation 1 has an image or a cat"),
        ("coco.json", coco({"bbox": [1, 1, -2, 2]}), "negative size"),
        ("coco.json", coco({"bbox": []}), "COCO's format"),
        ("coco.json", coco(name="001.png"), "same id or name"),
    ],
)
def test_a_faulty_file_is_named(root, name, record, message):
    write(root / name, record)
    with pytest.raises(InputError, match=f"(?s){name.split('/')[-1]}.*{message}"):
        corners(root)
