import numpy as np
import pytest

from rgbdet import Boxes, Frame
from rgbdet.geometry.levelling import rotation_about_z
from rgbdet.geometry.tiling import CEILING, TILE, Tile, merge_tiles
from tests.rooms import CAMERA, render_depth, scan

CRATES = np.array([(x, y) for x in np.arange(1, 12, 1.45) for y in (1, 2.6, 4, 5.5, 7)])
FLAT = scan(
    [((0, 0, 0), (12, 8, 2.6)), *(((x - 0.3, y - 0.3, 0), (x + 0.3, y + 0.3, 0.5)) for x, y in CRATES)], 0.08
)


@pytest.mark.parametrize("origin", [(0, 0, 0), (500_000, 5_000_000, 120)])
def test_each_object_of_a_flat_comes_back_once_and_in_place(origin):
    frame, rng = Frame.from_points(FLAT + origin), np.random.default_rng(0)
    tiles, centres = frame.tiles(), np.c_[CRATES, np.full(len(CRATES), 0.25)] + origin
    found = []
    for tile in tiles:
        points, local = tile.frame.points, (centres - tile.offset) @ rotation_about_z(tile.yaw)
        assert tile.frame.floor + tile.offset[2] == pytest.approx(frame.floor)
        assert points[:, 2].max() < tile.frame.floor + CEILING + 1e-3
        assert points[:, 1].min() > 0
        assert np.ptp(points[:, :2], axis=0).max() < TILE + 1e-3
        # A stand-in for a model: it finds each crate whose top is in the tile, a little out of place.
        seen = local[
            [np.linalg.norm(points - np.add(each, (0, 0, 0.25)), axis=1).min() < 0.2 for each in local]
        ]
        rows = np.c_[seen + rng.normal(0, 0.02, seen.shape), np.tile((0.6, 0.6, 0.5, 0), (len(seen), 1))]
        found.append(
            Boxes.from_labels(
                rows, ["crate"] * len(rows), rng.random(len(rows)), upright_from_camera=np.eye(3)
            )
        )
    merged = merge_tiles(tiles, found)
    assert sum(map(len, found)) > len(merged) == len(CRATES)
    assert np.linalg.norm(centres[:, None] - merged.centers, axis=2).min(axis=1).max() < 0.1
    assert np.all(np.diff(merged.scores) <= 0)


def test_a_dense_spot_is_thinned():
    dense = scan([((-1, 0, 0.5), (-0.5, 0.5, 1))], 0.003)
    tiles = Frame.from_points(np.concatenate([scan(), dense]), up=(0, 0, 1)).tiles()
    assert len(dense) > 150_000
    assert max(tile.frame.point_count for tile in tiles) < len(scan())


def test_a_usual_frame_is_its_own_tile():
    frame, boxes = Frame(render_depth(), None, CAMERA), Boxes.from_labels()
    assert [tile.frame for tile in frame.tiles()] == [frame]
    assert merge_tiles(frame.tiles(), [boxes]) is boxes


def test_an_object_cut_short_by_a_tile_is_not_a_second_one():
    left, right = np.array([[-np.inf, -np.inf], [0, np.inf]]), np.array([[0, -np.inf], [np.inf, np.inf]])
    tiles = [Tile(None, share=left), Tile(None, share=right)]
    whole = Boxes.from_labels([(-0.1, 0, 0, 3, 1, 0.7, 0)], ["desk"], [0.9])
    piece = Boxes.from_labels([(1, 0, 0, 0.6, 1, 0.7, 0)], ["desk"], [0.6])
    assert list(merge_tiles(tiles, [whole, piece])) == list(whole)
