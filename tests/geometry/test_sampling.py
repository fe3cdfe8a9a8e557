"""Which points reach a model, through a wide lens, over a table and in a hall."""

import numpy as np
import pytest

from rgbdet import Camera, Frame
from rgbdet.geometry.sampling import sample_indices
from rgbdet.geometry.tiling import NEAR_REACH
from tests.rooms import CAMERA, FURNITURE, coded_photo, render_depth, tilt

WIDE = Camera(400, 200, 140.0, 140.0, 199.5, 99.5)
DOORWAY = (((-2, -1, 0), (-0.4, 0.8, 2.6)), ((0.4, -1, 0), (2, 0.8, 2.6)))


def drawn(frame, count=5000):
    return frame.draw_points(count, np.random.default_rng(0))


@pytest.mark.parametrize(
    "depth", [render_depth(), render_depth(tilt(50), 0.5, ())], ids=["room", "table top"]
)
def test_a_usual_view_is_sampled_evenly_over_its_pixels(depth):
    frame = Frame(depth, None, CAMERA)
    evenly = sample_indices(frame.point_count, 5000, np.random.default_rng(0))
    np.testing.assert_allclose(drawn(frame), frame.points[evenly], atol=1e-5)


@pytest.mark.parametrize("scale", [1, 0.25])
def test_a_doorway_does_not_take_the_points_at_any_scale_and_is_not_starved(scale):
    depth = render_depth(tilt(10), blocks=(*FURNITURE, *DOORWAY), camera=WIDE, heading=0) * scale / 1000
    frame = Frame(depth, None, WIDE, up=tilt(10), depth_unit="m")
    assert np.mean(frame.points[:, 1] < 0.81 * scale) > 0.6
    assert 0.03 < np.mean(drawn(frame)[:, 1] < 0.81 * scale) < 0.2
    assert len(np.unique(drawn(frame, 60_000), axis=0)) == 60_000


def test_a_doorway_is_cut_from_the_photo_and_points_keep_their_pixels():
    depth = render_depth(tilt(10), blocks=(*FURNITURE, *DOORWAY), camera=WIDE, heading=0)
    frame = Frame(depth, coded_photo(WIDE), WIDE, up=tilt(10))
    cropped, is_far = frame.cropped(), frame.points[:, 1] > 2
    assert 140 < cropped.color.shape[1] < 170
    assert (cropped.point_colors[is_far] == frame.point_colors[is_far]).all(axis=1).mean() > 0.95
    assert cropped.cropped() is cropped
    assert (open_view := Frame(render_depth(camera=WIDE), coded_photo(WIDE), WIDE)).cropped() is open_view


def test_a_hall_is_a_near_view_with_its_photo_and_far_tiles():
    crate = ((2, 12, 0), (2.6, 12.6, 0.8))
    camera = CAMERA.resized(240, 180)
    depth = render_depth(tilt(8), 1.7, [crate], camera, 0, ((-9, -1, 0), (9, 16, 5)))
    frame = Frame(depth, coded_photo(camera), camera, up=tilt(8), depth_unit="mm")
    near, *far = frame.tiles()
    assert (
        near.frame.color is frame.color
        and near.frame.points[:, 1].max() < NEAR_REACH < frame.points[:, 1].max()
    )
    assert [tile.frame for tile in near.frame.tiles()] == [near.frame]

    def on_the_crate(points):
        return np.sum((np.abs(points - (2.3, 12.3, -1.2)) < 0.35).all(axis=1))

    assert max(on_the_crate(drawn(tile.frame) + tile.offset) for tile in far) > 10 * on_the_crate(
        drawn(frame)
    )
