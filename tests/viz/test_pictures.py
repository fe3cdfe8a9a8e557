from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import Boxes, Camera, Frame
from rgbdet.viz.captions import caption, place_captions
from rgbdet.viz.palette import class_colors
from rgbdet.viz.pictures import clip_segments, draw_boxes, render_boxes
from rgbdet.viz.views import SIDE

CAMERA = Camera(160, 120, 120, 120, 79.5, 59.5)
PROJECTION = np.c_[CAMERA.matrix, np.zeros(3)]
CHAIR_AND_TABLE = Boxes.from_labels(
    [[1, 3, -0.6, 0.5, 0.6, 0.9, 0.3], [-1, 3, -0.6, 0.8, 0.6, 0.7, 0]], ["chair", "table"], [0.9, 0.6]
)


def floor_and_wall(color):
    slopes = (np.arange(120)[:, None].repeat(160, axis=1) - 59.5) / 120
    depth = np.minimum(1.1 / slopes.clip(1e-3), 4)
    return Frame(depth, np.full((240, 320, 3), 90, np.uint8) if color else None, CAMERA, up=(0, -1, 0))


def scan():
    points = np.random.default_rng(0).uniform((-4, -4, -1.1), (4, 4, 1.4), (9000, 3))
    points[:6000, 2], points[6000:, 1] = -1.1, 4
    return Frame.from_points(points, up=(0, 0, 1))


def columns_of(image, color):
    return np.nonzero((image == color).all(axis=2))[1]


@pytest.mark.parametrize("make_frame", [lambda: floor_and_wall(True), lambda: floor_and_wall(False), scan])
def test_both_views_show_each_class_in_its_colour_and_place(make_frame):
    frame = make_frame()
    boxes = replace(CHAIR_AND_TABLE, upright_from_camera=frame.upright_from_camera)
    image, colors = render_boxes(frame, {"a": boxes}), class_colors([boxes.classes])
    for view in (image[:, :-SIDE], image[:, -SIDE:]):
        assert columns_of(view, colors["table"]).mean() < columns_of(view, colors["chair"]).mean()


def test_corners_land_on_their_pixels_of_the_photo():
    frame = floor_and_wall(True)
    image = render_boxes(frame, {"a": CHAIR_AND_TABLE[:1]})[-SIDE:]
    pixels = CAMERA.resized(image.shape[1] - SIDE, SIDE).project(CHAIR_AND_TABLE.corners()[0])
    columns, rows = pixels.round().astype(int).T
    assert (image[rows[:4], columns[:4]] == class_colors([["chair"]])["chair"]).all()


def test_boxes_in_another_upright_frame_are_drawn_in_the_same_place():
    frame = floor_and_wall(True)
    turned = CHAIR_AND_TABLE.relevelled(np.array([[0.0, 0, -1], [1, 0, 0], [0, -1, 0]]))
    assert not np.allclose(turned.centers, CHAIR_AND_TABLE.centers)
    first, second = (render_boxes(frame, {"a": boxes}) for boxes in (CHAIR_AND_TABLE, turned))
    assert (first != second).mean() < 1e-3


def test_a_row_for_each_panel_even_with_nothing_to_show(tmp_path):
    empty = Frame(np.zeros((120, 160)), None, CAMERA)
    draw_boxes(empty, {"true": Boxes.from_labels(), "$model^$": CHAIR_AND_TABLE}, tmp_path / "vidé.png")
    assert cv2.imdecode(np.fromfile(tmp_path / "vidé.png", np.uint8), cv2.IMREAD_COLOR).shape[0] // SIDE == 2


def test_an_edge_is_cut_where_it_leaves_the_view():
    passing, behind = [[0, 1, 4], [0, 1, -4]], [[0.1, 0.1, -1], [0, 0, -2]]
    cut, hidden = clip_segments(np.array([passing, behind]), PROJECTION, 160, 120)
    np.testing.assert_allclose(cut, [[79.5, 89.5], [79.5, 119]])
    assert np.isnan(hidden).all()


@given(st.integers(0, 10_000))
def test_a_clipped_edge_spans_just_what_is_seen_of_it(seed):
    segment = np.random.default_rng(seed).uniform(-2, 4, (2, 3))
    pixels = CAMERA.project(np.linspace(*segment, 20_000))
    seen = pixels[((pixels >= 0) & (pixels <= (159, 119))).all(axis=1)]
    expected = seen[[0, -1]] if len(seen) else np.full((2, 2), np.nan)
    np.testing.assert_allclose(clip_segments(segment, PROJECTION, 160, 120), expected, atol=0.5)


def test_captions_at_one_spot_do_not_cover_each_other():
    colors = class_colors([[f"class {index}" for index in range(15)]])
    assert len(set(colors.values())) == 15
    image = np.zeros((400, 400, 3), np.uint8)
    place_captions(image, [(name, color, np.array([[395.0, 3]])) for name, color in colors.items()])
    for name, color in colors.items():
        assert cv2.matchTemplate(image, caption(name, color), cv2.TM_SQDIFF_NORMED).min() < 1e-5


def test_a_crowd_of_boxes_has_numbers_and_a_legend():
    names = [f"class {index}" for index in range(41)]
    rows = [(x, 3, z, 0.1, 0.1, 0.1, 0) for x in np.linspace(-1.5, 1.5, 8) for z in np.linspace(-1, 1, 5)]
    boxes = replace(Boxes.from_labels(rows, names[:40]), classes=tuple(names), ids=np.arange(40) + 100)
    image, colors = render_boxes(floor_and_wall(True), {"a": boxes}), class_colors([names])
    assert len(set(colors.values())) == 41
    for box in list(boxes)[::13]:
        places = cv2.matchTemplate(image, caption(str(box.id), colors[box.label]), cv2.TM_SQDIFF_NORMED)
        assert (places < 1e-4).sum() == 2


def test_names_in_any_script_can_be_told_apart():
    names = ["椅子", "沙发", "стол", "стул", "étagère", "etagere", "🪑", "🛏", "a\nb", "x" * 10_000]
    patches = [caption(name, (255, 255, 255)) for name in names]
    assert len({patch.tobytes() for patch in patches}) == len(names)
    assert max(patch.shape[1] for patch in patches) < SIDE


def test_a_models_classes_keep_their_colours_beside_true_boxes():
    model = ("bed", "table", "sofa")
    assert class_colors([("sofa", "crate"), model]).items() >= class_colors([model]).items()
