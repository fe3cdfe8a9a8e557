"""Deformable DETR against the reference."""

import numpy as np
import pytest
import torch

from rgbdet.data.sample import Sample, collate
from rgbdet.models.heads.set_loss import set_losses
from tests.reference import assert_close, assert_same_gradient_norms, import_stand_in, record


@pytest.fixture(scope="module")
def imported(shared, tmp_path_factory):
    values = np.load(shared / "models/vote/deformable_detr.npz")
    samples = [
        Sample(
            np.zeros((0, 3)),
            0.0,
            image=values[f"in.image_rgb.{b}"],
            boxes=np.zeros((len(values[f"in.true_labels.{b}"]), 7)),
            labels=values[f"in.true_labels.{b}"],
            # The reference measures from the image's corner, and we from its first pixel's centre.
            boxes_2d=values[f"in.true_boxes_2d.{b}"] - 0.5,
        )
        for b in range(2)
    ]
    return (
        import_stand_in(shared, "deformable_detr", tmp_path_factory.mktemp("detr")),
        collate(samples, 32),
        values,
    )


def test_it_keeps_its_own_padding(imported):
    assert imported[0].settings.inputs.pad_to == 1


def test_detection(imported):
    model, batch, values = imported
    seen = record({"image": model.image, "reference": model.reference, **dict(enumerate(model.layers))})
    with torch.inference_mode():
        outputs = model(batch)
        found = model.decode(outputs, batch)
    is_valid = ~values["image.token_is_padding"][:, ::32]
    assert_close(seen["image"].tokens[:, ::32][is_valid], values["image.token_encoded"][is_valid])
    assert_close(seen["reference"].sigmoid(), values["decoder.reference"])
    assert_close(torch.stack([seen[layer][:, ::16] for layer in range(6)]), values["decoder.features"])
    assert_close(outputs.logits, values["decoder.cls"])
    assert_close(outputs.boxes, values["decoder.boxes"])
    for b, (boxes, scores, kept) in enumerate(zip(*found[:3], strict=True)):
        rows, labels = kept.nonzero().T
        ours = np.c_[boxes[rows] * batch.image_sizes[b].repeat(2), scores[rows, labels], labels]
        differences = np.abs(ours[:, None] - values[f"final.boxes_2d.{b}"]).max(-1)
        assert len(ours) == 100
        assert (differences.min(0) < 0.01).mean() >= 0.98


def test_losses_and_gradients(imported, shared):
    model, batch, values = imported
    outputs = model(batch)
    for layer, prefix in enumerate(["d0.", "d1.", "d2.", "d3.", "d4.", ""]):
        terms = set_losses(outputs.logits[layer, None], outputs.boxes[layer, None], batch.truth)
        for ours, theirs in (("class", "loss_cls"), ("box", "loss_bbox"), ("iou", "loss_iou")):
            assert_close(terms[ours], values[f"train.loss.{prefix}{theirs}"], 1e-4)
    total = sum(model.losses(outputs, batch).values())
    assert_close(total, values["train.loss.total"], 1e-4)
    total.backward()
    assert_same_gradient_norms(model, values, shared, "deformable_detr")
