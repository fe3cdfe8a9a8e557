"""The reference implementation's stand-in weights, inputs and outputs."""

import runpy
from dataclasses import replace

import numpy as np
import torch
from msgspec import structs

from rgbdet.checkpoints.load import read_model
from rgbdet.data.augment import move_scene, scene_matrix
from rgbdet.data.sample import Sample, collate, fit_to_model


def stand_in_state(shared, name):
    make = runpy.run_path(str(shared / "models/weights.py"))["state_dict"]
    (keys,) = shared.glob(f"models/*/{name}.keys.json")
    return {key: torch.from_numpy(array) for key, array in make(keys).items()}


def import_stand_in(shared, name, folder):
    """The model, through a `.pth` file and the importer."""
    torch.save({"state_dict": stand_in_state(shared, name), "meta": {}}, folder / "model.pth")
    model = read_model(folder / "model.pth", yaw="cw").build()
    (folder / "model.pth").unlink()
    return model


def counter_clockwise(boxes):
    return boxes * np.array([1, 1, 1, 1, 1, 1, -1], dtype=boxes.dtype)


def reference_batch(values, inputs):
    """The reference's two samples, with projections made by our own resizing and augmentation."""
    samples = []
    for b, points in enumerate(values["in.points"]):
        sample = Sample(points[:, :3], 0.0)
        if "in.projection" in values:
            from_one_based = np.array([[1, 0, -1], [0, 1, -1], [0, 0, 1]])
            projection = np.c_[from_one_based @ values["in.projection"][b], np.zeros(3)]
            image = values[f"in.image_rgb.{b}"]
            sample = replace(
                sample, image=np.zeros((*values["in.original_hw"][b], 3), np.uint8), projection=projection
            )
            sample = fit_to_model(
                sample, structs.replace(inputs, image_limits=[image.shape[1], image.shape[0] + 1])
            )
            assert sample.image.shape == image.shape
            matrix = scene_matrix(
                mirror=values["in.mirror"][b], turn=values["in.angle"][b], scale=values["in.scale"][b]
            )
            sample = replace(move_scene(sample, matrix), image=image)
        boxes = counter_clockwise(values[f"in.true_boxes_cw.{b}"])
        samples.append(replace(sample, boxes=boxes, labels=values[f"in.true_labels.{b}"]))
    return collate(samples, inputs.pad_to)._replace(points=torch.from_numpy(values["in.points"]))


def record(modules):
    """A dictionary that each named module's output is put in when it runs."""
    seen = {}
    for name, module in modules.items():
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
    return seen


def assert_close(ours, theirs, tolerance=2e-4):
    ours = ours.detach().numpy() if isinstance(ours, torch.Tensor) else ours
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_same_boxes(ours, theirs):
    assert_close(ours[..., :6], theirs[..., :6])
    assert_close((np.asarray(ours[..., 6]) - theirs[..., 6] + np.pi) % (2 * np.pi) - np.pi, 0)


def assert_same_gradient_norms(model, values, shared, name):
    from rgbdet.checkpoints.mmdetection.keys import convert

    state, parameters = stand_in_state(shared, name), dict(model.named_parameters())
    ours = [list(convert(key, state[key])) for key in values["train.grad.keys"]]
    assert {key for keys in ours for key in keys} == {key for key, p in parameters.items() if p.requires_grad}
    norms = [torch.cat([parameters[key].grad for key in keys]).norm().item() for keys in ours]
    expected = values["train.grad.norms"]
    assert np.max(np.abs(norms - expected) / (expected + 1e-4 * expected.max())) < 2e-2
