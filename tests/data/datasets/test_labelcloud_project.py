import json

import numpy as np
import pytest

from rgbdet.data.datasets import open_dataset
from rgbdet.io.ply_writer import encode_ply
from rgbdet.workflows.prepare import prepare
from tests.scenes import render_room


@pytest.mark.parametrize(("clouds", "labels"), [("pointclouds", "labels"), (".", ".")])
def test_a_project_made_in_labelcloud(tmp_path, clouds, labels):
    root, points = tmp_path / "project", render_room().frame().points
    for name, label in (("a", "crate"), ("b", "stool")):
        entry = {
            "name": label,
            "centroid": {"x": 0, "y": 3, "z": -1.2},
            "dimensions": {"length": 0.9, "width": 0.6, "height": 0.5},
            "rotations": {"x": 0, "y": 0, "z": 2},
        }
        for folder in (clouds, labels):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / clouds / f"{name}.ply").write_bytes(encode_ply(points, None))
        (root / labels / f"{name}.json").write_text(json.dumps({"objects": [entry]}))
    classes = [{"name": name} for name in ("unassigned", "stool", "crate")]
    (root / labels / "_classes.json").write_text(json.dumps({"classes": classes, "format": "centroid_abs"}))

    for dataset in (open_dataset(root, "all"), prepare(root, tmp_path / "out").dataset):
        assert (list(dataset.names), dataset.classes) == (["a", "b"], ("stool", "crate"))
        np.testing.assert_allclose(
            dataset.boxes(0).array, [[0, 3, -1.2, 0.9, 0.6, 0.5, np.radians(2)]], atol=1e-6
        )
        np.testing.assert_array_equal(dataset.frame(0).points, points)
