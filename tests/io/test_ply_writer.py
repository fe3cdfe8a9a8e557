import re

import numpy as np

from rgbdet import Boxes
from rgbdet.io.ply_writer import encode_box_mesh


def parse(content):
    header, body = content.split(b"end_header\n", 1)
    vertex_count, face_count = map(int, re.findall(rb"element \w+ (\d+)", header))
    vertices = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)], vertex_count)
    faces = np.frombuffer(body[vertices.nbytes :], [("count", "u1"), ("indices", "<i4", 3)])
    assert faces["count"].tolist() == [3] * face_count
    return vertices, faces["indices"]


def test_the_bars_follow_each_boxs_edges_in_the_inputs_axes():
    boxes = Boxes.from_labels([[1, 2, -0.6, 0.5, 0.6, 0.9, 0.3], [0, 4, 0, 2, 1, 1, -2]], ["chair", "bed"])
    vertices, triangles = parse(encode_box_mesh(boxes, {"chair": (1, 2, 3), "bed": (4, 5, 6)}))
    for own, corners, color in zip(
        np.split(vertices, 2), boxes.corners(), ([1, 2, 3], [4, 5, 6]), strict=True
    ):
        distances = np.linalg.norm(own["xyz"][:, None] - corners, axis=2)
        assert distances.min(axis=0).max() < 0.015 and distances.min(axis=1).max() < 0.015
        assert (own["rgb"] == color).all()
    # The signed volume is only that of the bars if they are closed and face outwards.
    volume = np.linalg.det(vertices["xyz"][triangles].astype(float)).sum() / 6
    np.testing.assert_allclose(volume, 4 * (boxes.sizes + 0.015).sum() * 0.015**2, rtol=1e-3)


def test_no_boxes_make_an_empty_mesh():
    assert list(map(len, parse(encode_box_mesh(Boxes.from_labels(), {})))) == [0, 0]
