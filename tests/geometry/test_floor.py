import numpy as np
import pytest

from rgbdet import Frame
from rgbdet.geometry.floor import find_floor
from tests.rooms import CAMERA, camera_rays, render_depth, scan, tilt

DROPS = -(camera_rays(CAMERA) @ tilt()[2])
"""How far each pixel's ray falls in a metre of depth."""


def both_forms(metres, rotation):
    cloud = camera_rays(CAMERA) * metres[..., None]
    return Frame(metres, None, CAMERA, up=rotation), Frame.from_points(cloud, up=rotation)


def test_a_clean_floor_is_the_quantile_that_models_were_trained_with():
    noisy = render_depth() / 1000 * np.random.default_rng(0).normal(1, 0.005, DROPS.shape)
    for frame in both_forms(noisy, tilt()):
        assert frame.point_count == noisy.size
        assert frame.floor == pytest.approx(np.quantile(frame.points[:, 2], 0.0099), abs=0.005)


@pytest.mark.parametrize("height", [0.4, 1.3])
@pytest.mark.parametrize("kind", ["speckle", "mirror"])
def test_reflections_under_the_floor_are_dropped(kind, height):
    depth, rng = render_depth(height=height, blocks=()) / 1000, np.random.default_rng(0)
    false = np.zeros(depth.shape, bool)
    if kind == "speckle":
        false = (rng.random(depth.shape) < 0.04) & (DROPS > 0.2)
        under = rng.uniform(0.25, 1, depth.shape)
    else:
        false[85:105, 60:85] = True
        under = np.broadcast_to((np.arange(120)[:, None] - 85) / 20, depth.shape)
    depth[false] = (height + under[false]) / DROPS[false]
    assert false.mean() > 0.02
    for frame in both_forms(depth, tilt()):
        assert frame.floor == pytest.approx(-height, abs=0.03)
        assert frame.points[:, 2].min() > -height - 0.35
        assert frame.point_count >= np.sum(~false)


@pytest.mark.parametrize(
    ("blocks", "pitch", "room"),
    [
        ([((-2, 0.3, 0), (0.45, 1.6, 0.9))], 30, ((-2, -1, 0), (2, 1.6, 2.6))),
        ([((-2, 0.5, 0), (1.0, 2.8, 0.55))], 25, ((-2, -1, 0), (2, 2.8, 2.6))),
        (
            [((-2, 0.3, 0.7), (-0.04, 2.4, 0.75)), ((0.04, 0.3, 0.7), (2, 2.4, 0.75))],
            35,
            ((-2, -1, 0), (2, 2.4, 2.6)),
        ),
        ([((-2, 1.05, 0), (2, 1.7, 0.9))], 12, ((-2, -1, 0), (2, 1.7, 2.6))),
    ],
    ids=["worktop", "bed", "a gap between desks", "cabinet fronts"],
)
def test_what_lies_under_furniture_is_kept(blocks, pitch, room):
    depth = render_depth(tilt(pitch), 1.5, blocks, heading=0, room=room) / 1000
    for frame in both_forms(depth, tilt(pitch)):
        assert 0.01 < np.mean(frame.points[:, 2] < blocks[0][1][2] - 1.5 - 0.03) < 0.15
        assert frame.point_count == depth.size


@pytest.mark.parametrize("bridge", [0, 8])
def test_a_deep_mass_is_not_the_floor_for_a_level_part_or_a_few_points_above_it(bridge):
    rng = np.random.default_rng(0)
    wall, mass = rng.uniform(-1.2, 0.5, 4900), np.r_[rng.uniform(-2.1, -1.4, 65), np.full(35, -2.2)]
    z = np.r_[wall, mass, np.linspace(-1.4, -1.2, bridge)]
    points = np.c_[rng.uniform(-1, 1, len(z)), np.full(len(z), 3), z]
    assert find_floor(points, np.ones(len(z), bool), one_view=True).z == pytest.approx(-1.2, abs=0.05)


def test_a_given_height_overrides_and_a_wrong_one_is_noticed():
    right, wrong = (Frame(render_depth(), None, CAMERA, camera_height=height) for height in (1.32, 0.55))
    assert (right.floor, right.point_count, right.notes) == (-1.32, DROPS.size, ())
    assert wrong.points[:, 2].min() > -0.75
    assert "--camera-height" in wrong.notes[0]


def test_a_scans_floor_ignores_what_hangs_under_it():
    points = np.concatenate([scan(), scan([((0, 0, -0.9), (0.6, 0.6, 0))])])
    frame = Frame.from_points(points)
    assert frame.floor == pytest.approx(0, abs=0.03)
    assert frame.points[:, 2].min() > -0.25
